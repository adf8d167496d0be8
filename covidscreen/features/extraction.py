"""The driver's side of extraction: find what is missing, cut it into shards, and collect."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from covidscreen.archive.catalogue import Catalogue, fail_unrecorded
from covidscreen.archive.sources import ArchiveFile
from covidscreen.archive.status import ELIGIBLE, fail
from covidscreen.cluster.dispatch import Cluster, Isolation
from covidscreen.features.backbone import Space
from covidscreen.features.shard import Shard, ShardJob, ShardResult
from covidscreen.features.store import FeatureStore
from covidscreen.progress import Observer
from covidscreen.storage.ledger import Ledger

# All are for one process. A worker with feeders gets that much for each.
_SECONDS_A_SHARD = 8
_FIRST_FRAMES, _FEWEST_FRAMES, _MOST_FRAMES = 64, 8, 2048
_MOST_BYTES = 2**32


def with_features(
    job: ShardJob,
    files: pl.DataFrame,
    store: FeatureStore,
    cluster: Cluster,
    observer: Observer,
    usable: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
) -> pl.DataFrame:
    """`files`, of which each that is still eligible has its `content` and its features.

    `usable` is the lung check. With it, only the files that it keeps are sure to have features.
    """

    def computed(job: ShardJob, files: pl.DataFrame, wanted: pl.Series) -> pl.DataFrame:
        if not wanted.any():
            return files
        files = _compute_features(job, files, _in_order(files, wanted), store, cluster, observer)
        catalogue = Catalogue.of(job.workspace, job.archive)
        job.workspace.map(Ledger.compact, [catalogue.contents, *map(store.index, job.spaces)])
        return fail_unrecorded(catalogue.with_contents(files), "decoded")

    if usable is None:
        return computed(job, files, _lacking(files, job.spaces, store))
    unseen = _lacking(files, [Space.lungs(job.mode)], store)
    files = computed(replace(job, skip_unused=True), files, unseen)
    # A worker sees only part of a study, so the lung check has the last word on what is needed.
    tried = pl.repeat(False, files.height, eager=True)
    while (wanted := _kept_by(usable, files, _lacking(files, job.spaces, store) & ~tried)).any():
        files, tried = computed(job, files, wanted), tried | wanted
    return files


def _lacking(files: pl.DataFrame, spaces: Sequence[Space], store: FeatureStore) -> pl.Series:
    """Whether each file is eligible, and has not been read whole or lacks any of these spaces."""
    contents = files.select(pl.col("content").filter(ELIGIBLE & pl.col("decoded"))).to_series()
    for space in spaces:
        contents = store.stored(space, "content", contents)["content"]
    done = pl.col("decoded") & pl.col("content").is_in(contents.implode())
    return files.select((ELIGIBLE & ~done).fill_null(False)).to_series()


def _kept_by(
    usable: Callable[[pl.DataFrame], pl.DataFrame], files: pl.DataFrame, among: pl.Series
) -> pl.Series:
    """Whether each file is `among` these, and is kept when its whole study is checked."""
    if not among.any():
        return among
    studies = files.filter(pl.col("study_key").is_in(files["study_key"].filter(among).implode()))
    kept = usable(studies).select(pl.col("entry").filter(ELIGIBLE)).to_series()
    return among & files["entry"].is_in(kept.implode())


def _in_order(files: pl.DataFrame, wanted: pl.Series) -> pl.DataFrame:
    """The wanted files, study by study. Slices are shuffled, so that a wide one comes early."""
    pending = files.select(*ArchiveFile._fields, "study_key").filter(wanted).sort("path")
    first = pl.col("row").min().over("study_key")
    return pending.with_row_index("row").sort(first, "entry").drop("row")


def _compute_features(
    job: ShardJob,
    files: pl.DataFrame,
    pending: pl.DataFrame,
    store: FeatureStore,
    cluster: Cluster,
    observer: Observer,
) -> pl.DataFrame:
    """`files` with `computed` and `status` brought up to date."""
    cutter = _Cutter(job, pending, store, cluster)
    computed: list[pl.Series] = []
    failures: dict[int, str] = {}
    done = 0
    observer.progress("Computing features", done, pending.height)
    isolation = Isolation(Shard.split, job.run_known_good, job.blame)
    for shard, result in cluster.run(job, cutter, isolation):
        cutter.learn(shard, result)
        computed.append(pl.Series(result.computed, dtype=pl.UInt64))
        failures |= result.failures
        done += len(shard.files)
        observer.progress("Computing features", done, pending.height)
    was_computed = pl.col("computed") | pl.col("entry").is_in(pl.concat(computed).implode())
    return fail(files.with_columns(computed=was_computed), failures)


class _Cutter:
    """Shards of a few seconds each, which shrink towards the end so that workers end together."""

    def __init__(
        self, job: ShardJob, pending: pl.DataFrame, store: FeatureStore, cluster: Cluster
    ) -> None:
        self.pending, self.cluster = pending, cluster
        self.alike = [
            store.stored(space, "fingerprint", pending["fingerprint"]) for space in job.spaces
        ]
        self.frames_a_shard, self.processes = float(_FIRST_FRAMES), 1

    def learn(self, shard: Shard, result: ShardResult) -> None:
        if result.seconds:
            frames = sum(file.frames for file in shard.files)
            for_one = min(_SECONDS_A_SHARD * frames / result.seconds, _MOST_FRAMES)
            self.frames_a_shard, self.processes = for_one * result.processes, result.processes

    def __iter__(self) -> Iterator[Shard]:
        frames, size = (
            np.concatenate([[0], self.pending[name].fill_null(0).cast(pl.Int64).cum_sum()])
            for name in ("frames", "size")
        )
        start = 0
        while start < self.pending.height:
            slots = self.cluster.slots()
            fair_share = (frames[-1] - frames[start]) / (2 * slots if slots > 1 else 1)
            fewest = _FIRST_FRAMES * self.processes if self.processes > 1 else _FEWEST_FRAMES
            wanted = max(1, min(self.frames_a_shard, fair_share) // fewest) * fewest
            stop = min(
                np.searchsorted(frames, frames[start] + int(wanted)),
                np.searchsorted(size, size[start] + _MOST_BYTES * self.processes),
            )
            files = self.pending[start:stop]
            of_shard = pl.col("fingerprint").is_in(files["fingerprint"].implode())
            stored = [frozenset(alike.filter(of_shard)["content"]) for alike in self.alike]
            rows = files.select(ArchiveFile._fields).iter_rows()
            yield Shard([ArchiveFile(*row) for row in rows], files["study_key"].to_list(), stored)
            start = int(stop)
