"""What a task needs to know about, and ask of, the worker that runs it."""

import faulthandler
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from covidscreen.hardware import count_gpus

_deadlines: list[float] = []
_deadlines_lock = threading.Lock()


def worker_threads() -> int:
    """The cores that this worker should keep busy."""
    if configured := os.environ.get("COVIDSCREEN_THREADS"):
        return int(configured)
    from dask.system import cpu_count
    from distributed import get_worker

    if gpus := count_gpus():
        return max(1, int(cpu_count()) // gpus)
    return int(get_worker().state.nthreads)


@contextmanager
def exit_if_stuck(seconds: float) -> Iterator[None]:
    """End this process if the block overruns; its nanny starts another.

    A decoder stuck in native code cannot be interrupted and may hold the GIL. faulthandler's
    timer needs neither its cooperation nor the GIL.
    """
    deadline = time.monotonic() + seconds
    with _deadlines_lock:
        _deadlines.append(deadline)
        _arm()
    try:
        yield
    finally:
        with _deadlines_lock:
            _deadlines.remove(deadline)
            _arm()


def _arm() -> None:
    if _deadlines:
        remaining = max(min(_deadlines) - time.monotonic(), 0.001)
        faulthandler.dump_traceback_later(remaining, exit=True, file=sys.__stderr__ or 2)
    else:
        faulthandler.cancel_dump_traceback_later()
