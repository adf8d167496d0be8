"""Tables as CSV and Parquet."""

import io

import polars as pl
import polars.selectors as cs

from covidscreen.archive.status import ELIGIBLE

_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"


def as_csv(table: pl.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = io.BytesIO()
    text = cs.string(include_categorical=True)
    table.lazy().with_columns(text.cast(pl.String).str.replace(_FORMULA_START, "'$1")).sink_csv(
        buffer
    )
    return buffer.getvalue()


def as_parquet(table: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    table.lazy().with_columns((cs.categorical() | cs.enum()).cast(pl.String)).sink_parquet(buffer)
    return buffer.getvalue()


def left_out_table(files: pl.DataFrame) -> tuple[str, bytes]:
    rows = files.select("path", "status", "reason").filter(~ELIGIBLE).sort("path")
    return "left-out.csv", as_csv(rows)
