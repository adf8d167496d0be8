"""What a task needs to know about, and ask of, the worker that runs it."""

import faulthandler
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from covidscreen.hardware import count_gpus

# A thread that has made way ends with its task.
_task = threading.local()


def make_way() -> None:
    """Let the worker start its next task beside this one. Only a task's first call counts."""
    from distributed import secede

    if not getattr(_task, "has_made_way", False):
        _task.has_made_way = True
        secede()


def worker_threads() -> int:
    """The cores that this worker should keep busy."""
    if configured := os.environ.get("COVIDSCREEN_THREADS"):
        return int(configured)
    from dask.system import cpu_count
    from distributed import get_worker

    if gpus := count_gpus():
        return max(1, int(cpu_count()) // gpus)
    try:
        return int(get_worker().state.nthreads)
    except ValueError:  # No worker: `predict` runs in the caller's process.
        return int(cpu_count())


class _Watchdog:
    """Ends this process when a watched block overruns; its nanny starts another.

    A decoder stuck in native code cannot be interrupted and may hold the GIL. faulthandler's
    timer needs neither its cooperation nor the GIL. Setting that timer is slow, so a thread moves
    it on now and then, and not every block.
    """

    def __init__(self) -> None:
        self._deadlines: list[float] = []
        self._armed_for: float | None = None
        self._lock = threading.Lock()

    @contextmanager
    def __call__(self, seconds: float) -> Iterator[None]:
        deadline = time.monotonic() + seconds
        with self._lock:
            self._deadlines.append(deadline)
            if self._armed_for is None:
                threading.Thread(target=self._follow, args=[seconds / 4], daemon=True).start()
            if self._armed_for is None or deadline < self._armed_for:
                self._arm(deadline)
        try:
            yield
        finally:
            with self._lock:
                self._deadlines.remove(deadline)

    def _follow(self, interval: float) -> None:
        while True:
            time.sleep(min(interval, 0.5))
            with self._lock:
                if not self._deadlines:
                    self._armed_for = None
                    faulthandler.cancel_dump_traceback_later()
                    return
                self._arm(min(self._deadlines))

    def _arm(self, deadline: float) -> None:
        self._armed_for = deadline
        remaining = max(deadline - time.monotonic(), 0.001)
        faulthandler.dump_traceback_later(remaining, exit=True, file=2)


exit_if_stuck = _Watchdog()
