import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image

from covidscreen.imaging import network_inputs
from tests.imaging.phantoms import header_of, phantom, saved, stored

seeded = settings(derandomize=True, deadline=None, max_examples=150)
PICTURE = phantom()
MODES = {
    "png": ["L", "LA", "P", "RGB", "RGBA"],
    "jpeg": ["L", "RGB", "CMYK"],
    "tiff": ["L", "LA", "P", "RGB", "RGBA", "CMYK"],
    "bmp": ["L", "P", "RGB", "RGBA"],
    "webp": ["RGB", "RGBA"],
}
OPTIONS = {"jpeg": {"quality": 98}, "webp": {"lossless": True}}
# How a camera that writes each EXIF orientation has stored an upright scene.
STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@seeded
@given(
    form=st.sampled_from([(kind, mode) for kind in MODES for mode in MODES[kind]]),
    shape=st.tuples(st.integers(33, 50), st.integers(33, 50)),
    orientation=st.integers(1, 8),
)
def test_one_phantom_however_stored(shown, form, shape, orientation):
    kind, mode = form
    picture = 0.1 + 0.7 * phantom(*shape)
    image = Image.fromarray(stored(picture, 8))
    wanted = network_inputs(saved(image, "png"), [32], reference=True)[32]
    options = dict(OPTIONS.get(kind, {}))
    if orientation > 1 and kind != "bmp":
        image = image.transpose(STORED_AS[orientation])
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    data = saved(image.convert(mode), kind, **options)
    assert header_of(data).format == kind
    assert_allclose(shown(data), picture, atol=0.02 if kind == "jpeg" else 0.002)
    assert_allclose(network_inputs(data, [32], reference=False)[32].astype(int), wanted, atol=3)


@seeded
@given(
    encode=st.sampled_from([imagecodecs.png_encode, imagecodecs.tiff_encode]),
    bits=st.sampled_from([8, 10, 12, 14, 16]),
    colour=st.booleans(),
)
def test_sixteen_bit_files_of_any_real_depth(shown, encode, bits, colour):
    picture = 0.1 + 0.7 * PICTURE
    values = stored(picture, bits).astype(np.uint16)
    data = bytes(encode(np.dstack([values] * 3) if colour else values))
    assert header_of(data).bits == 16
    assert_allclose(shown(data), picture, atol=0.002)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (stored(1 - PICTURE, 8), {"photometric": "miniswhite"}),
        (stored(1 - PICTURE, 16), {"photometric": "miniswhite"}),
        (stored(PICTURE, 16), {"byteorder": ">"}),
        (stored(PICTURE, 16), {"compression": "lzw"}),
        (stored(PICTURE, 12, signed=True), {}),
        (PICTURE.astype(np.float32), {}),
        (PICTURE.astype(np.float32) * 3000 - 1000, {}),
    ],
)
def test_tiff_variants(shown, values, options):
    assert_allclose(shown(imagecodecs.tiff_encode(values, **options)), PICTURE, atol=0.002)


def test_palette_is_looked_up(shown):
    image = Image.fromarray(stored(1 - PICTURE, 8))
    image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    assert_allclose(shown(saved(image, "png")), PICTURE, atol=0.002)


def test_one_bit_png(shown):
    assert_allclose(shown(saved(PICTURE > 0.5, "png")), PICTURE > 0.5)


def test_colour_becomes_luma_and_transparency_black(shown):
    pixels = np.array([[[255, 0, 0, 255], [0, 255, 0, 255], [255, 255, 255, 51]]], np.uint8)
    assert_allclose(shown(saved(pixels, "png")), [[0.299, 0.587, 0.2]], atol=0.002)


@pytest.mark.parametrize("kind", ["tiff", "png", "webp"])
def test_pages_are_frames(shown, kind):
    first, second = (Image.fromarray(stored(picture, 8)) for picture in (PICTURE, 1 - PICTURE))
    others = [first.resize((8, 8)), second] if kind == "tiff" else [second]
    data = saved(first, kind, save_all=True, append_images=others, **OPTIONS.get(kind, {}))
    assert_allclose(shown(data), [PICTURE, 1 - PICTURE], atol=0.002)


def test_unreadable_exif_is_ignored(shown):
    data = saved(stored(PICTURE, 8), "jpeg", quality=98, exif=b"Exif\0\0nonsense")
    assert_allclose(shown(data), PICTURE, atol=0.02)
