"""Jobs that learn keep to a limit on memory, or are refused before any work."""

import re
from contextlib import closing
from functools import partial
from pathlib import Path
from time import sleep

import pytest

from covidscreen.cluster.dispatch import Cluster
from covidscreen.errors import InputError
from covidscreen.learning.recipes import load_recipe
from covidscreen.options import ClusterOptions
from covidscreen.progress import Observer
from covidscreen.training import memory
from tests.support.jobs import PAIR, SMALL, Listener, labelled_phantoms, table

FITTED = 3000 * 32


@pytest.fixture(autouse=True)
def eight_gigabytes(monkeypatch):
    monkeypatch.setenv("COVIDSCREEN_MEMORY", "8")


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    archive, labels = labelled_phantoms(tmp_path_factory.mktemp("memory") / "new", 12, seed=1802)
    return {"archive": archive, "labels": labels}


def pretend_cohort(monkeypatch, studies):
    monkeypatch.setattr("covidscreen.jobs.memory_check.count_fitted", lambda _: 32 * studies)
    monkeypatch.setattr("covidscreen.jobs.memory_check.count_frames", lambda _: 60 * studies)


def test_two_default_fits_of_3000_ct_studies_have_room():
    assert memory.room() // memory.fit_bytes(load_recipe("default"), FITTED, 3584) == 2


@pytest.mark.usefixtures("trained")
@pytest.mark.parametrize(
    ("job", "settings"),
    [
        ("train", {"backbones": PAIR, "name": "large"}),
        ("evaluate", {"backbones": [PAIR]}),
        ("tune", {"backbones": PAIR}),
        ("validate", {"model": "phantom@1"}),
    ],
)
def test_too_large_a_cohort_is_refused_before_any_features(
    jobs, images, monkeypatch, job, settings
):
    pretend_cohort(monkeypatch, 30_000)
    with pytest.raises(InputError, match=r"the limit is 8 GB.* set COVIDSCREEN_MEMORY=\d+"):
        jobs(job, observer=(listener := Listener()), **images, **settings)
    assert "Computing features" not in listener.activities


def test_a_refusal_names_a_limit_under_which_the_job_runs(jobs, images, monkeypatch, tmp_path):
    (recipe := tmp_path / "tuned.toml").write_text(
        f'backbones = ["{SMALL}"]\nfine_tune = {{ epochs = 1 }}'
    )
    pretend_cohort(monkeypatch, 3000)
    train = partial(jobs, "train", **images, recipe=recipe, name="large")
    with pytest.raises(InputError, match="does not fine-tune") as refusal:
        train()
    monkeypatch.setenv("COVIDSCREEN_MEMORY", re.search(r"MEMORY=(\d+)", str(refusal.value))[1])

    class ExtractionReachedError(Exception):
        pass

    def stop(*_, **settings):
        raise ExtractionReachedError

    monkeypatch.setattr("covidscreen.jobs.labelled.extract_features", stop)
    with pytest.raises(ExtractionReachedError):
        train()


def test_fits_that_take_turns_give_the_same_scores(jobs, phantoms, trained, monkeypatch):
    monkeypatch.setattr(memory, "room", lambda networks: 1)
    monkeypatch.setattr("covidscreen.jobs.train.check_memory", lambda *_: None)
    in_turns = jobs("train", phantoms[0], labels=phantoms[1], backbones=PAIR, name="in-turns")
    assert table(in_turns, "predictions.csv").equals(table(trained, "predictions.csv"))


def test_a_machine_runs_only_the_fits_that_have_room(scheduler, tmp_path):
    def count_running(name):
        (mark := Path(tmp_path, name)).touch()
        sleep(0.2)
        running = len(list(tmp_path.iterdir()))
        mark.unlink()
        return running

    task = memory.taking_turns(count_running, [3 * memory.GB] * 6)
    with closing(Cluster(ClusterOptions(cluster=scheduler), Observer())) as cluster:
        assert cluster.map("Fitting", task, list("abcdef")) == [1] * 6


@pytest.mark.parametrize("given", ["16GB", "0", "-1", "nan", "inf"])
def test_a_limit_that_is_no_size_is_refused(monkeypatch, given):
    monkeypatch.setenv("COVIDSCREEN_MEMORY", given)
    with pytest.raises(InputError, match="number of gigabytes"):
        memory.job_limit()
