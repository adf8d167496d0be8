"""The folder or bucket prefix that holds features, models and reports."""

import hmac
import json
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self

from covidscreen.errors import InputError
from covidscreen.storage import Storage, open_storage

WORKSPACE_FORMAT = 1
MANIFEST = "covidscreen-workspace.json"


@dataclass(frozen=True)
class Pseudonyms:
    """Turns patient IDs into keyed hashes, which mean nothing outside one workspace."""

    key: bytes = field(repr=False)

    def __call__(self, identifier: str) -> str:
        return hmac.digest(self.key, identifier.encode(errors="replace"), "sha256")[:12].hex()


@dataclass(frozen=True)
class Workspace:
    storage: Storage

    @classmethod
    def open(cls, location: str, profile: str | None = None, *, create: bool = True) -> Self:
        storage = open_storage(location, profile)
        storage.check(must_exist=False)
        if not storage.exists(MANIFEST):
            if not create:
                raise InputError(
                    f"There is no covidscreen workspace at {storage.url}. Name yours with "
                    "--workspace or COVIDSCREEN_WORKSPACE."
                )
            manifest = {"format": WORKSPACE_FORMAT, "patient_key": secrets.token_hex(32)}
            storage.make_private()
            storage.create(MANIFEST, json.dumps(manifest).encode())
        workspace = cls(storage)
        workspace.pseudonyms()
        return workspace

    def pseudonyms(self) -> Pseudonyms:
        """Read from storage by whoever needs it, so the key never crosses the scheduler."""
        try:
            manifest = json.loads(self.storage.read(MANIFEST))
            if manifest["format"] > WORKSPACE_FORMAT:
                raise InputError(
                    f"The workspace {self.storage.url} has format {manifest['format']}, and this "
                    f"release reads up to {WORKSPACE_FORMAT}. Upgrade covidscreen."
                )
            return Pseudonyms(bytes.fromhex(manifest["patient_key"]))
        except FileNotFoundError:
            raise InputError(
                f"A worker cannot see the workspace {self.storage.url}. Workers on other hosts "
                "need it on S3, or mounted at the same path."
            ) from None
        except (ValueError, KeyError, TypeError):
            place = self.storage.locate(MANIFEST)
            raise InputError(f"{place} is damaged. Restore it from a backup.") from None


def new_run_name() -> str:
    """Sorts by time, and is unique among runs that start together."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}Z-{secrets.token_hex(3)}"
