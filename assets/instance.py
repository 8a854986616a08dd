"""The Dagster instance that keeps the history of runs."""

import os
import shutil
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

from pipeline.errors import CohortError
from pipeline.progress import Progress
from pipeline.store.output import Output

HOST = "127.0.0.1"
UNDER_WAY = dg.RunsFilter(
    statuses=[dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
)


def fail_interrupted_runs(instance: dg.DagsterInstance) -> None:
    """They died with the last code server, and would hold the queue's one place for ever."""
    for run in instance.get_runs(UNDER_WAY):
        instance.report_run_failed(run, "The service stopped during this run.")


def stop_runs(instance: dg.DagsterInstance) -> None:
    """Cancels them, since each is a process of its own that would go on without the UI."""
    for run in instance.get_runs(UNDER_WAY):
        with suppress(dg.DagsterError):  # Ctrl-C has reached the code server and the run already
            instance.run_launcher.terminate(run.run_id)
    instance.run_launcher.join()


@contextmanager
def only_ui(folders: Iterable[Output], port: int) -> Iterator[tuple[list[Output], socket.socket]]:
    """Takes these folders and the port, or changes nothing. The system frees the locks of a process that dies."""
    with ExitStack() as held:
        outputs = []
        for output in folders:
            outputs.append(output)
            try:
                held.enter_context(FileLock(output.root / ".ui.lock", mode=0o600, blocking=False))
            except Timeout:
                raise CohortError(
                    f"A UI is already running for {output.root}{_whereabouts(output)}. Use that one, or stop it first."
                ) from None
        listener = held.enter_context(socket.socket())
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((HOST, port))
        except (OSError, OverflowError):
            raise CohortError(f"Port {port} is in use or not allowed. Choose another with --port.") from None
        for output in outputs:
            _address_file(output).write_text(
                f"{address_of(listener)} (process {os.getpid()})", encoding="utf-8"
            )
            held.callback(_address_file(output).unlink, missing_ok=True)
        yield outputs, listener


def address_of(listener: socket.socket) -> str:
    return f"http://{HOST}:{listener.getsockname()[1]}"


def _address_file(output: Output) -> Path:
    return output.root / ".ui.address"


def _whereabouts(output: Output) -> str:
    try:
        return f", at {_address_file(output).read_text(encoding='utf-8')}"
    except FileNotFoundError:  # it has only just started
        return ""


def prepare_home(outputs: Sequence[Output], progress: Progress) -> Path:
    """Readies the first study's DAGSTER_HOME for a start. Settings that the operator has edited there are kept."""
    home = outputs[0].folder("dagster")
    if not (home / "dagster.yaml").exists():
        shutil.copyfile(Path(__file__).with_name("dagster.yaml"), home / "dagster.yaml")
    with dg.DagsterInstance.from_config(str(home)) as instance, ExitStack() as held:
        if instance.get_runs(UNDER_WAY):
            for output in outputs:  # a run can outlive a UI that was killed, and then holds its folder's lock
                held.enter_context(output.locked(progress))
            fail_interrupted_runs(instance)
    return home
