"""Pydantic's validation errors, as a line each."""

from collections.abc import Callable

from pydantic import ValidationError

_PLAINER = {"extra_forbidden": "unknown key", "missing": "required"}


def describe_problems(error: ValidationError, name: Callable[[tuple[int | str, ...]], str]) -> str:
    lines = []
    for problem in error.errors():
        message = _PLAINER.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        lines.append(f"{name(problem['loc'])}: {message}" if problem["loc"] else message)
    return "\n".join(lines)
