"""Prefect may be a cloud service, so nothing in its database may identify a patient."""

import sys
from pathlib import Path

import pydicom

from covidscreen.phantoms import write_radiographs
from tests.flows.harness import eventually, run

NAME, ID = "Zyxwvutsky", "MRN77310048"


def plant(folder):
    for index, study in enumerate(write_radiographs(folder, 3, seed=5)):
        data = pydicom.dcmread(folder / study.paths[0])
        data.PatientName, data.PatientID = f"{NAME}^Test", ID
        data.SeriesDescription = data.StudyDescription = f"chest {NAME}"
        data.save_as(folder / f"{NAME}-{ID}-{index}.dcm")
        (folder / study.paths[0]).unlink()
    sound = (folder / f"{NAME}-{ID}-0.dcm").read_bytes()
    (folder / f"{NAME}-{ID}-cut.dcm").write_bytes(sound[: len(sound) // 2])


def details_of(text):
    return Path(text.partition("Details are in ")[2].splitlines()[0]).read_text()


def wait_for_logs(service, run_id):
    def logs():
        return service.post("/logs/filter", logs={"flow_run_id": {"any_": [run_id]}})

    eventually(
        lambda: any("Finished" in log["message"] and not log["task_run_id"] for log in logs())
    )


def test_a_planted_patient_is_not_in_the_database(service, model, workspace, tmp_path):
    (archive := tmp_path / "archive").mkdir()
    plant(archive)
    labels = tmp_path / "labels.csv"
    labels.write_text(f"path,label,patient\n{NAME}-{ID}-0.dcm,covid,{ID}\n{NAME}.dcm,{NAME},{ID}\n")
    deployed = service.start_run("screen", archive=str(archive), model=model, workers=1, heatmaps=0)
    state = service.final_state(deployed)
    refused = service.start_run("train", archive=str(archive), labels=str(labels), name="refused")
    line = ["screen", archive, "--model", model, "--workspace", workspace]
    from_shell = run(service.env, *line, "--workers", 1, "--heatmaps", 0)

    assert state["type"] == "FAILED"
    assert "1 of 4 files could not be read" in state["message"]
    assert NAME in details_of(service.artifacts(deployed, "markdown")[0]["data"])
    assert NAME in details_of(service.final_state(refused)["message"])
    assert from_shell.returncode == 3
    assert NAME in from_shell.stdout
    for run_id in (deployed, refused):
        wait_for_logs(service, run_id)
    database = service.database()
    assert str(archive).encode() in database
    assert NAME.encode() not in database
    assert ID.encode() not in database
    assert service.login.encode() not in database


def test_no_kind_of_failure_quotes_a_patient(service, workspace):
    faults = ["explained", "unexpected", "panic", "reported", "interrupted"]
    script = [sys.executable, Path(__file__).with_name("faulty_job.py")]
    env = service.env | {"PATIENT": NAME, "PREFECT_LOGGING_LEVEL": "DEBUG"}
    run(env, workspace, *faults, command=script)
    found = service.post("/flow_runs/filter", flows={"name": {"any_": ["faulty"]}})
    runs = {one["parameters"]["fault"]: one for one in found}
    states = {fault: runs[fault]["state"] for fault in faults}

    assert [state["type"] for state in states.values()] == ["FAILED"] * 4 + ["CRASHED"]
    assert states["explained"]["message"].startswith("1 row is ambiguous.")
    assert states["unexpected"]["message"].startswith("An unexpected KeyError")
    assert all(NAME in details_of(states[fault]["message"]) for fault in faults[:3])
    summary = service.artifacts(runs["reported"]["id"], "markdown")[0]["data"]
    assert "\n\n    [a](b)\n    # c" in summary
    wait_for_logs(service, runs["reported"]["id"])
    assert NAME.encode() not in service.database()
