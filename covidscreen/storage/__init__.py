"""Folders and buckets behind one small interface."""

from functools import cache
from pathlib import Path

from covidscreen.errors import InputError, StorageError
from covidscreen.storage.base import Listed, Storage
from covidscreen.storage.local import LocalStorage

__all__ = ["Listed", "Storage", "open_storage", "read_file", "write_file"]


def open_storage(location: str, profile: str | None = None) -> Storage:
    """The folder or `s3://bucket/prefix` at `location`, which need not exist yet."""
    scheme, separator, rest = location.partition("://")
    if not separator:
        if not location.strip():
            raise InputError("A folder or s3:// URL is needed, but the location is empty.")
        return LocalStorage(Path(location).expanduser().resolve())
    if scheme.lower() != "s3" or not rest.strip("/"):
        raise InputError(f"{scheme}://... is neither a folder nor an s3://bucket/prefix URL.")
    return _open_bucket(rest.strip("/"), profile)


@cache
def _open_bucket(path: str, profile: str | None) -> Storage:
    from covidscreen.storage.s3 import S3Storage

    return S3Storage(path, profile)


def read_file(location: str, profile: str | None = None) -> bytes:
    """The bytes of one file that the user named."""
    storage, name = _folder_and_name(location, profile)
    try:
        return storage.read(name)
    except FileNotFoundError:
        raise InputError(f"There is no file at {location}.") from None
    except StorageError as error:
        raise InputError(f"{location} cannot be read. {error.summary}") from None


def write_file(location: str, data: bytes) -> None:
    storage, name = _folder_and_name(location, None)
    storage.write(name, data)


def _folder_and_name(location: str, profile: str | None) -> tuple[Storage, str]:
    folder, separator, name = location.rpartition("/")
    return open_storage(folder or separator or ".", profile), name
