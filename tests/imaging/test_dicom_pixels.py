import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pydicom import uid

from covidscreen.imaging import network_inputs
from tests.imaging.phantoms import LOSSLESS, NATIVE, dicom, item, lut, phantom, stored

seeded = settings(derandomize=True, deadline=None, max_examples=300)
sides = st.integers(33, 50)
PICTURE = phantom()
INVERSIONS = [
    {"PhotometricInterpretation": "MONOCHROME1"},
    {"PresentationLUTShape": "INVERSE"},
    {"PhotometricInterpretation": "MONOCHROME1", "PresentationLUTShape": "INVERSE"},
    {"PhotometricInterpretation": "MONOCHROME1", "PresentationLUTShape": "IDENTITY"},
]


def assert_inputs_show(data, pixels):
    fast, reference = (network_inputs(data, [32], reference=r)[32] for r in (False, True))
    assert_allclose(fast.astype(int), reference, atol=1)
    assert fast.mean() / 255 == pytest.approx(pixels.mean(), abs=0.01)


@seeded
@given(
    shape=st.tuples(sides, sides),
    syntax=st.sampled_from(LOSSLESS),
    bits=st.sampled_from([8, 10, 12, 15, 16]),
    signed=st.booleans(),
    inversion=st.sampled_from([{}, {}, *INVERSIONS]),
    slope=st.sampled_from([1, 2.5, -1]),
    intercept=st.sampled_from([0, -1024]),
    window=st.sampled_from([None, "LINEAR", "LINEAR_EXACT"]),
    preamble=st.booleans(),
)
def test_one_phantom_however_stored(
    shown, shape, syntax, bits, signed, inversion, slope, intercept, window, preamble
):
    picture = phantom(*shape)
    values = stored(1 - picture if bool(inversion) != (slope < 0) else picture, bits, signed)
    attributes = {"RescaleSlope": slope, "RescaleIntercept": intercept, **inversion}
    if window:
        real = values.astype(float) * slope + intercept
        width = np.ptp(real) + (window == "LINEAR")
        attributes |= {
            "WindowCenter": [real.min() + width / 2, 7],
            "WindowWidth": [width, 9],
            "VOILUTFunction": window,
        }
    data = dicom(values, syntax, bits=bits, preamble=preamble, **attributes)
    assert_allclose(shown(data), picture, atol=0.51 / (2**bits - 1) + 1e-6)
    assert_inputs_show(data, picture)


@pytest.mark.parametrize(
    ("syntax", "bits"),
    [(uid.JPEGBaseline8Bit, 8), (uid.JPEGExtended12Bit, 12), (uid.JPEG2000, 12)],
)
def test_lossy_codecs(shown, syntax, bits):
    assert_allclose(shown(dicom(stored(PICTURE, bits), syntax, bits=bits)), PICTURE, atol=0.02)


@seeded
@given(syntax=st.sampled_from(LOSSLESS), bits=st.sampled_from([8, 16]), ybr=st.booleans())
def test_grey_stored_as_colour(shown, syntax, bits, ybr):
    grey = stored(PICTURE, bits)
    if ybr and syntax not in uid.JPEG2000TransferSyntaxes:
        chroma = np.full_like(grey, 2 ** (bits - 1))
        data = dicom(
            np.dstack([grey, chroma, chroma]), syntax, PhotometricInterpretation="YBR_FULL"
        )
    else:
        data = dicom(np.dstack([grey] * 3), syntax)
    assert_allclose(shown(data), PICTURE, atol=0.002)
    assert_inputs_show(data, PICTURE)


@seeded
@given(syntax=st.sampled_from(NATIVE), signed=st.booleans(), voi=st.booleans())
def test_look_up_tables(shown, syntax, signed, voi):
    order = "<" if syntax.is_little_endian else ">"
    table = lut(np.rint(np.linspace(0, 1, 4096) ** 2 * 65535), -2048 * signed, byte_order=order)
    attributes = (
        {"VOILUTSequence": table, "WindowCenter": 5, "WindowWidth": 5}
        if voi
        else {"ModalityLUTSequence": table, "WindowCenter": 32768, "WindowWidth": 65536}
    )
    data = dicom(stored(np.sqrt(PICTURE), 12, signed), syntax, bits=12, **attributes)
    assert_allclose(shown(data), PICTURE, atol=0.001)
    assert_inputs_show(data, PICTURE)


def test_sigmoid_window(shown):
    picture = PICTURE.clip(0.001, 0.999)
    values = np.rint(9000 + 1000 * np.log(picture / (1 - picture))).astype(np.uint16)
    data = dicom(values, WindowCenter=9000, WindowWidth=4000, VOILUTFunction="SIGMOID")
    assert_allclose(shown(data), picture, atol=0.001)


def test_window_of_no_width_is_passed_over(shown):
    data = dicom(stored(PICTURE, 12), WindowCenter=[0, 4096], WindowWidth=[0, 8192])
    assert_allclose(shown(data), PICTURE / 2, atol=0.001)


@pytest.mark.parametrize("signed", [False, True])
def test_unused_bits_are_ignored(shown, signed):
    values = stored(PICTURE, 12, signed)
    litter = np.random.default_rng(0).integers(0, 16, values.shape, np.uint16) << 12
    values = (values.view(np.uint16) & 0xFFF | litter).view(values.dtype)
    assert_allclose(shown(dicom(values, bits=12)), PICTURE, atol=0.001)


@pytest.mark.parametrize("shift", [0, 4])
def test_high_bit_is_followed_where_the_data_agrees(shown, shift):
    data = dicom(stored(PICTURE, 12) << shift, bits=12, HighBit=15)
    assert_allclose(shown(data), PICTURE, atol=0.001)


def test_overshoot_of_a_codec_stays_white(shown):
    values = stored(PICTURE, 12) + 3
    data = dicom(values, uid.JPEG2000Lossless, bits=12, WindowCenter=2048, WindowWidth=4096)
    assert_allclose(shown(data), PICTURE, atol=0.002)


@pytest.mark.parametrize("inversion", [{}, INVERSIONS[0]])
@pytest.mark.parametrize(
    "padding",
    [
        {"PixelPaddingValue": -2000},
        {"PixelPaddingValue": 2**16 - 2000},
        {"PixelPaddingValue": -1500, "PixelPaddingRangeLimit": -3000},
    ],
)
def test_padding_is_black_and_does_not_stretch_the_picture(shown, inversion, padding):
    values = stored(1 - PICTURE if inversion else PICTURE, 12).astype(np.int16)
    data = dicom(np.pad(values, 4, constant_values=-2000), **padding, **inversion)
    assert_allclose(shown(data), np.pad(PICTURE, 4), atol=0.001)
    assert_inputs_show(data, np.pad(PICTURE, 4))


HOUNSFIELD = np.rint(PICTURE * 2000 - 1024)
LUNG = ((HOUNSFIELD + 1350) / 1499).clip(0, 1)


@pytest.mark.parametrize("syntax", LOSSLESS)
def test_ct_is_shown_in_the_lung_window(shown, syntax):
    ct = {"Modality": "CT", "WindowCenter": [40, -600], "WindowWidth": [350, 1200]}
    unsigned = (HOUNSFIELD + 1024).astype(np.uint16)
    assert_allclose(shown(dicom(unsigned, syntax, RescaleIntercept=-1024, **ct)), LUNG, atol=1e-6)
    assert_allclose(shown(dicom(HOUNSFIELD.astype(np.int16), syntax, **ct)), LUNG, atol=1e-6)


def test_screen_capture_of_a_ct_is_not_windowed_again(shown):
    data = dicom(stored(LUNG, 8), Modality="CT", RescaleSlope=1, RescaleIntercept=0)
    assert_allclose(shown(data), LUNG, atol=0.002)


@pytest.mark.parametrize("syntax", LOSSLESS)
@pytest.mark.parametrize("per_frame", [False, True])
def test_enhanced_ct_takes_its_rescale_from_functional_groups(shown, syntax, per_frame):
    intercepts = [-1024, -2000, -3000, -1024] if per_frame else [-2000] * 4
    # The comments make the groups too long to be read in passing.
    groups = [
        item(
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=intercept)],
            TextValue="x" * 20_000,
        )
        for intercept in intercepts
    ]
    attributes = (
        {"PerFrameFunctionalGroupsSequence": groups}
        if per_frame
        else {"SharedFunctionalGroupsSequence": groups[:1]}
    )
    values = np.stack([np.roll(HOUNSFIELD, n) - at for n, at in enumerate(intercepts)])
    data = dicom(
        values.astype(np.uint16),
        syntax,
        SOPClassUID=uid.EnhancedCTImageStorage,
        Modality="",
        **attributes,
    )
    assert_allclose(shown(data), [np.roll(LUNG, n) for n in range(4)], atol=1e-6)
    assert network_inputs(data, [32], reference=False)[32].shape == (4, 32, 32)


@pytest.mark.parametrize("syntax", NATIVE[:3])
def test_data_set_with_no_file_meta(shown, syntax):
    data = dicom(stored(PICTURE, 16), syntax)
    meta_length = int.from_bytes(data[140:144], "little")
    assert_allclose(shown(data[144 + meta_length :]), PICTURE, atol=1e-4)
