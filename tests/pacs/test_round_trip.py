"""Whole scans that read from a PACS or a folder, and send their results."""

import json
import os
import shutil
import subprocess
import sys
import uuid

import polars as pl
import pydicom
import pytest

from covidscreen.delivery.outbox import deliveries_of
from covidscreen.errors import InputError, OutageError
from covidscreen.jobs.delivery import NOT_SENT
from covidscreen.phantoms import write_radiographs
from covidscreen.storage import open_storage
from tests.support.jobs import SMALL, Jobs, Listener, edit, table
from tests.support.pacs import current_reports, replaced_by
from tests.support.pacs_studies import through
from tests.support.proxy import reply, s3_proxy
from tests.support.servers import kill_tree

pytestmark = pytest.mark.usefixtures("trained")
NAME = "Иванов^Иван"


@pytest.fixture
def nightly():
    return {"name": uuid.uuid4().hex, "new_only": True}


def drawn(folder, count, seed):
    studies = write_radiographs(folder, count, seed=seed)
    for file in folder.iterdir():
        edit(file, SpecificCharacterSet="ISO_IR 144", PatientName=NAME)
    return studies


def results_in(pacs):
    return pacs.find(Modality="SR") + pacs.find(Modality="OT")


def outcomes(result):
    return dict(table(result, "studies.parquet").select("study", "outcome").rows())


def assert_one_report_each(objects, studies, outcomes):
    current = current_reports(objects)
    found = {uid: [(one.PatientID, one.PatientName) for one in own] for uid, own in current.items()}
    assert found == {study.study_uid: [(study.patient_id, NAME)] for study in studies}
    assert all(outcomes[uid].upper() in own[0].SeriesDescription for uid, own in current.items())
    captured = {each.StudyInstanceUID for each in objects if each.Modality == "OT"}
    assert captured >= {uid for uid, outcome in outcomes.items() if outcome == "positive"} != set()


def test_feeders_share_the_limit_on_requests(pacs, tmp_path, monkeypatch):
    pacs.add(*(tmp_path / study.paths[0] for study in drawn(tmp_path, 24, seed=38)))
    monkeypatch.setenv("COVIDSCREEN_FEEDERS", "3")
    jobs = Jobs(str(tmp_path / "workspace"), "cpu")
    with s3_proxy(pacs.endpoint, delay=0.1) as proxy:
        result = jobs("extract", through(proxy), backbones=SMALL, workers=1, pacs_requests=2)
    assert result.summary["counts"]["computed"] == 24
    assert proxy.most_delayed == 2


def test_a_second_night_reports_an_added_study_and_a_late_series(jobs, pacs, nightly, tmp_path):
    *first, added, late = studies = drawn(tmp_path, 14, seed=31)
    pacs.add(*(tmp_path / study.paths[0] for study in first))
    with s3_proxy(pacs.endpoint, delay=0.03) as proxy:
        settings = {"send_to": through(proxy), "pacs_requests": 2, **nightly}
        result = jobs.screen(through(proxy), **settings)
        assert not result.failure
        assert_one_report_each(results_in(pacs), first, seen := outcomes(result))
        (earlier,) = current_reports(results_in(pacs))[first[0].study_uid]

        own = pydicom.dcmread(tmp_path / first[0].paths[0])
        same = ("StudyInstanceUID", "PatientID", "AccessionNumber", "PatientSex", "PatientAge")
        edit(tmp_path / late.paths[0], **{name: own[name].value for name in same})
        pacs.add(tmp_path / added.paths[0], tmp_path / late.paths[0])
        result = jobs.screen(through(proxy), **settings)
        assert set(outcomes(result)) == {added.study_uid, first[0].study_uid}
        assert_one_report_each(results_in(pacs), studies[:-1], seen | outcomes(result))
        (later,) = current_reports(results_in(pacs))[first[0].study_uid]
        assert replaced_by(later) == [earlier.SOPInstanceUID]
        assert proxy.most_delayed == 2

        proxy.requests.clear()
        result = jobs.screen(through(proxy), **settings)
        assert (result.summary["studies"], result.summary["delivery"]["sent"]) == (0, 0)
        assert all(head.startswith("GET /dicom-web/series?") for head in proxy.requests)
        assert len(proxy.requests) < 10
        # Nor does a scan that reports every study again send anything.
        assert jobs.screen(through(proxy), send_to=through(proxy)).summary["delivery"]["sent"] == 0


def test_what_was_refused_goes_with_the_next_run_even_a_quiet_one(jobs, pacs, nightly, tmp_path):
    studies = drawn(tmp_path, 6, seed=32)
    refusal = json.dumps({"00081198": {"Value": [{"00081197": {"Value": [0xA700]}}]}})
    with s3_proxy(pacs.endpoint) as proxy:
        proxy.answer = lambda head: reply(202, refusal) if head.startswith("POST") else None
        failed = jobs.screen(tmp_path, send_to=through(proxy), **nightly)
        assert (failed.exit_code, failed.summary["delivery"]["unsent"]) == (NOT_SENT, 6)
        assert "A700H" in failed.failure
        workspace = open_storage(jobs.workspace)
        parcels = [workspace.read(f.path) for f in workspace.walk("delivery") if ".json" in f.path]
        assert len(parcels) == 6
        assert not any(NAME in parcel.decode() for parcel in parcels)

        proxy.answer = lambda head: None
        (file := tmp_path / studies[0].paths[0]).rename(away := tmp_path.parent / file.name)
        result = jobs.screen(tmp_path, send_to=through(proxy), **nightly)
        assert (result.summary["studies"], result.summary["delivery"]["sent"]) == (0, 5)
        assert "vanished" in result.failure
        result = jobs.screen(tmp_path, send_to=through(proxy), **nightly)
        assert (result.failure, result.summary["delivery"]["orphaned"]) == (None, 1)
        away.rename(file)
        assert not jobs.screen(tmp_path, send_to=through(proxy), **nightly).failure
    assert_one_report_each(results_in(pacs), studies, outcomes(failed))
    assert not [file for file in workspace.walk("delivery") if ".json" in file.path]


def test_results_beside_their_studies_in_a_folder_change_nothing(jobs, nightly, tmp_path):
    studies = drawn(tmp_path, 8, seed=33)
    for study in studies[:4]:
        edit(tmp_path / study.paths[0], StudyDate="")
    for study in studies:
        (tmp_path / study.study_uid).mkdir()
        (tmp_path / study.paths[0]).rename(tmp_path / study.study_uid / "image.dcm")
    first = jobs.screen(tmp_path, send_to=tmp_path, **nightly)
    objects = list(map(pydicom.dcmread, tmp_path.rglob("2.25.*.dcm")))
    assert_one_report_each(objects, studies, outcomes(first))
    second = jobs.screen(tmp_path, send_to=tmp_path, **nightly)
    assert (second.summary["studies"], second.summary["delivery"]["sent"]) == (0, 0)
    whole = jobs.screen(tmp_path, until="2021-12-31")
    assert outcomes(whole) == outcomes(first)
    assert whole.summary["counts"]["excluded"] == len(objects)


def test_a_report_that_stands_is_replaced_whatever_outcomes_are_sent(jobs, tmp_path):
    drawn(images := tmp_path / "images", 8, seed=33)
    settings = {"send_to": tmp_path / "results", "send_outcomes": "positive"}
    found = outcomes(jobs.screen(images, **settings))
    positives = {uid for uid, outcome in found.items() if outcome == "positive"}
    assert {folder.name for folder in (tmp_path / "results").iterdir()} == positives

    for file in images.iterdir():
        if pydicom.dcmread(file).StudyInstanceUID in positives:
            edit(file, cut := images / "cut.dcm", SOPInstanceUID="1.2")
            cut.write_bytes(cut.read_bytes()[:-1000])
            break
    assert jobs.screen(images, max_failed=1, **settings).summary["delivery"]["sent"] == 1
    current = current_reports(map(pydicom.dcmread, (tmp_path / "results").rglob("*.dcm")))
    assert sum("REVIEW" in report.SeriesDescription for (report,) in current.values()) == 1

    workspace = open_storage(jobs.workspace)
    record = pl.read_parquet(f"{jobs.workspace}/delivery/*/record/*.parquet")
    sent = deliveries_of(workspace, record["study_key"]).filter(
        destination=str(settings["send_to"])
    )
    assert sent["state"].to_list() == ["sent"] * (len(positives) + 1)


def test_a_study_with_no_instance_uid_is_counted_and_not_sent(jobs, tmp_path):
    first, *_ = drawn(images := tmp_path / "images", 8, seed=33)
    dataset = pydicom.dcmread(images / first.paths[0])
    del dataset.SOPInstanceUID, dataset.file_meta.MediaStorageSOPInstanceUID
    dataset.save_as(images / first.paths[0])
    result = jobs.screen(images, listener := Listener(), send_to=tmp_path / "results")
    assert (result.failure, result.summary["delivery"]["sent"]) == (None, 7)
    assert any(line.startswith("1 studies get no DICOM result") for line in listener.said)


def test_results_may_not_go_into_the_workspace(jobs, phantoms):
    with pytest.raises(InputError, match="inside the workspace"):
        jobs.screen(phantoms[0], send_to=f"{jobs.workspace}/results")


@pytest.mark.slow
def test_500_studies_behind_a_limit_of_50_get_the_scores_of_their_files(
    jobs, start_orthanc, tmp_path
):
    pacs = start_orthanc(LimitFindResults=50, LimitFindInstances=50)
    studies = write_radiographs(tmp_path, 500, seed=34, size=128)
    for number, study in enumerate(studies[-40:]):
        tags = [{"StudyDate": ""}, {"StudyDate": "20200301"}, {"AccessionNumber": ""}][number % 3]
        edit(tmp_path / study.paths[0], **tags)
    pacs.add(*(tmp_path / study.paths[0] for study in studies))
    remote, local = (
        table(jobs.screen(archive), "studies.parquet").select("study", "score", "outcome")
        for archive in (pacs.url, tmp_path)
    )
    assert remote["score"].count() == 500
    assert remote.sort("study").equals(local.sort("study"))


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["transfer-syntax=*", "POST"])
def test_orthanc_stopped_midway_loses_and_repeats_nothing(jobs, pacs, nightly, tmp_path, moment):
    studies = drawn(tmp_path, 12, seed=35 + len(moment))
    pacs.add(*tmp_path.iterdir())
    with s3_proxy(pacs.endpoint) as proxy:
        stop_at = lambda: sum(moment in head for head in proxy.requests) >= 6  # noqa: E731
        proxy.answer = lambda head: pacs.stop() if stop_at() else None
        settings = {"send_to": through(proxy), "max_outage": 2, **nightly}
        if moment == "POST":
            assert jobs.screen(through(proxy), **settings).exit_code == NOT_SENT
        else:
            with pytest.raises(OutageError):
                jobs.screen(through(proxy), **settings)
        proxy.answer = lambda head: None
        pacs.start()
        assert not jobs.screen(through(proxy), **settings).failure
    assert_one_report_each(results_in(pacs), studies, outcomes(jobs.screen(tmp_path)))
    assert len(pacs.find(Modality="SR")) == len(studies)


_DRIVER = """
import os, sys, covidscreen, covidscreen.jobs.screen as module
from covidscreen.options import ScreenOptions
if len(sys.argv) > 2:
    setattr(module, sys.argv[2], lambda *given: os.kill(os.getpid(), 9))
covidscreen.screen(ScreenOptions.model_validate_json(sys.argv[1]))
"""


@pytest.mark.slow
def test_a_driver_killed_at_any_step_loses_and_repeats_nothing(jobs, pacs, nightly, tmp_path):
    studies = drawn(tmp_path, 12, seed=36)
    pacs.add(*tmp_path.iterdir())
    with s3_proxy(pacs.endpoint) as proxy:
        settings = {"send_to": through(proxy), **nightly}
        places = {"archive": through(proxy), "workspace": jobs.workspace, "cluster": jobs.cluster}
        options = json.dumps({"model": "phantom@1", **places, **settings})
        for moment in ("transfer-syntax=*", "queue_results", "send_results", "POST"):
            step = [moment] if moment.endswith("results") else []
            driver = subprocess.Popen([sys.executable, "-c", _DRIVER, options, *step])

            def kill(head, moment=moment, driver=driver):
                if sum(moment in each for each in proxy.requests) >= 6:
                    kill_tree(driver)

            proxy.answer = kill
            assert driver.wait() == -9
            # The next run would wait half a minute for the dead one's turn.
            shutil.rmtree(
                os.path.join(jobs.workspace, "turns", nightly["name"]), ignore_errors=True
            )
        proxy.answer = lambda head: None
        assert 0 < len(pacs.find(Modality="SR")) < len(studies)
        assert not jobs.screen(through(proxy), **settings).failure
    found = outcomes(jobs.screen(tmp_path))
    assert_one_report_each(results_in(pacs), studies, found)
    assert len(results_in(pacs)) == len(studies) + list(found.values()).count("positive")
