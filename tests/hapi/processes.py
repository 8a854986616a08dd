"""Servers as child processes on loopback."""

import socket
import subprocess
import time
from contextlib import contextmanager

STARTUP_SECONDS, STOP_SECONDS = 900, 20


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(is_ready, has_died, explain):
    deadline = time.monotonic() + STARTUP_SECONDS
    while not is_ready():
        if has_died() or time.monotonic() > deadline:
            raise RuntimeError(f"A test server did not start:\n{explain()[-4000:]}")
        time.sleep(0.25)


@contextmanager
def serving(command, log, is_ready, stop_signal, **options):
    """Runs a server for the length of the block, which begins once `is_ready()`."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, **options)
    try:
        wait_until(is_ready, lambda: process.poll() is not None, log.read_text)
        yield
    finally:
        process.send_signal(stop_signal)
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:  # it ignores the signal if the process that started it did
            process.kill()
            process.wait()
