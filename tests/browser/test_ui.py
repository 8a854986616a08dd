"""`fhir-cohort ui` as a new user meets it."""

import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import dagster as dg
import psutil
import pytest
import requests

from assets import graph
from assets.instance import runs_under_way
from tests.cli import COMMAND, fhir_cohort

pytestmark = pytest.mark.subprocess
GROUPS = ["1_source", "2_filters", "3_cohort", "4_analyses", "5_monitoring", "6_report"]
PATIENCE = 240_000
"""In milliseconds. It is only reached on a machine that is busy with other tests."""


def arguments(out, study="lace"):
    return ["ui", "--demo", "--study", study, "--out", str(out), "--port", "0"]


@contextmanager
def started(folder, study="lace"):
    """The process, and its address. The log goes to a file, since a full pipe would stop a run."""
    with (folder / "log").open("a") as log:
        ui = psutil.Popen(
            [COMMAND, *arguments("out", study)],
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


def launch(address):
    job = 'repositoryLocationName: "fhir-cohort", repositoryName: "__repository__", jobName: "lace"'
    ask(address, f"mutation {{ launchRun(executionParams: {{selector: {{{job}}}}}) {{ __typename }} }}")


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
        page.get_by_text(graph.PUBLISHED).first.wait_for()
        assert all(url.startswith((address, "data:", "blob:")) for url in requested)

        daemons = ask(address, "{ instance { daemonHealth { allDaemonStatuses { daemonType healthy } } } }")
        statuses = daemons["instance"]["daemonHealth"]["allDaemonStatuses"]
        assert {"SCHEDULER", "SENSOR"} <= {each["daemonType"] for each in statuses if each["healthy"]}
        children = ui.children(recursive=True)
        assert {link.laddr.ip for each in children for link in each.net_connections()} == {"127.0.0.1"}
        ui.terminate()
        assert ui.wait(120) == 0 and have_ended(children)
    assert "DEBUG" not in (tmp_path / "log").read_text()


def test_a_run_of_an_edited_study_stops_until_the_definitions_are_reloaded(tmp_path):
    (site := tmp_path / "site.toml").write_text('extends = "lace"')
    with started(tmp_path, "site.toml") as (_, address):
        site.write_text('extends = "lace"\n[definition.criteria]\nold = { title = "Old", keep = "age > 60" }')
        launch(address)
        with dg.DagsterInstance.from_config(str(tmp_path / "out/dagster")) as instance:
            wait_until(lambda: instance.get_runs()[0].is_finished)
            assert "Reload definitions" in str(instance.all_logs(instance.get_runs()[0].run_id))
            ask(
                address,
                'mutation { reloadRepositoryLocation(repositoryLocationName: "fhir-cohort") { __typename } }',
            )
            launch(address)
            wait_until(lambda: instance.get_runs()[0].is_finished)
            assert instance.get_runs()[0].is_success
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
