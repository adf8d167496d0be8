"""Read the headers of new and changed files into the catalogue, on the workers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, starmap
from typing import Any

import polars as pl

from covidscreen.archive.catalogue import Catalogue, fail_unrecorded, header_rows
from covidscreen.archive.erased import ERASED, Erased, without_erased_paths
from covidscreen.archive.facts import FACTS
from covidscreen.archive.listing import short_hash
from covidscreen.archive.sources import Archive, ArchiveFile, Described, UnavailableError
from covidscreen.archive.sources.known_good import KnownGood
from covidscreen.archive.status import ELIGIBLE, fail
from covidscreen.cluster.dispatch import Cluster, Isolation, split_evenly
from covidscreen.cluster.feeders import count_feeders, run_in_feeders
from covidscreen.errors import InputError, OutageError
from covidscreen.imaging import Header, silence_readers
from covidscreen.labels.identifiers import is_placeholder_id
from covidscreen.progress import Observer
from covidscreen.workspace import Pseudonyms, Workspace

_FEWEST_A_TASK, _MOST_A_TASK = 32, 2000
_FAILURES_THAT_DOUBT_THE_ARCHIVE = 8


@dataclass(frozen=True)
class HeaderJob:
    """A worker's task. It has no time limit, as a slow read is no fault of the file."""

    archive: Archive
    workspace: Workspace

    def __call__(self, files: Sequence[ArchiveFile]) -> dict[int, str]:
        """Catalogue the files, and give the reason for each entry that is unavailable."""
        return self.catalogue(files)[1]

    def catalogue(self, files: Sequence[ArchiveFile]) -> tuple[pl.DataFrame, dict[int, str]]:
        """The rows of HEADERS that it adds for these files, and why any entry is unavailable."""
        if feeders := count_feeders():
            parts = _batches(self.archive, files, len(files) / feeders)
            read = run_in_feeders([partial(self._read, part) for part in parts])
        else:
            read = [self._read(files)]
        rows = pl.concat(own for own, _ in read)
        Catalogue.of(self.workspace.storage, self.archive).headers.append(rows)
        unavailable = {entry: why for _, reasons in read for entry, why in reasons.items()}
        check_archive_if_all_failed(self.archive, len(unavailable), len(files))
        return rows, unavailable

    def _read(self, files: Sequence[ArchiveFile]) -> tuple[pl.DataFrame, dict[int, str]]:
        silence_readers()
        pseudonyms, rows, unavailable = self.workspace.pseudonyms(), [], {}
        erased = Erased(self.workspace)
        for file, found in zip(files, self.archive.describe(files), strict=True):
            if isinstance(found, UnavailableError):
                unavailable[file.entry] = str(found)
            else:
                rows.append(_row(file, found, pseudonyms, erased))
        return header_rows(rows), unavailable


def with_headers(
    files: pl.DataFrame,
    job: HeaderJob,
    cluster: Cluster,
    observer: Observer,
    *,
    retry_failed: bool,
    omit: Sequence[str],
) -> pl.DataFrame:
    """Listed `files` with their header facts. Only those that the catalogue lacks are opened."""
    catalogue = Catalogue.of(job.workspace.storage, job.archive)
    described = catalogue.with_headers(files, retry_failed=retry_failed, omit=omit)
    unknown = described.lazy().filter(ELIGIBLE & ~pl.col("known"))
    pending = unknown.select("path", "size", "entry", "version").collect()
    if not pending.is_empty():
        del described, unknown
        files = fail(files, _read_headers(pending, job, cluster, observer))
        catalogue.headers.compact()
        described = fail_unrecorded(catalogue.with_headers(files, omit=omit), "known")
    return without_erased_paths(described.drop("known"))


def check_archive_if_all_failed(archive: Archive, failures: int, files: int) -> None:
    """Stop the run if the archive has gone, and do not fail each of its files in turn."""
    if failures == files >= _FAILURES_THAT_DOUBT_THE_ARCHIVE:
        try:
            archive.check()
        except InputError as error:
            raise OutageError(f"The archive went away. {error.summary}") from None


def _read_headers(
    pending: pl.DataFrame, job: HeaderJob, cluster: Cluster, observer: Observer
) -> dict[int, str]:
    size = min(_MOST_A_TASK, max(_FEWEST_A_TASK, pending.height // (4 * cluster.slots())))
    tasks = _batches(job.archive, starmap(ArchiveFile, pending.iter_rows()), size)
    isolation: Isolation[list[ArchiveFile], dict[int, str]] = Isolation(
        split_evenly,
        partial(_read_known_good, job),
        lambda files: {files[0].entry: "its header crashes the reader"},
    )
    failures: dict[int, str] = {}
    done = 0
    for files, failed in cluster.run(job, tasks, isolation):
        failures |= failed
        done += len(files)
        observer.progress("Reading headers", done, pending.height)
    return failures


def _batches(
    archive: Archive, files: Iterable[ArchiveFile], size: float
) -> Iterator[list[ArchiveFile]]:
    """Batches of about this size. None splits a PACS's series, whose headers come all at once."""
    batch: list[ArchiveFile] = []
    for _, together in groupby(files, archive.header_source):
        batch += together
        if len(batch) >= size:
            yield batch
            batch = []
    if batch:
        yield batch


def _read_known_good(job: HeaderJob) -> None:
    replace(job, archive=KnownGood())([KnownGood().file()])


def _row(
    file: ArchiveFile, found: Described, pseudonyms: Pseudonyms, erased: Erased
) -> dict[str, Any]:
    row: dict[str, Any] = {"entry": file.entry, "version": file.version}
    facts = _facts(found.header, pseudonyms) if found.header else {}
    if erased.holds(facts.get("study_key")) or erased.holds(found.fingerprint):
        return row | {"is_image": False, "problem": ERASED}
    read = {"is_image": found.is_image, "fingerprint": found.fingerprint, "problem": found.problem}
    return row | read | facts


def _facts(header: Header, pseudonyms: Pseudonyms) -> dict[str, Any]:
    patient_id, issuer = _real(header.patient_id), _real(header.patient_issuer)
    patient_hmac = patient_id and pseudonyms(patient_id)
    series = _real(header.series_uid)
    study = _real(header.study_uid) or series
    accession, instance = _real(header.accession), _real(header.instance_uid)
    return {name: getattr(header, name) for name in FACTS} | {
        "patient": pseudonyms(f"{issuer}\0{patient_id}") if issuer and patient_id else patient_hmac,
        "patient_hmac": patient_hmac,
        "accession": accession,
        "study_uid": study,
        "study_key": study and study_key_of(study, patient_hmac),
        "series_key": short_hash(series or ""),
        "instance_key": instance and short_hash(instance),
        "accession_key": accession and short_hash(accession),
        "issuer_key": patient_id and issuer and short_hash(issuer),
    }


def study_key_of(study_uid: str, patient_hmac: str | None) -> int:
    """The key that a study's files share. Some anonymisers give every patient the same UIDs."""
    return short_hash(f"{study_uid}\0{patient_hmac}")


def _real(identifier: str | None) -> str | None:
    return None if identifier is None or is_placeholder_id(identifier) else identifier.strip()
