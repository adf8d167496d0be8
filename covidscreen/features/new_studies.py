"""Take a PACS's new studies from header to features in one task, so that no core waits for headers.

This leaves the workspace as an interrupted run would. The usual stages follow and have the last
word: they choose the images again, fetch what is missing, and deal with every failure.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from covidscreen.archive.catalogue import Catalogue, with_header_rows
from covidscreen.archive.headers import HeaderJob
from covidscreen.archive.selection import select
from covidscreen.archive.sources import ArchiveFile
from covidscreen.archive.status import ELIGIBLE
from covidscreen.archive.studies import FOLDER, assign_studies
from covidscreen.archive.tables import LISTED
from covidscreen.cluster.dispatch import Cluster
from covidscreen.cluster.feeders import count_feeders, run_in_feeders
from covidscreen.features.cutting import Cutter, in_order, shard_of
from covidscreen.features.extraction import compact_after
from covidscreen.features.shard import Shard, ShardJob, ShardResult
from covidscreen.features.store import FeatureStore
from covidscreen.options import Modality
from covidscreen.progress import Observer

_ACTIVITY = "Reading new studies"


@dataclass(frozen=True)
class StudyJob:
    """A worker's task, for a shard of whole studies. `in_period` keeps those that the job wants."""

    headers: HeaderJob
    shards: ShardJob
    modality: Modality | None
    accept: Sequence[str]
    in_period: Callable[[pl.DataFrame], pl.DataFrame] | None = None

    def __call__(self, shard: Shard) -> ShardResult:
        rows, _ = self.headers.catalogue(shard.files)
        choose = partial(self._choose, shard.files, rows)
        # The process that owns a GPU has no time to spare for tables.
        (chosen,) = run_in_feeders([choose]) if count_feeders() else [choose()]
        if chosen.is_empty():
            return ShardResult([], {}, 0)
        return self.shards(shard_of(chosen, shard.stored))

    def _choose(self, listed: Sequence[ArchiveFile], rows: pl.DataFrame) -> pl.DataFrame:
        files = with_header_rows(_listed(listed), rows)
        # With a header missing, the wrong series could be chosen.
        files = assign_studies(files.filter(pl.col("known").all().over(FOLDER)))
        files = self.in_period(files) if self.in_period else files
        # The shard was sized before anyone knew of volumes, so these wait for their own.
        return in_order(
            select(files, self.modality, self.accept), ELIGIBLE & (pl.col("frames") == 1)
        )


def new_studies(files: pl.DataFrame, catalogue: Catalogue) -> pl.DataFrame:
    """The listed `files` of the studies that were listed whole, and of which nothing is known."""
    others = files.filter(~ELIGIBLE | catalogue.has_seen(files))
    return files.filter(~FOLDER.is_in(others.select(FOLDER).to_series().implode()))


def read_studies(
    job: StudyJob, files: pl.DataFrame, store: FeatureStore, cluster: Cluster, observer: Observer
) -> pl.Series:
    """The entries among the `files` of new studies that went through a backbone."""
    # Until its header is read, a file counts as one frame.
    files = files.with_columns(fingerprint="version", frames=1, study_key=FOLDER.hash())
    pending = files.sort("path")
    cutter = Cutter(pending, job.shards.spaces, store, cluster, whole_studies=True)
    computed, done = pl.Series(dtype=pl.UInt64), 0
    observer.progress(_ACTIVITY, done, pending.height)
    for shard, result in cluster.attempt(job, cutter):
        cutter.learn(shard, result)
        computed.append(pl.Series(result.computed, dtype=pl.UInt64))
        done += len(shard.files)
        observer.progress(_ACTIVITY, done, pending.height)
    if done < pending.height:  # A worker died, and its share is left to the usual stages.
        observer.progress(_ACTIVITY, done, done)
    compact_after(job.shards, store)
    return computed


def _listed(files: Sequence[ArchiveFile]) -> pl.DataFrame:
    rows = [(file.path, file.size, file.entry, file.version, "eligible", None) for file in files]
    return pl.DataFrame(rows, pl.Schema(LISTED.columns), orient="row")
