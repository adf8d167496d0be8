"""The stages that all jobs share: list an archive, catalogue it, and extract its features."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from covidscreen.archive.catalogue import Catalogue, look_up
from covidscreen.archive.headers import HeaderJob
from covidscreen.archive.listing import ArchiveFile, list_archive
from covidscreen.archive.status import ELIGIBLE, fail, set_aside
from covidscreen.archive.studies import assign_studies, exclude_copies
from covidscreen.cluster.dispatch import Cluster, Isolation
from covidscreen.errors import DamagedFeaturesError, InputError
from covidscreen.features.backbone import Mode, Space
from covidscreen.features.extraction import compute_features, missing_features, split
from covidscreen.features.loaded import Probes
from covidscreen.features.shard import ShardJob
from covidscreen.features.store import FeatureStore
from covidscreen.jobs.preflight import may_be_empty, open_places
from covidscreen.jobs.result import TOO_MANY_FAILED, JobResult
from covidscreen.options import ArchiveOptions
from covidscreen.progress import Observer
from covidscreen.storage import Storage
from covidscreen.storage.ledger import Ledger
from covidscreen.workspace import Workspace, new_run_name

Result = TypeVar("Result")

_MOST_HEADERS_A_TASK = 2000
_REPAIRS = 2
_PAGE = "report.html"


@contextmanager
def start_run(options: ArchiveOptions, observer: Observer | None) -> Iterator["Run"]:
    observer = observer or Observer()
    archive, workspace = open_places(options)
    with closing(Cluster(options, observer)) as cluster:
        yield Run(options, observer, archive, workspace, cluster)


@dataclass(frozen=True)
class Run:
    options: ArchiveOptions
    observer: Observer
    archive: Storage
    workspace: Workspace
    cluster: Cluster

    @property
    def mode(self) -> Mode:
        return "reference" if self.options.precision == "float32" else "fast"

    @property
    def store(self) -> FeatureStore:
        return FeatureStore(self.workspace.storage)

    @property
    def catalogue(self) -> Catalogue:
        return Catalogue.of(self.workspace.storage, self.archive)

    def list_files(self) -> pl.DataFrame:
        listing = partial(list_archive, self.archive, self.options.prefix)
        files = self.observer.stage("list", listing)
        if files.is_empty() and not may_be_empty(self.options):
            raise InputError(f"There is no file in {self.archive.url}. Is it mounted?")
        return files

    def describe(self, files: pl.DataFrame, omit: Sequence[str] = ()) -> pl.DataFrame:
        """`files` with header facts and studies. Only new and changed files are opened."""
        return self.observer.stage("catalogue", partial(self._describe, files, omit))

    def recall_contents(self, files: pl.DataFrame) -> pl.DataFrame:
        """`files` with the content hashes of those that were read whole before."""
        known = look_up(self.catalogue.contents, files, retry_failed=self.options.retry_failed)
        return known.drop("known").with_columns(computed=False)

    def with_features(
        self,
        files: pl.DataFrame,
        spaces: Sequence[Space],
        use: Callable[[pl.DataFrame], Result],
        probes: Probes | None = None,
    ) -> Result:
        """Extract what is missing and call `use`; features that it finds damaged are redone."""
        job = ShardJob(
            self.archive,
            self.workspace.storage,
            list(dict.fromkeys(spaces)),
            self.mode,
            self.options.decode_timeout,
            probes,
        )
        repairs = 0
        while True:
            files = self.observer.stage("extract", partial(self._extract, job, files))
            try:
                return use(exclude_copies(files))
            except DamagedFeaturesError:
                if (repairs := repairs + 1) > _REPAIRS:
                    raise
                self.observer.say("Some stored features are damaged; computing them again.")
                self.verify(files, job.spaces)

    def verify(self, files: pl.DataFrame, spaces: Sequence[Space]) -> int:
        contents = files.filter(ELIGIBLE)["content"].drop_nulls()
        return sum(self.store.verify(space, contents) for space in spaces)

    def result(
        self,
        files: pl.DataFrame,
        summary: dict[str, Any],
        lines: Sequence[str],
        counts: dict[str, int] | None = None,
    ) -> JobResult:
        """Fails the job if too many `files` were unreadable. `counts` may cover more files."""
        own = count_files(files)
        counts = counts or own
        headline = "{found:,} files: {computed:,} computed, {cached:,} cached, "
        headline += "{excluded:,} excluded, {failed:,} failed."
        summary, lines = {**summary, "counts": counts}, (headline.format(**counts), *lines)
        failed = files.select("path", "reason").filter(files["status"] == "failed").head(5)
        examples = tuple(f"Failed: {path}: {reason}" for path, reason in failed.iter_rows())
        due = own["found"] - own["excluded"]
        if own["failed"] <= self.options.max_failed * due:
            return JobResult(summary, lines, examples)
        failure = (
            f"{own['failed']:,} of {due:,} files could not be read, which is more than "
            f"--max-failed allows ({self.options.max_failed:.0%})."
        )
        return JobResult(summary, lines, examples, failure, TOO_MANY_FAILED)

    def publish(
        self,
        parent: str,
        result: JobResult,
        tables: Iterable[tuple[str, bytes | Path]],
        page: Callable[[], bytes] | None = None,
    ) -> JobResult:
        """Write the run's folder under `parent`, and point `latest` at it."""
        storage, name = self.workspace.storage, new_run_name()
        output = storage.locate(f"{parent}/{name}")
        places = {"output": output, **({"report": f"{output}/{_PAGE}"} if page else {})}
        summary = json.dumps(places | result.summary, indent=1).encode()

        def files() -> Iterator[tuple[str, bytes | Path]]:
            yield from tables
            if page:
                yield _PAGE, page()
            yield "summary.json", summary

        def write() -> None:
            storage.publish(f"{parent}/{name}", files())
            storage.write(f"{parent}/latest.json", summary)
            if page:
                redirect = f'<meta http-equiv="refresh" content="0; url={name}/{_PAGE}">'
                storage.write(f"{parent}/latest.html", redirect.encode())

        self.observer.stage("report", write)
        where = f"Report: {places['report']}" if page else f"Output: {output}"
        return replace(result, summary=places | result.summary, lines=(*result.lines, where))

    def _describe(self, files: pl.DataFrame, omit: Sequence[str]) -> pl.DataFrame:
        headers = self.catalogue.headers
        described = look_up(headers, files, retry_failed=self.options.retry_failed, omit=omit)
        unknown = ELIGIBLE & ~pl.col("known")
        pending = described.lazy().filter(unknown).select(ArchiveFile._fields).collect()
        if not pending.is_empty():
            del described
            files = fail(files, self._read_headers(pending))
            headers.compact()
            described = _fail_unrecorded(look_up(headers, files, omit=omit))
        return assign_studies(described.drop("known"))

    def _read_headers(self, pending: pl.DataFrame) -> dict[int, str]:
        job = HeaderJob(self.archive, self.workspace, self.options.decode_timeout)
        size = min(_MOST_HEADERS_A_TASK, max(32, pending.height // (4 * self.cluster.slots())))
        tasks = ([ArchiveFile(*row) for row in part.rows()] for part in pending.iter_slices(size))
        isolation: Isolation[list[ArchiveFile], dict[int, str]] = Isolation(
            split, lambda files: {files[0].entry: "its header crashes or hangs the reader"}
        )
        failures: dict[int, str] = {}
        done = 0
        for files, failed in self.cluster.run(job, tasks, isolation):
            failures |= failed
            done += len(files)
            self.observer.progress("Reading headers", done, pending.height)
        return failures

    def _extract(self, job: ShardJob, files: pl.DataFrame) -> pl.DataFrame:
        pending = missing_features(job, files)
        if pending.is_empty():
            return files
        files = compute_features(job, files, pending, self.cluster, self.observer)
        contents = self.catalogue.contents
        job.workspace.map(Ledger.compact, [contents, *map(self.store.index, job.spaces)])
        return _fail_unrecorded(look_up(contents, files.drop("content", "sketch"))).drop("known")


def count_files(files: pl.DataFrame) -> dict[str, int]:
    counts: dict[str, int] = files.select(
        found=pl.len(),
        computed=(ELIGIBLE & pl.col("computed")).sum(),
        cached=(ELIGIBLE & ~pl.col("computed")).sum(),
        excluded=(pl.col("status") == "excluded").sum(),
        failed=(pl.col("status") == "failed").sum(),
    ).row(0, named=True)
    return counts


def count_planned(files: pl.DataFrame) -> dict[str, int]:
    """What a dry run expects: a file that was never read whole will be computed."""
    return count_files(files.with_columns(computed=pl.col("content").is_null()))


def _fail_unrecorded(files: pl.DataFrame) -> pl.DataFrame:
    reason = pl.lit("its catalogue entry was lost; the next run reads it again")
    return set_aside(files, "failed", pl.when(~pl.col("known")).then(reason))
