"""A prefix in an S3 bucket."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import s3fs
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from covidscreen.errors import InputError, StorageError
from covidscreen.storage import open_storage
from covidscreen.storage.base import Listed, Storage

_HEADER_BLOCK = 64 * 1024
_CLIENT_SETTINGS = {
    "max_pool_connections": 64,
    "retries": {"mode": "standard", "total_max_attempts": 5},
}
_CREDENTIALS_HELP = (
    "No AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or name a "
    "profile; for an instance role set AWS_EC2_METADATA_DISABLED=false"
)


class S3Storage(Storage):
    parallel_requests = 32

    def __init__(self, path: str, profile: str | None) -> None:
        self.url = f"s3://{path}"
        self.profile = profile
        self.bucket, _, prefix = path.partition("/")
        self.prefix = f"{prefix}/" if prefix else ""
        self.fs = self._connect(_CLIENT_SETTINGS)

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers use their own credentials, so none cross the scheduler.
        return open_storage, (self.url, self.profile)

    def _connect(self, settings: dict[str, Any]) -> Any:
        return s3fs.S3FileSystem(
            profile=self.profile,
            config_kwargs=dict(settings),
            use_listings_cache=False,
            skip_instance_cache=True,
        )

    def check(self, *, must_exist: bool) -> None:
        # Few retries: a wrong endpoint should be reported in seconds.
        impatient = self._connect({"retries": {"mode": "standard", "total_max_attempts": 2}})
        impatient.retries = 2
        try:
            with self._explained("use", ""):
                page = impatient.call_s3(
                    "list_objects_v2", Bucket=self.bucket, Prefix=self.prefix, MaxKeys=1
                )
        except FileNotFoundError:
            raise InputError(f"The bucket {self.bucket} does not exist.") from None
        except StorageError as error:
            raise InputError(error.summary) from None
        if must_exist and not page.get("Contents"):
            raise InputError(f"There is nothing under {self.url}/.")

    def walk(self, prefix: str = "") -> Iterator[Listed]:
        for page in self._pages(prefix):
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):
                    yield Listed(item["Key"][len(self.prefix) :], item["Size"], item["ETag"])

    def names(self, prefix: str) -> list[str]:
        keys: set[str] = set()
        for page in self._pages(prefix, Delimiter="/"):
            keys.update(item["Key"] for item in page.get("Contents", ()))
            keys.update(item["Prefix"][:-1] for item in page.get("CommonPrefixes", ()))
        return sorted(name for key in keys if (name := key.rpartition("/")[2]))

    def _pages(self, prefix: str, **request: str) -> Iterator[dict[str, Any]]:
        # Page by page, because s3fs's own listing holds a dictionary for every object.
        request |= {"Bucket": self.bucket, "Prefix": self.prefix + (prefix and f"{prefix}/")}
        while True:
            with self._explained("list", prefix):
                page = self.fs.call_s3("list_objects_v2", **request)
            yield page
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    def read(self, key: str, start: int | None = None, end: int | None = None) -> bytes:
        with self._explained("read", key):
            # Without max_concurrency=1, s3fs asks for the size first.
            data: bytes = self.fs.cat_file(self._path(key), start=start, end=end, max_concurrency=1)
        return data

    def open(self, key: str, size: int) -> BinaryIO:
        return io.BufferedReader(_RangedFile(self, key, size))

    def exists(self, key: str) -> bool:
        try:
            with self._explained("read", key):
                self.fs.call_s3("head_object", Bucket=self.bucket, Key=self.prefix + key)
        except FileNotFoundError:
            return False
        return True

    def write(self, key: str, data: bytes | Path) -> None:
        with self._explained("write", key):
            if isinstance(data, Path):
                self.fs.put_file(str(data), self._path(key), max_concurrency=2)
            else:
                self.fs.pipe_file(self._path(key), data)

    def create(self, key: str, data: bytes) -> bool:
        with self._explained("write", key):
            try:
                self.fs.pipe_file(self._path(key), data, mode="create")
            except OSError as error:
                if _code(error) != "PreconditionFailed":
                    raise
                # A retried request can be refused because its own first try got through.
                return self.read(key) == data
        return True

    def delete(self, key: str) -> None:
        with self._explained("delete", key):
            self.fs.call_s3("delete_object", Bucket=self.bucket, Key=self.prefix + key)

    def make_private(self) -> None:
        """Access is the bucket policy's business."""

    def _path(self, key: str) -> str:
        return f"{self.bucket}/{self.prefix}{key}"

    @contextmanager
    def _explained(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except (OSError, BotoCoreError, ClientError, *s3fs.core.S3_RETRYABLE_ERRORS) as error:
            if isinstance(error, FileNotFoundError) and action != "write":
                raise
            summary = f"Cannot {action} {self.url}: {_cause(error, names_file=bool(key))}."
            raise StorageError(summary, key and f"The file is {key}: {error}") from None


def _code(error: BaseException) -> str | None:
    response = getattr(error.__cause__ or error, "response", None) or {}
    code: str | None = response.get("Error", {}).get("Code")
    return code


def _cause(error: BaseException, *, names_file: bool) -> str:
    if isinstance(error, NoCredentialsError):
        return _CREDENTIALS_HELP
    if isinstance(error, PermissionError):
        return f"the credentials were refused ({_code(error)})"
    return _code(error) or (type(error).__name__ if names_file else str(error))


class _RangedFile(io.RawIOBase):
    """Fetches blocks on demand and keeps them, since header parsers seek back and forth."""

    def __init__(self, storage: S3Storage, key: str, size: int) -> None:
        self.storage, self.key, self.size = storage, key, size
        self.position = 0
        self.blocks: dict[int, bytes] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        if self.position >= self.size:
            return 0
        offset = self.position % _HEADER_BLOCK
        start = self.position - offset
        if start not in self.blocks:
            self.blocks[start] = self.storage.read(self.key, start, start + _HEADER_BLOCK)
        data = self.blocks[start][offset : offset + len(buffer)]
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    def readall(self) -> bytes:
        start, self.position = self.position, max(self.position, self.size)
        return self.storage.read(self.key, start, self.size) if start < self.size else b""
