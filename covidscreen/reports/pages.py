"""Render a page. Every value is escaped, so text from headers and file names stays text."""

import base64
from datetime import UTC, datetime
from functools import cache
from typing import Any

import jinja2
import polars as pl

from covidscreen import __version__
from covidscreen.archive.status import ELIGIBLE

_REASONS_SHOWN = 40
_EXAMPLES = 5


def render(template: str, **values: Any) -> bytes:
    page = _environment().get_template(template)
    return page.render(values, release=__version__, now=datetime.now(UTC)).encode()


def left_out(files: pl.DataFrame) -> list[dict[str, Any]]:
    """The commonest reasons for which files were set aside, failures first, with examples."""
    return (
        files.lazy()
        .filter(~ELIGIBLE)
        .group_by("status", pl.col("reason").cast(pl.String))
        .agg(count=pl.len(), examples=pl.col("path").sort().head(_EXAMPLES))
        .sort("status", "count", "reason", descending=[True, True, False])
        .head(_REASONS_SHOWN)
        .collect()
        .to_dicts()
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("covidscreen.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    environment.filters["shown"] = _shown
    environment.filters["jpeg"] = lambda data: (
        f"data:image/jpeg;base64,{base64.b64encode(data).decode()}"
    )
    return environment


def _shown(value: Any, spec: str = "") -> str:
    return "\N{EN DASH}" if value is None else format(value, spec)
