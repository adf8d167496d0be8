"""What covidscreen asks of a folder or a bucket."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from covidscreen.storage.side_by_side import side_by_side

Item = TypeVar("Item")
Result = TypeVar("Result")


class Listed(NamedTuple):
    path: str
    size: int
    version: str
    problem: str | None = None


class Storage(ABC):
    """Keys are relative and use forward slashes.

    A missing key raises FileNotFoundError; any other failure raises StorageError. Its subclass
    OutageError is about the whole place and should stop the run, and ArchivedError is about one
    object in cold storage.
    """

    url: str
    parallel_requests: int

    @abstractmethod
    def check(self, *, must_exist: bool) -> None:
        """Raise InputError, naming the cause, if this place is wrongly named or set up."""

    @abstractmethod
    def walk(self, prefix: str = "", skip: Collection[str] = ()) -> Iterator[Listed]:
        """Every file under the folder `prefix`, in no set order.

        A folder that cannot be listed is given with a problem, and a path that ends in "/". The
        system's own folders are not entered, nor are those in `skip`, which are relative to the
        root.
        """

    @abstractmethod
    def names(self, prefix: str) -> list[str]:
        """The sorted names of the files and folders directly in `prefix`."""

    @abstractmethod
    def read(self, key: str) -> bytes:
        """The bytes of one file."""

    @abstractmethod
    def open(self, key: str, size: int) -> BinaryIO:
        """A seekable file that fetches only what is read."""

    @abstractmethod
    def exists(self, key: str) -> bool:
        """Whether a file has this key."""

    @abstractmethod
    def write(self, key: str, data: bytes | Path) -> None:
        """Store `data`, or a file's content, so that readers see all of it or none."""

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Like `write`, unless the key is taken; says whether it now holds `data`."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete a file, if it is there."""

    @abstractmethod
    def make_private(self) -> None:
        """Close a new, empty place to other users of this machine."""

    def stop_waiting(self) -> None:  # noqa: B027
        """End the requests that other threads are holding through an outage."""

    def publish(self, folder: str, files: Iterable[tuple[str, bytes | Path]]) -> None:
        """Write a new folder. A bucket cannot rename, so there the last file marks it whole."""
        for name, data in files:
            self.write(f"{folder}/{name}", data)

    def delete_folder(self, folder: str) -> None:
        """Delete every file under a folder."""
        self.map(self.delete, [file.path for file in self.walk(folder)])

    def locate(self, key: str) -> str:
        """The path or URL of a key, for messages."""
        return f"{self.url}/{key}"

    def get(self, key: str) -> bytes | None:
        """The bytes of one file, or None if it is missing."""
        try:
            return self.read(key)
        except FileNotFoundError:
            return None

    def get_many(self, keys: Iterable[str]) -> list[bytes | None]:
        """`get` for each key, in order."""
        return self.map(self.get, keys)

    def write_many(self, objects: Mapping[str, bytes]) -> None:
        """Write several files, in no set order."""
        self.map(lambda key: self.write(key, objects[key]), objects)

    def map(self, request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Run requests side by side where that hides latency."""
        return side_by_side(request, items, self.parallel_requests, self.stop_waiting)
