"""CT volumes with lesions in a minority of slices, labelled from a laboratory's spreadsheet."""

import datetime

import openpyxl
import polars as pl
import pytest
from scipy.special import expit, logit

from covidscreen.phantoms import write_ct_studies, write_radiographs
from tests.support.jobs import table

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
    assert trained.summary["counts"]["computed"] == 70 * 12
    assert trained.summary["audit"]["verdict"] == "passed"
    assert trained.summary["metrics"]["auc"] > 0.9
    preview = jobs("train", **data, name="ct", dry_run=True).summary
    assert sum(preview["studies"].values()) == 70
    assert preview["labels"]["unmatched_rows"] == 1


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
    assert studies[whole.study_uid]["outcome"] in ("positive", "negative")
    assert "1 of the study's files" in studies[broken.study_uid]["reason"]
    assert "only 2 slice" in studies[arriving.study_uid]["reason"]
    assert "modality DX" in studies[xray.study_uid]["reason"]
    slices = table(result, "images.csv").filter(study=whole.study_uid, status="scored")
    assert slices["path"].to_list() in (list(whole.paths[:12]), list(whole.paths[11::-1]))
    top_quarter = logit(slices["score"].top_k(3).to_numpy()).mean()
    assert studies[whole.study_uid]["score"] == pytest.approx(expit(top_quarter))
    for path, data in late.items():
        (tmp_path / path).write_bytes(data)
    again = table(jobs.screen(tmp_path, model="ct", new_only=True), "studies.csv")
    assert set(again["study"]) == {broken.study_uid, arriving.study_uid}
    assert again.filter(pl.col("study") == arriving.study_uid)["images"][0] == 12
