"""From a form to its report, or to its mistakes, by what a browser can reach."""

import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext

import httpx
import pytest
from playwright.sync_api import expect

from covidscreen.errors import InputError
from covidscreen.options import ScreenOptions, TrainOptions
from covidscreen.phantoms import write_radiographs
from covidscreen.workspace import Workspace
from covidscreen_flows.mistakes import in_form_words, read_form, tidied
from tests.flows.harness import PATIENCE, serving, succeed
from tests.worklist.support import chromium

WAIT = PATIENCE * 1000


def test_stray_spaces_and_empty_boxes_are_dropped():
    typed = {
        "archive": " a b\n",
        "model": "cxr\t",
        "name": " ",
        "prefix": ["x ", ""],
        "heatmaps": 0,
    }
    options = read_form(ScreenOptions, tidied(typed))
    assert options == ScreenOptions(archive="a b", model="cxr", prefix=["x"], heatmaps=0)


def test_every_mistake_is_named_by_its_field(tmp_path):
    workspace = Workspace.open(str(tmp_path / "workspace")).storage.url
    typed = {"archive": str(tmp_path / "typo"), "model": "cxr", "workspace": workspace}
    typed |= {"name": "my scan", "since": "2022-01-01", "until": "2021-01-01"}
    with pytest.raises(InputError) as raised:
        read_form(ScreenOptions, typed)
    heading, *lines = in_form_words(raised.value.summary, ScreenOptions).splitlines()
    starts = ["Name: must start with a letter", '"Since" is after "Until"']
    starts += ["Archive: The folder", "Model: The workspace"]
    assert heading == "The form has 4 mistakes."
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts
    with pytest.raises(InputError, match=r"(?s)Archive: required.*Labels: There is no.*Recipe: "):
        read_form(TrainOptions, {"name": "a", "labels": f"{tmp_path}/a.csv", "recipe": "nonesuch"})


def test_only_the_forms_own_flags_are_renamed():
    message = "Raise --max-failed, see a/--name, or run `covidscreen validate --model m` --json."
    assert in_form_words(message, ScreenOptions) == message.replace("--max-failed", '"Max Failed"')


def test_a_readers_login_opens_reports_and_starts_nothing(service):
    reader, admin = (tuple(login.split(":")) for login in (service.reader, service.login))
    start = f"{service.url}/api/deployments/{service.deployment('demo')['id']}/create_flow_run"
    with httpx.Client(trust_env=False) as client:
        pages = [client.get(service.reports, auth=auth) for auth in (None, reader, admin)]
        assert [page.status_code for page in pages] == [401, 200, 200]
        assert client.post(start, json={}, auth=reader).status_code == 401


def test_submit_waits_for_a_busy_database(service):
    later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2100-01-01T00:00:00Z"}}
    path = f"/deployments/{service.deployment('demo')['id']}/create_flow_run"
    with (
        closing(sqlite3.connect(service.home / "prefect.db", 60)) as other,
        ThreadPoolExecutor() as pool,
    ):
        other.execute("UPDATE flow SET labels = labels")
        submitted = pool.submit(service.request, "POST", path, state=later)
        time.sleep(2)
        other.commit()
    assert submitted.result().status_code == 201


@pytest.fixture(params=["folder", "bucket"])
def site(request, service, model, workspace, tmp_path):
    """A service whose workspace holds the model."""
    with (
        nullcontext(service)
        if request.param == "folder"
        else in_bucket(
            request.getfixturevalue("bucket"), service, model, workspace, tmp_path
        ) as running
    ):
        yield running


@contextmanager
def in_bucket(bucket, service, model, workspace, folder):
    succeed(service.env, "models", "export", model, folder / "model", "--workspace", workspace)
    succeed(service.env, "models", "import", folder / "model", "--workspace", bucket)
    with serving(folder, bucket) as running:
        yield running


def submit(page, service, **fields):
    """Start at the start page, fill in the form of `screen`, and stay on the run's page."""
    page.goto(service.reports)
    page.get_by_role("link", name="screen", exact=True).click()
    archive = page.get_by_role("textbox", name="Archive", exact=True)
    login = page.locator("input[type=password]")
    archive.or_(login).wait_for()
    if login.is_visible():
        login.fill(service.login)
        page.keyboard.press("Enter")
    for name, text in fields.items():
        # The first box called Name is the run's own.
        page.get_by_role("textbox", name=re.compile(rf"^{name}( \(.*\))?$")).last.fill(text)
    page.get_by_role("button", name="Submit").click()
    # The link is in a passing notice, which on a busy machine goes before it has stopped moving.
    page.get_by_role("link", name="View run").dispatch_event("click")
    archive.wait_for(state="detached")


def follow(page, address):
    with page.expect_popup() as popup:
        page.get_by_role("tabpanel").get_by_role("link", name=address).first.click()
    return popup.value


@pytest.mark.slow
def test_a_form_leads_to_its_report_or_to_its_mistakes(site, model, tmp_path):
    studies = write_radiographs(tmp_path / "images", 3, seed=10)
    user, password = site.reader.split(":")
    login = {"username": user, "password": password, "origin": site.reports}
    with chromium() as browser:
        context = browser.new_context(
            http_credentials=login, viewport={"width": 1300, "height": 900}
        )
        context.set_default_timeout(WAIT)
        page, addresses, loads = context.new_page(), set(), []
        context.on("request", lambda request: addresses.add(httpx.URL(request.url)))

        submit(page, site, Archive=f"{tmp_path}/imagse", Model="cxt", Name="my scan")
        page.on("load", lambda _: loads.append(1))
        log = page.get_by_role("tabpanel")
        expect(log).to_contain_text("Finished in state Failed", timeout=WAIT)
        for text in ("3 mistakes", "Name: must start with", "Archive: The folder", "Model: The"):
            expect(log).to_contain_text(text)
        page.screenshot(path=tmp_path / "mistakes.png")
        expect(follow(page, "/logs/").locator("body")).to_contain_text("Archive: The folder")
        assert not loads
        failed = page.url.split("/flow-run/")[1][:36]

        submit(page, site, Archive=f" {tmp_path}/images ", Model=f"{model} ", Name=" from-form ")
        report = follow(page, "report.html")
        page.screenshot(path=tmp_path / "run.png")
        expect(report.locator(".studies")).to_contain_text(studies[0].accession)
        with report.expect_download() as download:
            report.get_by_role("link", name="studies.csv").click()
        assert studies[0].accession in download.value.path().read_text()
        report.get_by_role("link", name="Start page").click()
        report.get_by_role("link", name="from-form").click()
        expect(report.locator(".studies")).to_contain_text(studies[1].accession)
    logs = site.post("/logs/filter", logs={"flow_run_id": {"any_": [failed]}})
    assert not [one for one in logs if "Traceback" in one["message"]]
    assert {(url.scheme, url.host) for url in addresses if url.host} == {("http", "127.0.0.1")}
    assert not [url for url in addresses if url.scheme == "file"]
    assert "/report.html" in (site.home / "covidscreen-access.log").read_text()
