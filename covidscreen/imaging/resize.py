"""Squeeze a picture to a square with an antialiased bilinear filter."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from covidscreen.imaging.frame import Array, Grid, opencv, to_bytes

_USUAL_SIZE = 331
_USUAL_FLOOR = 448
# Output rows for each small matrix product: few enough that BLAS starts no threads.
_BAND = 8


def floor_for(size: int) -> int:
    """The shortest side to which a picture may be reduced on its way to `size`."""
    return _USUAL_FLOOR if size <= _USUAL_SIZE else 2 * size


def exactly(picture: Array, sizes: Sequence[int]) -> list[NDArray[np.uint8]]:
    image = Image.fromarray(picture)
    return [
        to_bytes(np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)))
        for size in sizes
    ]


def quickly(picture: Array, grid: Grid, sizes: Sequence[int], floor: int) -> list[Array]:
    """Approximate `exactly` from 8-bit samples that may already be on a coarser grid."""
    for _ in range(grid.halvings(floor)):
        picture, grid = _halved(picture), grid.binned(2)
    return [_square(picture, grid, size) for size in sizes]


def _halved(picture: Array) -> Array:
    cv2 = opencv()
    rows, columns = picture.shape
    even = picture[: rows - rows % 2, : columns - columns % 2]
    return np.asarray(cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))


def _square(picture: Array, grid: Grid, size: int) -> Array:
    cv2 = opencv()
    for extent in (grid.rows, grid.columns):
        taps, weights = _bands(len(picture), extent, grid.step, grid.first, size)
        bands = weights @ picture[taps].astype(np.float32, copy=False)
        picture = cv2.transpose(bands.reshape(-1, picture.shape[1])[:size])
    return np.asarray(cv2.add(picture, 0.0, dtype=cv2.CV_8U))


@lru_cache(maxsize=64)
def _bands(count: int, extent: int, step: int, first: float, size: int) -> tuple[Array, Array]:
    """Return the samples that each band of output rows draws on, and their weights."""
    scale = extent / size
    radius = max(scale / step, 1)
    outputs = np.minimum(np.arange(-(-size // _BAND) * _BAND), size - 1).reshape(-1, _BAND)
    centres = np.clip(((outputs + 0.5) * scale - first) / step, -0.5, count - 0.5)
    span = int((_BAND - 1) * scale / step + 2 * radius) + 1
    taps = np.floor(centres[:, :1] - radius).astype(np.intp) + 1 + np.arange(span)
    weights = np.maximum(1 - np.abs(taps[:, None] - centres[..., None]) / radius, 0)
    weights *= ((taps >= 0) & (taps < count))[:, None]
    weights /= weights.sum(axis=2, keepdims=True)
    return np.clip(taps, 0, count - 1), weights.astype(np.float32)
