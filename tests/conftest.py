import os
import uuid

import boto3
import pytest
from hypothesis import settings

from tests.support.jobs import PAIR, Jobs, labelled_phantoms
from tests.support.servers import AWS_KEYS, dask_scheduler, dask_worker, free_ports, s3_server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No test may reach a real account, whatever the developer's own settings are.
os.environ.update(AWS_KEYS, AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_ports()[0]}")
os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
for name in ("AWS_PROFILE", "AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN", "COVIDSCREEN_WORKSPACE"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def s3_endpoint():
    with s3_server() as endpoint, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        boto3.client("s3").create_bucket(Bucket="tests")
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint):
    """An s3:// URL with nothing under it."""
    return f"s3://tests/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def scheduler(s3_endpoint):
    """Two workers for the whole run, so that each network is loaded once."""
    with dask_scheduler() as address, dask_worker(address, "--nworkers", "2"):
        yield address


@pytest.fixture(scope="session")
def jobs(scheduler, tmp_path_factory):
    return Jobs(str(tmp_path_factory.mktemp("workspace")), scheduler)


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    return labelled_phantoms(tmp_path_factory.mktemp("phantoms") / "train", 160, seed=1)


@pytest.fixture(scope="session")
def trained(jobs, phantoms):
    """The training of the model phantom@1."""
    archive, labels = phantoms
    return jobs("train", archive, labels=labels, backbones=PAIR, name="phantom")


def pytest_collection_modifyitems(items):
    for item in items:
        if "bucket" in item.fixturenames or "[bucket" in item.name:
            item.add_marker(pytest.mark.s3)
