"""List the instances of series, and ask only about those that are new or have changed."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import polars as pl

from covidscreen.errors import OutageError, StorageError
from covidscreen.pacs.client import Client, Json, RejectedError
from covidscreen.pacs.metadata import text
from covidscreen.pacs.search import Series, Uids
from covidscreen.schema import Schema
from covidscreen.storage.ledger import Ledger

LISTINGS: Schema = {
    "study_uid": pl.String,
    "series_uid": pl.String,
    "instances": pl.List(pl.String),
    "listed": pl.Int64,  # Nanoseconds since 1970. The latest row of a series counts.
}
# New series are counted twice, at least this far apart, to see whether they are still arriving.
SETTLING_SECONDS = 3.0
_UIDS_A_SEARCH = 20  # They must fit into a URL.
_INSTANCES_A_SEARCH = 1000
_SEARCHES_A_RECORD = 200


class Listing(NamedTuple):
    """A series with its instances' UIDs, and why they may not be all."""

    series: Series
    instances: Sequence[str]
    problem: str | None = None


def list_instances(
    client: Client, found: Sequence[Series], ledger: Ledger, *, afresh: bool = False
) -> Iterator[Listing]:
    """A listing of each series that was just `found`. `afresh` ignores what `ledger` has kept."""
    changed: list[Series] = []
    for series, kept in zip(found, _kept(ledger, found), strict=True):
        if kept is not None and len(kept) == series.instances and not afresh:
            yield Listing(series, kept.to_list())
        else:
            changed.append(series)
    by_study: dict[str, list[Series]] = {series.study: [] for series in changed}
    for series in found:
        by_study.get(series.study, []).append(series)
    batches = list(_batches(changed))
    for start in range(0, len(batches), _SEARCHES_A_RECORD):
        some = batches[start : start + _SEARCHES_A_RECORD]
        listings = [one for own in client.map(partial(_list, client), some) for one in own]
        _keep(ledger, listings)
        studies = {one.series.study: by_study[one.series.study] for one in listings}
        counted = max(series.counted for own in studies.values() for series in own)
        time.sleep(max(0.0, counted + SETTLING_SECONDS - time.monotonic()))
        growing = _growing(client, studies)
        for one in listings:
            is_growing = one.series.study in growing
            yield one._replace(problem="its study is still arriving") if is_growing else one
    if changed:
        ledger.compact()


def _kept(ledger: Ledger, found: Sequence[Series]) -> pl.Series:
    keys = ["study_uid", "series_uid"]
    wanted = pl.DataFrame([one.uids for one in found], dict.fromkeys(keys, pl.String), orient="row")
    rows = ledger.read(lambda part: part.join(wanted, keys, "semi"))
    latest = rows.sort("listed").unique(keys, keep="last")
    return wanted.join(latest, keys, "left", maintain_order="left")["instances"]


def _keep(ledger: Ledger, listings: Sequence[Listing]) -> None:
    now = time.time_ns()
    sound = (one for one in listings if not one.problem and one.series.instances)
    rows = [(*one.series.uids, one.instances, now) for one in sound]
    ledger.append(pl.DataFrame(rows, pl.Schema(LISTINGS), orient="row"))


def _batches(changed: Sequence[Series]) -> Iterator[list[Series]]:
    batch: list[Series] = []
    for series in changed:
        size = sum(one.instances or 0 for one in (*batch, series))
        if batch and (len(batch) == _UIDS_A_SEARCH or size > _INSTANCES_A_SEARCH):
            yield batch
            batch = []
        batch.append(series)
    if batch:
        yield batch


def _list(client: Client, batch: Sequence[Series]) -> list[Listing]:
    """One search lists many series. It is believed for those whose counts it matches."""
    instances: dict[Uids, set[str]] = defaultdict(set)
    query = {"SeriesInstanceUID": ",".join(series.uid for series in batch)}
    for row in _search(client, "instances", query):
        uids = text(row, "StudyInstanceUID"), text(row, "SeriesInstanceUID")
        instances[uids] |= {text(row, "SOPInstanceUID")} - {""}
    return [
        Listing(series, sorted(instances[series.uids]))
        if len(instances[series.uids]) == series.instances
        else _list_by_metadata(client, series)
        for series in batch
    ]


def _list_by_metadata(client: Client, series: Series) -> Listing:
    try:
        rows = client.metadata(*series.uids)
    except OutageError:
        raise
    except StorageError as error:
        return Listing(series, [], f"a series cannot be listed: {error.summary}")
    instances = sorted({text(row, "SOPInstanceUID") for row in rows} - {""})
    if series.instances in (None, len(instances)):
        return Listing(series, instances)
    problem = f"the PACS counts {series.instances} instances in a series, and has {len(instances)}"
    return Listing(series, instances, problem)


def _growing(client: Client, studies: Mapping[str, Sequence[Series]]) -> set[str]:
    """The studies that have gained instances or series of the same modality since the search."""
    before = {one.uids: one for own in studies.values() for one in own}
    kinds = {(one.study, one.modality) for one in before.values()}
    uids = sorted(studies)
    batches = [uids[at : at + _UIDS_A_SEARCH] for at in range(0, len(uids), _UIDS_A_SEARCH)]
    now = _series_of(client, batches)
    # A reply that left a series out was cut short, or the server takes no list of UIDs.
    left_out = {study for study, _ in before.keys() - {one.uids for one in now}}
    now += _series_of(client, [[study] for study in sorted(left_out)])
    return {
        one.study
        for one in now
        if (one.study, one.modality) in kinds
        and (one.uids not in before or one.instances != before[one.uids].instances)
    }


def _series_of(client: Client, batches: Sequence[Sequence[str]]) -> list[Series]:
    queries = [{"StudyInstanceUID": ",".join(batch)} for batch in batches]
    replies = client.map(partial(_search, client, "series"), queries)
    return [Series.of(row) for rows in replies for row in rows]


def _search(client: Client, level: str, query: dict[str, str]) -> list[Json]:
    with suppress(RejectedError):
        return client.search(level, {**query, "limit": _INSTANCES_A_SEARCH})
    return []
