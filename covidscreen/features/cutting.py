"""Cut the files that lack features into shards."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from covidscreen.archive.sources import ArchiveFile
from covidscreen.cluster.dispatch import Cluster
from covidscreen.features.backbone import Space
from covidscreen.features.shard import Shard, ShardResult
from covidscreen.features.store import FeatureStore

# All are for one process. A worker with feeders gets that much for each.
_SECONDS_A_SHARD = 8
_FIRST_FRAMES, _FEWEST_FRAMES, _MOST_FRAMES = 64, 8, 2048
_FIRST_FILES_OF_STUDIES = 32
_MOST_BYTES = 2**32


def in_order(files: pl.DataFrame, wanted: pl.Series | pl.Expr) -> pl.DataFrame:
    """The wanted files, study by study. Slices are shuffled, so that a wide one comes early."""
    pending = files.filter(wanted).select(*ArchiveFile._fields, "study_key").sort("path")
    first = pl.col("row").min().over("study_key")
    return pending.with_row_index("row").sort(first, "entry").drop("row")


def shard_of(files: pl.DataFrame, stored: Sequence[frozenset[str]]) -> Shard:
    """The shard of some rows of `in_order`."""
    rows = files.select(ArchiveFile._fields).iter_rows()
    return Shard([ArchiveFile(*row) for row in rows], files["study_key"].to_list(), stored)


class Cutter:
    """Shards of a few seconds each, which shrink towards the end so that workers end together.

    `pending` is `in_order`. With `whole_studies`, no study is split between shards.
    """

    def __init__(
        self,
        pending: pl.DataFrame,
        spaces: Sequence[Space],
        store: FeatureStore,
        cluster: Cluster,
        *,
        whole_studies: bool = False,
    ) -> None:
        self.pending, self.cluster, self.whole_studies = pending, cluster, whole_studies
        self.alike = [store.stored(one, "fingerprint", pending["fingerprint"]) for one in spaces]
        self.frames_a_shard, self.processes = float(_FIRST_FRAMES), 1

    def learn(self, shard: Shard, result: ShardResult) -> None:
        """Size later shards by the time that this one took."""
        if result.seconds:
            frames = sum(file.frames for file in shard.files)
            for_one = min(_SECONDS_A_SHARD * frames / result.seconds, _MOST_FRAMES)
            self.frames_a_shard, self.processes = for_one * result.processes, result.processes

    def __iter__(self) -> Iterator[Shard]:
        frames, size = (
            np.concatenate([[0], self.pending[name].fill_null(0).cast(pl.Int64).cum_sum()])
            for name in ("frames", "size")
        )
        studies, start = self.pending["study_key"], 0
        while start < self.pending.height:
            slots = self.cluster.slots()
            fair_share = (frames[-1] - frames[start]) / (2 * slots if slots > 1 else 1)
            fewest = _FIRST_FRAMES * self.processes if self.processes > 1 else _FEWEST_FRAMES
            wanted = min(self.frames_a_shard, fair_share)
            if self.whole_studies:
                # Its headers are read during the shard before, so it may not be much larger.
                wanted = min(wanted, max(_FIRST_FILES_OF_STUDIES, frames[start] / slots))
            wanted = max(1, wanted // fewest) * fewest
            by_frames = np.searchsorted(frames, frames[start] + int(wanted))
            by_size = np.searchsorted(size, size[start] + _MOST_BYTES * self.processes)
            stop = int(min(by_frames, by_size))
            while self.whole_studies and stop < len(studies) and studies[stop] == studies[stop - 1]:
                stop += 1
            files = self.pending[start:stop]
            of_shard = pl.col("fingerprint").is_in(files["fingerprint"].implode())
            yield shard_of(
                files, [frozenset(one.filter(of_shard)["content"]) for one in self.alike]
            )
            start = stop
