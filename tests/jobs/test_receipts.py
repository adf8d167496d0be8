"""Scheduled scans: a study may be reported twice, and never zero times."""

import datetime
import os
import shutil

import pytest

from covidscreen.errors import StorageError
from covidscreen.models import find_model, save_model
from covidscreen.phantoms import write_radiographs
from covidscreen.storage.local import LocalStorage
from covidscreen.workspace import Workspace
from tests.support.jobs import Listener, edit, table

pytestmark = pytest.mark.usefixtures("trained")


@pytest.fixture
def nightly(jobs, tmp_path):
    def scan(observer=None, column="outcome", **settings):
        result = jobs.screen(tmp_path, observer, **{"name": "nightly", "new_only": True} | settings)
        return dict(table(result, "studies.csv").select("study", column).rows())

    return scan


def uids(studies):
    return {study.study_uid for study in studies}


def test_each_night_reports_what_arrived_whatever_its_date(nightly, jobs, tmp_path):
    first = write_radiographs(tmp_path, 3, seed=10)
    (tmp_path / "notes.txt").write_text("stray")
    assert set(nightly()) == uids(first)
    assert nightly(idle := Listener()) == {}
    assert not idle.activities
    late = write_radiographs(tmp_path, 2, seed=11, date=datetime.date(2001, 1, 1))
    os.utime(tmp_path / late[0].paths[0], (0, 0))
    (tmp_path / first[0].paths[0]).rename(tmp_path / "moved.dcm")
    shutil.copy(tmp_path / first[1].paths[0], tmp_path / "copy.dcm")
    jobs.screen(tmp_path, name="nightly")
    jobs.screen(tmp_path, name="nightly", new_only=True, dry_run=True)
    assert len(nightly(name="another")) == 5
    assert set(nightly()) == uids(late)
    assert nightly() == {}


def test_a_file_still_being_copied_and_a_late_image_are_picked_up(nightly, tmp_path):
    study, other = write_radiographs(tmp_path, 2, seed=12)
    file = tmp_path / study.paths[0]
    whole = file.read_bytes()
    file.write_bytes(whole[:3000])
    assert "failed" in nightly().values()
    assert list(nightly().values()) == ["failed"]
    file.write_bytes(whole)
    assert set(nightly()) == {study.study_uid}
    edit(tmp_path / other.paths[0], tmp_path / "late.dcm", SOPInstanceUID="1.2.3")
    assert set(nightly()) == {other.study_uid}
    assert nightly() == {}


def test_a_report_that_was_not_written_earns_no_receipt(nightly, tmp_path, monkeypatch):
    def refuse(*_):
        raise StorageError("full")

    studies = write_radiographs(tmp_path, 2, seed=13)
    with monkeypatch.context() as patch:
        patch.setattr(LocalStorage, "publish", refuse)
        with pytest.raises(StorageError):
            nightly()
    assert set(nightly()) == uids(studies)


def test_an_unseen_scanner_waits_for_enough_images(nightly, tmp_path):
    def arrive(count, seed):
        for study in write_radiographs(tmp_path, count, seed=seed):
            edit(tmp_path / study.paths[0], StationName="NEW ROOM")

    arrive(10, seed=14)
    assert list(nightly().values()) == ["review"] * 10
    arrive(25, seed=15)
    outcomes = list(nightly().values())
    assert len(outcomes) == 35
    assert outcomes.count("review") <= 2
    # Three images alone could not be judged; pooled with the earlier ones they can.
    arrive(3, seed=16)
    assert sorted(set(nightly().values()) - {"positive", "negative"}) == []


def test_a_new_version_reports_again_only_what_was_left_at_review(nightly, jobs, tmp_path):
    workspace = Workspace.open(jobs.workspace)
    model = find_model(workspace, "phantom@1").model_copy(update={"name": "versions"})
    save_model(workspace, model)
    write_radiographs(tmp_path, 3, seed=17)
    foreign = write_radiographs(tmp_path, 30, seed=18, scanner="B")
    assert list(nightly(model="versions").values()).count("review") == 30
    assert nightly(model="versions") == {}
    save_model(workspace, model)
    assert set(nightly(model="versions")) == uids(foreign)


def test_guards_fail_a_scan_after_it_has_reported(jobs, tmp_path):
    def exit_code(**guard):
        return jobs.screen(tmp_path, name="guarded", new_only=True, **guard).exit_code

    write_radiographs(tmp_path, 20, seed=19)
    assert exit_code(fail_if_nothing_new=True, max_withheld=0.5) == 0
    assert exit_code(fail_if_nothing_new=True) == 4
    (tmp_path / "broken.dcm").write_text("broken")
    assert exit_code() == 3
    assert exit_code() == 0
    write_radiographs(tmp_path, 2, seed=20, scanner="B")
    assert exit_code(max_withheld=0.5) == 4


def test_a_backfill_selects_by_study_date(jobs, tmp_path):
    for day in (1, 2, 3):
        (study,) = write_radiographs(tmp_path, 1, seed=20 + day, date=datetime.date(2021, 5, day))
    dates = {"StudyDate": "", "SeriesDate": "", "AcquisitionDate": "", "ContentDate": ""}
    edit(tmp_path / study.paths[0], **dates)
    plan = jobs.screen(tmp_path, since="2021-05-02", dry_run=True).summary
    assert (plan["counts"]["computed"], plan["undated"], plan["outside_dates"]) == (2, 1, 1)
    result = jobs.screen(tmp_path, since="2021-05-02", undated="skip")
    assert table(result, "studies.csv")["date"].to_list() == ["2021-05-02"]


def test_earlier_images_do_not_hide_a_scanner_that_changed_overnight(nightly, tmp_path):
    write_radiographs(tmp_path, 30, seed=25)
    assert list(nightly().values()).count("review") <= 2
    known = {"StationName": "SYNTHETIC-A", "ManufacturerModelName": "Phantom A"}
    for study in write_radiographs(tmp_path, 12, seed=26, scanner="B"):
        edit(tmp_path / study.paths[0], **known)
    reasons = nightly(column="reason").values()
    assert ["differ from" in reason for reason in reasons] == [True] * 12
