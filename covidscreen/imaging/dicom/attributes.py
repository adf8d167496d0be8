"""Typed access to attributes. A malformed value counts as absent, unless it is `required`."""

import math
from collections.abc import MutableSequence, Sequence
from functools import cache
from typing import Any

from pydicom import Dataset, config
from pydicom.charset import decode_bytes, default_encoding
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag, Tag
from pydicom.uid import UID
from pydicom.valuerep import TEXT_VR_DELIMS

from covidscreen.errors import ImageError

_TEXT_VRS = frozenset(("AS", "CS", "DA", "DS", "DT", "IS", "LO", "SH", "TM", "UI"))


def values(dataset: Dataset, keyword: str, *, strict: bool = False) -> Sequence[Any]:
    """An attribute's values, or none. With `strict`, a malformed one raises ImageError."""
    tag = _tag(keyword)
    try:
        value = _value(dataset, tag)
    except Exception as error:  # pydicom converts on first access, and raises many types.
        if strict:
            raise malformed(keyword) from error
        return []
    if isinstance(value, MutableSequence):
        return value
    return [] if value is None or value == "" else [value]


@cache
def _tag(keyword: str) -> BaseTag:
    return Tag(keyword_dict[keyword])


def _value(dataset: Dataset, tag: BaseTag) -> Any:
    """Scanners break the rules on text. pydicom would warn or raise, as a global setting says."""
    if (raw := dataset.get_item(tag)) is None:
        return None
    if not isinstance(raw, RawDataElement) or not raw.value:
        return dataset[tag].value
    vr = dictionary_VR(tag) if raw.VR in (None, "UN") else raw.VR
    if vr == "US" and raw.length == 2:
        return int.from_bytes(raw.value, "little" if raw.is_little_endian else "big")
    if vr not in _TEXT_VRS:
        return dataset[tag].value
    encodings = (vr in ("LO", "SH") and dataset.original_character_set) or default_encoding
    encodings = [encodings] if isinstance(encodings, str) else encodings
    decoded = decode_bytes(raw.value, encodings, TEXT_VR_DELIMS).strip(" \0")
    return decoded.split("\\") if decoded else None


def unchecked_uid(value: str | None) -> UID:
    return UID(value or "", config.IGNORE)


def text(dataset: Dataset, keyword: str) -> str | None:
    """An attribute as text, with backslashes between its values."""
    parts = [str(part) for part in values(dataset, keyword) if isinstance(part, str | int)]
    return "\\".join(part.strip(" \0") for part in parts) or None


def code(dataset: Dataset, keyword: str) -> str | None:
    """An attribute as text in capitals."""
    found = text(dataset, keyword)
    return found and found.upper()


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """An attribute's numbers, or none unless all are finite."""
    try:
        found = [float(value) for value in values(dataset, keyword)]
    except (TypeError, ValueError):
        return []
    return found if all(map(math.isfinite, found)) else []


def number(dataset: Dataset, keyword: str) -> float | None:
    """An attribute's first number."""
    return next(iter(numbers(dataset, keyword)), None)


def required(dataset: Dataset, keyword: str, default: float | None = None) -> float:
    """Return a number on which the pixels depend: `default` if absent, never if malformed."""
    if (found := number(dataset, keyword)) is not None:
        return found
    if default is None or values(dataset, keyword, strict=True):
        raise malformed(keyword)
    return default


def malformed(keyword: str) -> ImageError:
    """The error for an attribute that the pixels depend on, naming its tag."""
    return ImageError(f"{keyword} {Tag(keyword)} is missing or malformed")


def item(dataset: Dataset, keyword: str, index: int = 0) -> Dataset | None:
    """One item of a sequence, if it is there."""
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
