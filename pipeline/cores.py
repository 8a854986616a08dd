"""How work is spread over the processor's cores.

The thread pools of BLAS, OpenMP and onnxruntime spin while they wait for each other. On busy cores that makes them
many times slower than one thread, and their sums depend on how many there are. So those libraries get one thread, and
large work is cut into fixed pieces for plain threads, which sleep while they wait.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator, ExitStack, suppress
from functools import lru_cache
from math import ceil
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")
MAX_WORKERS = 8
_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Those that this process may run on, within the CPU limit of its container or service."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_WORKERS, *_limits())


def _limits() -> Iterator[int]:
    """Of the process's control group and of each one above it, in both of Linux's layouts."""
    groups = {Path("/")}
    with suppress(OSError):
        lines = (line.split(":", 2) for line in _OWN_GROUPS.read_text().splitlines())
        groups |= {Path(path) for _, kinds, path in lines if {"", "cpu"} & set(kinds.split(","))}
    for group in {parent.relative_to("/") for path in groups for parent in (path, *path.parents)}:
        older = [_GROUPS / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([_GROUPS / group / "cpu.max"], older):
            with suppress(OSError, ValueError):  # no such file, or the quota is `max`
                quota, period = (int(word) for file in files for word in file.read_text().split())
                if quota > 0:
                    yield ceil(quota / period)


class _OneThread(ContextDecorator):
    """Holds the BLAS and OpenMP libraries that are loaded by now to one thread.

    The limits are the whole process's, so they are put back only when the last holder leaves.
    """

    def __init__(self) -> None:
        self._lock, self._holders, self._limits = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._limits.enter_context(_libraries(len(sys.modules)).limit(limits=1))
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limits.close()


one_thread = _OneThread()


@lru_cache(maxsize=1)
def _libraries(modules: int) -> Any:
    """Finding them takes milliseconds, so it is done again only after an import."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The results in order. It gains only where the function spends its time outside Python."""
    items, alone = list(items), one_thread(function)  # OpenMP keeps a limit for each thread
    with one_thread:
        if len(items) < 2 or (cores := usable_cores()) < 2:
            return [function(item) for item in items]
        with ThreadPoolExecutor(cores) as threads:
            return list(threads.map(alone, items))


def pieces(rows: int, size: int = 2**15) -> list[slice]:
    """The same on every machine, so that no result depends on the number of cores."""
    return [slice(start, start + size) for start in range(0, rows, size)]
