"""A model's card: how well it did, and whether that can be believed."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Verdict = Literal["passed", "confounded", "inconclusive"]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Estimate(Record):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


class Subgroup(Record):
    property: str
    value: str
    studies: int
    positives: int
    auc: Estimate | None
    sensitivity: Estimate | None
    specificity: Estimate | None


class Curve(Record):
    name: str
    auc: float
    points: list[tuple[float, float]]


class CalibrationBin(Record):
    score: float
    observed: float
    studies: int


class Performance(Record):
    """On held-out studies. `metrics` has the keys that docs/evaluation.md lists."""

    studies: int
    patients: int
    positives: int
    target_sensitivity: float
    prevalence: float
    metrics: dict[str, Estimate | None]
    auc_by_repeat: list[float]
    confusion: list[list[int]]
    confusion_at_threshold: list[list[int]]
    curves: list[Curve]
    calibration: list[CalibrationBin]
    subgroups: list[Subgroup]


class Control(Record):
    name: Literal["lungs hidden", "file and header properties"]
    auc: Estimate


class Audit(Record):
    verdict: Verdict
    evidence: list[str]
    controls: list[Control]
    responsible: list[str]
    auc_by_property: dict[str, float]
    label_by_source: dict[str, dict[str, int]]
    left_out_sources: list[Subgroup]
    near_duplicates: int


class Card(Record):
    classes: tuple[str, ...]
    method: str
    matched_on: list[str]
    performance: Performance
    audit: Audit
