"""Setting files aside."""

from collections.abc import Mapping

import polars as pl

STATUS = pl.Enum(["scored", "excluded", "failed"])
ELIGIBLE = pl.col("status").is_null()


def set_aside(files: pl.DataFrame, status: str, reason: pl.Expr) -> pl.DataFrame:
    """Give `status` to each eligible file for which `reason` is not null."""
    fresh = pl.when(ELIGIBLE).then(reason.cast(pl.Categorical()))
    return files.with_columns(reason=pl.coalesce("reason", fresh)).with_columns(
        status=pl.coalesce("status", pl.when(pl.col("reason").is_not_null()).then(lit(status)))
    )


def fail(files: pl.DataFrame, reasons: Mapping[int, str]) -> pl.DataFrame:
    """Mark as failed the files whose `entry` is among `reasons`."""
    if not reasons:
        return files
    entries = pl.Series(list(reasons), dtype=pl.UInt64)
    reason = pl.col("entry").replace_strict(entries, list(reasons.values()), default=None)
    return set_aside(files, "failed", reason)


def lit(status: str) -> pl.Expr:
    return pl.lit(status, dtype=STATUS)
