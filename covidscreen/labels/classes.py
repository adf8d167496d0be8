"""From the values that people write to classes."""

import re

import polars as pl

from covidscreen.errors import LabelError
from covidscreen.labels.text import fold, listing, translate

COVID, NON_COVID, IGNORE = "covid", "non-covid", "ignore"
THE_REST = "*"

_DISEASE = ("covid", "covid19", "sarscov2")
_FOUND = ("positive", "pos", "detected")
_NOT_FOUND = ("negative", "neg", "notdetected", "nondetected", "nonedetected", "undetected")
# 0 and 1 are left out on purpose: public data sets use each of them for COVID-19.
_SPELLINGS = {
    COVID: [*_DISEASE, *_FOUND, *(name + word for name in _DISEASE for word in _FOUND)],
    NON_COVID: [
        *_NOT_FOUND,
        *(name + word for name in _DISEASE for word in _NOT_FOUND),
        *(word + name for name in _DISEASE for word in ("non", "no", "not")),
    ],
    "pneumonia": ["pneumonia"],
    "normal": ["normal", "healthy", "nofinding", "nofindings"],
}
USUAL = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_MAY_BE_POSITIVE = re.compile(r"covid|cov2|ncov|corona|positiv|detected")


def classify(values: pl.Series, label_map: list[str], what: str) -> pl.Series:
    """Each value's class, or `ignore`. `what` names the values in an error."""
    mapping = _parse(label_map)
    values = values.fill_null("")
    classes = translate(values, lambda value: _class_of(fold(value), mapping))
    unknown = values.filter(classes.is_null()).rename("value").value_counts()
    if unknown.height:
        commonest = unknown.sort("count", "value", descending=[True, False])
        advice = "Give each a meaning with --label-map VALUE=CLASS or --label-map VALUE=ignore."
        if THE_REST in mapping:
            advice += " They may be positives, so * does not cover them."
        raise LabelError(
            f"{unknown.height} of the {what} name no known class. {advice}",
            listing([f"{value!r} ({count})" for value, count in commonest.iter_rows()]),
        )
    return classes


def _parse(label_map: list[str]) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for entry in label_map:
        value, _, target = entry.rpartition("=")
        name = USUAL.get(fold(target), target.strip().lower())
        if mapping.setdefault(fold(value), name) != name:
            raise LabelError(f"--label-map gives {value!r} two meanings.")
    return mapping


def _class_of(value: str, mapping: dict[str, str]) -> str | None:
    if value in mapping:
        return mapping[value]
    if not value:
        return IGNORE
    rest = mapping.get(THE_REST)
    if value in USUAL:
        # Whoever calls the rest non-covid wants two classes, not a stray third.
        return NON_COVID if rest == NON_COVID and USUAL[value] != COVID else USUAL[value]
    if rest not in (COVID, IGNORE) and _MAY_BE_POSITIVE.search(value):
        return None
    return rest
