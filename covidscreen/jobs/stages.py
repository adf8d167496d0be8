"""The stages that all jobs share: list an archive, catalogue it, select images and extract."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

import polars as pl

from covidscreen.archive.copies import exclude_copies
from covidscreen.archive.headers import HeaderJob, with_headers
from covidscreen.archive.listing import clean_prefixes, list_archive
from covidscreen.archive.selection import IS_CT, select
from covidscreen.archive.sources import Scope
from covidscreen.archive.status import ELIGIBLE
from covidscreen.archive.studies import assign_studies
from covidscreen.archive.tables import DESCRIBED, DESCRIBED_BRIEFLY, NOT_FOR_SCANS
from covidscreen.errors import InputError
from covidscreen.features.backbone import Space
from covidscreen.features.extraction import with_features
from covidscreen.features.loaded import Probes
from covidscreen.features.new_studies import StudyJob, new_studies, read_studies
from covidscreen.features.shard import ShardJob
from covidscreen.jobs.preflight import may_be_empty
from covidscreen.jobs.run import Run
from covidscreen.options import Modality


def list_files(
    run: Run, modality: Modality | None, since: date | None = None, until: date | None = None
) -> pl.DataFrame:
    """The LISTED files of the archive. The arguments only spare a PACS some work."""
    options = run.options
    skip = clean_prefixes(options.skip) if options.skip else []
    scope = Scope(clean_prefixes(options.prefix), skip, since, until, modality)
    listing = partial(list_archive, run.archive, scope, run.workspace.storage)
    files = run.observer.stage("list", listing)
    if files.is_empty() and not may_be_empty(options):
        under = f" under {', '.join(options.prefix)}" if options.prefix else ""
        raise InputError(f"There is no file in {run.archive.url}{under}. Is it mounted?")
    return files


def read_new_studies(
    run: Run,
    files: pl.DataFrame,
    modality: Modality | None,
    spaces: Sequence[Space],
    probes: Probes | None = None,
    in_period: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
) -> pl.Series | None:
    """The entries of listed `files` that were computed ahead, where the archive lists studies."""
    if not run.archive.lists_studies or (new := new_studies(files, run.catalogue)).is_empty():
        return None
    headers = HeaderJob(run.archive, run.workspace)
    shards = replace(_shard_job(run, spaces, probes), skip_unused=True)
    job = StudyJob(headers, shards, modality, run.options.accept_body_part, in_period)
    reading = partial(read_studies, job, new, run.store, run.cluster, run.observer)
    return run.observer.stage("read new studies", reading)


def describe_files(run: Run, files: pl.DataFrame, *, briefly: bool = False) -> pl.DataFrame:
    """Listed `files` with their header facts and studies: DESCRIBED, or DESCRIBED_BRIEFLY."""

    def catalogue() -> pl.DataFrame:
        described = with_headers(
            files,
            HeaderJob(run.archive, run.workspace),
            run.cluster,
            run.observer,
            retry_failed=run.options.retry_failed,
            omit=NOT_FOR_SCANS if briefly else (),
        )
        return assign_studies(described, by_folder=run.options.study_per_folder)

    return (DESCRIBED_BRIEFLY if briefly else DESCRIBED).of(
        run.observer.stage("catalogue", catalogue)
    )


def select_files(
    run: Run,
    files: pl.DataFrame,
    modality: Modality | None,
    *,
    thin: bool = True,
    computed: pl.Series | None = None,
) -> pl.DataFrame:
    """Described `files` with the columns of SELECTED. Their headers set some aside.

    `computed` is what `read_new_studies` gave.
    """
    files = select(files, modality, run.options.accept_body_part, thin=thin)
    files = run.catalogue.with_contents(files, retry_failed=run.options.retry_failed)
    return files.with_columns(
        computed=False if computed is None else pl.col("entry").is_in(computed.implode()),
        used_frames=pl.lit(None, pl.List(pl.UInt16)),
        is_ct=IS_CT,
    )


def extract_features(
    run: Run,
    files: pl.DataFrame,
    spaces: Sequence[Space],
    probes: Probes | None = None,
    *,
    usable: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
) -> pl.DataFrame:
    """Selected `files`, of which the eligible ones have their lungs found and `spaces` stored.

    A job that goes on to check the lungs saves work by passing that check as `usable`.
    """
    shards = _shard_job(run, spaces, probes)
    if run.verify:
        contents = files.filter(ELIGIBLE)["content"].drop_nulls()
        damaged = sum(run.store.verify(space, contents) for space in shards.spaces)
        run.observer.say(f"{damaged} damaged block(s) were found.")
    check = None if usable is None else lambda files: usable(exclude_copies(files))
    extraction = partial(with_features, shards, files, run.store, run.cluster, run.observer, check)
    return exclude_copies(run.observer.stage("extract", extraction))


def _shard_job(run: Run, spaces: Sequence[Space], probes: Probes | None) -> ShardJob:
    spaces = list(dict.fromkeys([*spaces, Space.lungs(run.mode)]))
    timeout = run.options.decode_timeout
    return ShardJob(run.archive, run.workspace.storage, spaces, run.mode, timeout, probes)
