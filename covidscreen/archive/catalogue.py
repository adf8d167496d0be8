"""What is known of each version of each file, so that it need not be opened again."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from covidscreen import __version__
from covidscreen.archive.facts import FACTS
from covidscreen.archive.listing import short_hash
from covidscreen.archive.sources import Archive
from covidscreen.archive.status import set_aside
from covidscreen.archive.tables import IDENTITY, STUDY_TEXTS
from covidscreen.imaging import DISPLAY_VERSION, HEADER_VERSION
from covidscreen.schema import Schema
from covidscreen.storage import Storage
from covidscreen.storage.ledger import Ledger

KEY = ["entry", "version"]
_COMMON: Schema = {
    "entry": pl.UInt64,
    "version": pl.UInt64,
    "problem": pl.Categorical(),
    "release": pl.Categorical(),
    "reader": pl.UInt16,  # The HEADER_VERSION or DISPLAY_VERSION that the row was made with.
}
HEADERS: Schema = {**_COMMON, **IDENTITY, **FACTS}
CONTENTS: Schema = {**_COMMON, "content": pl.String, "sketch": pl.UInt64}
_SOUND = pl.col("problem").is_null()
_CURRENT_HEADER = pl.col("reader") == HEADER_VERSION


@dataclass(frozen=True)
class Catalogue:
    """Two tables for one archive: header facts, and the hashes of files that were read whole."""

    headers: Ledger
    contents: Ledger

    @classmethod
    def of(cls, workspace: Storage, archive: Archive) -> "Catalogue":
        """The catalogue that a workspace keeps of an archive."""
        folder = f"catalogue/{archive_id(archive)}"
        return cls(
            Ledger(workspace, f"{folder}/headers", HEADERS),
            Ledger(workspace, f"{folder}/contents", CONTENTS),
        )

    def record_contents(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Add rows of CONTENTS, marked as this reader's."""
        self.contents.append(_stamped(rows, CONTENTS, DISPLAY_VERSION))

    def with_headers(
        self, files: pl.DataFrame, *, retry_failed: bool = False, omit: Sequence[str] = ()
    ) -> pl.DataFrame:
        """`files` with their header facts and `known`, which is false for an older reader's."""
        counts = _CURRENT_HEADER & _still_counts(retry_failed)
        rows = self.headers.read(lambda part: part.drop(omit).filter(counts).drop("release"))
        return with_header_rows(files, rows)

    def has_seen(self, files: pl.DataFrame) -> pl.Series:
        """Whether any release has read the header of any version of each file."""
        entries = self.headers.read(lambda part: part.select("entry"))["entry"]
        return files["entry"].is_in(entries.implode())

    def with_contents(self, files: pl.DataFrame, *, retry_failed: bool = False) -> pl.DataFrame:
        """`files` with `content`, `sketch` and `decoded`.

        An older reader's content still names the file, but the file is not yet `decoded`.
        """
        reader = pl.col("reader").fill_null(0)
        counts = _still_counts(retry_failed) & (reader <= DISPLAY_VERSION)
        rows = self.contents.read(lambda part: part.filter(counts).drop("release"))
        files = files.with_columns(_aligned(rows, files, 2 * reader + _SOUND))
        files = files.with_columns(decoded=reader == DISPLAY_VERSION)
        return set_aside(files, "failed", pl.col("problem")).drop("problem", "reader")

    def with_study_texts(self, files: pl.DataFrame) -> pl.DataFrame:
        """`files` with STUDY_TEXTS. The patient's HMAC is cut to its leading number."""

        def wanted(part: pl.DataFrame) -> pl.DataFrame:
            current = part.filter(_CURRENT_HEADER).select(*KEY, *STUDY_TEXTS, "problem")
            # Copied, or the few rows that are kept would pin all of the part's text.
            return current.join(files.select(KEY), on=KEY, how="semi").with_columns(
                pl.col("study_uid", "accession") + "", leading_number(pl.col("patient_hmac"))
            )

        rows = self.headers.read(wanted) if files.height else wanted(self.headers.empty())
        return files.with_columns(_aligned(rows, files, _SOUND)).drop("problem")


def with_header_rows(files: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """`files` with the facts in these rows of HEADERS, and `known` for those that have a row."""
    known = pl.col("reader").is_not_null()
    files = files.with_columns(_aligned(rows, files, _SOUND)).with_columns(known=known)
    files = set_aside(files, "excluded", pl.when(~pl.col("is_image")).then("problem"))
    return set_aside(files, "failed", pl.col("problem")).drop("problem", "reader")


def header_rows(rows: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
    """Rows of HEADERS, marked as this reader's, to be added to a catalogue's `headers`."""
    return _stamped(rows, HEADERS, HEADER_VERSION)


def archive_id(archive: Archive) -> str:
    """The name of the archive's folders in a workspace."""
    return f"{short_hash(archive.url):016x}"


def leading_number(digest: pl.Expr) -> pl.Expr:
    """The first 60 bits of a hexadecimal hash, which take a sixth of its memory."""
    return digest.str.slice(0, 15).str.to_integer(base=16)


def fail_unrecorded(files: pl.DataFrame, recorded: str) -> pl.DataFrame:
    """`files`, with those failed that were just read, but whose `recorded` column is false."""
    reason = pl.lit("its catalogue entry was lost; the next run reads it again")
    return set_aside(files, "failed", pl.when(~pl.col(recorded)).then(reason))


def _stamped(rows: Iterable[Mapping[str, Any]], schema: Schema, reader: int) -> pl.DataFrame:
    stamped = [{**row, "release": __version__, "reader": reader} for row in rows]
    return pl.DataFrame(stamped, schema=pl.Schema(schema), strict=False)


def _still_counts(retry_failed: bool) -> pl.Expr:
    """A problem counts only for the release that met it, as a later one may read the file."""
    return _SOUND if retry_failed else _SOUND | (pl.col("release") == __version__)


def _aligned(rows: pl.DataFrame, files: pl.DataFrame, preference: pl.Expr) -> list[pl.Series]:
    """The other columns of `rows`, with the most preferred value for each of `files`."""
    keys = rows.select(*KEY, preference=preference).with_row_index()
    if keys["preference"].n_unique() > 1:
        keys = keys.sort("preference", descending=True, maintain_order=True)
    positions = files.select(KEY).join(
        keys.filter(pl.col("version").is_first_distinct()), KEY, "left", maintain_order="left"
    )["index"]
    return [column.gather(positions) for column in rows.drop(KEY)]
