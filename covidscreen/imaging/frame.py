"""One decoded frame, with what is needed to show it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# Maps each stored value, by itself, to a brightness in 0..1.
Display = Callable[[Array], NDArray[np.float32]]

_LUMA = np.array([0.299, 0.587, 0.114])
# EXIF orientation: whether to transpose, then the steps along rows and along columns.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


@cache
def opencv() -> ModuleType:
    import cv2

    cv2.setNumThreads(0)
    return cv2


@dataclass(frozen=True)
class Grid:
    """Where samples lie in a picture of `rows` x `columns`: at `first + step * index`."""

    rows: int
    columns: int
    step: int = 1
    first: float = 0.5

    def binned(self, factor: int) -> Self:
        first = self.first + self.step * (factor - 1) / 2
        return type(self)(self.rows, self.columns, self.step * factor, first)

    def halvings(self, floor: int | None) -> int:
        """How often the picture can be halved before its shorter side falls below `floor`."""
        if floor is None:
            return 0
        return max(0, (min(self.rows, self.columns) // (self.step * floor)).bit_length() - 1)


@dataclass(frozen=True)
class Ramp:
    """Black at `black`, white at `white` and linear between."""

    black: float
    white: float

    @classmethod
    def spanning(cls, values: Array) -> Self:
        finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
        return cls(float(finite.min()), float(finite.max())) if finite.size else cls(0, 0)

    def __call__(self, values: Array) -> NDArray[np.float32]:
        shifted = values.astype(np.promote_types(values.dtype, np.float32)) - self.black
        if self.white == self.black:
            return np.asarray(shifted > 0, np.float32)
        shifted /= self.white - self.black
        # Unlike clip, fmax turns NaN black.
        return np.asarray(np.minimum(np.fmax(shifted, 0), 1), np.float32)


AS_STORED = Ramp(0, 255)


@dataclass(frozen=True)
class Frame:
    values: Array
    display: Display
    grid: Grid
    orientation: int = 1

    def shown(self) -> NDArray[np.float32]:
        return self.display(self.values)

    def shown_as_bytes(self) -> NDArray[np.uint8]:
        """Round `shown()` to 8 bits, through one look-up table where the values allow."""
        values = self.values
        if values.dtype == np.uint8 and self.display == AS_STORED:
            return values
        if values.dtype.kind not in "iu" or values.itemsize > 2:
            return to_bytes(self.shown())
        unsigned = np.dtype(f"u{values.itemsize}")
        present = np.arange(int(values.min()), int(values.max()) + 1).astype(values.dtype)
        table = np.zeros(256**values.itemsize, np.uint8)
        table[present.view(unsigned)] = to_bytes(self.display(present))
        return np.asarray(opencv().LUT(values.view(unsigned), table))


def upright(picture: Array, orientation: int) -> Array:
    transpose, down, across = _ORIENTATIONS.get(orientation, (False, 1, 1))
    return (picture.swapaxes(0, 1) if transpose else picture)[::down, ::across]


def swaps_axes(orientation: int) -> bool:
    return orientation in _ORIENTATIONS and _ORIENTATIONS[orientation][0]


def to_bytes(brightness: Array) -> NDArray[np.uint8]:
    return np.asarray(brightness * 255 + 0.5).astype(np.uint8)


def luma(colour: Array) -> Array:
    """Return the ITU-R BT.601 grey of RGB or RGBA samples, in their own type."""
    if colour.dtype in (np.uint8, np.uint16):
        cv2 = opencv()
        return np.asarray(cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY))
    grey = colour[..., :3] @ _LUMA
    return (grey if colour.dtype.kind == "f" else np.rint(grey)).astype(colour.dtype)
