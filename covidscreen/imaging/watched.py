"""Keep a storage failure apart from bad content."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, TypeVar, cast

from covidscreen.errors import ImageError

# Twice what an enhanced CT of the most frames allowed needs.
_MAX_READS = 3_000_000

T = TypeVar("T")


class _WatchedFile:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self._size = size
        self._position = 0
        self._reads = 0
        self.failure: Exception | None = None
        file.seek(0)

    def read(self, count: int = -1) -> bytes:
        self._reads += 1
        if self._reads > _MAX_READS:
            self.failure = ImageError("damaged: the header does not end")
            raise self.failure
        # A damaged length or offset must not reach the storage, whose refusal would be retried.
        left = self._size - self._position
        if left <= 0:
            return b""
        data = self._call(self._file.read, count if 0 <= count < left else left)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise ValueError("negative offset")
        self._call(self._file.seek, min(position, self._size))
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def _call(self, method: Callable[[int], T], argument: int) -> T:
        try:
            return method(argument)
        except Exception as error:
            self.failure = error
            raise


@contextmanager
def watched(file: BinaryIO, size: int) -> Iterator[BinaryIO]:
    """Raise whatever `file` raised, though pydicom and Pillow swallow or rename such errors."""
    watcher = _WatchedFile(file, size)
    try:
        yield cast(BinaryIO, watcher)
    except Exception:
        if watcher.failure is None:
            raise
    if watcher.failure is not None:
        raise watcher.failure
