"""The page of a search."""

from typing import Any

import polars as pl

from covidscreen.reports.evaluation import OPTIMISTIC
from covidscreen.reports.pages import render


def tuning_page(
    candidates: pl.DataFrame, summary: dict[str, Any], recipe: str, optimistic: bool
) -> bytes:
    points = candidates.select(1 - pl.col("specificity"), "sensitivity", "on_front").unique()
    return render(
        "tuning.html",
        summary=summary,
        tried=candidates.height,
        points=points.sort("on_front").rows(),
        recipe=recipe,
        optimistic=OPTIMISTIC if optimistic else None,
    )
