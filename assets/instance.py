"""The Dagster instance that keeps the history of runs, and the local UI that serves it."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

from pipeline.errors import CohortError
from pipeline.progress import Progress
from pipeline.store.output import Output

HOST = "127.0.0.1"
_ADDRESS = ".ui.address"
_STOP_SECONDS = 30


def runs_under_way(instance: dg.DagsterInstance) -> list[dg.DagsterRun]:
    statuses = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
    return [record.dagster_run for record in instance.get_run_records(dg.RunsFilter(statuses=statuses))]


def fail_interrupted_runs(instance: dg.DagsterInstance) -> None:
    """They died with the last code server, and would hold the queue's one place for ever."""
    for run in runs_under_way(instance):
        instance.report_run_failed(run, "The service stopped during this run.")


@contextmanager
def only_ui(folders: Iterable[Output], port: int) -> Iterator[tuple[list[Output], int]]:
    """Takes these folders and gives a free port. The system frees the locks of a process that dies."""
    with ExitStack() as held:
        outputs = []
        for output in folders:
            outputs.append(output)
            try:
                held.enter_context(FileLock(output.root / ".ui.lock", mode=0o600, blocking=False))
            except Timeout:
                where = ""
                with suppress(FileNotFoundError):  # it may have only just started
                    where = f", at {(output.root / _ADDRESS).read_text(encoding='utf-8')}"
                raise CohortError(
                    f"A UI is already running for {output.root}{where}. Use that one, or stop it first."
                ) from None
        port = _free_port(port)
        for address in (output.root / _ADDRESS for output in outputs):
            address.write_text(f"http://{HOST}:{port} (process {os.getpid()})", encoding="utf-8")
            held.callback(address.unlink, missing_ok=True)
        yield outputs, port


def _free_port(port: int) -> int:
    """For 0, the system chooses one."""
    try:
        with socket.create_server((HOST, port)) as listener:
            return int(listener.getsockname()[1])
    except (OSError, OverflowError):
        raise CohortError(f"Port {port} is in use or not allowed. Choose another with --port.") from None


def prepare_home(outputs: Sequence[Output], progress: Progress) -> Path:
    """Sets DAGSTER_HOME to the first study's, and readies it. Settings that the operator has edited are kept."""
    home = outputs[0].folder("dagster")
    if not (home / "dagster.yaml").exists():
        shutil.copyfile(Path(__file__).with_name("dagster.yaml"), home / "dagster.yaml")
    os.environ["DAGSTER_HOME"] = str(home.absolute())
    with dg.DagsterInstance.get() as instance, ExitStack() as held:
        if runs_under_way(instance):
            for output in outputs:  # a run can outlive a UI that was killed, and then holds its folder's lock
                held.enter_context(output.locked(progress))
            time.sleep(3)  # a run lets go of the lock just before it reports its end
            fail_interrupted_runs(instance)
    return home


def serve(home: Path, port: int, on_ready: Callable[[], None]) -> None:
    """Runs `dagster dev`, which is the webserver, the daemon and a code server, until a signal stops it."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), _dagster_dev(home, port) as dagster:
        while dagster.poll() is None and not _is_listening(port):
            time.sleep(0.2)
        if dagster.poll() is None:
            on_ready()
        dagster.wait()
        raise CohortError("Dagster has stopped, and the schedule with it. Its messages above say why.")


@contextmanager
def _dagster_dev(home: Path, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """It starts in its home, since it would let a file `.env` in the user's folder override the options."""
    command = [sys.executable, "-m", "dagster", "dev", "--host", HOST, "--port", str(port)]
    command += ["--workspace", str(Path(__file__).with_name("workspace.yaml")), "--log-level", "warning"]
    # Dagster takes the first folder off Python's path, and would look for a relative one in its home.
    folders = [str(home), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, folders)),
        "FHIR_COHORT_WORKING_DIRECTORY": str(Path.cwd()),
        "PYTHONSAFEPATH": "1",
        "PYTHONWARNINGS": "ignore:Function `dev_command` is superseded",
    }
    # In a session of its own, it does not get Ctrl-C before its runs have been cancelled.
    dagster = subprocess.Popen(command, cwd=home, env=environment, stdout=sys.stderr, start_new_session=True)
    # The pipe closes when this process ends, even if it is killed, so the schedule never outlives the command.
    stop = ["/bin/sh", "-c", f"read line; kill {dagster.pid} 2>/dev/null"]
    stopper = subprocess.Popen(stop, stdin=subprocess.PIPE, start_new_session=True)
    try:
        yield dagster
    finally:
        try:
            _cancel_runs()
            stopper.communicate()
            with suppress(subprocess.TimeoutExpired):
                dagster.wait(_STOP_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(dagster.pid, signal.SIGKILL)


def _is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


def _cancel_runs() -> None:
    """Each is a process of its own, which needs a moment to tidy up."""
    deadline = time.monotonic() + _STOP_SECONDS
    with dg.DagsterInstance.get() as instance, suppress(dg.DagsterError):
        while (runs := runs_under_way(instance)) and time.monotonic() < deadline:
            for run in runs:
                if run.status == dg.DagsterRunStatus.STARTED:
                    instance.run_launcher.terminate(run.run_id)
            time.sleep(0.2)
