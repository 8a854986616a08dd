"""The webserver and the daemon in one process, so that neither can outlive the other."""

import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import cast

import dagster as dg
import uvicorn
from dagster._core.errors import DagsterUserCodeUnreachableError
from dagster._core.remote_representation.code_location import GrpcServerCodeLocation
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import ModuleTarget
from dagster._daemon.controller import DagsterDaemonController, create_daemons_from_instance

from assets.instance import stop_runs
from assets.webserver import Webserver

_LOCATION = "fhir-cohort"
_WATCH_SECONDS = 10


def serve(home: Path, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Serves until a signal stops it. The studies are loaded by a code server, which is given this environment."""
    for each in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        instance = stack.enter_context(dg.DagsterInstance.from_config(str(home)))
        installed = str(
            Path(__file__).parents[1]
        )  # or a package named `assets` in the user's folder would win
        target = ModuleTarget("assets.definitions", None, installed, _LOCATION)
        workspace = stack.enter_context(
            WorkspaceProcessContext(instance, target, code_server_log_level="WARNING")
        )
        stack.callback(stop_runs, instance)
        daemons = [stack.enter_context(each) for each in create_daemons_from_instance(instance)]
        stack.enter_context(DagsterDaemonController(workspace, daemons))
        stack.enter_context(_restarting_code_server(workspace))
        app = Webserver(workspace).create_asgi_app()
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=3))
        listener.listen()
        on_ready()
        server.run([listener])


@contextmanager
def _restarting_code_server(workspace: WorkspaceProcessContext) -> Iterator[None]:
    """It ends when it misses its heartbeats, as it does on a laptop that sleeps. No schedule runs without it."""
    ended = Event()

    def watch() -> None:
        while not ended.wait(_WATCH_SECONDS):
            for location in workspace.create_request_context().code_locations:
                try:
                    cast(GrpcServerCodeLocation, location).client.ping("")
                except DagsterUserCodeUnreachableError:
                    workspace.reload_code_location(_LOCATION)

    Thread(target=watch, name="code-server", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
