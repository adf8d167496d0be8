"""DICOMweb requests (part 18): few at a time, to one host, and patient through an outage."""

import json
import ssl
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import httpx

from covidscreen import __version__
from covidscreen.cluster.limit import SharedLimit
from covidscreen.errors import InputError, StorageError
from covidscreen.imaging import MAX_FILE_BYTES
from covidscreen.pacs import multipart
from covidscreen.pacs.access import Access, Authorization
from covidscreen.pacs.address import Address
from covidscreen.storage.outage import (
    OutageClock,
    RefusedError,
    TransientError,
    retry_after_seconds,
)
from covidscreen.storage.side_by_side import side_by_side

Item = TypeVar("Item")
Result = TypeVar("Result")
Json = dict[str, Any]

_JSON = "application/dicom+json"
# Without the transfer syntax, a server decompresses: twice the bytes, and six times the time.
_AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'
_TIMEOUT = httpx.Timeout(120, connect=10).as_dict()
_BUSY = (408, 429, 502, 503, 504)
_ANY_SERIES = "series?limit=1"


class RejectedError(StorageError):
    """The PACS understood one request, and will not serve it."""

    def __init__(self, summary: str, details: str = "", status: int = 0) -> None:
        super().__init__(summary, details)
        self.status = status


class Reply(NamedTuple):
    """A whole HTTP reply. The body of a reply with a DICOM file is that file."""

    status: int
    body: bytes


class Client:
    """One DICOMweb service. It follows no redirect, and uses no address that a reply names.

    Requests raise OutageError when the PACS stays out of reach or refuses the credentials, and
    another StorageError when it fails that request alone.
    """

    def __init__(self, address: Address, access: Access, requests: int, outage: float) -> None:
        self.url, self.requests = str(address), requests
        self._root = self.url.removeprefix("dicomweb+")
        self._authorization = Authorization(access)
        # A bare transport has no redirects, proxies or .netrc, and logs no URL with its UIDs.
        self._transport = httpx.HTTPTransport(verify=access.tls())
        weakref.finalize(self, self._transport.close)
        self._limit = SharedLimit(f"{address.host}:{address.port}", requests)
        self._clock = OutageClock(self.url, outage)
        self._not_before = 0.0

    def check(self) -> None:
        """Raise InputError, naming the cause, if the address or the credentials are wrong."""
        try:
            self._clock.run(partial(self._json, _ANY_SERIES, is_first=True))
        except RefusedError as error:
            raise InputError(error.summary) from None
        except RejectedError as error:
            raise InputError(
                f"{error.summary} It must be the root of a DICOMweb service that lets this user "
                "search for series, such as https://HOST/dicom-web."
            ) from None

    def search(self, level: str, query: Mapping[str, str | int]) -> list[Json]:
        """One reply of QIDO-RS for `series` or `instances`, which may not be all that match."""
        # Orthanc does not decode wildcards and list separators that are escaped.
        text = urlencode(query, safe="*?,!$'()/:;@", quote_via=quote)
        return self._patiently(partial(self._json, f"{level}?{text}"))

    def metadata(self, study: str, series: str) -> list[Json]:
        """The attributes of each instance of a series. No limit on searches applies to them."""
        return self._patiently(partial(self._json, f"{_resource(study, series)}/metadata"))

    def instance(self, study: str, series: str, instance: str) -> bytes:
        """One DICOM file, in the transfer syntax in which it is stored."""
        return self._patiently(
            partial(self._get, _resource(study, series, instance), _AS_STORED)
        ).body

    def store(self, file: bytes) -> tuple[int, Json]:
        """The status and the answer of STOW-RS for one DICOM file."""
        content_type, body = multipart.wrap(file)
        headers = {"Accept": _JSON, "Content-Type": content_type}
        reply = self._patiently(partial(self._send, "studies", headers, body))
        try:
            answer = json.loads(reply.body)
        except ValueError:
            answer = None
        answer = answer[0] if isinstance(answer, list) and answer else answer
        return reply.status, answer if isinstance(answer, dict) else {}

    def map(self, request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Run requests side by side, as far as the limit allows."""
        return side_by_side(request, items, self.requests, self.stop_waiting)

    def stop_waiting(self) -> None:
        """End the requests that other threads are holding through an outage."""
        self._clock.interrupt()

    def _patiently(self, request: Callable[[], Result]) -> Result:
        return self._clock.run(request, partial(self._send, _ANY_SERIES, {"Accept": _JSON}))

    def _json(self, target: str, *, is_first: bool = False) -> list[Json]:
        reply = self._get(target, _JSON, is_first=is_first)
        try:
            found = [] if reply.status == 204 else json.loads(reply.body)
        except ValueError:
            found = None
        if not (isinstance(found, list) and all(isinstance(one, dict) for one in found)):
            raise RejectedError(f"{self.url} did not answer in DICOM JSON.")
        return found

    def _get(self, target: str, accept: str, *, is_first: bool = False) -> Reply:
        reply = self._send(target, {"Accept": accept}, is_first=is_first)
        if reply.status >= 400:
            raise RejectedError(f"{self.url} answered HTTP {reply.status}.", status=reply.status)
        return reply

    def _send(
        self,
        target: str,
        headers: dict[str, str],
        body: bytes | None = None,
        *,
        is_first: bool = False,
    ) -> Reply:
        reply = self._exchange(target, headers, body)
        if reply.status == 401 and self._authorization.is_renewable:
            reply = self._exchange(target, headers, body)
            if reply.status == 401 and not is_first:
                raise TransientError("its token has expired, and is not yet renewed", busy=True)
        if reply.status == 401:
            raise RefusedError(
                f"{self.url} refuses the credentials, or needs some. Set COVIDSCREEN_PACS to this "
                "address, with its credentials, for the command and every worker (docs/pacs.md)."
            )
        if 300 <= reply.status < 400:
            raise RefusedError(
                f"{self.url} redirects elsewhere, and is not followed. Name the final address."
            )
        return reply

    def _exchange(self, target: str, headers: dict[str, str], body: bytes | None) -> Reply:
        with self._limit.hold():
            self._clock.wait(self._not_before - time.monotonic())
            credentials = self._authorization.header()
            request = httpx.Request(
                "GET" if body is None else "POST",
                f"{self._root}/{target}",
                headers=headers | {"User-Agent": f"covidscreen/{__version__}"},
                content=body,
                extensions={"timeout": _TIMEOUT},
            )
            if credentials:
                request.headers["Authorization"] = credentials
            try:
                with closing(self._transport.handle_request(request)) as response:
                    content = _content(response, is_file=headers["Accept"] == _AS_STORED)
            except (httpx.RequestError, ssl.SSLError) as error:
                raise self._explained(error) from None
        status = response.status_code
        if status == 401:
            self._authorization.discard(credentials)
        if status in _BUSY or (status >= 500 and status != 501):
            # The pause that one request is asked for holds for this process's others too.
            pause = retry_after_seconds(response.headers.get("Retry-After"))
            until = time.monotonic() + min(pause, self._clock.seconds)
            self._not_before = max(self._not_before, until)
            raise TransientError(f"HTTP {status}", busy=status in _BUSY, retry_after=pause)
        return Reply(status, content)

    def _explained(self, error: BaseException) -> Exception:
        """The error to raise for one of httpx, whose own text may quote a header or a URL."""
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, OSError):
            cause = cause.__cause__ or cause.__context__
        if refusal := tls_refusal(cause, self.url):
            return refusal
        reason = getattr(cause, "strerror", None) or type(error).__name__
        unreached = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
        return TransientError(reason, busy=unreached)


def connect(address: Address, requests: int, outage: float) -> Client:
    """This process's client of a service, with the credentials that are set for it now."""
    return _client(address, Access.to(address), requests, outage)


def tls_refusal(error: BaseException | None, place: str) -> RefusedError | None:
    """The error to raise if a connection failed on a certificate, which waiting does not mend."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return RefusedError(
            f"The certificate of {place} is not trusted: {error.verify_message}. Name a private "
            "authority with COVIDSCREEN_PACS_CA."
        )
    reason = str(getattr(error, "reason", "")) if isinstance(error, ssl.SSLError) else ""
    if any(word in reason for word in ("CERTIFICATE", "UNKNOWN_CA", "HANDSHAKE", "VERSION")):
        return RefusedError(
            f"TLS with {place} failed: {reason}. Check that it speaks TLS, and whether it needs "
            "COVIDSCREEN_PACS_CERTIFICATE."
        )
    return None


_client = cache(Client)


def _resource(*uids: str) -> str:
    levels = zip(("studies", "series", "instances"), uids, strict=False)
    return "/".join(f"{level}/{quote(uid, safe='')}" for level, uid in levels)


def _content(response: httpx.Response, *, is_file: bool) -> bytes:
    if not (is_file and response.is_success):
        return b"".join(_chunks(response))
    file = multipart.unwrap(response.headers.get("Content-Type", ""), _chunks(response))
    if file is None:
        raise TransientError("the reply is not a whole DICOM file")
    return file


def _chunks(response: httpx.Response) -> Iterator[bytes]:
    size = 0
    for chunk in response.iter_bytes():
        if (size := size + len(chunk)) > MAX_FILE_BYTES:
            raise RejectedError(f"A reply is over the limit of {MAX_FILE_BYTES:,} bytes.")
        yield chunk
