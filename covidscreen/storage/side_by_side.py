"""Requests that wait on a server together."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def side_by_side(
    request: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    stop_waiting: Callable[[], None],
) -> list[Result]:
    """The result of each request, in order. Ctrl-C calls `stop_waiting`, to end those held up."""
    if threads == 1:
        return [request(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        try:
            return list(pool.map(request, items))
        except BaseException as error:
            if not isinstance(error, Exception):
                stop_waiting()
            raise
