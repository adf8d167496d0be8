"""The first stages of every job that learns from, or is judged by, labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from covidscreen.archive.patients import with_implied_issuers
from covidscreen.archive.selection import modality_of
from covidscreen.archive.status import ELIGIBLE, exclude
from covidscreen.features.backbone import Space
from covidscreen.features.loaded import Probes
from covidscreen.jobs.counts import count_planned, counted_result, left_out_lines
from covidscreen.jobs.preflight import read_labels
from covidscreen.jobs.publishing import publish
from covidscreen.jobs.result import JobResult
from covidscreen.jobs.run import Run
from covidscreen.jobs.stages import describe_files, extract_features, list_files, select_files
from covidscreen.labels import LabelJoin, join_labels, negative_of
from covidscreen.options import LabelledOptions, Modality
from covidscreen.quality import check_lungs, pictured_modality
from covidscreen.reports.tables import as_csv, left_out_table
from covidscreen.training.cohort import LABELLED, Cohort, check_classes, check_usable
from covidscreen.training.near_duplicates import link_near_duplicates, miniatures
from covidscreen.training.properties import check_match, matched

_OVERRIDES_HEADER = ("view", "sex", "scanner", "age")


@dataclass(frozen=True)
class Labelled:
    """The labelled files of an archive, with those that cannot be used set aside.

    A job that only `measures` a model takes one class alone, and all other classes as one.
    """

    run: Run
    options: LabelledOptions
    files: pl.DataFrame
    join: LabelJoin
    modality: Modality | None
    matched_on: list[str]
    keep_all: bool
    measures: bool
    unusable: int = 0

    @classmethod
    def find(
        cls,
        run: Run,
        options: LabelledOptions,
        modality: Modality | None,
        positive: str,
        *,
        keep_all: bool = False,
        measures: bool = False,
    ) -> "Labelled":
        """The files that have a label. `keep_all` turns off thinning and the lung check."""
        table, matched_on = read_labels(options, positive), check_match(options.match)
        by_header = table is not None and table.needs_headers
        files = list_files(run, modality)
        if by_header:
            files = with_implied_issuers(describe_files(run, files))
        join = join_labels(table, files, options, run.workspace.pseudonyms(), positive=positive)
        if not by_header:
            files = describe_files(run, files.join(join.labels, on="path", how="semi"))
        files = files.join(join.labels, on="path", how="semi")
        files = select_files(run, files, modality or modality_of(files), thin=not keep_all)
        files = LABELLED.of(_with_labels(files, join.labels))
        if matched_on:
            kept = matched(files, join.table.positive, matched_on, options.seed).implode()
            files = exclude(files, ~pl.col("study_key").is_in(kept), "dropped by --match")
        return cls(run, options, files, join, modality, matched_on, keep_all, measures)

    def with_features(self, spaces: Sequence[Space], probes: Probes | None = None) -> "Labelled":
        """These files with `spaces` extracted, and those excluded that fail the lung check."""
        run = self.run
        self._classes(self.files)
        check = partial(check_lungs, store=run.store, mode=run.mode)
        # Where the pictures have yet to show the modality, the check cannot run ahead.
        all_ct = self.files.select(pl.col("is_ct").filter(ELIGIBLE).all()).item()
        ahead = (self.modality or all_ct) and not self.keep_all
        usable = partial(check, modality=self.modality) if ahead else None
        spaces = [*spaces, miniatures(run.mode)]
        files = extract_features(run, self.files, spaces, probes, usable=usable)
        self._classes(files)
        modality = self.modality or pictured_modality(files, run.store, run.mode)
        checked = files if self.keep_all else check(files, modality=modality)
        unusable = files.filter(ELIGIBLE).height - checked.filter(ELIGIBLE).height
        return replace(self, files=checked, modality=modality, unusable=unusable)

    def cohort(self) -> Cohort:
        """The usable studies, once their features are extracted."""
        files, classes = self.files, self._classes(self.files)
        if self.measures:
            positive, other = map(pl.lit, classes)
            label = pl.when(pl.col("label") == positive).then(positive).otherwise(other)
            files = files.with_columns(label=label)
        cohort = replace(Cohort.of(files, classes), unusable=self.unusable)
        if self.options.distinct_patients:
            cohort = replace(cohort, unidentified=0)
        return link_near_duplicates(cohort, self.run.store, self.run.mode)

    def _classes(self, files: pl.DataFrame) -> tuple[str, ...]:
        positive = self.join.table.positive
        if not self.measures:
            return check_classes(files, positive)
        check_usable(files)
        return positive, negative_of(positive)

    def result(self, summary: dict[str, Any], lines: Sequence[str]) -> JobResult:
        """A job's result, with the counts of labels and files."""
        labels = self.join.summary()
        if labels["unmatched_rows"]:
            lines = [f"{labels['unmatched_rows']:,} label row(s) match no file.", *lines]
        if self.unusable:
            lines = [f"{self.unusable:,} image(s) failed the lung check and were not used.", *lines]
        lines = [*_mask_lines(labels), *lines]
        summary = {"labels": labels, **summary}
        return counted_result(self.files, summary, lines, self.run.options.max_failed)

    def tables(self) -> list[tuple[str, bytes]]:
        """The tables of files and label rows that were not used."""
        return [left_out_table(self.files), ("unmatched-labels.csv", as_csv(self.join.unmatched))]

    def preview(self) -> JobResult:
        """What `--dry-run` shows."""
        labels, usable = self.join.summary(), self.files.filter(ELIGIBLE)
        studies = usable.group_by("label").agg(pl.col("study_key").n_unique()).sort("label")
        lines = [
            f"Matched by {labels['matched_by']}: {labels['matched_rows']:,} of {labels['rows']:,} "
            f"rows, with {labels['unmatched_rows']:,} unmatched and {labels['ignored_rows']:,} "
            "ignored.",
            f"{labels['labelled_files']:,} files are labelled, of which {usable.height:,} can be "
            f"used; {labels['unlabelled_files']:,} are unlabelled.",
            *_mask_lines(labels),
            *(f"  {label}: {count:,} studies" for label, count in studies.iter_rows()),
        ]
        examples = self.join.unmatched.head(10).iter_rows()
        result = JobResult(
            {
                "dry_run": True,
                "labels": labels,
                "studies": dict(studies.iter_rows()),
                "counts": count_planned(self.files),
            },
            tuple(lines),
            (
                *(f"Row {row} ({key}): {reason}" for row, key, reason in examples),
                *left_out_lines(self.files),
            ),
        )
        status = pl.when(~ELIGIBLE).then("status")
        joined = self.files.select("path", "label", status, "reason").sort("path")
        return publish(
            self.run, "dry-runs", result, [("labels.csv", as_csv(joined)), *self.tables()]
        )


def _mask_lines(labels: dict[str, Any]) -> list[str]:
    return [f"{labels['masks']:,} mask(s) are left unlabelled."] if labels["masks"] else []


def _with_labels(files: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    labels = labels.rename({"patient": "listed_patient"})
    joined = files.join(labels, on="path", suffix="_listed").with_columns(
        pl.coalesce(pl.col(f"{name}_listed").cast(files.schema[name]), name).alias(name)
        for name in _OVERRIDES_HEADER
    )
    return joined.drop(f"{name}_listed" for name in _OVERRIDES_HEADER)
