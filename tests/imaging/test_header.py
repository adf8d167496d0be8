import errno
import math
import subprocess
import sys
from datetime import date
from io import BytesIO

import numpy as np
import pytest
from pydicom import uid

from covidscreen.errors import StorageError
from covidscreen.imaging import Header, read_header
from tests.imaging.phantoms import LOSSLESS, dicom, header_of, item, phantom, saved, stored

VALUES = stored(phantom(), 12)
NOISE = np.random.default_rng(0).integers(0, 256, (600, 600), np.uint8)


def described(**attributes):
    return header_of(dicom(VALUES, bits=12, **attributes))


def test_every_field():
    assert described(
        SpecificCharacterSet="ISO_IR 192",
        Modality="CT",
        BodyPartExamined="CHEST",
        ViewPosition="AP",
        ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
        SeriesDescription="Thorax nativ ü",
        ConvolutionKernel=["I70f", "3"],
        ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
        ImagePositionPatient=[5, 6, -7.5],
        SliceThickness=1.25,
        InstanceNumber=0,
        SeriesInstanceUID="1.2.3",
        StudyInstanceUID="1.2",
        PatientID=" 007 ",
        IssuerOfPatientID="NORTH",
        AccessionNumber="0042",
        StudyDate="",
        SeriesDate="20200401",
        PatientSex="F",
        PatientAge="018M",
        Manufacturer="Maker",
        StationName="CT1",
    ) == Header(
        format="dicom",
        encoding="Explicit VR Little Endian",
        rows=48,
        columns=40,
        frames=1,
        bits=12,
        photometric="MONOCHROME2",
        modality="CT",
        sop_class=uid.DigitalXRayImageStorageForPresentation,
        body_part="CHEST",
        view="AP",
        image_type="ORIGINAL\\PRIMARY\\AXIAL",
        series_description="Thorax nativ ü",
        kernel="I70f\\3",
        plane="axial",
        position=-7.5,
        thickness=1.25,
        instance_number=0,
        instance_uid="1.2.3.4",
        series_uid="1.2.3",
        study_uid="1.2",
        patient_id="007",
        patient_issuer="NORTH",
        accession="0042",
        study_date=date(2020, 4, 1),
        sex="F",
        age=1.5,
        scanner="Maker CT1",
    )


@pytest.mark.parametrize(
    ("degrees", "plane"), [(0, "axial"), (-30, "axial"), (45, "oblique"), (90, "coronal")]
)
def test_plane_of_an_enhanced_image(degrees, plane):
    cos, sin = (round(f(math.radians(degrees)), 6) for f in (math.cos, math.sin))
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, cos, sin])],
        PixelMeasuresSequence=[item(SliceThickness=2)],
    )
    first = item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 10])])
    header = described(
        SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=[first]
    )
    assert (header.plane, header.thickness) == (plane, 2)
    assert header.position == pytest.approx(10 * cos, abs=1e-4)


@pytest.mark.parametrize(
    ("attributes", "field", "value"),
    [
        ({"ViewCodeSequence": [item(CodeMeaning="postero-anterior")]}, "view", "PA"),
        ({"ViewCodeSequence": [item(CodeMeaning="left lateral")]}, "view", "LL"),
        ({"PatientOrientation": ["A", "F"]}, "view", "LATERAL"),
        ({"PatientOrientation": ["L", "F"]}, "view", None),
        ({"PatientOrientation": ["L", "P"]}, "view", None),
        ({"AnatomicRegionSequence": [item(CodeMeaning="Chest")]}, "body_part", "CHEST"),
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "plane", "sagittal"),
        ({"ImageOrientationPatient": [0] * 6}, "plane", None),
        ({"StudyDate": "20201345"}, "study_date", None),
        ({"PatientSex": "O"}, "sex", None),
        ({"PatientBirthDate": "19500101", "StudyDate": "20200101"}, "age", None),
    ],
)
def test_derived_values(attributes, field, value):
    assert getattr(described(**attributes), field) == value


def test_malformed_values_are_absent():
    data = dicom(VALUES, SliceThickness="7.25", InstanceNumber="7777", PatientAge="077Y")
    for good in (b"7.25", b"7777", b"077Y"):
        data = data.replace(good, b"n/a ", 1)
    header = header_of(data)
    assert (header.thickness, header.instance_number, header.age) == (None, None, None)


class Metered(BytesIO):
    """Counts the bytes read, and raises `error` at read number `fail_at`."""

    def __init__(self, data, fail_at=None, error=None):
        super().__init__(data)
        self.bytes_read, self.reads, self.fail_at, self.error = 0, 0, fail_at, error

    def read(self, count=-1):
        self.reads += 1
        if self.reads == self.fail_at:
            raise self.error
        data = super().read(count)
        self.bytes_read += len(data)
        return data


@pytest.mark.parametrize("form", [*LOSSLESS, "png", "jpeg", "tiff", "bmp"])
def test_pixels_are_not_read(form):
    data = dicom(NOISE, form) if form in LOSSLESS else saved(NOISE, form)
    file = Metered(data)
    assert read_header(file, len(data)).rows == 600
    assert file.bytes_read < 8192 < len(data)


def test_long_values_are_skipped():
    data = dicom(VALUES, ICCProfile=bytes(500_000))
    file = Metered(data)
    assert read_header(file, len(data)).rows == 48
    assert file.bytes_read < 8192


@pytest.mark.parametrize("error", [StorageError("gone"), OSError(errno.EIO, "I/O error")])
@pytest.mark.parametrize("form", [*LOSSLESS[:4], "png", "jpeg", "tiff", "bmp", "webp"])
def test_errors_of_the_file_pass_unchanged(form, error):
    views = [item(CodeMeaning="lateral", TextValue="x" * 70_000)]
    small = NOISE[:9, :9]
    data = dicom(small, form, ViewCodeSequence=views) if form in LOSSLESS else saved(small, form)
    sound = Metered(data)
    read_header(sound, len(data))
    for read in range(1, sound.reads + 1):
        with pytest.raises(type(error)) as raised:
            read_header(Metered(data, read, error), len(data))
        assert raised.value is error


def test_header_values_reach_no_log_and_imports_stay_light(tmp_path):
    path = tmp_path / "image"
    data = dicom(VALUES, SpecificCharacterSet="ISO_IR 100", StudyInstanceUID="1.2.3.4.56")
    path.write_bytes(data.replace(b"ISO_IR 100", b"SECRET 100").replace(b"1.2.3.4.56", b"S" * 10))
    program = """
import logging, os, sys
logging.basicConfig(level=logging.INFO)
from covidscreen import imaging
assert not {"cv2", "pydicom", "dask", "zarr", "s3fs", "torch", "polars"} & set(sys.modules)
with open(sys.argv[1], "rb") as file:
    print(imaging.read_header(file, os.path.getsize(sys.argv[1])).study_uid)
imaging.read_image(sys.argv[1])
"""
    run = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("S" * 10 + "\n", "")
