import numpy as np
import polars as pl
import pytest

from covidscreen.errors import InputError
from covidscreen.models import find_model, list_models, save_model
from covidscreen.phantoms import write_labels, write_radiographs
from covidscreen.workspace import Workspace
from tests.support.jobs import labelled_phantoms, table


@pytest.fixture(scope="module")
def other_site(tmp_path_factory):
    return labelled_phantoms(tmp_path_factory.mktemp("site") / "b", 120, seed=50, scanner="B")


@pytest.fixture
def model(jobs, trained, tmp_path):
    """A copy under its own name, so that its versions are this test's alone."""
    workspace = Workspace.open(jobs.workspace)
    copy = find_model(workspace, "phantom@1").model_copy(update={"name": tmp_path.name})
    return save_model(workspace, copy).name


def test_another_scanner_is_withheld_until_it_is_validated(jobs, model, other_site, tmp_path):
    truth = write_radiographs(tmp_path, 120, seed=51, scanner="B")
    before = jobs.screen(tmp_path, model=model).summary
    assert before["outcomes"]["review"] == before["withheld"]["site"] == 120
    validated = jobs("validate", other_site[0], labels=other_site[1], model=model).summary
    assert validated["model"] == f"{model}@2"
    studies = table(jobs.screen(tmp_path, model=model), "studies.csv")
    decided = studies.filter(pl.col("outcome") != "review")
    covid = decided.filter(pl.col("study").is_in([s.study_uid for s in truth if s.covid]))
    print(decided.height, (covid["outcome"] == "positive").mean(), validated["metrics"])
    assert decided.height >= 0.9 * 120
    assert (covid["outcome"] == "positive").mean() >= validated["intervals"]["sensitivity"][0]


@pytest.mark.parametrize("fault", ["shuffled", "too few"])
def test_poor_evidence_saves_nothing(jobs, model, other_site, tmp_path, fault):
    rows = pl.read_csv(other_site[1], infer_schema=False)
    shuffled = rows.with_columns(rows["label"][np.random.default_rng(0).permutation(120)])
    (shuffled if fault == "shuffled" else rows.head(25)).write_csv(tmp_path / "labels.csv")
    result = jobs("validate", other_site[0], labels=tmp_path / "labels.csv", model=model)
    assert (result.exit_code, result.summary["audit"]["verdict"]) == (5, "inconclusive")
    saved = [each for each in list_models(Workspace.open(jobs.workspace)) if each.name == model]
    assert len(saved) == 1


def test_patients_seen_in_training_are_left_out(jobs, model, phantoms, tmp_path):
    with pytest.raises(InputError, match="seen in training"):
        jobs("validate", phantoms[0], labels=phantoms[1], model=model)
    returning = write_radiographs(tmp_path / "archive", 5, seed=1, size=200)
    write_labels(
        tmp_path / "l.csv", returning + write_radiographs(tmp_path / "archive", 12, seed=52)
    )
    result = jobs("validate", tmp_path / "archive", labels=tmp_path / "l.csv", model=model)
    assert result.summary["seen_in_training"] == 5
    assert table(result, "predictions.csv").height == 12
