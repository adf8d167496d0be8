"""How a job tells its caller what it is doing."""

from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


class Observer:
    """Silent by default. What it is told holds counts and typed locations, never identifiers."""

    def stage(self, name: str, work: Callable[[], Result]) -> Result:
        """Run one stage of a job. A flow overrides this to make the stage a Prefect task."""
        return work()

    def say(self, message: str) -> None:
        """A line for the user."""

    def progress(self, activity: str, done: int, total: int) -> None:
        """`done` of `total` are finished."""
