"""One DICOM file as a multipart/related body (part 18, 8.6.1.2).

The standard library's parser is not used, as it goes through pixel data line by line.
"""

import secrets
from collections import deque
from collections.abc import Callable, Iterable
from email.message import Message

_MOST_BYTES_AT_AN_END = 65_536


def wrap(file: bytes) -> tuple[str, bytes]:
    """The content type and the body that carry a file."""
    boundary = secrets.token_hex(16)
    head = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n"
    content_type = f'multipart/related; type="application/dicom"; boundary={boundary}'
    return content_type, head.encode() + file + f"\r\n--{boundary}--\r\n".encode()


def unwrap(content_type: str, body: Iterable[bytes]) -> bytes | None:
    """The first file of a body that arrives in chunks, or None if it has none or is cut short."""
    header = Message()
    header["Content-Type"] = content_type
    chunks = deque(body)
    if header.get_content_type() == "application/dicom":
        return b"".join(chunks)
    if not (boundary := header.get_boundary("")):
        return None
    delimiter = f"--{boundary}".encode()
    # The ends are trimmed before the chunks are joined, so that the pixels are copied only once.
    head = b"".join(_take(chunks.popleft, chunks))
    _, has_part, start = head.partition(delimiter)[2].partition(b"\r\n\r\n")
    chunks.appendleft(start)
    tail = b"".join(reversed(_take(chunks.pop, chunks)))
    end, is_whole, _ = tail.rpartition(b"\r\n" + delimiter)
    file = b"".join([*chunks, end]).partition(b"\r\n" + delimiter)[0]
    return file if has_part and is_whole else None


def _take(pop: Callable[[], bytes], chunks: deque[bytes]) -> list[bytes]:
    """Enough chunks from one end to hold all that stands before the file, or after it."""
    taken, size = [], 0
    while chunks and size < _MOST_BYTES_AT_AN_END:
        taken.append(pop())
        size += len(taken[-1])
    return taken
