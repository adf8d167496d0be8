"""Finding the one file that a path or name in a table means."""

from collections.abc import Iterator

import polars as pl

_EXTENSION = r"(?i)\.(dcm|dicom|ima|png|jpe?g|tiff?|bmp|webp)$"
_ABSOLUTE = r"^(\w+:)?[\\/]"


def find_files(rows: pl.DataFrame, paths: pl.Series) -> pl.DataFrame:
    """For each `row` whose `key` fits some file: a `path` that it fits, and how many `files` do.

    The closest fit wins. Every step is a join on equal text, as a name such as IM0001 may be in
    every folder of an archive.
    """
    files = paths.to_frame("path").with_columns(name=_tidy("path"))
    stems = files.with_columns(pl.col("name").str.replace(_EXTENSION, ""))
    pending = rows.select("row", name=_tidy("key")).drop_nulls()
    found = pl.DataFrame(schema={"row": rows["row"].dtype, "path": pl.String, "files": pl.UInt32})

    for spelling in (files, stems):
        for names in _archive_names(spelling, _depths(pending)):
            found = pl.concat([found, _look_up(pending, names)])
            pending = pending.join(found, on="row", how="anti")
            if pending.is_empty():
                return found

    # The table's paths may start above the archive. A relative one is not taken so if others
    # start inside it: its folder is then just missing. None takes a file from a closer fit.
    if found.height:
        absolute = rows.filter(pl.col("key").str.contains(_ABSOLUTE))
        pending = pending.join(absolute, on="row", how="semi")
    for spelling in (files, stems):
        free = spelling.join(found, on="path", how="anti")
        for depth in _depths(free):
            found = pl.concat([found, _look_up(_tails(pending, depth), free)])
            pending = pending.join(found, on="row", how="anti")
    return found


def _tidy(column: str) -> pl.Expr:
    slashed = pl.col(column).str.normalize("NFC").str.replace_all(r"[\\/]+", "/")
    return slashed.str.replace(r"^(\.?/)+", "").str.strip_chars()


def _archive_names(files: pl.DataFrame, depths: list[int]) -> Iterator[pl.DataFrame]:
    yield files
    for depth in depths:
        yield _tails(files, depth)


def _depths(names: pl.DataFrame) -> list[int]:
    slashes = names["name"].str.count_matches("/", literal=True)
    return sorted((slashes + 1).unique(), reverse=True)


def _tails(names: pl.DataFrame, depth: int) -> pl.DataFrame:
    """The last `depth` parts of the names that have more."""
    deeper = names.filter(pl.col("name").str.count_matches("/", literal=True) >= depth)
    return deeper.with_columns(pl.col("name").str.split("/").list.tail(depth).list.join("/"))


def _look_up(rows: pl.DataFrame, files: pl.DataFrame) -> pl.DataFrame:
    wanted = files.join(rows, on="name", how="semi")
    counted = wanted.group_by("name").agg(pl.col("path").min(), files=pl.len())
    return rows.join(counted, on="name").drop("name")
