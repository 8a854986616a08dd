"""Passes Ctrl-C and SIGTERM on to the caller, once the work that they stopped has been tidied up.

Dagster and DuckDB turn either signal into a failure of their own, and Dagster replaces the handlers of both. Python
still writes the number of each signal to its wake-up file, so that is where they are read from.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from pipeline.errors import CohortError

_STOPPING = (signal.SIGTERM, signal.SIGINT)
_listening: list[int] = []


@contextmanager
def signals_passed_on() -> Iterator[None]:
    """Either signal stops the block, and is then raised again under the handler that the caller had set."""
    if threading.current_thread() is not threading.main_thread():
        yield  # no other thread gets a signal
        return
    handlers = {number: handler for number in _STOPPING if (handler := signal.getsignal(number)) is not None}
    heeded = [number for number in handlers if handlers[number] != signal.SIG_IGN]
    received = bytearray()
    try:
        with _recording(received), ExitStack() as restoring:
            for number, handler in handlers.items():
                restoring.callback(signal.signal, number, handler)
            for number in heeded:
                signal.signal(number, signal.default_int_handler)
            yield
    except BaseException:
        if not any(number in received for number in heeded):
            raise
        has_ended = False
    else:
        has_ended = True
    for number in heeded:
        if number in received:
            signal.raise_signal(number)
    if not has_ended:  # the caller's handler has returned, and there is no result to give
        raise CohortError("A signal stopped the run before its work was done. Run again.")


@contextmanager
def _recording(received: bytearray) -> Iterator[None]:
    """Adds the number of each signal that arrives in the block, when it ends."""
    reading, writing = os.pipe()
    for end in (reading, writing):
        os.set_blocking(end, False)
    previous = signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    _listening.append(writing)
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        _listening.remove(writing)
        with suppress(BlockingIOError):
            received += os.read(reading, 2**16)
        os.close(reading)
        os.close(writing)
        if previous != -1:  # an event loop learns of its other signals in this way
            with suppress(OSError):
                os.write(previous, bytes(number for number in received if number not in _STOPPING))


def _stop_listening() -> None:
    """A model's pool of forked workers ends them with SIGTERM, which is not meant for the caller."""
    if _listening:
        signal.set_wakeup_fd(-1)


os.register_at_fork(after_in_child=_stop_listening)
