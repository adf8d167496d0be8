"""The worker's task: read each file once, run every network, and store the features."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from threading import Semaphore
from typing import Any, NamedTuple

import cv2
import xxhash
from numpy.typing import NDArray

from covidscreen.archive.catalogue import Catalogue
from covidscreen.archive.copies import SKETCH_SHAPE
from covidscreen.archive.headers import check_archive_if_all_failed
from covidscreen.archive.sources import Archive, ArchiveFile, UnavailableError
from covidscreen.archive.sources.known_good import KnownGood
from covidscreen.cluster.dispatch import PARTS_OF_A_KILLED_TASK, split_evenly
from covidscreen.cluster.feeders import count_feeders, run_in_feeders
from covidscreen.cluster.worker import exit_if_stuck, make_way, worker_threads
from covidscreen.errors import ImageError
from covidscreen.features.backbone import Backbone, Mode, Space, lung_finder
from covidscreen.features.engines import Runner
from covidscreen.features.lanes import DecodedFile, Lane, feed, open_lanes
from covidscreen.features.loaded import Probes, use_engines
from covidscreen.features.remote import lend
from covidscreen.features.store import FeatureStore
from covidscreen.imaging import decode, limit_decoder_threads, silence_readers
from covidscreen.storage import Storage

_FRAMES_IN_ONE_TIMEOUT = 100
_READS_FOR_A_DECODER = 8
Outcome = DecodedFile | ImageError | UnavailableError


class Shard(NamedTuple):
    """Files, with the key of each one's study.

    `stored` holds, for each space, contents that these files may turn out to have.
    """

    files: Sequence[ArchiveFile]
    studies: Sequence[int]
    stored: Sequence[frozenset[str]]

    def split(self, parts: int = PARTS_OF_A_KILLED_TASK) -> list["Shard"]:
        """At most so many shards, which share these files."""
        pairs = zip(split_evenly(self.files, parts), split_evenly(self.studies, parts), strict=True)
        return [Shard(files, studies, self.stored) for files, studies in pairs]


class ShardResult(NamedTuple):
    """The entries that were `computed` for a backbone, and the reason for each that failed.

    `seconds` are added up over the `processes` that shared the work.
    """

    computed: list[int]
    failures: dict[int, str]
    seconds: float
    processes: int = 1


@dataclass(frozen=True)
class ShardJob:
    """What all shards of a run share. `spaces` include the lung finder's.

    With `skip_unused`, a file that seems to hold too little lung goes through no backbone.
    """

    archive: Archive
    workspace: Storage
    spaces: Sequence[Space]
    mode: Mode
    timeout: float
    probes: Probes | None = None
    skip_unused: bool = False

    def __call__(self, shard: Shard) -> ShardResult:
        backbones = [space.backbone for space in self.spaces if space.backbone]
        loaded = use_engines(self.workspace, backbones, self.mode, self.probes)
        if not (feeders := count_feeders()):
            # The next task waits for the archive while this one has the networks.
            return self._extract(shard, loaded, on_turn=make_way)
        with loaded as engines:
            remote, answer = lend(engines)
        extract = partial(replace(self, probes=None)._extract, loaded=nullcontext(remote))
        results = run_in_feeders([partial(extract, part) for part in shard.split(feeders)], answer)
        return ShardResult(
            [entry for result in results for entry in result.computed],
            {entry: why for result in results for entry, why in result.failures.items()},
            sum(result.seconds for result in results),
            feeders,
        )

    def _extract(
        self,
        shard: Shard,
        loaded: AbstractContextManager[Mapping[Backbone, Runner]],
        on_turn: Callable[[], object] | None = None,
    ) -> ShardResult:
        silence_readers()
        limit_decoder_threads()
        decoders = _decoders(worker_threads())
        waiting = min(self.archive.parallel_requests - 1, _READS_FOR_A_DECODER * worker_threads())
        readers = ThreadPoolExecutor(worker_threads() + waiting)
        outcomes: list[Outcome] = []
        try:
            decoding = readers.map(partial(self._decode, decoders), shard.files, shard.studies)
            with loaded as engines:
                if on_turn:
                    on_turn()
                started = time.monotonic()
                lanes = open_lanes(self.spaces, shard.stored, engines)
                feed(
                    lanes,
                    _decoded(decoding, outcomes),
                    engines[lung_finder()],
                    skip_unused=self.skip_unused,
                )
                values = [lane.finish() for lane in lanes]
        finally:
            readers.shutdown(cancel_futures=True)
        failures = self._store(shard.files, outcomes, lanes, values)
        others = [lane for lane in lanes if lane.space.backbone != lung_finder()]
        computed = {image.file.entry for lane in others for image in lane.images}
        return ShardResult(sorted(computed), failures, time.monotonic() - started)

    def run_known_good(self) -> None:
        """Do the same work on a sound file, to show that this worker can."""
        shard = Shard([KnownGood().file()], [0], [frozenset()] * len(self.spaces))
        replace(self, archive=KnownGood())(shard)

    def blame(self, shard: Shard) -> ShardResult:
        """Record that the shard's one file kills its worker."""
        (file,) = shard.files
        reason = f"it crashes its decoder, or takes over {self.timeout:g} s to decode"
        self._record([_catalogue_row(file, ImageError(reason))])
        return ShardResult([], {file.entry: reason}, 0)

    def _decode(self, decoders: Semaphore, file: ArchiveFile, study: int) -> Outcome:
        sizes = sorted({space.size for space in self.spaces})
        timeout = self.timeout * max(1, file.frames / _FRAMES_IN_ONE_TIMEOUT)
        try:
            data = self.archive.read(file)
            with decoders, exit_if_stuck(timeout):
                decoded = decode(data, sizes, reference=self.mode == "reference")
        except (UnavailableError, ImageError) as error:
            # A new error, as the traceback of this one holds the whole file in memory.
            passes = isinstance(error, UnavailableError) or isinstance(error.__cause__, MemoryError)
            return (UnavailableError if passes else ImageError)(str(error))
        if (found := len(decoded.pixels[sizes[0]])) != file.frames:
            return ImageError(f"the header promises {file.frames} frames, and there are {found}")
        return DecodedFile(file, content_key(data, decoded.revision), decoded.pixels, study)

    def _store(
        self,
        files: Sequence[ArchiveFile],
        outcomes: Sequence[Outcome],
        lanes: Sequence[Lane],
        values: Sequence[NDArray[Any]],
    ) -> dict[int, str]:
        pairs = list(zip(files, outcomes, strict=True))
        failures = {file.entry: str(got) for file, got in pairs if isinstance(got, Exception)}
        rows = [_catalogue_row(*one) for one in pairs if not isinstance(one[1], UnavailableError)]
        check_archive_if_all_failed(self.archive, len(files) - len(rows), len(files))
        store = FeatureStore(self.workspace)
        # In any order: a file counts as done only when its hash and all its features are there.
        writes: list[Callable[[], dict[int, str] | None]] = [
            partial(lane.store, store, own) for lane, own in zip(lanes, values, strict=True)
        ]
        writes.append(partial(self._record, rows))
        for overflowed in self.workspace.map(lambda write: write(), writes):
            failures |= overflowed or {}
        return failures

    def _record(self, rows: list[dict[str, Any]]) -> None:
        Catalogue.of(self.workspace, self.archive).record_contents(rows)


def content_key(data: bytes, revision: int) -> str:
    """The key of a file's features: its hash, and the last display fix that changed its picture."""
    return xxhash.xxh3_128_hexdigest(data) + (f"-{revision}" if revision else "")


@cache
def _decoders(threads: int) -> Semaphore:
    """Tasks that overlap share these places, as a decoder's memory grows with its file."""
    return Semaphore(threads)


def _decoded(outcomes: Iterator[Outcome], record: list[Outcome]) -> Iterator[DecodedFile]:
    for outcome in outcomes:
        record.append(outcome)
        if isinstance(outcome, DecodedFile):
            yield outcome


def _catalogue_row(file: ArchiveFile, outcome: Outcome) -> dict[str, Any]:
    row = {"entry": file.entry, "version": file.version}
    if isinstance(outcome, Exception):
        return row | {"problem": str(outcome)}
    picture = outcome.pixels[lung_finder().size][0]
    sketch = cv2.resize(picture, SKETCH_SHAPE, interpolation=cv2.INTER_AREA)
    return row | {"content": outcome.content, "sketch": int.from_bytes(sketch.tobytes(), "little")}
