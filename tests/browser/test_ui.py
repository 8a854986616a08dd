"""`fhir-cohort ui` as a new user meets it."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest
import requests

from tests.cli import COMMAND, fhir_cohort

pytestmark = pytest.mark.subprocess
GROUPS = ["1_source", "2_filters", "3_cohort", "4_analyses", "5_monitoring", "6_report"]
PATIENCE = 240_000
"""In milliseconds. It is only reached on a machine that is busy with other tests."""


def arguments(folder):
    return ["ui", "--demo", "--study", "lace", "--out", str(folder / "out"), "--port", "0"]


@contextmanager
def started(folder):
    """The process, and its address. The log goes to a file, since a full pipe would stop a run."""
    with (folder / "log").open("a") as log:
        ui = psutil.Popen(
            [COMMAND, *arguments(folder)],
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


def test_from_the_graph_through_a_run_to_the_shared_report(page, tmp_path):
    page.set_default_timeout(PATIENCE)
    with started(tmp_path) as (ui, address):
        link = f"{address}/assets/lace/report?shared"
        assert requests.get(link).status_code == 404
        page.goto(address)
        boxes = []
        for name in GROUPS:
            label = page.locator("foreignObject").get_by_text(name, exact=True).filter(visible=True).first
            boxes.append(label.bounding_box())
        assert all(540 < box["x"] < 1180 and 110 < box["y"] < 780 and box["height"] >= 12 for box in boxes)
        assert [box["y"] for box in boxes] == sorted(box["y"] for box in boxes)

        page.get_by_role("button", name="Materialize all").click()
        page.get_by_text("Launched run").wait_for()
        page.goto(f"{address}/runs")
        page.locator("a[href^='/runs/']").filter(has_text=re.compile("^[0-9a-f]{8}$")).click()

        second = fhir_cohort(*arguments(tmp_path))
        assert second.returncode == 1 and "already running" in second.stderr and address in second.stderr

        assert page.get_by_text(re.compile("^(Success|Failure)$")).first.inner_text() == "Success"
        page.goto(f"{address}/assets/lace/published_run")
        page.get_by_text("This is the first published result").wait_for()
        page.get_by_role("link", name="Open the shared report").click()
        page.wait_for_url(link)
        assert "lace" in page.locator("h1").inner_text().lower()
        assert requests.get(link).content == (tmp_path / "out/latest/report.html").read_bytes()
        assert requests.get(f"{address}/assets/latest/report?shared").status_code == 404

        children = ui.children(recursive=True)
        ui.terminate()
        assert ui.wait(120) == 0 and children
        _, alive = psutil.wait_procs(children, 20)
        assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


def test_a_killed_ui_leaves_no_lock(tmp_path):
    with started(tmp_path) as (first, _):
        first.kill()
        first.wait()
        with started(tmp_path) as (_, address):
            assert requests.get(f"{address}/server_info").ok
            assert address in fhir_cohort(*arguments(tmp_path)).stderr
