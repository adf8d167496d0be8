"""Typed access to attributes. A malformed value counts as absent, unless it is `required`."""

import math
from collections.abc import MutableSequence, Sequence
from typing import Any

from pydicom import Dataset
from pydicom.datadict import keyword_dict
from pydicom.tag import Tag

from covidscreen.errors import ImageError


def values(dataset: Dataset, keyword: str, *, strict: bool = False) -> Sequence[Any]:
    tag = keyword_dict[keyword]
    if tag not in dataset:
        return []
    try:
        value = dataset[tag].value
    except Exception as error:  # pydicom converts on first access, and raises many types.
        if strict:
            raise malformed(keyword) from error
        return []
    if isinstance(value, MutableSequence):
        return value
    return [] if value is None or value == "" else [value]


def text(dataset: Dataset, keyword: str) -> str | None:
    parts = [str(part) for part in values(dataset, keyword) if isinstance(part, str | int)]
    return "\\".join(part.strip(" \0") for part in parts) or None


def code(dataset: Dataset, keyword: str) -> str | None:
    found = text(dataset, keyword)
    return found and found.upper()


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    try:
        found = [float(value) for value in values(dataset, keyword)]
    except (TypeError, ValueError):
        return []
    return found if all(map(math.isfinite, found)) else []


def number(dataset: Dataset, keyword: str) -> float | None:
    return next(iter(numbers(dataset, keyword)), None)


def required(dataset: Dataset, keyword: str, default: float | None = None) -> float:
    """Return a number on which the pixels depend: `default` if absent, never if malformed."""
    if (found := number(dataset, keyword)) is not None:
        return found
    if default is None or values(dataset, keyword, strict=True):
        raise malformed(keyword)
    return default


def malformed(keyword: str) -> ImageError:
    return ImageError(f"{keyword} {Tag(keyword)} is missing or malformed")


def item(dataset: Dataset, keyword: str, index: int = 0) -> Dataset | None:
    items = values(dataset, keyword)
    return items[index] if index < len(items) and isinstance(items[index], Dataset) else None


def functional_group(dataset: Dataset, keyword: str, frame: int = 0) -> Dataset:
    """Return a frame's own group, else the shared one, else the data set itself (C.7.6.16)."""
    for groups in (
        item(dataset, "PerFrameFunctionalGroupsSequence", frame),
        item(dataset, "SharedFunctionalGroupsSequence"),
    ):
        if groups is not None and (group := item(groups, keyword)) is not None:
            return group
    return dataset
