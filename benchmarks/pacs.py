"""Reading from a real Orthanc: the rate against disk, and the requests of a quiet rescan."""

import datetime
import os
import time
from contextlib import ExitStack
from functools import cache

from benchmarks.harness import Bench, row
from benchmarks.servers import DELAY, in_pacs, on_cores

_STUDIES_A_DAY = 40
# A shared host's speed can change between the two halves of a round, so the median counts.
_ROUNDS = 3


def pacs(bench: Bench) -> None:
    """The server and its delay have the last core. Both runs of covidscreen have the others."""
    *own, server = sorted(os.sched_getaffinity(0))
    films, slices = max(bench.images // 2, 24), bench.inputs.slices_of("chest")
    # The default recipe, unless there are only untrained weights.
    default = {} if bench.untrained else {"backbones": None}
    for work, kind, count, networks in (
        ("radiograph DICOM, the two large networks", "cr", films, {}),
        ("radiograph DICOM, the default recipe", "cr", films, default),
        (
            "2 mm chest CT, the default recipe",
            "chest",
            max(bench.images // 50, 3) * slices,
            default,
        ),
    ):
        with ExitStack() as servers, on_cores(own):
            places = (str, cache(in_pacs(servers, [server])))
            rounds = [
                [bench.rate(kind, count, place, api=True, **networks)[0] for place in places]
                for _ in range(_ROUNDS)
            ]
        rounds.sort(key=lambda rates: rates[1] / rates[0])
        disk, remote = rounds[_ROUNDS // 2]
        ratios = ", ".join(f"{rates[1] / rates[0]:.2f}" for rates in rounds)
        work = f"Orthanc with {1000 * DELAY:g} ms a request, against disk; {work}"
        row(work, f"{remote:.1f} files/s; {disk:.1f} (rounds: {ratios})", remote / disk, "0.8")


def pacs_rescan(bench: Bench) -> None:
    """A quiet rescan asks the PACS for nothing but this listing."""
    from tests.support.pacs import orthanc
    from tests.support.pacs_studies import DAY, archive_at, film, listed, through
    from tests.support.proxy import s3_proxy

    count, workspace = 10 * bench.images, bench.workspace()
    with orthanc() as store, s3_proxy(store.endpoint) as proxy:
        for n in range(count):
            store.add(film(n, DAY + datetime.timedelta(n // _STUDIES_A_DAY)))
        archive = archive_at(through(proxy))
        listed(archive, workspace, modality="xray")
        proxy.requests.clear()
        started = time.perf_counter()
        assert listed(archive, workspace, modality="xray").height == count
        assert all("/series?" in request for request in proxy.requests)
        measured = f"{len(proxy.requests):,} requests, {time.perf_counter() - started:.0f} s"
    row(f"Listing {count:,} unchanged studies in Orthanc", measured, None, "no request a study")
