"""The options for reading from a PACS, and for sending results to one."""

import re
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

SENDABLE = ("positive", "negative", "review")
# 1 to 16 characters of the default repertoire, with no backslash (part 5, table 6.2-1).
AE_TITLE = r"[!-\[\]-~][ -\[\]-~]{0,15}"

_PLACES = ("archive", "send_to", "pacs")
# A password may hold any character, so all that comes before the last @ counts.
_WITH_SECRET = r"^\s*(?:dicomweb[^/]*|https?)://.*[@?#]|^\s*dicom[^/]*://.*:.*@"


def is_pacs(place: str) -> bool:
    """Whether a place is named as a PACS, and not as a folder or a bucket."""
    return re.match(r"(?i)\s*dicom[^/]*://", place) is not None


def _refuse_secrets(schema: dict[str, Any]) -> None:
    """Prefect checks a form against the schema, and so stores no run with such an address."""
    for name in schema["properties"].keys() & set(_PLACES):
        schema["properties"][name]["not"] = {"type": "string", "pattern": _WITH_SECRET}


class PacsOptions(BaseModel):
    """How a PACS is read."""

    # A validation error would quote the address that it refuses.
    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, json_schema_extra=_refuse_secrets
    )

    pacs_requests: int = Field(
        8, ge=1, le=64, description="Most requests in flight to a PACS, across all workers."
    )

    @field_validator(*_PLACES, check_fields=False)
    @classmethod
    def _holds_no_secret(cls, place: str | None) -> str | None:
        if place and re.search(_WITH_SECRET, place, re.IGNORECASE | re.DOTALL):
            raise ValueError(
                "must hold no user name, password or query, since addresses are logged. Set "
                "COVIDSCREEN_PACS and its credentials in the environment (see docs/pacs.md)"
            )
        return place


class SendOptions(BaseModel):
    """Where a scan's results go."""

    send_to: str | None = Field(
        None,
        description="Send DICOM results to dicomweb+https://HOST/PATH, dicom://AE_TITLE@HOST:PORT "
        "(dicom+tls:// for TLS), a folder or an s3:// URL.",
    )
    send_outcomes: str = Field(
        ",".join(SENDABLE), description="OUTCOME,OUTCOME: the outcomes that --send-to sends."
    )
    send_profile: str | None = Field(None, description="AWS profile for --send-to.")
    calling_ae_title: str = Field(
        "COVIDSCREEN", pattern=f"^{AE_TITLE}$", description="This program's AE title for dicom://."
    )

    @field_validator("send_outcomes")
    @classmethod
    def _are_outcomes(cls, outcomes: str) -> str:
        names = [name.strip() for name in outcomes.split(",")]
        if not set(names) <= set(SENDABLE):
            raise ValueError(f"must be one or more of {', '.join(SENDABLE)}, with commas")
        return ",".join(names)

    @model_validator(mode="after")
    def _research_stays_out_of_a_pacs(self) -> Self:
        if self.send_to and is_pacs(self.send_to) and getattr(self, "research", False):
            raise ValueError("--research results are never sent to a PACS")
        return self


class DemoPacsOptions(PacsOptions):
    """The demo's round trip."""

    pacs: str | None = Field(
        None,
        description="dicomweb+https://HOST/PATH of a test PACS. The demo loads its new phantoms "
        "into it, screens them there and sends the results back.",
    )
