"""The driver's side of extraction: find what is missing, send it out in shards, and collect."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from covidscreen.archive.catalogue import Catalogue, fail_unrecorded
from covidscreen.archive.status import ELIGIBLE, fail
from covidscreen.cluster.dispatch import Cluster, Isolation
from covidscreen.features.backbone import Space
from covidscreen.features.cutting import Cutter, in_order
from covidscreen.features.shard import Shard, ShardJob
from covidscreen.features.store import FeatureStore
from covidscreen.progress import Observer
from covidscreen.storage.ledger import Ledger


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
        files = _compute_features(job, files, in_order(files, wanted), store, cluster, observer)
        compact_after(job, store)
        files = Catalogue.of(job.workspace, job.archive).with_contents(files)
        return fail_unrecorded(files, "decoded")

    if usable is None:
        return computed(job, files, _lacking(files, job.spaces, store))
    unseen = _lacking(files, [Space.lungs(job.mode)], store)
    files = computed(replace(job, skip_unused=True), files, unseen)
    # A worker sees only part of a study, so the lung check has the last word on what is needed.
    tried = pl.repeat(False, files.height, eager=True)
    while (wanted := _kept_by(usable, files, _lacking(files, job.spaces, store) & ~tried)).any():
        files, tried = computed(job, files, wanted), tried | wanted
    return files


def compact_after(job: ShardJob, store: FeatureStore) -> None:
    """Merge the small parts that shards added to the catalogue and the indexes."""
    catalogue = Catalogue.of(job.workspace, job.archive)
    ledgers = [catalogue.headers, catalogue.contents, *map(store.index, job.spaces)]
    job.workspace.map(Ledger.compact, ledgers)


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


def _compute_features(
    job: ShardJob,
    files: pl.DataFrame,
    pending: pl.DataFrame,
    store: FeatureStore,
    cluster: Cluster,
    observer: Observer,
) -> pl.DataFrame:
    """`files` with `computed` and `status` brought up to date."""
    cutter = Cutter(pending, job.spaces, store, cluster)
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
