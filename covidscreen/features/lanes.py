"""Put decoded images through the lung finder and then through every backbone, in full batches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from covidscreen.archive.sources import ArchiveFile
from covidscreen.features.backbone import Backbone, Space, lung_finder
from covidscreen.features.engines import Pending, Pixels, Runner
from covidscreen.features.store import FeatureStore
from covidscreen.lungs import finder
from covidscreen.lungs.coverage import has_little_lung
from covidscreen.lungs.regions import Region, show_region

_FINDER_FRAMES_AT_A_TIME = 256


class DecodedFile(NamedTuple):
    """A file's frames at each size that is needed. `content` is the key of its features."""

    file: ArchiveFile
    content: str
    pixels: dict[int, Pixels]
    study: int = 0


@dataclass
class Lane:
    """Gathers one space's input into batches, and runs each as soon as it is full.

    With no engine, its input is what it stores. `stored` are contents that it can pass over.
    """

    space: Space
    engine: Runner | None
    stored: frozenset[str]
    images: list[DecodedFile] = field(default_factory=list)
    waiting: list[NDArray[Any]] = field(default_factory=list)
    running: list[Pending] = field(default_factory=list)

    def add(self, image: DecodedFile, frames: NDArray[Any]) -> None:
        """Take the input of one file."""
        self.images.append(image)
        for frame in frames:
            self.waiting.append(frame)
            if self.engine and len(self.waiting) >= self.engine.batch_size:
                self._submit(self.engine)

    def finish(self) -> NDArray[Any]:
        """The values of every frame that was added."""
        if self.engine is None or not self.images:
            return np.array(self.waiting)
        if self.waiting:
            self._submit(self.engine)
        return np.concatenate([wait() for wait in self.running])

    def store(self, store: FeatureStore, values: NDArray[Any]) -> dict[int, str]:
        """Write the values, and give a reason for each entry whose values are not finite."""
        if not self.images:
            return {}
        frames = np.array([image.file.frames for image in self.images])
        finite_rows = np.isfinite(values.reshape(len(values), -1)).all(axis=1)
        finite = np.logical_and.reduceat(finite_rows, np.cumsum(frames) - frames)
        files = pl.DataFrame(
            [(i.file.entry, i.content, i.file.fingerprint, i.file.frames) for i in self.images],
            {
                "entry": pl.UInt64,
                "content": pl.String,
                "fingerprint": pl.UInt64,
                "frames": pl.UInt32,
            },
            orient="row",
        )
        if finite.any():
            engine = self.engine.name if self.engine else "none"
            store.write(self.space, files.filter(finite), values[finite.repeat(frames)], engine)
        reason = "a network's output is not finite; try --precision float32"
        return dict.fromkeys(files.filter(~finite)["entry"], reason)

    def _submit(self, engine: Runner) -> None:
        self.running.append(engine.submit(np.stack(self.waiting)))
        self.waiting = []


def open_lanes(
    spaces: Sequence[Space], stored: Sequence[frozenset[str]], engines: Mapping[Backbone, Runner]
) -> list[Lane]:
    """A lane for each space. The lung finder's has no engine, as `feed` runs that one first."""
    backbones = {key: engine for key, engine in engines.items() if key != lung_finder()}
    return [
        Lane(space, backbones.get(space.backbone) if space.backbone else None, contents)
        for space, contents in zip(spaces, stored, strict=True)
    ]


def feed(
    lanes: Sequence[Lane],
    images: Iterable[DecodedFile],
    finder_engine: Runner,
    *,
    skip_unused: bool = False,
) -> None:
    """Find the lungs of each image, and hand every lane that lacks it the region that it sees.

    With `skip_unused`, images that seem to hold too little lung go to the finder's lane alone.
    """
    largest_areas: dict[int, float] = {}
    finder_lanes = [lane for lane in lanes if lane.space.backbone == lung_finder()]
    wanted = (one for one in images if any(one.content not in lane.stored for lane in lanes))
    for group in _groups(wanted, finder_engine.batch_size):
        masks, summary = find_in(
            np.concatenate([one.pixels[finder.SIZE] for one in group]), finder_engine
        )
        frames = [one.file.frames for one in group]
        studies = [one.study for one in group for _ in range(one.file.frames)]
        unused = has_little_lung(summary, studies, largest_areas) & skip_unused
        for image, (start, stop) in zip(group, pairwise(accumulate([0, *frames])), strict=True):
            takers = finder_lanes if unused[start:stop].all() else lanes
            _hand_out(takers, image, masks[start:stop], summary[start:stop])


def find_in(pixels: Pixels, engine: Runner) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The lung finder's masks and summaries of (frames, SIZE, SIZE) pixels."""
    starts = range(0, len(pixels), _FINDER_FRAMES_AT_A_TIME)
    parts = [engine.submit(pixels[at : at + _FINDER_FRAMES_AT_A_TIME]) for at in starts]
    return finder.split(np.concatenate([wait() for wait in parts]))


def _hand_out(
    lanes: Sequence[Lane], image: DecodedFile, masks: NDArray[Any], summary: NDArray[Any]
) -> None:
    @cache
    def shown(size: int, region: Region) -> Pixels:
        return show_region(image.pixels[size], masks, region)

    for lane in lanes:
        if image.content not in lane.stored:
            space = lane.space
            is_finder = space.backbone == lung_finder()
            lane.add(image, summary if is_finder else shown(space.size, space.region))


def _groups(images: Iterable[DecodedFile], frames: int) -> Iterator[list[DecodedFile]]:
    group: list[DecodedFile] = []
    for image in images:
        group.append(image)
        if sum(one.file.frames for one in group) >= frames:
            yield group
            group = []
    if group:
        yield group
