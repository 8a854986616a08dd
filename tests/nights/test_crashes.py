"""Whatever happens to a run, `latest` is one whole run, and the next run needs no repair."""

import errno
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest

from pipeline.errors import CohortError
from pipeline.store import runs
from pipeline.store.output import Output
from pipeline.store.parquet import read_table
from tests.cli import COMMAND
from tests.nights.hospital import patients

# Publishes a run, and kills itself before its n-th operation on a file.
PUBLISHER = """
import os, signal, sys
from pathlib import Path
from pipeline.store import runs
from pipeline.store.output import Output

def publish(root, text):
    fill = lambda folder: [(folder / name).write_text(text) for name in "ab"]
    runs.publish(Output.claim(root, "study", "real"), {"text": text}, 1, fill)

def die(event, arguments, left=[0]):
    if event.startswith(("open", "os.")) and str(root) in str(arguments) or event in ("os.remove", "os.rmdir"):
        left[0] += 1
        if left[0] == moment:
            os.kill(os.getpid(), signal.SIGKILL)

for moment in range(1, 200):
    root = Path(sys.argv[1], str(moment))
    publish(root, "old")
    if not (child := os.fork()):
        sys.addaudithook(die)
        publish(root, "new")
        os._exit(0)
    if os.waitpid(child, 0)[1] == 0:
        break
"""

# Runs a study, and kills itself as one of the steps begins.
RUNNER = """
import os, signal, sys
from pathlib import Path
from assets import factory
from pipeline.tasks.settings import Settings

step, out, source, study = sys.argv[1:]
factory.run(Settings(Path(out), source, study), lambda what, *_: what == step and os.kill(os.getpid(), signal.SIGKILL))
"""


@pytest.mark.subprocess
def test_a_kill_before_any_operation_of_publishing_leaves_a_whole_run(tmp_path):
    subprocess.run([sys.executable, "-c", PUBLISHER, tmp_path], check=True)
    outcomes = []
    for root in tmp_path.iterdir():
        output = Output.existing(root)
        outcomes.append(runs.manifest(runs.require_latest(output))["text"])
        for run in runs.all_runs(output):
            assert [(run / name).read_text() for name in "ab"] == [runs.manifest(run)["text"]] * 2
        runs.publish(output, {}, 1, lambda folder: None)
        assert list((root / "runs").iterdir()) == [runs.latest(output)]
    assert outcomes.count("old") > 10 and outcomes.count("new") > 2


def assert_whole(run, sizes):
    included = runs.manifest(run)["counts"]["included"]
    assert included in sizes and (run / "report.html").exists()
    assert len(read_table(run, "cohort")) == len(read_table(run, "predictions")) == included


@pytest.mark.parametrize("step", ["Patients", "Earliest labs", "Published run"])
@pytest.mark.subprocess
def test_a_killed_run_is_mended_by_the_next(hospital, step):
    hospital.run()
    hospital.people = patients(15)
    settings = hospital.export()
    killed = subprocess.run(
        [sys.executable, "-c", RUNNER, step, settings.out, settings.source, settings.study]
    )
    assert killed.returncode == -signal.SIGKILL
    assert_whole(hospital.latest, (12,))
    assert_whole(hospital.run(), (15,))


@pytest.mark.subprocess
def test_two_runs_at_once_take_turns(hospital):
    command = [COMMAND, *hospital.arguments()]
    processes = [
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(2)
    ]
    assert [each.wait() for each in processes] == [0, 0]
    first, second = runs.all_runs(Output.existing(hospital.out))
    assert runs.manifest(second)["previous_run"] == first.name
    assert_whole(hospital.latest, (12,))


@pytest.mark.subprocess
def test_no_room_for_a_table_leaves_the_last_run(hospital):
    last = hospital.run()
    done = subprocess.run(
        [COMMAND, *hospital.arguments()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000)),
    )
    assert (done.returncode, hospital.latest) == (1, last)
    assert "The disk is full" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.dagster
def test_a_disk_that_fills_while_publishing_leaves_the_last_run(hospital, monkeypatch):
    last, copy, count = hospital.run(), shutil.copyfile, itertools.count()

    def filling(*arguments, **options):
        if next(count) > 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return copy(*arguments, **options)

    monkeypatch.setattr(shutil, "copyfile", filling)
    with pytest.raises(CohortError, match="The disk is full"):
        hospital.run()
    assert list((hospital.out / "runs").iterdir()) == [last] == [hospital.latest]
