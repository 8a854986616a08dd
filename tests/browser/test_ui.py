"""`fhir-cohort ui` as a new user meets it."""

import os
import re
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import dagster as dg
import psutil
import pytest
import requests

from assets import published
from assets.instance import runs_under_way
from pipeline.store.parquet import read_table
from pipeline.store.runs import manifest
from pipeline.synthetic.any_study.hospital import resources
from pipeline.synthetic.demo import demo_study
from pipeline.synthetic.resources import write_ndjson
from tests.cli import COMMAND, fhir_cohort

pytestmark = pytest.mark.subprocess
GROUPS = ["1_source", "2_filters", "3_cohort", "4_analyses", "5_monitoring", "6_report"]
PATIENCE = 240_000
"""In milliseconds. It is only reached on a machine that is busy with other tests."""


def arguments(out, study="lace", source=None):
    return [
        "ui",
        *(["--source", source] if source else ["--demo"]),
        "--study",
        study,
        "--out",
        str(out),
        "--port",
        "0",
    ]


@contextmanager
def started(folder, study="lace", source=None, *options):
    """The process, and its address. The log goes to a file, since a full pipe would stop a run."""
    with (folder / "log").open("a") as log:
        ui = psutil.Popen(
            [COMMAND, *arguments("out", study, source), *options],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
        )
    try:
        found = re.search(r"http://127.0.0.1:\d+", ui.stdout.readline())
        assert found, (folder / "log").read_text()
        yield ui, found[0]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(ui.pid, signal.SIGKILL)
        ui.communicate()


def have_ended(processes):
    _, alive = psutil.wait_procs(processes, 5)
    return all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE / 1000
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def ask(address, query):
    return requests.post(f"{address}/graphql", json={"query": query}).json()["data"]


def launch(address, full=False):
    job = 'repositoryLocationName: "fhir-cohort", repositoryName: "__repository__", jobName: "lace"'
    config = 'runConfigData: "resources: {lace: {config: {full: true}}}"' if full else ""
    ask(
        address,
        f"mutation {{ launchRun(executionParams: {{selector: {{{job}}} {config}}}) {{ __typename }} }}",
    )


def finished(instance):
    """The latest run, once it has ended."""
    wait_until(lambda: instance.get_runs()[0].is_finished)
    return instance.get_runs()[0]


@contextmanager
def run_under_way(folder, address):
    """Launches the study's job, and gives a function for the status of that run."""
    launch(address)
    with dg.DagsterInstance.from_config(str(folder / "out/dagster")) as instance:
        wait_until(lambda: instance.get_latest_materialization_event(dg.AssetKey(["lace", "patients"])))
        [run] = runs_under_way(instance)
        yield lambda: instance.get_run_by_id(run.run_id).status.name


def test_from_the_graph_through_a_run_to_the_report(page, tmp_path):
    page.set_default_timeout(PATIENCE)
    (tmp_path / ".env").write_text("FHIR_COHORT_STUDY=acute-leukaemia")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    with started(tmp_path) as (ui, address):
        page.goto(f"{address}/asset-groups")
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_text("Launched run").wait_for()
        groups = {each["groupName"] for each in ask(address, "{ assetNodes { groupName } }")["assetNodes"]}
        assert groups == {f"lace/{name}" for name in GROUPS}
        page.goto(f"{address}/runs")
        page.locator("a[href^='/runs/']").filter(has_text=re.compile("^[0-9a-f]{8}$")).click()

        second = fhir_cohort(*arguments(tmp_path / "out"))
        assert second.returncode == 1 and "already running" in second.stderr and address in second.stderr

        assert page.get_by_text(re.compile("^(Success|Failure)$")).first.inner_text() == "Success"
        page.goto(f"{address}/assets/lace/published_run")
        page.get_by_text("This is the first published result").wait_for()
        page.get_by_role("link", name="See the answer and the main charts").click()
        page.get_by_text("The answer", exact=True).wait_for()
        report = tmp_path / "out/latest/report.html"
        page.get_by_text(str(report)).wait_for()
        assert report.exists()
        page.goto(f"{address}/assets/lace/report?view=checks")
        page.get_by_text(published.PUBLISHED).first.wait_for()
        assert all(url.startswith((address, "data:", "blob:")) for url in requested)

        daemons = ask(address, "{ instance { daemonHealth { allDaemonStatuses { daemonType healthy } } } }")
        statuses = daemons["instance"]["daemonHealth"]["allDaemonStatuses"]
        assert {"SCHEDULER", "SENSOR"} <= {each["daemonType"] for each in statuses if each["healthy"]}
        children = ui.children(recursive=True)
        assert {link.laddr.ip for each in children for link in each.net_connections()} == {"127.0.0.1"}
        ui.terminate()
        assert ui.wait(120) == 0 and have_ended(children)
    assert "DEBUG" not in (tmp_path / "log").read_text()


def test_a_server_is_read_in_part_or_in_full_and_an_edit_takes_effect_only_after_a_reload(tmp_path, mock):
    (site := tmp_path / "site.toml").write_text(text := 'extends = "lace"\nmapping.deaths = "all"\n')
    latest, is_edit_due = tmp_path / "out/latest", threading.Event()

    def editing(call, forward):
        if is_edit_due.is_set():  # the run is then reading from the server
            site.write_text(text + 'definition.criteria.old = { title = "Old", keep = "age > 60" }')
            is_edit_due.clear()
        return forward(call)

    def run(full=False):
        """Dagster's run, and how many resources the server sent for it."""
        server.log.clear()
        launch(address, full)
        return finished(instance), sum(len(passage.answer.json.get("entry", ())) for passage in server.log)

    server = mock(list(resources(demo_study("lace"), 60)), faults=[editing])
    with (
        started(tmp_path, "site.toml", server.url) as (_, address),
        dg.DagsterInstance.from_config(str(tmp_path / "out/dagster")) as instance,
    ):
        first, everything = run()
        samples = read_table(latest, "samples")
        assert first.is_success and samples["age"].min() < 60
        quiet, sent = run()
        assert quiet.is_success and sent < everything / 4 and not manifest(latest)["full_read"]

        is_edit_due.set()
        full, sent = run(full=True)
        assert full.is_success and sent > 0.9 * everything and not is_edit_due.is_set()
        assert full.tags["read"] == "full" and manifest(latest)["full_read"]
        assert read_table(latest, "samples").equals(samples)  # by the rules that the UI still shows

        stopped, sent = run()
        assert not sent and "Reload definitions" in str(instance.all_logs(stopped.run_id))
        location = 'repositoryLocationName: "fhir-cohort"'
        ask(address, f"mutation {{ reloadRepositoryLocation({location}) {{ __typename }} }}")
        assert run()[0].is_success and read_table(latest, "samples")["age"].min() > 60
        assert instance.get_latest_materialization_event(dg.AssetKey(["lace", "old"]))


def test_ctrl_c_cancels_a_run_and_leaves_no_process(tmp_path):
    with started(tmp_path) as (ui, address), run_under_way(tmp_path, address) as status:
        children = ui.children(recursive=True)
        os.killpg(ui.pid, signal.SIGINT)
        assert ui.wait(120) == 0 and have_ended(children)
        assert status() == "CANCELED" and not (tmp_path / "out/latest").exists()


def test_a_killed_ui_leaves_no_lock_and_no_schedule_and_its_run_goes_on(tmp_path):
    with started(tmp_path) as (first, address), run_under_way(tmp_path, address) as status:
        children = first.children(recursive=True)
        first.kill()
        first.wait()
        with started(tmp_path) as (second, address):
            assert status() == "SUCCESS"
            assert requests.get(f"{address}/server_info").ok
            assert address in fhir_cohort(*arguments(tmp_path / "out")).stderr
            wait_until(lambda: have_ended(children))
            second.terminate()
            assert second.wait(120) == 0


def test_a_run_finds_a_model_on_the_python_path(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/ours.py").write_text("risk = lambda rows: rows['stay_days'].clip(1, 50) / 100")
    model = 'model = { name = "Ours", format = "python", inputs = ["stay_days"] }'
    (tmp_path / "ours.toml").write_text(f'extends = "lace"\nmapping.deaths = "all"\n{model}')
    (tmp_path / "export").mkdir()
    write_ndjson(resources(demo_study("lace")), tmp_path / "export")
    monkeypatch.setenv("PYTHONPATH", "models")
    with started(tmp_path, "ours.toml", "export", "--model", "ours:risk") as (_, address):
        launch(address)
        with dg.DagsterInstance.from_config(str(tmp_path / "out/dagster")) as instance:
            assert finished(instance).is_success, (tmp_path / "log").read_text()
