"""The examples in deployments/, as far as they run on one machine."""

import shutil
import sys

import pytest
import yaml

from covidscreen.environment import WORKER_ENVIRONMENT
from covidscreen.options import ScreenOptions
from covidscreen.phantoms import write_radiographs
from covidscreen_flows import JOBS, cli
from covidscreen_flows.cli.app import build
from tests.flows.harness import DEPLOYMENTS, eventually, run, serving, started


def test_the_kubernetes_job_is_a_valid_command():
    job = yaml.safe_load((DEPLOYMENTS / "kubernetes" / "backfill.yaml").read_text())
    arguments = job["spec"]["template"]["spec"]["containers"][0]["args"]
    _, bound, _ = build(cli.ServerProcess()).parse_args(arguments, exit_on_error=False)
    assert ScreenOptions(**bound.arguments).cluster.startswith("tls://")


def test_prefect_yaml_offers_every_job_and_a_valid_scan():
    nightly, *others = yaml.safe_load((DEPLOYMENTS / "prefect.yaml").read_text())["deployments"]
    assert ScreenOptions(**nightly["parameters"]["options"]).new_only
    assert [one["entrypoint"] for one in others] == [f"covidscreen_flows.flows.{j}" for j in JOBS]


@pytest.mark.slow
def test_prefect_yaml_runs_in_a_process_pool(model, workspace, tmp_path):
    write_radiographs(tmp_path / "images", 2, seed=12)
    shutil.copy(DEPLOYMENTS / "prefect.yaml", tmp_path)
    prefect = [sys.executable, "-m", "prefect"]
    worker = ["worker", "start", "--pool", "covidscreen", "--type", "process"]
    with serving(tmp_path, workspace) as service, started(service.env, *worker, command=prefect):
        eventually(lambda: service.request("GET", "/work_pools/covidscreen").is_success)
        deployed = run(service.env, "--no-prompt", "deploy", "--all", command=prefect, cwd=tmp_path)
        assert deployed.returncode == 0, deployed.stdout
        assert {service.deployment(job)["work_pool_name"] for job in JOBS} == {"covidscreen"}
        options = {"workspace": str(workspace), "archive": str(tmp_path / "images"), "workers": 1}
        run_id = service.start_run("screen", "nightly", model=model, **options)
        assert service.final_state(run_id)["type"] == "COMPLETED"


def test_workers_that_users_start_get_the_settings_of_our_own():
    resources = yaml.safe_load_all((DEPLOYMENTS / "kubernetes" / "cluster.yaml").read_text())
    pods = [found["spec"]["template"] for found in resources if found["kind"] == "Deployment"]
    (worker,) = [
        container
        for pod in pods
        for container in pod["spec"]["containers"]
        if container["name"] == "worker"
    ]
    script = (DEPLOYMENTS / "slurm" / "backfill.sbatch").read_text()
    manual = (DEPLOYMENTS.parent / "docs" / "deployment.md").read_text()
    for name, value in WORKER_ENVIRONMENT.items():
        assert {"name": name, "value": value} in worker["env"]
        assert f"{name}={value}" in script
        assert f"{name}={value}" in manual
