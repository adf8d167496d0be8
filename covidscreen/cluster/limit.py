"""A limit on work in progress that holds across all of a cluster's workers."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

from distributed import Client, Security, Semaphore, Worker, get_worker

Result = TypeVar("Result")
WayToScheduler = tuple[str, Security]

# How many workers a cluster has, where it is known that they and no feeders make its requests.
WORKERS_VARIABLE = "COVIDSCREEN_LOCAL_WORKERS"
# About this many requests in flight keep a core busy.
_SMALLEST_SHARE = 4

_worker: Worker | None = None
_way_from_feeder: WayToScheduler | None = None


def on_worker(task: Callable[[], Result]) -> Result:
    """The result of a task. Dask tells only a task's own thread its worker, so this notes it."""
    global _worker
    _worker = get_worker()
    return task()


def way_to_scheduler() -> WayToScheduler:
    """The address and credentials with which this worker's feeders reach its scheduler."""
    assert _worker is not None
    return _worker.scheduler.address, _worker.security


def in_feeder_of(way: WayToScheduler) -> None:
    """Note that this process is a feeder. It asks the scheduler itself, to spare its worker."""
    global _way_from_feeder
    _way_from_feeder = way


@cache
def _feeder_client(address: str, security: Security) -> Client:
    return Client(address, security=security, set_as_default=False)


class SharedLimit:
    """At most `most` holders of one `name` on a cluster's workers, or in a process that is none.

    The scheduler takes a dead worker's places back when their leases run out. Asking it costs
    a millisecond, so a local cluster splits the places in advance if each worker gets enough.
    """

    def __init__(self, name: str, most: int) -> None:
        self._name, self._most = f"covidscreen-{most}-{name}", most
        workers = int(os.environ.get(WORKERS_VARIABLE, 0))
        self._is_split = 0 < workers * _SMALLEST_SHARE <= most or workers == 1
        self._here = threading.BoundedSemaphore(most // workers if self._is_split else most)
        self._lock, self._turnstile = threading.Lock(), threading.Lock()
        self._leases: Any = None

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Wait for a place, and keep it for the block."""
        with ExitStack() as held:
            # Or a thread that leaves a place would take it again, ahead of those that wait.
            with self._turnstile:
                held.enter_context(self._here)
            # `doctor` asks from a worker's event loop, which cannot wait for the scheduler.
            in_task = _worker is not None and _worker.thread_id != threading.get_ident()
            if (in_task or _way_from_feeder) and not self._is_split:
                leases = self._scheduler_leases()
                leases.acquire()
                held.callback(leases.release)
            yield

    def _scheduler_leases(self) -> Any:
        with self._lock:
            if self._leases is None:
                peer = _worker or _feeder_client(*_way_from_feeder or ())
                self._leases = Semaphore(self._most, self._name, peer.scheduler, peer.loop)
            return self._leases
