"""Read the DICOM JSON model (part 18, annex F). A malformed value counts as absent."""

from contextlib import suppress
from typing import Any

from pydicom import DataElement, Dataset
from pydicom.datadict import keyword_dict
from pydicom.tag import Tag


def values(attributes: dict[str, Any], keyword: str) -> list[Any]:
    """An attribute's values, which are none if it is absent or empty."""
    element = attributes.get(f"{keyword_dict[keyword]:08X}")
    found = element.get("Value") if isinstance(element, dict) else None
    return found if isinstance(found, list) else []


def text(attributes: dict[str, Any], keyword: str) -> str:
    """An attribute's first value as text, or an empty text."""
    found = next(iter(values(attributes, keyword)), None)
    return "" if found is None else str(found).strip(" \0")


def to_dataset(attributes: dict[str, Any]) -> Dataset:
    """The public attributes that have their values at hand. No bulk data is fetched."""
    dataset = Dataset()
    for tag, element in attributes.items():
        _add(dataset, tag, element)
    return dataset


class LazyDataset(Dataset):
    """`to_dataset`, for reading a few attributes by `get_item` or `in`. It converts no others."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        super().__init__()
        self._unread = {tag.upper(): element for tag, element in attributes.items()}

    def get_item(self, key: Any, *, keep_deferred: bool = False) -> Any:
        if element := self._unread.pop(tag := f"{Tag(key):08X}", None):
            _add(self, tag, element)
        return super().get_item(key)

    def __contains__(self, name: Any) -> bool:
        return self.get_item(name) is not None


def _add(dataset: Dataset, tag: str, element: dict[str, Any]) -> None:
    # pydicom raises many types, and one bad value must not cost the others.
    with suppress(Exception):
        if int(tag[:4], 16) % 2 == 0 and "BulkDataURI" not in element:
            dataset.add(_element(tag, element))


def _element(tag: str, element: dict[str, Any]) -> DataElement:
    if element["vr"] == "SQ":
        return DataElement(tag, "SQ", [to_dataset(item) for item in element.get("Value", ())])
    key = next((key for key in ("Value", "InlineBinary") if key in element), None)
    return DataElement.from_json(Dataset, tag, element["vr"], element.get(key or ""), key)
