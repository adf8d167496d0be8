"""A PACS as an archive. An instance's path is `STUDY/SERIES+INSTANCE`, by their UIDs.

So a study is a folder, and an instance that cannot be had is known to belong to it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, unquote

from pydicom import Dataset
from xxhash import xxh3_64_hexdigest

from covidscreen.archive.selection import MODALITY_CODES
from covidscreen.archive.sources.base import (
    Archive,
    ArchiveFile,
    Described,
    GoneError,
    Item,
    Scope,
    UnavailableError,
)
from covidscreen.errors import ImageError, InputError, NotAnImageError, OutageError, StorageError
from covidscreen.imaging import describe_dataset
from covidscreen.options import Modality
from covidscreen.pacs.address import Address
from covidscreen.pacs.client import Client, Json, RejectedError, connect
from covidscreen.pacs.instances import LISTINGS, list_instances
from covidscreen.pacs.metadata import LazyDataset, text, to_dataset
from covidscreen.pacs.search import Series, Uids, find_series
from covidscreen.pacs.splits import Range
from covidscreen.storage import Storage
from covidscreen.storage.ledger import Ledger
from covidscreen.workspace import Workspace

_BYTES_WITH_THE_UID = 65_536
_DELETED = "the PACS no longer has it"


@dataclass
class DicomWebArchive(Archive):
    """With `undated`, a scan of a period must search all dates: DICOM cannot ask for no date.

    With `afresh`, every series is listed again, although its count has not changed.
    """

    address: Address
    parallel_requests: int
    outage: float
    undated: bool = True
    afresh: bool = False
    lists_studies = True

    def __post_init__(self) -> None:
        self.url = str(self.address)

    @classmethod
    def at(cls, place: str, requests: int, outage: float) -> Self:
        """The archive at an address, which must be a DICOMweb one."""
        if not (address := Address.parse(place)).is_web:
            raise InputError(
                f"Results can be sent to {address}, but images are read by DICOMweb alone. "
                "docs/pacs.md shows how to put Orthanc in front of a PACS that has none."
            )
        return cls(address, requests, outage)

    @property
    def client(self) -> Client:
        """This process's client. It is no field, so that no secret is pickled."""
        return connect(self.address, self.parallel_requests, self.outage)

    def check(self, prefix: str = "") -> None:
        self.client.check()

    def fetch_any(self) -> bool:
        """Fetch one radiograph or CT slice as a scan would, and say whether there is any."""
        for code in _codes(None):
            for series in map(
                Series.of, self.client.search("series", {"Modality": code, "limit": 1})
            ):
                for row in self.client.metadata(*series.uids):
                    return bool(self.client.instance(*series.uids, text(row, "SOPInstanceUID")))
        return False

    def items(self, scope: Scope, workspace: Storage) -> Iterator[Item]:
        client, period = self.client, Range.of_dates(scope.since, scope.until)
        dates = Range.of_dates() if self.undated else period
        found = find_series(client, _codes(scope.modality), dates)
        found = [series for series in found if _may_be_in(period, series)]
        folder = f"catalogue/{xxh3_64_hexdigest(self.url.encode())}/series"
        ledger, pseudonyms = Ledger(workspace, folder, LISTINGS), Workspace(workspace).pseudonyms()
        for series, instances, problem in list_instances(client, found, ledger, afresh=self.afresh):
            # A PACS has no ETag. It may correct a study's patient, and keep the UIDs.
            version, stem = pseudonyms("\0".join(series.keys)), _stem(series)
            yield from (Item(stem + quote(uid, safe=""), None, version) for uid in instances)
            if problem:
                yield Item(f"{stem}missing", None, version, problem)

    def describe(self, files: Sequence[ArchiveFile]) -> list[Described | UnavailableError]:
        def describe_series(own: list[ArchiveFile]) -> list[Described | UnavailableError]:
            pairs = zip(own, self._attributes_in_series(own), strict=True)
            return [_described(file, found) for file, found in pairs]

        groups = _by_series(files)
        found = zip(groups, self.client.map(describe_series, groups), strict=True)
        by_file = {file: one for own, all in found for file, one in zip(own, all, strict=True)}
        return [by_file[file] for file in files]

    def header_source(self, file: ArchiveFile) -> str:
        return file.path.partition("+")[0]

    def attributes(self, files: Sequence[ArchiveFile]) -> list[Dataset]:
        datasets = {}
        for own in _by_series(files):
            for file, found in zip(own, self._attributes_in_series(own), strict=True):
                if isinstance(found, UnavailableError):
                    raise found
                datasets[file] = to_dataset(found)
        return [datasets[file] for file in files]

    def read(self, file: ArchiveFile) -> bytes:
        study, series, instance = _uids(file)
        try:
            data = self.client.instance(study, series, instance)
        except OutageError:
            raise
        except StorageError as error:
            raise _unavailable(error) from None
        if instance.encode() not in data[:_BYTES_WITH_THE_UID]:
            raise UnavailableError("the PACS sent another instance than was asked for")
        return data

    def _attributes_in_series(self, files: list[ArchiveFile]) -> list[Json | UnavailableError]:
        try:
            rows = self.client.metadata(*_uids(files[0])[:2])
        except OutageError:
            raise
        except StorageError as error:
            return [_unavailable(error)] * len(files)
        by_uid = {text(row, "SOPInstanceUID"): row for row in rows}
        own = (by_uid.get(_uids(file)[2]) for file in files)
        return [GoneError(_DELETED) if row is None else row for row in own]


def _codes(modality: Modality | None) -> list[str]:
    return [
        code for kind, own in MODALITY_CODES.items() if modality in (kind, None) for code in own
    ]


def _may_be_in(period: Range, series: Series) -> bool:
    day = period.number(series.value("StudyDate"))
    return day is None or (period.first or day) <= day <= (period.last or day)


def _stem(series: Series) -> str:
    return f"{quote(series.study, safe='')}/{quote(series.uid, safe='')}+"


def _uids(file: ArchiveFile) -> tuple[str, str, str]:
    study, series, instance = map(unquote, file.path.replace("+", "/").split("/"))
    return study, series, instance


def _by_series(files: Sequence[ArchiveFile]) -> list[list[ArchiveFile]]:
    groups: dict[Uids, list[ArchiveFile]] = defaultdict(list)
    for file in files:
        groups[_uids(file)[:2]].append(file)
    return list(groups.values())


def _described(file: ArchiveFile, found: Json | UnavailableError) -> Described | UnavailableError:
    """The version is the fingerprint: a hash of the UIDs, and of the study's patient and date."""
    if isinstance(found, UnavailableError):
        return found
    try:
        return Described(describe_dataset(LazyDataset(found)), file.version)
    except ImageError as error:
        return Described(None, file.version, str(error), not isinstance(error, NotAnImageError))


def _unavailable(error: StorageError) -> UnavailableError:
    if isinstance(error, RejectedError) and error.status in (404, 410):
        return GoneError(_DELETED)
    return UnavailableError(error.summary)
