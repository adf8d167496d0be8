"""Feed tasks to workers a bounded number at a time, and outlive the workers' deaths."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import partial
from itertools import chain
from operator import call
from queue import Empty, SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

from distributed import Client, Future, KilledWorker

from covidscreen.cluster.feeders import FeederDiedError
from covidscreen.cluster.limit import on_worker
from covidscreen.cluster.slots import count_slots, held_tasks, paused_workers
from covidscreen.cluster.start import choose_cluster, connect
from covidscreen.errors import ClusterError
from covidscreen.options import ClusterOptions
from covidscreen.progress import Observer

Item = TypeVar("Item")
Result = TypeVar("Result")

PARTS_OF_A_KILLED_TASK = 8
_TASKS_FOR_A_SLOT = 2
_TRIES_ALONE = 3
_DEATHS_IN_A_ROW_FOR_A_TASK = 6
_POLL_SECONDS = 1.0
_SECONDS_TO_FETCH = 120
_SCHEDULER_LOST = "The Dask scheduler went away. Finished work is kept."
_NO_WORKER = (
    "No worker joined in {seconds:g} s. Finished work is kept; start workers and run the same "
    "command again."
)
_ALL_PAUSED = (
    "Every worker has been paused for {seconds:g} s, near Dask's memory limit. Finished work is "
    "kept; start the workers with --memory-limit 0 and run the same command again."
)
_WORKERS_KEEP_DYING = (
    "Workers keep dying, most often for lack of memory. Finished work is kept; run again with "
    "fewer --workers, or look at the workers' logs."
)


class Isolation(NamedTuple, Generic[Item, Result]):
    """How to find, and what to do with, the part of a task that kills its worker.

    `control` does the same work on input that is known to be good.
    """

    split: Callable[[Item], Sequence[Item]]
    control: Callable[[], object]
    blame: Callable[[Item], Result]


class Cluster:
    """Workers that start when first needed, so a run with nothing to do pays for none."""

    def __init__(self, options: ClusterOptions, observer: Observer) -> None:
        self._kind = choose_cluster(options.cluster)
        self._options = options
        self._observer = observer
        self._stack = ExitStack()
        self._client: Client | None = None
        self._idle_work: list[Callable[[], object]] = []

    def meanwhile(self, work: Callable[[], object]) -> None:
        """Have the driver do this when it next waits for workers, if it ever does."""
        self._idle_work.append(work)

    def close(self) -> None:
        """Stop the workers that this run started."""
        self._client = None
        self._stack.close()

    @property
    def client(self) -> Client:
        """The Dask client. Asking for it starts the workers."""
        if self._client is None:
            self._client, description = connect(self._kind, self._options, self._stack)
            self._observer.say(f"Running on {description}.")
        return self._client

    def slots(self) -> int:
        """How many tasks can run at once. Waits for the first worker."""
        deadline = time.monotonic() + self._options.wait
        if not (slots := self._count_slots()) and self._kind not in ("cpu", "cuda"):
            self._observer.say(f"Waiting up to {self._options.wait:g} s for workers.")
        while not slots:
            if time.monotonic() > deadline:
                problem = _ALL_PAUSED if self._ask(paused_workers) else _NO_WORKER
                raise ClusterError(problem.format(seconds=self._options.wait))
            time.sleep(0.1)
            slots = self._count_slots()
        return slots

    def _count_slots(self) -> int:
        return self._ask(count_slots) or 0

    def _ask(self, question: Callable[[Client], Result]) -> Result | None:
        """The scheduler's answer, or None if a busy machine is slow to give it."""
        client = self.client
        if client.status != "running":
            raise ClusterError(_SCHEDULER_LOST)
        try:
            return question(client)
        except TimeoutError:
            return None
        except OSError:
            raise ClusterError(_SCHEDULER_LOST) from None

    def map(
        self,
        activity: str,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        *,
        in_driver: bool = False,
    ) -> list[Result]:
        """`task(item)` for each item, in order."""
        results = dict(self.each(activity, task, items, in_driver=in_driver))
        return [results[index] for index in range(len(items))]

    def each(
        self,
        activity: str,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        *,
        in_driver: bool = False,
    ) -> Iterator[tuple[int, Result]]:
        """Each item's position and result. `in_driver` is for work too small to send."""
        if in_driver or not items:
            yield from enumerate(map(task, items))
            return
        self._observer.progress(activity, 0, len(items))
        finished = self.run(partial(_unnumbered, task), enumerate(items))
        for done, ((index, _), result) in enumerate(finished, 1):
            self._observer.progress(activity, done, len(items))
            yield index, result

    def run(
        self,
        task: Callable[[Item], Result],
        items: Iterable[Item],
        isolation: Isolation[Item, Result] | None = None,
    ) -> Iterator[tuple[Item, Result]]:
        """Yield each item with its result, as they finish. Tasks must be safe to run twice."""
        remaining = iter(items)
        if (first := next(remaining, None)) is None:
            return
        suspects: list[Item] = []
        yield from self._stream(task, chain([first], remaining), isolation, suspects)
        for suspect in suspects:
            yield suspect, self._alone(task, suspect, isolation)

    def attempt(
        self, task: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Result]]:
        """As `run`, for work that the caller can do without: a dead worker's items are dropped."""
        return self._stream(task, iter(items), None, [])

    def _stream(
        self,
        task: Callable[[Item], Result],
        items: Iterator[Item],
        isolation: Isolation[Item, Result] | None,
        suspects: list[Item],
    ) -> Iterator[tuple[Item, Result]]:
        again: deque[Item] = deque()
        running: dict[Future[Any], Item] = {}
        finished: SimpleQueue[Future[Any]] = SimpleQueue()
        deaths = 0
        try:
            while True:
                limit = _TASKS_FOR_A_SLOT * self.slots()
                while len(running) < limit:
                    if (item := again.popleft() if again else next(items, None)) is None:
                        break
                    running[self._submit(partial(task, item), finished)] = item
                if not running:
                    return
                while self._idle_work:
                    self._idle_work.pop()()
                try:
                    future = finished.get(timeout=_POLL_SECONDS)
                except Empty:
                    again.extend(self._take_back(running))
                    continue
                if future not in running:  # It was taken back.
                    continue
                item = running.pop(future)
                if outcome := _fetch(future):
                    deaths = 0
                    yield item, outcome[0]
                elif (deaths := deaths + 1) > _DEATHS_IN_A_ROW_FOR_A_TASK * max(limit, 8):
                    raise ClusterError(_WORKERS_KEEP_DYING)
                else:
                    parts = isolation.split(item) if isolation else [item]
                    (again if len(parts) > 1 else suspects).extend(parts)
        finally:
            for future in running:
                future.release()

    def _take_back(self, running: dict[Future[Any], Item]) -> Iterator[Item]:
        """Remove from `running`, and yield, the items that wait on paused workers."""
        held = self._ask(held_tasks) or set()
        for future in [future for future in running if future.key in held]:
            future.release()
            yield running.pop(future)

    def _alone(
        self, task: Callable[[Item], Result], item: Item, isolation: Isolation[Item, Result] | None
    ) -> Result:
        """Workers die of other things too, so an item is blamed only while a control passes."""
        for _ in range(_TRIES_ALONE):
            for _, result in self._stream(task, iter([item]), None, []):
                return result
            if isolation:
                self._alone(call, isolation.control, None)
        if isolation is None:
            raise ClusterError(_WORKERS_KEEP_DYING)
        return isolation.blame(item)

    def _submit(self, work: Callable[[], Any], finished: SimpleQueue[Future[Any]]) -> Future[Any]:
        # One closed call, so that Dask neither hashes nor searches the arguments.
        future: Future[Any] = self.client.submit(
            partial(on_worker, work), key=f"covidscreen-{uuid.uuid4().hex}"
        )
        future.add_done_callback(finished.put)
        return future


def split_evenly(items: Sequence[Item], parts: int = PARTS_OF_A_KILLED_TASK) -> list[list[Item]]:
    """At most so many parts of `items`. By default, those in which a killed task is tried again."""
    size = -(-len(items) // parts)
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def _fetch(future: Future[Any]) -> list[Any]:
    """The result, or nothing if its worker died, which it may do even after finishing."""
    try:
        return [future.result(timeout=_SECONDS_TO_FETCH)]
    except (KilledWorker, FeederDiedError, TimeoutError):
        future.release()
        return []
    except CancelledError:
        raise ClusterError(_SCHEDULER_LOST) from None


def _unnumbered(task: Callable[[Item], Result], numbered: tuple[int, Item]) -> Result:
    return task(numbered[1])
