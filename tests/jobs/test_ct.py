"""CT volumes with lesions in a minority of slices, labelled from a laboratory's spreadsheet."""

import datetime
import random
import re
import shutil
from pathlib import Path

import nibabel
import numpy as np
import openpyxl
import polars as pl
import pydicom
import pytest
from PIL import Image
from scipy.special import expit, logit

import covidscreen
from covidscreen.archive.selection import thinning
from covidscreen.phantoms import write_ct_studies, write_radiographs
from covidscreen.quality.slices import LITTLE_LUNG
from covidscreen.screening.issued import Issued
from covidscreen.storage import open_storage
from tests.support.data import DATA, needs_data
from tests.support.jobs import SMALL, Listener, edit, table

# Of a phantom's twelve slices, the first and the last hold little lung.
WITH_LUNG = 10
BACKBONE = "mobilenetv2_100.ra_in1k"


@pytest.fixture(scope="module")
def ct_model(jobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ct")
    studies = write_ct_studies(folder / "archive", 72, seed=60)
    book = openpyxl.Workbook()
    book.active.append(["SARS-CoV-2 RT-PCR export"])
    book.active.append(["MRN", "Collection Date", "Result"])
    for study in studies[2:]:
        result = "Detected" if study.covid else "Not detected"
        book.active.append([study.patient_id, study.date + datetime.timedelta(2), result])
    book.active.append(
        [studies[0].patient_id, studies[0].date - datetime.timedelta(90), "Detected"]
    )
    book.save(folder / "lab.xlsx")
    data = {"archive": folder / "archive", "labels": folder / "lab.xlsx"}
    return data, jobs("train", **data, backbones=BACKBONE, name="ct")


def test_a_lab_export_trains_a_model_and_untested_studies_stay_unlabelled(jobs, ct_model):
    data, trained = ct_model
    assert trained.summary["counts"]["computed"] == 70 * WITH_LUNG
    assert trained.summary["audit"]["verdict"] == "passed"
    assert trained.summary["metrics"]["auc"] > 0.9
    preview = jobs("train", **data, name="ct", dry_run=True).summary
    assert sum(preview["studies"].values()) == 70
    assert preview["labels"]["unmatched_rows"] == 1


def test_new_series_are_decided(jobs, ct_model, tmp_path):
    truth = {study.study_uid: study.covid for study in write_ct_studies(tmp_path, 30, seed=61)}
    decided = jobs.screen(tmp_path, model="ct").studies.remove(outcome="review")
    assert decided.height >= 27
    right = [
        truth[study] == (outcome == "positive")
        for study, outcome in decided["study", "outcome"].rows()
    ]
    assert np.mean(right) >= 0.9


def test_slices_that_were_passed_over_are_computed_only_once_they_are_used(jobs, tmp_path):
    archive, jobs = tmp_path / "archive", jobs.at(tmp_path / "workspace")
    write_ct_studies(archive, 1, seed=62, slices=40)

    def stored(result):
        (space,) = result.summary["spaces"]
        return pl.read_parquet(f"{jobs.workspace}/features/{space}/index/*").height

    first = jobs("extract", archive, backbones=BACKBONE)
    used = first.summary["counts"]["computed"]
    narrow = table(first, "left-out.csv").filter(reason=LITTLE_LUNG)["path"]
    assert used <= stored(first) < used + len(narrow) / 2
    assert stored(jobs("extract", archive, backbones=SMALL)) == used

    # Alone in its study, a slice with some lung is used, however little that is.
    areas = {path: covidscreen.find_lungs(archive / path).mean() for path in narrow}
    kept = archive / max(areas, key=areas.get)
    for file in set(archive.rglob("*.dcm")) - {kept}:
        file.unlink()
    assert jobs("extract", archive, backbones=SMALL).summary["counts"]["computed"] == 1


def test_a_study_gets_one_score_from_its_axial_series(jobs, ct_model, tmp_path):
    whole, broken, arriving = write_ct_studies(tmp_path, 3, seed=61)
    (xray,) = write_radiographs(tmp_path, 1, seed=62)
    (tmp_path / broken.paths[3]).write_bytes((tmp_path / broken.paths[3]).read_bytes()[:600])
    late = {path: (tmp_path / path).read_bytes() for path in arriving.paths[2:12]}
    for path in late:
        (tmp_path / path).unlink()
    result = jobs.screen(tmp_path, model="ct", new_only=True, thumbnails=3, heatmaps=1)
    studies = table(result, "studies.csv").rows_by_key("study", named=True, unique=True)
    assert len(studies) == 4
    assert result.summary["withheld"]["incomplete"] == 1
    assert "1 of the study's files" in studies[broken.study_uid]["reason"]
    assert "only part of the lungs" in studies[arriving.study_uid]["reason"]
    assert "modality DX" in studies[xray.study_uid]["reason"]
    slices = table(result, "images.csv").filter(study=whole.study_uid, status="scored")
    assert slices["path"].to_list() == list(whole.paths[1:11])
    top_quarter = np.average(logit(np.sort(slices["score"])[-3:]), weights=[0.5, 1, 1])
    assert studies[whole.study_uid]["score"] == pytest.approx(expit(top_quarter))
    for path, data in late.items():
        (tmp_path / path).write_bytes(data)
    again = table(jobs.screen(tmp_path, model="ct", new_only=True), "studies.csv")
    assert set(again["study"]) == {broken.study_uid, arriving.study_uid}
    assert again.filter(pl.col("study") == arriving.study_uid)["images"][0] == WITH_LUNG


def delete(files, dice):
    start = dice.randrange(len(files) // 4, len(files) // 2)
    for file in files[start : start + dice.randint(1, 3)]:
        file.unlink()


def spoil(change):
    def damage(files, dice):
        file = dice.choice(files)
        data = change(file.read_bytes(), dice)
        file.unlink()
        file.with_suffix(dice.choice(["", ".dcm"])).write_bytes(data)

    return damage


def cut_short(data, dice):
    return data[: dice.choice([dice.randrange(1, 1500), dice.randrange(1, len(data) - 600)])]


DAMAGE = [
    delete,
    spoil(lambda data, dice: b""),
    spoil(lambda data, dice: bytes(len(data))),
    spoil(cut_short),
    spoil(lambda data, dice: cut_short(data, dice).ljust(len(data), b"\0")),
]


def is_incomplete(jobs, folder, **settings):
    """By study, leaving out files that belong to none."""
    studies = jobs.screen(folder, **settings).studies.filter(pl.col("modality").is_not_null())
    partial = pl.col("reason").str.contains("could not be read|are missing|may belong to it")
    withheld = (partial & (pl.col("outcome") == "review")) | (pl.col("outcome") == "failed")
    return studies.select(withheld.fill_null(False)).to_series().to_list()


@pytest.mark.parametrize("neighbours", [0, 2])
def test_no_damaged_study_is_decided(jobs, ct_model, tmp_path, neighbours):
    dice = random.Random(neighbours)
    whole = write_ct_studies(
        tmp_path / "whole", 1 + neighbours, seed=63, prevalence=1, slices=100, size=64
    )
    assert not any(is_incomplete(jobs, tmp_path / "whole", model="ct"))
    for number, damage in enumerate(DAMAGE * 2):
        (folder := tmp_path / "damaged" / str(number)).mkdir(parents=True)
        for place, study in enumerate(whole):
            for index, path in enumerate(study.paths[:100]):
                shutil.copy(tmp_path / "whole" / path, folder / f"{place}-{index:03d}.dcm")
        damage(sorted(folder.glob("0-*")), dice)
        studies = jobs.screen(folder, model="ct").studies.filter(study=whole[0].study_uid)
        assert studies["outcome"][0] == "review"
        assert re.search("could not be read|are missing|may belong", studies["reason"][0])


def test_no_x_ray_study_with_a_damaged_file_is_decided(jobs, trained, tmp_path):
    dice = random.Random(0)
    for number, damage in enumerate(DAMAGE[1:] * 5):
        (study,) = write_radiographs(
            folder := tmp_path / str(number), 1, seed=700 + number, prevalence=1
        )
        edit(folder / study.paths[0], folder / "second.dcm", SOPInstanceUID="1.2.3")
        damage([folder / "second.dcm"], dice)
    assert is_incomplete(jobs, tmp_path) == [True] * 20


def copied(files, folder):
    folder.mkdir(parents=True)
    return [Path(shutil.copyfile(file, folder / file.name)) for file in files]


@needs_data
def test_a_real_series_is_incomplete_only_when_damaged(jobs, ct_model, tmp_path):
    assert is_incomplete(jobs, DATA / "dicom/ct-series", model="ct") == [False] * 3
    assert is_incomplete(jobs, DATA / "dicom/ct-whole", model="ct") == [False]
    dice = random.Random(0)
    for number, damage in enumerate(DAMAGE * 2):
        damage(copied(sorted((DATA / "dicom/ct-whole").iterdir()), tmp_path / str(number)), dice)
        assert is_incomplete(jobs, tmp_path / str(number), model="ct") == [True]


def as_nifti(files, target):
    """The slices as a volume, whose axes point right, forward and up."""
    slices = sorted(map(pydicom.dcmread, files), key=lambda one: one.ImagePositionPatient[2])
    units = np.stack([pydicom.pixels.apply_rescale(one.pixel_array, one) for one in slices])
    step = slices[1].ImagePositionPatient[2] - slices[0].ImagePositionPatient[2]
    affine = np.diag([*map(float, slices[0].PixelSpacing), float(step), 1])
    nibabel.save(nibabel.Nifti1Image(units.T[::-1, ::-1].astype(np.int16), affine), target)


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=needs_data)])
def test_a_ct_scores_the_same_as_dicom_and_as_nifti(jobs, ct_model, tmp_path, real):
    if real:
        files = copied((DATA / "dicom/ct-whole").iterdir(), tmp_path / "dicom")
    else:
        (study,) = write_ct_studies(tmp_path, 1, seed=64, prevalence=1, slices=100, size=64)
        files = [tmp_path / path for path in study.paths[:100]]
    as_nifti(files, tmp_path / "volume.nii.gz")
    first, second = jobs.screen(tmp_path, model="ct").studies.to_dicts()
    assert first["images"] == second["images"] < len(files) / 1.5
    assert logit(first["score"]) == pytest.approx(logit(second["score"]), abs=0.01)


def test_slices_with_no_lung_meet_no_backbone_and_are_not_read_again(jobs, ct_model, tmp_path):
    (study,) = write_ct_studies(tmp_path / "archive", 1, seed=66, slices=40, extent="trunk")
    with_lung = study.lungs.any(axis=(1, 2)).sum()
    jobs = jobs.at(tmp_path / "workspace")
    jobs("extract", tmp_path / "archive", backbones=BACKBONE)
    stored = pl.read_parquet(tmp_path / "workspace/features/mobilenet*/index/*.parquet").height
    assert with_lung - 3 <= stored <= with_lung + 1 < 30
    jobs("extract", tmp_path / "archive", idle := Listener(), backbones=BACKBONE)
    assert not idle.activities


def test_a_folder_of_plain_slices_is_one_study(jobs, ct_model, tmp_path):
    (study,) = write_ct_studies(tmp_path / "dicom", 1, seed=65)
    (folder := tmp_path / "plain" / "patient").mkdir(parents=True)
    for number, path in enumerate(study.paths[:12], 1):
        picture = 255 * covidscreen.read_image(tmp_path / "dicom" / path)[0] + 0.5
        Image.fromarray(picture.astype(np.uint8)).save(folder / f"{number}.png")
    result = jobs.screen(tmp_path / "plain", model="ct", study_per_folder=True)
    assert result.studies.select("study", "images").rows() == [("patient/", WITH_LUNG)]
    expected = jobs.screen(tmp_path / "dicom", model="ct").studies["score"][0]
    assert result.studies["score"][0] == pytest.approx(expected, abs=0.05)


@needs_data
def test_real_chests_are_scored_on_their_lungs_and_lower_thirds_are_not(jobs, ct_model, tmp_path):
    files = sorted(
        (DATA / "dicom/ct-whole").iterdir(),
        key=lambda file: pydicom.dcmread(file).ImagePositionPatient[2],
    )
    copied(files[: len(files) // 3], tmp_path / "lower" / "dicom")
    whole = tmp_path / "whole"
    copied(files, whole / "dicom")
    for file in (DATA / "lungs-ct/volumes").iterdir():
        shutil.copyfile(file, whole / file.name)
        volume = nibabel.as_closest_canonical(nibabel.load(file))
        nibabel.save(volume.slicer[:, :, : volume.shape[2] // 3], tmp_path / "lower" / file.name)
    lower = jobs.screen(tmp_path / "lower", model="ct").studies
    assert lower["score"].to_list() == [None] * 4
    assert set(lower["outcome"]) <= {"review", "excluded"}
    scan = jobs.screen(whole, model="ct", new_only=True, name="real-ct")
    assert scan.studies["score"].count() == 4
    for path, key_slice in (
        Issued(open_storage(jobs.workspace), "real-ct").read()["path", "key_slice"].rows()
    ):
        if path.startswith("dicom"):
            assert covidscreen.find_lungs(whole / path).mean() > 0.03
        else:
            contours = nibabel.load(DATA / "lungs-ct/volume-lungs" / path).get_fdata()
            areas = (contours > 0).mean(axis=(0, 1))
            assert areas[int(key_slice.split()[-1]) - 1] > 0.15 * areas.max()


def with_and_without_thinning(jobs, archive, monkeypatch):
    thinned = jobs.screen(archive, model="ct", research=True).studies
    with monkeypatch.context() as patch:
        patch.setattr(thinning, "SPACING_MM", 0.01)
        every = jobs.screen(archive, model="ct", research=True).studies
    both = thinned.join(every, "study", suffix="_every")
    assert (both["images"] < 0.7 * both["images_every"]).all()
    return both


@needs_data
@pytest.mark.slow
def test_thinning_barely_moves_real_scores(jobs, ct_model, monkeypatch):
    for archive in (DATA / "dicom/ct-whole", DATA / "lungs-ct/volumes"):
        both = with_and_without_thinning(jobs, archive, monkeypatch)
        print(both.select("score", "score_every", "images", "images_every").rows())
        assert (both["score"] - both["score_every"]).abs().max() <= 0.05


@pytest.mark.slow
def test_thinning_changes_few_decisions(jobs, ct_model, tmp_path, monkeypatch):
    for millimetres in (10, 20, 40, 60, 80):
        write_ct_studies(
            tmp_path, 20, seed=millimetres + 800, prevalence=1, slices=120, lesion_mm=millimetres
        )
    both = with_and_without_thinning(jobs, tmp_path, monkeypatch)
    print(both.group_by("outcome", "outcome_every").len().rows())
    assert (both["outcome"] != both["outcome_every"]).mean() <= 0.01
