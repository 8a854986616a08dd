"""The shards as Dagster steps, on dagster-celery with Redis and two workers."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest

from assets.factory import run
from assets.shards import Cluster
from benchmarks import data
from benchmarks.hospital import LACE, hospital
from pipeline.errors import CohortError
from pipeline.tasks.settings import Settings
from tests.fhir import site_file
from tests.hapi.postgres import binaries, postgres
from tests.hapi.processes import free_port

BIN = Path(sys.executable).parent
PATIENCE_SECONDS = 900


@contextmanager
def process(log, environment, *command):
    with log.open("wb") as file:
        started = subprocess.Popen(
            list(map(str, command)),
            cwd=log.parent,
            env=environment,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        yield started
    finally:
        with suppress(ProcessLookupError):
            os.killpg(started.pid, signal.SIGKILL)
        started.wait()


@pytest.fixture
def home(tmp_path):
    """A DAGSTER_HOME on PostgreSQL: a worker that is stopped could hold SQLite's lock."""
    if not (shutil.which("redis-server") and binaries()):
        pytest.skip("install redis-server and PostgreSQL")
    settings = (Path(__file__).parents[2] / "assets" / "dagster.yaml").read_text()
    (folder := tmp_path / "dagster").mkdir()
    with postgres() as database:
        url = f"postgresql+psycopg2://postgres@127.0.0.1:{database.port}/postgres"
        (folder / "dagster.yaml").write_text(f"{settings}\nstorage: {{postgres: {{postgres_url: '{url}'}}}}")
        yield folder


def events(instance):
    logs = (entry for each in instance.get_runs() for entry in instance.all_logs(each.run_id))
    return [entry.dagster_event for entry in logs if entry.dagster_event]


def scans(instance):
    """The workers that began each step of the scan, and the steps that have ended."""
    began, ended = {}, set()
    for event in events(instance):
        if ".scan_" in (event.step_key or ""):
            if event.is_engine_event and (name := event.engine_event_data.metadata.get("Celery worker")):
                began.setdefault(event.step_key, []).append(name.value.partition("@")[0])
            if event.is_step_success:
                ended.add(event.step_key)
    return began, ended


def kill_a_worker_in_a_scan(instance, workers, job):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while job.poll() is None and time.monotonic() < deadline:
        began, ended = scans(instance)
        for step in began.keys() - ended:
            group = workers[began[step][0]].pid
            os.killpg(group, signal.SIGSTOP)
            if step not in scans(instance)[1]:
                os.killpg(group, signal.SIGKILL)
                return step
            os.killpg(group, signal.SIGCONT)
        time.sleep(0.1)
    return None


@contextmanager
def cluster(home, folder, source, study, job_name):
    """Redis, two workers, and the job that they run."""
    port = free_port()
    environment = os.environ | {
        "DAGSTER_HOME": str(home),
        "FHIR_COHORT_SOURCE": str(source),
        "FHIR_COHORT_STUDY": str(study),
        "FHIR_COHORT_OUT": str(folder / "spread"),
        "FHIR_COHORT_CELERY_BROKER": f"redis://:planted-password@127.0.0.1:{port}/0",
        "FHIR_COHORT_CELERY_PART_MEGABYTES": "50",
        "FHIR_COHORT_CELERY_REDELIVER_SECONDS": "60",
    }
    with ExitStack() as stack:

        def start(name, *command):
            return stack.enter_context(process(folder / f"{name}.log", environment, *command))

        journal = ["--appendonly", "yes", "--appendfsync", "always", "--requirepass", "planted-password"]
        start("redis", "redis-server", "--bind", "127.0.0.1", "--port", port, *journal)
        worker = [BIN / "celery", "-A", "assets.worker", "worker", "--concurrency", 1]
        workers = {name: start(name, *worker, "--hostname", f"{name}@localhost") for name in ("one", "two")}
        yield (
            workers,
            start("job", BIN / "dagster", "job", "execute", "-m", "assets.definitions", "-j", job_name),
        )


def assert_as_in_one_process(job, folder, source, study, members):
    alone, spread = run(Settings(folder / "alone", str(source), str(study))), folder / "spread" / "latest"
    assert job.wait(PATIENCE_SECONDS) == 0, (folder / "job.log").read_text()[-3000:]
    names = sorted(path.name for path in alone.glob("*.parquet"))
    assert names == sorted(path.name for path in spread.glob("*.parquet"))
    assert len(pd.read_parquet(spread / f"{members}.parquet")) > 100
    for name in names:
        pd.testing.assert_frame_equal(pd.read_parquet(spread / name), pd.read_parquet(alone / name), obj=name)
    assert not list((folder / "spread").rglob("answers*"))


@pytest.mark.celery
def test_a_prediction_study_gives_the_tables_of_one_process(home, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source = hospital(1000, 100_000)
    with (
        dg.DagsterInstance.from_config(str(home)) as instance,
        cluster(home, tmp_path, source, LACE, "lace") as (_, job),
    ):
        assert_as_in_one_process(job, tmp_path, source, LACE, "samples")
        assert len(scans(instance)[1]) == 2


@pytest.mark.celery
def test_two_workers_give_the_tables_of_one_process_though_one_is_killed(home, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source, site = data.export(300_000, candidates=200, shuffled=True), site_file(tmp_path)
    with (
        dg.DagsterInstance.from_config(str(home)) as instance,
        cluster(home, tmp_path, source, site, "acute_leukaemia") as (workers, job),
    ):
        lost = kill_a_worker_in_a_scan(instance, workers, job)
        assert_as_in_one_process(job, tmp_path, source, site, "cohort")
        began, ended = scans(instance)
        stored = repr([instance.get_runs(), events(instance)]).encode()

    assert len(ended) >= 4
    assert sorted(began[lost]) == ["one", "two"]
    redis = b"".join(path.read_bytes() for path in tmp_path.glob("appendonly*/*"))
    dagster = b"".join(
        path.read_bytes() for path in [*home.rglob("*"), *tmp_path.glob("*.log")] if path.is_file()
    )
    assert b"scan_acute_leukaemia" in redis and b"scan_acute_leukaemia" in stored
    for secret in (b"syn-00", b"pat-00", b"planted-password"):
        assert secret not in redis + dagster + stored


def test_settings():
    broker = {"FHIR_COHORT_CELERY_BROKER": "redis://localhost"}
    assert Cluster.from_environment({}) is None
    with pytest.raises(CohortError, match="whole number above 0"):
        Cluster.from_environment(broker | {"FHIR_COHORT_CELERY_PART_MEGABYTES": "8 GB"})
