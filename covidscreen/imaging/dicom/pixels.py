"""Turn a DICOM image's pixel data into grey frames, one at a time."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut, get_decoder

from covidscreen.errors import ImageError
from covidscreen.imaging.dicom.compressed import decoder_for
from covidscreen.imaging.dicom.dataset import DicomImage
from covidscreen.imaging.dicom.display import grey_display
from covidscreen.imaging.dicom.layout import Layout
from covidscreen.imaging.frame import Array, Frame, Grid, Ramp, luma


def frames(image: DicomImage, floor: int | None) -> Iterator[Frame]:
    layout = Layout.of(image)
    image.file.seek(image.pixels.start)
    encoded = _fragments(image) if image.pixels.encapsulated else _native(image, layout)
    for index in range(image.frames):
        if (source := next(encoded, None)) is None:
            raise ImageError(f"truncated pixel data: {index} of {image.frames} frames are there")
        yield _frame(image, layout, index, source, floor)


def _frame(
    image: DicomImage, layout: Layout, index: int, source: bytes | Array, floor: int | None
) -> Frame:
    if layout.photometric == "PALETTE COLOR":
        indices, grid = _stored(image, layout, source, None)
        grey = luma(apply_color_lut(indices, image.dataset))
        return Frame(grey, Ramp(0, 255 if grey.max() <= 255 else 65535), grid)
    if layout.samples == 3:
        stored, grid = _stored(image, layout, source, floor)
        return Frame(stored, Ramp(0, 2**layout.bits_stored - 1), grid)
    display = grey_display(image, layout, index)
    stored, grid = _stored(image, layout, source, floor if display.survives_smoothing() else None)
    return Frame(stored, display.fitted_to(stored), grid)


def _stored(
    image: DicomImage, layout: Layout, source: bytes | Array, floor: int | None
) -> tuple[Array, Grid]:
    grid = Grid(image.rows, image.columns)
    if isinstance(source, bytes):
        source, grid = decoder_for(image.syntax)(source, layout, grid, floor)
    stored = _without_unused_bits(source, layout)
    if stored.ndim == 3:
        # JPEG 2000 undoes its own colour transforms; YBR_FULL has the luma first.
        stored = stored[..., 0] if layout.photometric.startswith("YBR_FULL") else luma(stored)
    return stored, grid


def _without_unused_bits(samples: Array, layout: Layout) -> Array:
    """Keep BitsStored bits and extend the sign; the others may hold anything (part 5, 8.1.1)."""
    samples = samples.astype(samples.dtype.newbyteorder("="), copy=False)
    if samples.dtype.kind == "f":
        return samples
    samples = samples.view(f"{'i' if layout.signed else 'u'}{samples.itemsize}")
    unused = 8 * samples.itemsize - layout.bits_stored
    if unused <= 0 or (not layout.signed and samples.max() < 2**layout.bits_stored):
        return samples
    return np.asarray((samples << unused) >> unused)


def _fragments(image: DicomImage) -> Iterator[bytes]:
    return islice(generate_frames(image.file, number_of_frames=image.frames), image.frames)


def _native(image: DicomImage, layout: Layout) -> Iterator[Array]:
    syntax = uid.ExplicitVRLittleEndian if layout.byte_order == "<" else uid.ExplicitVRBigEndian
    decoded = get_decoder(syntax).iter_array(
        image.file.read(image.pixels.length),
        raw=True,
        view_only=True,
        correct_unused_bits=False,
        rows=image.rows,
        columns=image.columns,
        number_of_frames=image.frames,
        samples_per_pixel=layout.samples,
        planar_configuration=int(layout.planar),
        photometric_interpretation=layout.photometric,
        bits_allocated=layout.bits_allocated,
        bits_stored=layout.bits_stored,
        pixel_representation=int(layout.signed),
        pixel_keyword=image.pixels.keyword,
        pixel_vr=image.pixels.vr or "OW",
    )
    return (samples for samples, _ in decoded)
