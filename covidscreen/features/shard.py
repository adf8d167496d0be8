"""The worker's task: read each file once, run every backbone, and store the features."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from threading import Semaphore
from typing import Any, NamedTuple

import cv2
import numpy as np
import polars as pl
import xxhash
from distributed import secede
from numpy.typing import NDArray

from covidscreen.archive.catalogue import Catalogue, record
from covidscreen.archive.headers import PassingError, check_archive_if_all_failed, hash_head
from covidscreen.archive.studies import SKETCH_SHAPE
from covidscreen.cluster.worker import exit_if_stuck, worker_threads
from covidscreen.errors import ImageError, StorageError
from covidscreen.features.backbone import Mode, Space
from covidscreen.features.engines import Engine, Pending, Pixels
from covidscreen.features.loaded import Probes, use_engines
from covidscreen.features.store import FeatureStore
from covidscreen.imaging import network_inputs
from covidscreen.storage import Storage

HIDDEN_SHARE = 0.75
_FRAMES_IN_ONE_TIMEOUT = 100
_READS_FOR_A_DECODER = 8


class ShardFile(NamedTuple):
    path: str
    size: int
    entry: int
    version: int
    head: int
    frames: int


class Shard(NamedTuple):
    """`stored` holds, for each space, contents that these files may turn out to have."""

    files: Sequence[ShardFile]
    stored: Sequence[frozenset[str]]


class ShardResult(NamedTuple):
    computed: list[int]
    failures: dict[int, str]
    seconds: float


class _Decoded(NamedTuple):
    file: ShardFile
    content: str
    pixels: dict[int, Pixels]


@dataclass(frozen=True)
class ShardJob:
    archive: Storage
    workspace: Storage
    spaces: Sequence[Space]
    mode: Mode
    timeout: float
    probes: Probes | None = None

    def __call__(self, shard: Shard) -> ShardResult:
        decoders = Semaphore(worker_threads())
        waiting = min(self.archive.parallel_requests - 1, _READS_FOR_A_DECODER * worker_threads())
        readers = ThreadPoolExecutor(worker_threads() + waiting)
        backbones = [space.backbone for space in self.spaces if space.backbone]
        outcomes = []
        try:
            decoding = readers.map(partial(self._decode, decoders), shard.files)
            with use_engines(self.workspace, backbones, self.mode, self.probes) as engines:
                started = time.monotonic()
                lanes = [
                    _Lane(space, engines[space.backbone] if space.backbone else None, stored)
                    for space, stored in zip(self.spaces, shard.stored, strict=True)
                ]
                for outcome in decoding:
                    outcomes.append(outcome)
                    if isinstance(outcome, _Decoded):
                        for lane in lanes:
                            lane.add(outcome)
                # The next shard's first reads overlap this one's last batch and its writes.
                secede()
                values = [lane.finish() for lane in lanes]
        finally:
            readers.shutdown(cancel_futures=True)
        failures = self._store(shard.files, outcomes, lanes, values)
        computed = {image.file.entry for lane in lanes for image in lane.images}
        return ShardResult(sorted(computed), failures, time.monotonic() - started)

    def blame(self, shard: Shard) -> ShardResult:
        """Record that the shard's one file kills its worker."""
        (file,) = shard.files
        reason = f"it crashes its decoder, or takes over {self.timeout:g} s to decode"
        self._record([_catalogue_row(file, ImageError(reason))])
        return ShardResult([], {file.entry: reason}, 0)

    def _decode(self, decoders: Semaphore, file: ShardFile) -> _Decoded | Exception:
        sizes = sorted({space.size for space in self.spaces})
        timeout = self.timeout * max(1, file.frames / _FRAMES_IN_ONE_TIMEOUT)
        try:
            data = read_unchanged(self.archive, file)
            with decoders, exit_if_stuck(timeout):
                pixels = network_inputs(data, sizes, reference=self.mode == "reference")
        except (PassingError, ImageError) as error:
            # A new error, as the traceback of this one holds the whole file in memory.
            passing = isinstance(error, PassingError) or isinstance(error.__cause__, MemoryError)
            return (PassingError if passing else ImageError)(str(error))
        if (found := len(pixels[sizes[0]])) != file.frames:
            return ImageError(f"the header promises {file.frames} frames, and there are {found}")
        return _Decoded(file, xxhash.xxh3_128_hexdigest(data), pixels)

    def _store(
        self,
        files: Sequence[ShardFile],
        outcomes: Sequence[_Decoded | Exception],
        lanes: Sequence["_Lane"],
        values: Sequence[NDArray[Any]],
    ) -> dict[int, str]:
        pairs = list(zip(files, outcomes, strict=True))
        failures = {file.entry: str(got) for file, got in pairs if isinstance(got, Exception)}
        rows = [_catalogue_row(*pair) for pair in pairs if not isinstance(pair[1], PassingError)]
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
        record(Catalogue.of(self.workspace, self.archive).contents, rows)


def read_unchanged(archive: Storage, file: ShardFile) -> bytes:
    """The file's bytes, provided it is still the file whose header was catalogued."""
    try:
        data = archive.read(file.path)
    except (OSError, StorageError) as error:
        raise PassingError.of(error) from None
    if hash_head(data, len(data)) != file.head:
        raise PassingError("it changed during this run")
    return data


def hide_lungs(pixels: Pixels) -> Pixels:
    margin = round(pixels.shape[-1] * (1 - HIDDEN_SHARE) / 2)
    hidden = pixels.copy()
    hidden[:, margin:-margin, margin:-margin] = 0
    return hidden


def _catalogue_row(file: ShardFile, outcome: _Decoded | Exception) -> dict[str, Any]:
    row = {"entry": file.entry, "version": file.version}
    if isinstance(outcome, Exception):
        return row | {"problem": str(outcome)}
    picture = outcome.pixels[min(outcome.pixels)][0]
    sketch = cv2.resize(picture, SKETCH_SHAPE, interpolation=cv2.INTER_AREA)
    return row | {"content": outcome.content, "sketch": int.from_bytes(sketch.tobytes(), "little")}


@dataclass
class _Lane:
    """Gathers one space's pixels into batches, and runs each as soon as it is full."""

    space: Space
    engine: Engine | None
    stored: frozenset[str]
    images: list[_Decoded] = field(default_factory=list)
    waiting: list[Pixels] = field(default_factory=list)
    running: list[Pending] = field(default_factory=list)

    def add(self, image: _Decoded) -> None:
        if image.content in self.stored:
            return
        self.images.append(image)
        pixels = image.pixels[self.space.size]
        for frame in hide_lungs(pixels) if self.space.lungs_hidden else pixels:
            self.waiting.append(frame)
            if self.engine and len(self.waiting) >= self.engine.batch_size:
                self._submit(self.engine)

    def finish(self) -> NDArray[Any]:
        if self.engine is None or not self.images:
            return np.array(self.waiting)
        if self.waiting:
            self._submit(self.engine)
        return np.concatenate([wait() for wait in self.running])

    def store(self, store: FeatureStore, values: NDArray[Any]) -> dict[int, str]:
        """Gives the entries whose features are not finite, which are left out."""
        if not self.images:
            return {}
        frames = np.array([image.file.frames for image in self.images])
        finite_rows = np.isfinite(values.reshape(len(values), -1)).all(axis=1)
        finite = np.logical_and.reduceat(finite_rows, np.cumsum(frames) - frames)
        files = pl.DataFrame(
            [(i.file.entry, i.content, i.file.head, i.file.frames) for i in self.images],
            {"entry": pl.UInt64, "content": pl.String, "head": pl.UInt64, "frames": pl.UInt32},
            orient="row",
        )
        if finite.any():
            engine = self.engine.name if self.engine else "none"
            store.write(self.space, files.filter(finite), values[finite.repeat(frames)], engine)
        reason = "a network's output is not finite; try --precision float32"
        return dict.fromkeys(files.filter(~finite)["entry"], reason)

    def _submit(self, engine: Engine) -> None:
        self.running.append(engine.submit(np.stack(self.waiting)))
        self.waiting = []
