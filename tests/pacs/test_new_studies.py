"""New studies go from header to features in one task, with the results of the usual stages."""

import datetime
import re
from dataclasses import replace

import pydicom
import pytest

from covidscreen.phantoms import write_ct_studies, write_radiographs
from tests.support.bad_decoder import CRASH
from tests.support.jobs import SMALL, Jobs, Listener, edit, table
from tests.support.pacs_studies import slices, through
from tests.support.proxy import reply, s3_proxy
from tests.support.servers import dask_scheduler, dask_worker


def fetched(proxy):
    found = (re.search(r"/instances/(\S+)", head) for head in proxy.requests)
    return sorted(match[1] for match in found if match)


def uids(files):
    return sorted(pydicom.dcmread(file).SOPInstanceUID for file in files)


def films(folder, count, seed):
    return [folder / study.paths[0] for study in write_radiographs(folder, count, seed=seed)]


def test_only_what_the_usual_stages_choose_is_fetched_and_only_once(jobs, pacs, tmp_path):
    archive = tmp_path / "archive"
    knee, lateral, *_ = films(archive, 40, seed=41)
    edit(knee, BodyPartExamined="KNEE", StudyDescription="Knee", SeriesDescription="Knee")
    edit(lateral, ViewPosition="LL", SeriesDescription="Lateral")
    # These are thinned, and are larger than a first shard.
    write_ct_studies(archive, 2, seed=42, slices=90, size=64)
    pacs.add(*archive.rglob("*.dcm"))
    local = jobs("extract", archive, backbones=SMALL, workspace=tmp_path / "local")
    left_out = table(local, "left-out.csv")
    unread = left_out.filter(~left_out["reason"].str.contains("lung"))["path"]
    expected = set(archive.rglob("*.dcm")) - {archive / path for path in unread}
    assert 38 + 60 < len(expected) < 38 + 180
    assert not expected & {knee, lateral}

    with s3_proxy(pacs.endpoint) as proxy:
        settings = {"backbones": SMALL, "workspace": tmp_path / "remote"}
        result = jobs("extract", through(proxy), listener := Listener(), **settings)
        assert fetched(proxy) == uids(expected)
        assert listener.activities == {"Reading new studies"}
        computed = local.summary["counts"]["computed"]
        assert [result.summary["counts"][key] for key in ("computed", "cached")] == [computed, 0]
        again = jobs("extract", through(proxy), **settings)
        assert [again.summary["counts"][key] for key in ("computed", "cached")] == [0, computed]
        assert fetched(proxy) == uids(expected)


@pytest.mark.usefixtures("trained")
def test_a_dry_run_fetches_nothing_and_a_period_only_its_own(jobs, pacs, tmp_path):
    inside, undated = films(tmp_path, 2, seed=43)
    edit(inside, StudyDate="20220301")
    # A search does not show the date that stands in for this study's.
    edit(undated, StudyDate="", SeriesDate="20190101")
    pacs.add(inside, undated)
    with s3_proxy(pacs.endpoint) as proxy:
        assert jobs.screen(through(proxy), dry_run=True).summary["studies"] == 2
        assert not fetched(proxy)
    with s3_proxy(pacs.endpoint) as proxy:
        assert jobs.screen(through(proxy), since=datetime.date(2022, 1, 1)).summary["studies"] == 1
        assert fetched(proxy) == uids([inside])


def test_nothing_of_a_study_is_fetched_ahead_while_a_header_is_missing(jobs, pacs, tmp_path):
    frontal, doubtful = films(tmp_path, 2, seed=44)
    own = pydicom.dcmread(frontal)
    same = ("StudyInstanceUID", "PatientID", "AccessionNumber", "PatientSex", "PatientAge")
    edit(doubtful, **{name: own[name].value for name in same})
    pacs.add(frontal, doubtful)
    with s3_proxy(pacs.endpoint) as proxy:
        faults = [reply(403, "")]
        proxy.answer = lambda head: faults.pop() if faults and "/metadata" in head else None
        result = jobs("extract", through(proxy), backbones=SMALL)
    assert (result.summary["counts"]["computed"], result.summary["counts"]["failed"]) == (2, 0)
    assert ["/metadata" in head for head in proxy.requests[-5:]] == [True] * 3 + [False] * 2


def test_an_instance_that_crashes_its_decoder_fails_alone(jobs, pacs, tmp_path, monkeypatch):
    bad, *_ = files = films(tmp_path, 6, seed=45)
    bad.write_bytes(bad.read_bytes()[: -len(CRASH)] + CRASH)
    pacs.add(*files)
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    preload = ("--preload", "tests.support.bad_decoder")
    with dask_scheduler() as address, dask_worker(address, *preload):
        result = replace(jobs, cluster=address)("extract", pacs.url, backbones=SMALL)
    ((path, reason),) = table(result, "left-out.csv").select("path", "reason").rows()
    assert path.endswith(*uids([bad]))
    assert "crashes its decoder" in reason
    assert result.summary["counts"]["computed"] == 5


def test_the_headers_of_a_long_series_are_asked_for_once(pacs, tmp_path, monkeypatch):
    pacs.add(*slices("long", range(100)))
    monkeypatch.setenv("COVIDSCREEN_FEEDERS", "2")
    with s3_proxy(pacs.endpoint) as proxy:
        local = Jobs(str(tmp_path), "cpu")
        options = {"dry_run": True, "labels": tmp_path / "labels.csv", "workers": 1}
        options["labels"].write_text(
            f"StudyInstanceUID,label\n{slices('long', [0])[0].StudyInstanceUID},covid"
        )
        local("evaluate", through(proxy), **options)
    assert sum("/metadata" in head for head in proxy.requests) == 1


def test_local_workers_that_split_the_limit_stay_within_it(pacs, tmp_path):
    pacs.add(*films(tmp_path / "archive", 48, seed=46))
    jobs = Jobs(str(tmp_path / "workspace"), "cpu")
    with s3_proxy(pacs.endpoint, delay=0.2) as proxy:
        result = jobs("extract", through(proxy), backbones=SMALL, workers=2, pacs_requests=9)
    assert result.summary["counts"]["computed"] == 48
    assert 4 < proxy.most_delayed <= 9
