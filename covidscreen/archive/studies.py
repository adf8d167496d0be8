"""Files into studies, and studies into frames."""

import numpy as np
import polars as pl

from covidscreen.archive.selection import IS_CT
from covidscreen.archive.status import ELIGIBLE, set_aside

SKETCH_SHAPE = (4, 2)
_SAME_SKETCH = 3
_FOLDER = pl.col("path").str.extract(r"^(.*)/").fill_null("")


def assign_studies(files: pl.DataFrame) -> pl.DataFrame:
    """Give every file a `study_key`. A plain image is its own study."""
    orphaned = pl.col("study_key").is_null() & (pl.col("status") == "failed")
    if files.select(orphaned.any() & IS_CT.any()).item():
        # An unreadable file among the slices of one CT study is taken to be one of them, so that
        # the study is known to be incomplete.
        known = pl.col("study_key").drop_nulls()
        sole = pl.when((known.n_unique() == 1) & IS_CT.any()).then(known.first()).over(_FOLDER)
        files = files.with_columns(study_key=pl.when(orphaned).then(sole).otherwise("study_key"))
    return files.with_columns(study_key=pl.coalesce("study_key", "entry"))


def exclude_copies(files: pl.DataFrame) -> pl.DataFrame:
    """Count once an instance that is stored twice, perhaps in two encodings.

    The pictures must agree too, since some anonymisers give different images one UID.
    """
    same = ["study_key", "series_key", "instance_key", "position", "rows", "columns", "frames"]
    named = ELIGIBLE & pl.col("instance_key").is_not_null() & pl.col("sketch").is_not_null()
    if not files.select(pl.col("instance_key").filter(named).is_duplicated().any()).item():
        return files
    later = (
        files.lazy()
        .filter(named)
        .sort("path")
        .with_columns(first=pl.col("sketch").first().over(same))
        .filter(pl.int_range(pl.len()).over(same) > 0)
        .select("entry", "sketch", "first")
        .collect()
    )
    own, first = (
        np.ascontiguousarray(later[name].to_numpy()).view(np.uint8).reshape(-1, 8).astype(int)
        for name in ("sketch", "first")
    )
    copies = later["entry"].filter(np.abs(own - first).max(axis=1) <= _SAME_SKETCH)
    reason = pl.lit("a second copy of an instance")
    return set_aside(
        files, "excluded", pl.when(pl.col("entry").is_in(copies.implode())).then(reason)
    )


def study_name() -> pl.Expr:
    """In a table of studies: the Study Instance UID, else the path; never the same for two."""
    name = pl.coalesce("study_uid", "path")
    suffix = pl.when(name.hash().is_duplicated()).then("study_key")
    return pl.coalesce(pl.format("{}#{}", name, suffix), name)


def frames_of(files: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """A row for each frame of each eligible file, by study and then by position."""
    return (
        files.lazy()
        .filter(ELIGIBLE)
        .sort("study_key", "position", "path")
        .select(
            "study_key",
            "entry",
            "content",
            *columns,
            frame=pl.int_ranges("frames", dtype=pl.UInt16),
        )
        .explode("frame")
        .collect()
    )
