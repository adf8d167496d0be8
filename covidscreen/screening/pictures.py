"""The worker's task that draws thumbnails and heatmaps into the workspace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from covidscreen.archive.headers import PassingError
from covidscreen.errors import ImageError
from covidscreen.features.backbone import Mode
from covidscreen.features.engines import Features, Pixels
from covidscreen.features.shard import ShardFile, read_unchanged
from covidscreen.imaging import network_inputs
from covidscreen.storage import Storage

SIZE = 320
_HEAT_COLOUR = np.array([0, 120, 255], np.float32)
_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 80]


class Wanted(NamedTuple):
    key: str
    file: ShardFile
    frame: int
    aspect: float


@dataclass(frozen=True)
class Drawing:
    """With `evidence`, which takes pixels of each of `sizes`, the pictures are heatmaps."""

    archive: Storage
    workspace: Storage
    mode: Mode
    wanted: Sequence[Wanted]
    sizes: Sequence[int] = ()
    evidence: Callable[[list[dict[int, Pixels]]], list[Features | None]] | None = None

    def run(self) -> None:
        decoded = zip(self.wanted, self.archive.map(self._decode, self.wanted), strict=True)
        images = {wanted: pixels for wanted, pixels in decoded if pixels}
        pictures: list[Pixels | None] = [pixels[SIZE] for pixels in images.values()]
        if self.evidence and images:
            heats = zip(images.values(), self.evidence([*images.values()]), strict=True)
            pictures = [None if heat is None else _overlay(own[SIZE], heat) for own, heat in heats]
        drawn = zip(images, pictures, strict=True)
        self.workspace.write_many({each.key: _jpeg(own, each.aspect) for each, own in drawn})

    def _decode(self, wanted: Wanted) -> dict[int, Pixels] | None:
        try:
            data = read_unchanged(self.archive, wanted.file)
            decoded = network_inputs(data, [SIZE, *self.sizes], reference=self.mode == "reference")
        except (PassingError, ImageError):
            return None  # It has changed since it was scored; its row goes without a picture.
        return {size: frames[wanted.frame].copy() for size, frames in decoded.items()}


def _jpeg(picture: Pixels | None, aspect: float) -> bytes:
    """Empty where there is nothing to draw, so that the next scan does not try again."""
    if picture is None:
        return b""
    shape = max(1, round(SIZE * min(aspect, 1))), max(1, round(SIZE * min(1 / aspect, 1)))
    shown = cv2.resize(picture, shape, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", shown, _JPEG)[1].tobytes()


def _overlay(picture: Pixels, evidence: Features) -> NDArray[np.uint8]:
    strength = 0.6 * (np.maximum(evidence, 0) / max(evidence.max(), 1e-9))[..., None] ** 2
    return np.asarray(picture[..., None] * (1 - strength) + _HEAT_COLOUR * strength, np.uint8)
