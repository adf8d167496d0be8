"""Parse a DICOM file as far as its pixel data, and decide whether it is an image."""

import zlib
from dataclasses import dataclass
from io import SEEK_END, BytesIO
from typing import BinaryIO

from pydicom import Dataset, uid
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.tag import BaseTag
from pydicom.uid import UID

from covidscreen.errors import ImageError, NotAnImageError
from covidscreen.imaging.dicom.attributes import code, required, text
from covidscreen.imaging.formats import HEAD_BYTES
from covidscreen.imaging.limits import MAX_FILE_BYTES, check_count, check_dimensions

_PIXEL_KEYWORDS = {
    0x7FE00008: "FloatPixelData",
    0x7FE00009: "DoubleFloatPixelData",
    0x7FE00010: "PixelData",
}
_UNDEFINED_LENGTH = 0xFFFFFFFF
_DEFLATED = uid.DeflatedExplicitVRLittleEndian
_CT_CLASSES = (
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
)
# Longer values, such as overlays and private blobs, are read only if they are asked for.
_DEFER_BYTES = 65_536
_INFLATE_BYTES = 4096
_MAX_INFLATED_HEADER_BYTES = 2**25


@dataclass(frozen=True)
class PixelElement:
    keyword: str
    vr: str | None
    start: int
    length: int

    @property
    def encapsulated(self) -> bool:
        return self.length == _UNDEFINED_LENGTH


@dataclass(frozen=True)
class DicomImage:
    dataset: Dataset
    syntax: UID
    sop_class: str | None
    rows: int
    columns: int
    frames: int
    file: BinaryIO
    pixels: PixelElement

    @property
    def modality(self) -> str | None:
        implied = "CT" if self.sop_class in _CT_CLASSES else None
        return code(self.dataset, "Modality") or implied


class _Inflating(BytesIO):
    """Inflates only as far as it is read; pydicom would inflate everything, with no limit."""

    def __init__(self, source: BinaryIO) -> None:
        super().__init__()
        self._source = source
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        self.limit = _MAX_INFLATED_HEADER_BYTES

    def read(self, count: int | None = -1, /) -> bytes:
        position = self.tell()
        wanted = self.limit if count is None or count < 0 else position + count
        check_count(wanted, self.limit, "bytes once inflated")
        self.seek(0, SEEK_END)
        while self.tell() < wanted and not self._inflater.eof:
            if not (deflated := self._source.read(_INFLATE_BYTES)):
                break
            self.write(self._inflater.decompress(deflated))
        self.seek(position)
        return super().read(count)


class _Parser:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.pixels: PixelElement | None = None

    def parse(self) -> tuple[Dataset, Dataset]:
        """Return the file meta information and the data set."""
        head = self.file.read(HEAD_BYTES)
        if head[128:].rstrip(b"\0") == b"DICM":
            raise ImageError("truncated: nothing follows the DICOM preamble")
        if _DEFLATED.encode() in head:
            self.file.seek(0)
            read_preamble(self.file, force=True)
            meta = read_dataset(self.file, False, True, stop_when=lambda tag, *_: tag.group != 2)
            if text(meta, "TransferSyntaxUID") == _DEFLATED:
                return meta, self._parse_deflated()
        self.file.seek(0)
        dataset = read_partial(self.file, self._at_pixels, _DEFER_BYTES, force=True)
        return dataset.file_meta, dataset

    def _parse_deflated(self) -> Dataset:
        self.file = inflating = _Inflating(self.file)
        dataset = read_dataset(inflating, False, True, stop_when=self._at_pixels)
        inflating.limit = MAX_FILE_BYTES
        return dataset

    def _at_pixels(self, tag: BaseTag, vr: str | None, length: int) -> bool:
        number = int(tag)
        if number in _PIXEL_KEYWORDS:
            self.pixels = PixelElement(_PIXEL_KEYWORDS[number], vr, self.file.tell(), length)
            return True
        # Tag zero is what an interrupted copy leaves in a file of the full size.
        return number == 0


def open_image(file: BinaryIO, size: int) -> DicomImage:
    parser = _Parser(file)
    meta, dataset = parser.parse()
    sop_class = text(dataset, "SOPClassUID") or text(meta, "MediaStorageSOPClassUID")
    pixels = parser.pixels
    if pixels is None or pixels.length == 0:
        # The file meta comes first, so its class is the likelier to have survived truncation.
        declared = text(meta, "MediaStorageSOPClassUID") or sop_class
        raise _without_pixels(dataset, UID(declared or ""))
    rows, columns = int(required(dataset, "Rows")), int(required(dataset, "Columns"))
    frames = int(required(dataset, "NumberOfFrames", 1)) or 1
    check_dimensions(rows, columns, frames)
    syntax = UID(text(meta, "TransferSyntaxUID") or _syntax_as_parsed(dataset))
    if not pixels.encapsulated and syntax != _DEFLATED and pixels.start + pixels.length > size:
        raise ImageError(f"truncated: {pixels.start + pixels.length - size:,} bytes are missing")
    return DicomImage(dataset, syntax, sop_class, rows, columns, frames, parser.file, pixels)


def _syntax_as_parsed(dataset: Dataset) -> UID:
    implicit, little_endian = dataset.original_encoding
    if implicit:
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian


def _without_pixels(dataset: Dataset, sop_class: UID) -> ImageError:
    if sop_class == uid.MediaStorageDirectoryStorage or "DirectoryRecordSequence" in dataset:
        return NotAnImageError("DICOMDIR, an index of other files")
    if "Image Storage" in sop_class.name or "PhotometricInterpretation" in dataset:
        return ImageError("a DICOM image with no pixel data; the file may be truncated")
    if sop_class.type == "SOP Class":
        return NotAnImageError(f"DICOM object that is not an image ({sop_class.name})")
    if len(dataset) == 0:
        return ImageError("truncated: the DICOM file has no data set")
    return NotAnImageError("DICOM object that is not an image")
