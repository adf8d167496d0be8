"""Tell a file's format from its first bytes."""

import re

from covidscreen.errors import NotAnImageError

HEAD_BYTES = 1024

_SIGNATURES = {
    # First, because a DICOM preamble may hold a TIFF header.
    "dicom": re.compile(rb".{128}DICM", re.DOTALL),
    "png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "jpeg": re.compile(rb"\xff\xd8\xff"),
    "tiff": re.compile(rb"II[*+]\0|MM\0[*+]"),
    "bmp": re.compile(rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0", re.DOTALL),
    "webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}
# With no preamble, a data set opens with an early element of group 0002 or 0008, in either byte
# order, followed by a VR or a short length.
_BARE_DICOM = re.compile(
    rb"([\x02\x08]\0[\0-\x70]\0([A-Z]{2}|.\0\0\0)|\0\x08\0[\0-\x70][A-Z]{2})", re.DOTALL
)
_APPLE_DOUBLE = b"\x00\x05\x16\x07"


class UnknownFormatError(NotAnImageError):
    """A file's content is in no format that is read here."""


def identify(head: bytes) -> str:
    for name, signature in _SIGNATURES.items():
        if signature.match(head):
            return name
    if _BARE_DICOM.match(head):
        return "dicom"
    if head.startswith(_APPLE_DOUBLE):
        raise NotAnImageError("macOS metadata, not an image")
    raise UnknownFormatError("not a DICOM, PNG, JPEG, TIFF, BMP or WebP file")
