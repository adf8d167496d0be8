"""What is known of an image without decoding it."""

from dataclasses import dataclass
from datetime import date


@dataclass(frozen=True, slots=True, kw_only=True)
class Header:
    """Absent and malformed values are None. Names and birth dates are never kept."""

    format: str
    encoding: str | None = None
    rows: int
    columns: int
    frames: int = 1
    bits: int | None = None
    photometric: str | None = None
    modality: str | None = None
    sop_class: str | None = None
    body_part: str | None = None
    view: str | None = None
    image_type: str | None = None
    series_description: str | None = None
    kernel: str | None = None
    plane: str | None = None
    position: float | None = None
    thickness: float | None = None
    instance_number: int | None = None
    instance_uid: str | None = None
    series_uid: str | None = None
    study_uid: str | None = None
    patient_id: str | None = None
    patient_issuer: str | None = None
    accession: str | None = None
    study_date: date | None = None
    sex: str | None = None
    age: float | None = None
    scanner: str | None = None
