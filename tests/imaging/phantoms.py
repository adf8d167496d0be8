"""One picture, and the many ways to store it."""

from io import BytesIO

import imagecodecs
import numpy as np
from PIL import Image
from pydicom import Dataset, dcmwrite, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from covidscreen.imaging import read_header

NATIVE = [
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
]
LOSSLESS = [
    *NATIVE,
    uid.RLELossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
]


def phantom(rows=48, columns=40):
    """A picture with no symmetry that spans 0..1: a slope, two dark ovals and fine stripes."""
    y, x = np.mgrid[0 : 1 : rows * 1j, 0 : 1 : columns * 1j]
    picture = 0.5 * y + 0.2 * x + 0.05 * np.sin(60 * x + 25 * y)
    for centre, depth in ((0.3, 0.5), (0.7, 0.3)):
        picture -= depth / (1 + (((x - centre) / 0.15) ** 2 + ((y - 0.45) / 0.3) ** 2) ** 8)
    return (picture - picture.min()) / np.ptp(picture)


def stored(picture, bits, signed=False):
    values = np.rint(picture * (2**bits - 1)) - (2 ** (bits - 1) if signed else 0)
    return values.astype(f"{'i' if signed else 'u'}{1 if bits <= 8 else 2}")


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def lut(entries, first=0, bits=16, byte_order="<"):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [len(entries) % 2**16, first % 2**16, bits])
    table.add_new("LUTData", "OW", np.asarray(entries, f"{byte_order}u2").tobytes())
    return [table]


def _compressed(frame, syntax, bits):
    masked = frame.view(f"u{frame.itemsize}") & (2**bits - 1)
    colour = {"colorspace": "RGB", "outcolorspace": "RGB"} if frame.ndim == 3 else {}
    match syntax:
        case uid.JPEGBaseline8Bit | uid.JPEGExtended12Bit:
            return imagecodecs.jpeg8_encode(frame, level=98, bitspersample=bits)
        case uid.JPEGLosslessSV1:
            return imagecodecs.jpeg8_encode(masked, lossless=True, bitspersample=bits, **colour)
        case uid.JPEGLSLossless:
            return imagecodecs.jpegls_encode(masked, out=2 * masked.nbytes + 1024)
        case uid.JPEG2000Lossless:
            return imagecodecs.jpeg2k_encode(frame, codecformat="j2k", reversible=True)
        case uid.JPEG2000:
            return imagecodecs.jpeg2k_encode(
                frame, level=70, codecformat="j2k", reversible=False, bitspersample=bits
            )
        case uid.HTJ2KLossless:
            return imagecodecs.htj2k_encode(frame, reversible=True)


def dicom(
    values, syntax=uid.ExplicitVRLittleEndian, *, bits=None, preamble=True, edit=None, **attributes
):
    """Encode (rows, columns), (rows, columns, 3) or (frames, rows, columns) values."""
    colour = values.ndim == 3 and values.shape[2] == 3
    frames = values if values.ndim == 3 and not colour else values[None]
    bits = bits or 8 * values.itemsize
    dataset = item(
        SOPClassUID=uid.DigitalXRayImageStorageForPresentation,
        SOPInstanceUID="1.2.3.4",
        Modality="DX",
        Rows=frames.shape[1],
        Columns=frames.shape[2],
        NumberOfFrames=len(frames),
        SamplesPerPixel=3 if colour else 1,
        PlanarConfiguration=0,
        PhotometricInterpretation="RGB" if colour else "MONOCHROME2",
        BitsAllocated=8 * values.itemsize,
        BitsStored=bits,
        HighBit=bits - 1,
        PixelRepresentation=int(values.dtype.kind == "i"),
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    if syntax in NATIVE:
        order = "<" if syntax.is_little_endian else ">"
        data = frames.astype(frames.dtype.newbyteorder(order)).tobytes()
        dataset.add_new("PixelData", "OB" if values.itemsize == 1 else "OW", data)
    elif syntax == uid.RLELossless:
        dataset.compress(syntax, values, encoding_plugin="pydicom", generate_instance_uid=False)
    else:
        streams = [bytes(_compressed(frame, syntax, bits)) for frame in frames]
        dataset.add_new("PixelData", "OB", encapsulate([*map(edit or bytes, streams)]))
    for keyword, value in attributes.items():
        if keyword.startswith("PixelPadding"):
            dataset.add_new(keyword, "SS" if value < 0 else "US", value)
        else:
            setattr(dataset, keyword, value)
    file = BytesIO()
    dcmwrite(file, dataset, enforce_file_format=True)
    return file.getvalue()[0 if preamble else 132 :]


def saved(image, kind, **options):
    file = BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def header_of(data):
    return read_header(BytesIO(data), len(data))
