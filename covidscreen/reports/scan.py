"""A scan's tables and its page."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from covidscreen.archive.status import ELIGIBLE, lit
from covidscreen.archive.studies import study_names
from covidscreen.evaluation.scores import study_log_odds
from covidscreen.models import Manifest
from covidscreen.reports.pages import left_out, render
from covidscreen.reports.tables import as_csv, as_parquet
from covidscreen.screening.familiarity import FEWEST_IMAGES
from covidscreen.screening.outcomes import OUTCOMES, SCORED, WITHHOLDING, marked_for_research
from covidscreen.screening.site import SHIFT_AUC

_ROWS_SHOWN = 1000
_SITE_ROWS_SHOWN = 60


@dataclass(frozen=True)
class ScanReport:
    """`studies` are in the worklist's order. Files that hold no picture are in no study's row."""

    name: str
    archive: str
    model: Manifest
    sensitivity: float
    research: bool
    files: pl.DataFrame
    frames: pl.DataFrame
    studies: pl.DataFrame
    site: pl.DataFrame

    @property
    def threshold(self) -> float:
        return self.model.calibration.threshold(self.sensitivity)

    def summary(self) -> dict[str, Any]:
        outcomes = self.studies["outcome"].filter(self.studies["is_image"])
        reasons = self.studies.select(pl.col(WITHHOLDING).sum()).row(0, named=True)
        return {
            "model": self.model.reference,
            "audit": {"verdict": self.model.card.audit.verdict},
            "threshold": self.threshold,
            "shift": self.site["auc"].max(),
            "research": self.research,
            "studies": len(outcomes),
            "outcomes": {name: (outcomes == name).sum() for name in OUTCOMES},
            "withheld": dict.fromkeys(reasons, 0) if self.research else reasons,
            **({"overridden": reasons} if self.research else {}),
        }

    def tables(self) -> Iterator[tuple[str, bytes]]:
        for name, build in (("images", self._images), ("studies", self._studies)):
            table = build()
            yield f"{name}.csv", as_csv(table)
            yield f"{name}.parquet", as_parquet(table)

    def page(
        self,
        summary: dict[str, Any],
        thumbnails: dict[int, bytes],
        heatmaps: dict[int, bytes],
        trend: pl.DataFrame,
    ) -> bytes:
        top = self.studies.filter(SCORED).head(_ROWS_SHOWN)
        paths = self.files.select("path", top_entry="entry")
        top = top.join(paths, on="top_entry", maintain_order="left")
        worrying = pl.col("finding").is_in(["shifted", "too few"])
        site = self.site.sort(worrying, "month", descending=True, nulls_last=True)
        return render(
            "scan.html",
            scan=self,
            summary=summary,
            worklist=top.join(self._names, on="study_key", maintain_order="left").to_dicts(),
            scored=self.studies["odds"].count(),
            thumbnails=thumbnails,
            heatmaps=heatmaps,
            site=site.head(_SITE_ROWS_SHOWN).to_dicts(),
            findings=set(self.site["finding"]),
            shift_auc=SHIFT_AUC,
            fewest_images=FEWEST_IMAGES,
            trend=trend.to_dict(as_series=False),
            left_out=left_out(self.files),
        )

    @cached_property
    def _names(self) -> pl.DataFrame:
        pictured = self.studies.filter("is_image").select("study_key")
        return study_names(self.files).join(pictured, on="study_key", how="semi")

    def _images(self) -> pl.DataFrame:
        entries = self.frames["entry"]
        odds = study_log_odds(entries.rle_id().to_numpy(), self.frames["odds"].to_numpy())
        scores = pl.DataFrame(
            {
                "entry": entries.rle().struct.field("value"),
                "score": self.model.calibration.score(odds),
            }
        )
        reason = pl.col("reason")
        return (
            self.files.lazy()
            .join(scores.lazy(), on="entry", how="left")
            .join(self._names.lazy(), on="study_key", how="left")
            .sort("study", "position", "path", nulls_last=True)
            .select(
                "path",
                "study",
                "score",
                status=pl.when(ELIGIBLE).then(lit("scored")).otherwise("status"),
                reason=marked_for_research(reason) if self.research else reason,
            )
            .collect()
        )

    def _studies(self) -> pl.DataFrame:
        return self.studies.join(self._names, on="study_key", maintain_order="left").select(
            "study",
            "score",
            "outcome",
            "reason",
            "accession",
            pl.col("study_date").alias("date"),
            "modality",
            "scanner",
            pl.col("images").fill_null(0),
            model=pl.lit(self.model.reference),
            threshold=self.threshold,
        )
