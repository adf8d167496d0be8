"""Bytes to displayed pixels and header facts. Every function is safe to call from threads."""

from covidscreen.imaging.formats import UnknownFormatError
from covidscreen.imaging.header import Header
from covidscreen.imaging.limits import MAX_FILE_BYTES, MAX_FRAMES, MAX_PIXELS, MAX_TOTAL_PIXELS
from covidscreen.imaging.reading import network_inputs, read_header, read_image

# Part of every stored feature's key: raise it when `network_inputs` changes its output.
PREPROCESSING_VERSION = 1

__all__ = [
    "MAX_FILE_BYTES",
    "MAX_FRAMES",
    "MAX_PIXELS",
    "MAX_TOTAL_PIXELS",
    "PREPROCESSING_VERSION",
    "Header",
    "UnknownFormatError",
    "network_inputs",
    "read_header",
    "read_image",
]
