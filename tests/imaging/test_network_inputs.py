from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pydicom import uid

from covidscreen.errors import ImageError
from covidscreen.imaging import network_inputs
from covidscreen.imaging.reading import _frames
from covidscreen.imaging.resize import floor_for
from tests.imaging.phantoms import dicom, phantom, saved, stored

WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}


def difference(data, size):
    fast, reference = (network_inputs(data, [size], reference=r)[size] for r in (False, True))
    assert fast.shape == reference.shape == (1, size, size)
    assert fast.dtype == reference.dtype == np.uint8
    return np.abs(fast.astype(int) - reference)


@pytest.fixture(scope="module")
def large():
    """Files of odd size, each with the step at which the fast path should decode it."""
    picture = phantom(1443, 1411)
    deep, signed = stored(picture, 12), stored(picture, 12, signed=True)
    tiled = saved(stored(picture, 8), "jpeg2000", tile_size=(512, 512), irreversible=True)
    return {
        "jpeg": (saved(stored(picture, 8), "jpeg", quality=95), 2),
        "png": (saved(stored(picture, 8), "png", compress_level=1), 1),
        "native": (dicom(deep, bits=12, **WINDOW), 1),
        "baseline": (dicom(stored(picture, 8), uid.JPEGBaseline8Bit), 2),
        "j2k": (dicom(deep, uid.JPEG2000Lossless, bits=12, **WINDOW), 4),
        "j2k lossy": (dicom(deep, uid.JPEG2000, bits=12, **WINDOW), 4),
        "j2k tiled": (dicom(stored(picture, 8), uid.JPEG2000, edit=lambda _: tiled), 2),
        "j2k 8 bits": (dicom(stored(picture, 8), uid.JPEG2000Lossless), 1),
        "htj2k signed": (dicom(signed, uid.HTJ2KLossless, WindowCenter=0, WindowWidth=4096), 4),
        "htj2k no window": (dicom(deep, uid.HTJ2KLossless), 1),
        "htj2k padded": (dicom(deep, uid.HTJ2KLossless, PixelPaddingValue=4095, **WINDOW), 1),
    }


def test_shortcuts_are_taken_and_stay_close_to_the_reference(large):
    for name, (data, step) in large.items():
        assert next(_frames(data, floor_for(224))).grid.step == step, name
        error = difference(data, 224)
        assert error.mean() < 0.1, name
        assert error.max() <= 2, name


@pytest.mark.parametrize("name", ["jpeg", "native", "htj2k signed"])
def test_one_size_does_not_depend_on_the_others(large, name):
    data, _ = large[name]
    together = network_inputs(data, [448, 32, 224, 299, 224], reference=False)
    assert sorted(together) == [32, 224, 299, 448]
    for size, square in together.items():
        assert_array_equal(square, network_inputs(data, [size], reference=False)[size])


@settings(derandomize=True, deadline=None, max_examples=100)
@given(rows=st.integers(1, 400), columns=st.integers(2, 400), size=st.integers(1, 331))
def test_resizing_noise_matches_pillow(rows, columns, size):
    noise = np.random.default_rng(0).integers(0, 256, (rows, columns), np.uint8)
    assert difference(saved(noise, "bmp"), size).max() <= 1


def test_threads_agree(large):
    files = [large[name][0] for name in ("jpeg", "png", "native", "htj2k signed")]

    def run(data):
        return network_inputs(data, [224], reference=False)[224]

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(run, files * 3)), [run(data) for data in files] * 3)


@pytest.mark.parametrize("reference", [False, True])
def test_blank_only_if_every_frame_is(reference):
    frames = np.zeros((2, 48, 40), np.uint16)
    with pytest.raises(ImageError, match="blank"):
        network_inputs(dicom(frames), [32], reference=reference)
    frames[0] = stored(phantom(), 12)
    squares = network_inputs(dicom(frames), [32], reference=reference)[32]
    assert squares[0].any()
    assert not squares[1].any()
