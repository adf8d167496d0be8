"""What covidscreen asks of an archive. It assumes neither file sizes nor ranged reads."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from datetime import date
from io import BytesIO
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from covidscreen.imaging import Header
from covidscreen.options import Modality
from covidscreen.storage import Storage

if TYPE_CHECKING:
    from pydicom import Dataset


class Scope(NamedTuple):
    """What a job needs listed. An archive may list more dates and modalities than these."""

    prefixes: Sequence[str] = ("",)
    skip: Sequence[str] = ()
    since: date | None = None
    until: date | None = None
    modality: Modality | None = None


class Item(NamedTuple):
    """One listed file, whose `version` changes when it does. A folder's path ends in a slash."""

    path: str
    size: int | None
    version: str
    problem: str | None = None


class ArchiveFile(NamedTuple):
    """A row of the listing, with the fingerprint and frame count of its header once known."""

    path: str
    size: int | None
    entry: int
    version: int
    fingerprint: int | None = None
    frames: int = 0


class Described(NamedTuple):
    """What a file's header gave. A truncated file has both a header and a problem.

    `fingerprint` ties the header to the bytes that are read later, and survives a renaming.
    """

    header: Header | None
    fingerprint: int | None = None
    problem: str | None = None
    is_image: bool = True


class UnavailableError(Exception):
    """A file could not be read this time. Nothing is recorded, so the next run tries again."""


class GoneError(UnavailableError):
    """A file was deleted or replaced after it was listed."""


class Archive(ABC):
    """A source of images, which is only ever read. It is pickled for workers, without secrets.

    Any method raises OutageError when the whole archive is out of reach.
    """

    url: str
    parallel_requests: int
    # Whether each folder is one study, and each file's version is its fingerprint.
    lists_studies = False

    @abstractmethod
    def check(self, prefix: str = "") -> None:
        """Raise InputError, naming the cause, if the archive or this folder of it is not there."""

    @abstractmethod
    def items(self, scope: Scope, workspace: Storage) -> Iterator[Item]:
        """Every file in the scope, in no set order. `workspace` may keep what spares requests."""

    @abstractmethod
    def describe(self, files: Sequence[ArchiveFile]) -> list[Described | UnavailableError]:
        """The header facts of each file, read without its pixels."""

    def header_source(self, file: ArchiveFile) -> str:
        """What is fetched for the file's header. Files that share it belong in one call."""
        return file.path

    @abstractmethod
    def read(self, file: ArchiveFile) -> bytes:
        """The file's bytes. Raises UnavailableError unless it is the file that was described."""

    def attributes(self, files: Sequence[ArchiveFile]) -> list["Dataset"]:
        """The attributes of DICOM files, with their names. It fails as `read` does."""
        return [read_attributes(BytesIO(self.read(file))) for file in files]


def read_attributes(source: BinaryIO) -> "Dataset":
    """The attributes of an open DICOM file, up to its pixels."""
    from pydicom import dcmread

    return dcmread(source, stop_before_pixels=True, force=True)
