"""Runs each side of a comparison in fresh processes, checks that their results agree, and times them."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psutil

FHIR_COHORT = str(Path(sys.executable).with_name("fhir-cohort"))

Work = Callable[[], Any]


@dataclass(frozen=True)
class Side:
    name: str
    prepare: Callable[[Path], Work]
    """Given an empty folder, does what is not timed and returns the work. It must pickle.

    The work returns its result, or a function that fetches the result once the clock has stopped.
    """
    target: float | None = None
    """On a peer: how many times faster than it ours should be. Under 1 allows ours to be slower."""


def equal(ours: Any, theirs: Any) -> None:
    """Tables, arrays and numbers are equal to nine digits; anything else exactly."""
    import numpy as np
    import pandas as pd

    if isinstance(ours, pd.DataFrame):
        assert len(ours), "the result is empty"
        pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, rtol=1e-9)
    elif isinstance(ours, np.ndarray | float):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)
    else:
        assert ours == theirs, f"{ours!r:.200} != {theirs!r:.200}"


@dataclass(frozen=True)
class Comparison:
    title: str
    ours: Side
    peers: Sequence[Side] = ()
    agree: Callable[[Any, Any], None] = equal
    """Raises unless a peer's result agrees with ours. A side whose result is None has none to compare."""
    max_seconds: float | None = None
    max_megabytes: float | None = None
    runs: int | None = None
    """Fewer than usual, where a side takes minutes."""
    overhead: Side | None = None
    """Ours on next to no data. Its time is taken off ours before that is compared with the peers'."""


class Deferred(NamedTuple):
    """A comparison that takes long to set up, so that is done only if it is chosen."""

    title: str
    set_up: Callable[[], Comparison]


class Measure(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The most memory that the process and all its descendants held at once."""


def command(
    name: str, *arguments: object, result: Callable[[Path], Any] | None = None, target: float | None = None
) -> Side:
    """A command that runs in the empty folder, from which `result` then reads."""
    return Side(name, partial(_prepare_command, [str(each) for each in arguments], result), target)


def _prepare_command(arguments: list[str], result: Callable[[Path], Any] | None, folder: Path) -> Work:
    def work() -> Any:
        done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return result and partial(result, folder)

    return work


def measure(comparison: Comparison, runs: int) -> list[list[Measure]]:
    """For ours, each peer and any overhead, every run. They take turns, so that a busy spell slows all of them."""
    sides = [comparison.ours, *comparison.peers, *filter(None, [comparison.overhead])]
    measures: list[list[Measure]] = [[] for _ in sides]
    for _ in range(min(runs, comparison.runs or runs)):
        (ours, *theirs), round = zip(*map(_run, sides), strict=True)
        for result in theirs[: len(comparison.peers)]:
            if result is not None:
                comparison.agree(ours, result)
        for kept, each in zip(measures, round, strict=True):
            kept.append(each)
    return measures


def typical(runs: Sequence[Measure]) -> Measure:
    """The median times, and the highest peak of memory."""
    seconds, cpu_seconds, megabytes = zip(*runs, strict=True)
    return Measure(median(seconds), median(cpu_seconds), max(megabytes))


def _run(side: Side) -> tuple[Any, Measure]:
    with tempfile.TemporaryDirectory(prefix="fhir-cohort-benchmark-") as name:
        folder = Path(name)
        (folder / "side").write_bytes(pickle.dumps(side.prepare))
        child = psutil.Popen([sys.executable, "-m", __name__, name], cwd=Path(__file__).parents[1])
        peak, pause = 0, 0.02
        while child.poll() is None:
            if not (folder / "stopped").exists():
                peak = max(peak, _resident_bytes(child))
            time.sleep(pause)
            pause = min(pause * 1.1, 0.25)  # each look takes processor time from the work
        if not (folder / "result").exists():
            raise SystemExit(f"{side.name} failed.")
        result, seconds, cpu_seconds = pickle.loads((folder / "result").read_bytes())
    return result, Measure(seconds, cpu_seconds, peak / 1e6)


def _resident_bytes(root: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_info().rss
    return total


def _time_side(folder: Path) -> None:
    (folder / "work").mkdir()
    work = pickle.loads((folder / "side").read_bytes())(folder / "work")
    started, cpu_started = time.perf_counter(), sum(os.times()[:4])
    result = work()
    times = time.perf_counter() - started, sum(os.times()[:4]) - cpu_started
    if callable(result):
        (folder / "stopped").touch()
        result = result()
    (folder / "result").write_bytes(pickle.dumps((result, *times)))


if __name__ == "__main__":
    _time_side(Path(sys.argv[1]))
