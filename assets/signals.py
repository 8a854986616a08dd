"""Passes Ctrl-C and SIGTERM on to the caller, once the work that they stopped has been tidied up.

DuckDB turns an interruption into an error of its own, so the exception does not tell whether there was a signal.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pipeline.errors import CohortError


@contextmanager
def signals_passed_on() -> Iterator[None]:
    """Either signal stops the block, and is then raised again under the handler that the caller had set."""
    received, has_ended = set[int](), False

    def interrupt(number: int, frame: object) -> None:
        received.add(number)
        raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()  # no other thread gets a signal
    try:
        with ExitStack() as restoring:
            for number in (signal.SIGTERM, signal.SIGINT):
                if is_main and (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                    restoring.callback(signal.signal, number, handler)
                    signal.signal(number, interrupt)
            yield
        has_ended = True
    except BaseException:
        if not received:
            raise
    for heard in sorted(received, reverse=True):  # SIGTERM first, since Ctrl-C's handler raises
        signal.raise_signal(heard)
    if not has_ended:  # the caller's handler has returned, and there is no result to give
        raise CohortError("A signal stopped the run before its work was done. Run again.")
