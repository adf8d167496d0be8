"""Which studies a named scan has reported, and in what state. No dates are trusted."""

from dataclasses import dataclass

import polars as pl

from covidscreen.archive.catalogue import leading_number
from covidscreen.archive.status import ELIGIBLE
from covidscreen.models import Manifest
from covidscreen.screening.outcomes import WITHHOLDING
from covidscreen.storage import Storage
from covidscreen.storage.ledger import Ledger, Schema

_KEY = ["study_key", "digest"]
# `holds_for` is any version, one version (left at review), or none (to be reported again).
_ANY_VERSION, _NO_VERSION = 0, -1
_RECEIPTS: Schema = {"study_key": pl.UInt64, "digest": pl.Int64, "holds_for": pl.Int32}


@dataclass(frozen=True)
class Receipts:
    ledger: Ledger
    version: int
    earlier: pl.DataFrame

    @classmethod
    def read(cls, workspace: Storage, scan: str, model: Manifest, archive_id: str) -> "Receipts":
        ledger = Ledger(workspace, f"receipts/{scan}/{model.name}/{archive_id}", _RECEIPTS)
        return cls(ledger, model.version, ledger.read())

    def unreported(self, files: pl.DataFrame) -> pl.Series:
        """Which files belong to studies with no receipt for exactly their present scored files."""
        valid = self.earlier.filter(pl.col("holds_for").is_in([_ANY_VERSION, self.version]))
        return _outside(files, _digests(files).filter("whole").join(valid, on=_KEY, how="semi"))

    def first_seen(self, files: pl.DataFrame) -> pl.Series:
        """Which files belong to studies that no earlier report showed in this state."""
        return _outside(files, _digests(files).join(self.earlier, on=_KEY, how="semi"))

    def write(self, files: pl.DataFrame, studies: pl.DataFrame) -> None:
        """Call once the report is visible: a crash before then only repeats the report."""
        holds_for = (
            pl.when(
                (pl.col("failed") > 0) | pl.col("finding").eq_missing("too few") & pl.col("site")
            )
            .then(_NO_VERSION)
            .when(pl.any_horizontal(WITHHOLDING))
            .then(self.version)
            .otherwise(_ANY_VERSION)
        )
        states = studies.select("study_key", holds_for=holds_for.cast(pl.Int32))
        rows = _digests(files).join(states, on="study_key")
        self.ledger.append(rows.join(self.earlier, on=list(_RECEIPTS), how="anti"))
        self.ledger.compact()


def _outside(files: pl.DataFrame, studies: pl.DataFrame) -> pl.Series:
    return ~files["study_key"].is_in(studies["study_key"].implode())


def _digests(files: pl.DataFrame) -> pl.DataFrame:
    """`whole` is false while any file of the study is unread or failed."""
    number = leading_number(pl.col("content"))
    unread = (ELIGIBLE & pl.col("content").is_null()) | pl.col("status").eq_missing("failed")
    return (
        files.lazy()
        .select("study_key", number=pl.when(ELIGIBLE).then(number), unread=unread)
        .unique()
        .group_by("study_key")
        .agg(digest=pl.col("number").fill_null(0).bitwise_xor(), whole=~pl.col("unread").any())
        .collect()
    )
