"""How long work tells whoever is watching how far it has come.

A loop reports through `counted`, and work that has nothing to count calls `progress("Waiting for the server")`.
Reports cost almost nothing, because the watcher decides how often to show them. They reach logs, so they name no
patient.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from threading import Event, Thread
from typing import Protocol, TypeVar

T = TypeVar("T")
STEPS = "steps"
"""The unit of a run's assets. Whatever is reported in another unit is a part of the current step."""


class Progress(Protocol):
    def __call__(self, what: str, done: int = 0, total: int | None = None, unit: str = "", /) -> None:
        """Says what is being done, and that `done` of `total` units of it are finished."""


def silent(what: str, done: int = 0, total: int | None = None, unit: str = "") -> None:
    """Progress that nobody watches."""


def counted(
    progress: Progress, what: str, things: Iterable[T], unit: str, total: int | None = None
) -> Iterator[T]:
    """Yields the things, and reports how many the caller has dealt with. A list needs no `total`."""
    total = len(things) if total is None and isinstance(things, Sized) else total
    progress(what, 0, total, unit)
    for done, thing in enumerate(things, 1):
        yield thing
        progress(what, done, total, unit)


def count_in_words(done: int, total: int | None, unit: str) -> str:
    """Such as "12 of 40 files". It is empty when nothing is counted."""
    if total is None:
        return f"{done:,} {unit}".strip() if done else ""
    return f"{done:,} of {total:,} {unit}".strip()


@contextmanager
def logged(write: Callable[[str], object], seconds: float = 5) -> Iterator[Progress]:
    """Progress for a log: the latest report, if it is new, every few seconds at first and every minute later.

    A thread writes the lines, so that work which reports once and then waits is shown too.
    """
    latest, ended, started = "", Event(), time.monotonic()

    def report(what: str, done: int = 0, total: int | None = None, unit: str = "") -> None:
        nonlocal latest
        count = count_in_words(done, total, unit)
        latest = f"{what} ({count} done)" if count else what

    def watch() -> None:
        written = ""
        while not ended.wait(min(60, max(seconds, (time.monotonic() - started) / 10))):
            if latest != written:
                write(written := latest)

    watcher = Thread(target=watch, name="progress", daemon=True)
    watcher.start()
    try:
        yield report
    finally:
        ended.set()
        watcher.join()
