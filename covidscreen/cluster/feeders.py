"""Processes that fetch and decode for a worker, so that its own process only runs the networks.

One interpreter cannot decode as fast as a GPU computes, however many cores it has.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

from distributed.system import memory_limit
from numpy.typing import NDArray

from covidscreen.cluster.channel import Channel
from covidscreen.cluster.limit import way_to_scheduler
from covidscreen.cluster.worker import make_way, worker_threads
from covidscreen.environment import WORKER_ENVIRONMENT, environment_for_child
from covidscreen.errors import ClusterError
from covidscreen.hardware import count_gpus

Result = TypeVar("Result")
Answer = Callable[[Any, NDArray[Any]], NDArray[Any]]

_PROGRAM = "import sys, covidscreen.cluster.feeder as feeder; feeder.main(*map(int, sys.argv[1:]))"
_MEMORY_FOR_A_FEEDER = 2**30
_ONE_THREAD = ("COVIDSCREEN_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# Each thread of the pool has one feeder.
_own = threading.local()


class FeederDiedError(ClusterError):
    """A feeder was killed or crashed. The dispatcher takes it as it takes a worker's death."""


@cache
def count_feeders() -> int:
    """How many feeders this worker has: one a core for a GPU, as memory allows, else none."""
    if configured := os.environ.get("COVIDSCREEN_FEEDERS"):
        return int(configured)
    if not (gpus := count_gpus()):
        return 0
    return max(1, min(worker_threads(), memory_limit() // gpus // _MEMORY_FOR_A_FEEDER))


def run_in_feeders(
    parts: Sequence[Callable[[], Result]], answer: Answer | None = None
) -> list[Result]:
    """The result of each part of this worker's task. `answer` serves their `ask_worker` calls."""
    last_has_begun = threading.Event()

    def run(part: Callable[[], Result]) -> Any:
        if part is parts[-1]:
            last_has_begun.set()
        return _run(part, answer)

    futures = [_pool().submit(run, part) for part in parts]
    last_has_begun.wait()
    # The next task's parts then queue behind these, so that no feeder waits for the slowest.
    make_way()
    wait(futures)
    return [future.result() for future in futures]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count_feeders(), "covidscreen-feeder")


def _run(part: Callable[[], object], answer: Answer | None) -> Any:
    feeder, _own.feeder = getattr(_own, "feeder", None), None
    try:
        feeder = feeder or _Feeder()
        outcome = feeder.run(part, answer)
    except BaseException as error:
        if feeder:
            feeder.kill()
        if isinstance(error, EOFError | ConnectionError):
            raise FeederDiedError("A process that decodes images died.") from None
        raise
    _own.feeder = feeder
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


class _Feeder:
    """One process. It lives no longer than the thread that starts it."""

    def __init__(self) -> None:
        self._channel, descriptors = Channel.open()
        environment = environment_for_child() | WORKER_ENVIRONMENT | dict.fromkeys(_ONE_THREAD, "1")
        # Not `multiprocessing`, which gives a Dask worker no children.
        command = [sys.executable, "-P", "-c", _PROGRAM, *map(str, descriptors)]
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, env=environment, pass_fds=descriptors
            )
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        self._channel.send(way_to_scheduler())

    def run(self, part: Callable[[], object], answer: Answer | None) -> Any:
        self._channel.send(part)
        while True:
            message, array = self._channel.receive()
            if array is None:
                return message
            assert answer is not None
            self._channel.send(None, answer(message, array))

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._channel.close()
