"""Worker processes that start when there is enough to do, and end with the process that started them.

They are plain child interpreters. `multiprocessing` would run the caller's script again in each, refuses to
start inside a daemonic process such as Celery's, and leaves its workers behind after a kill -9.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from pipeline.cores import ahead
from pipeline.errors import CohortError

T = TypeVar("T")
_AHEAD = 8
"""Tasks for each process, so that one slow task does not leave the others idle."""


Process = subprocess.Popen[bytes]


class Workers:
    def __init__(self) -> None:
        self._processes: list[Process] = []

    def map(
        self, function: Callable[..., T], tasks: Iterable[tuple[Any, ...]], count: int
    ) -> Generator[T, None, None]:
        """The results in order, from `count` processes; with a count of 1, from this one.

        The function may be large, since each process is sent it once. Only a few results wait to be taken.
        """
        if count <= 1:
            yield from (function(*task) for task in tasks)
            return
        self._processes += [_start() for _ in range(count - len(self._processes))]
        idle: SimpleQueue[tuple[Process, bytes]] = SimpleQueue()
        pickled = pickle.dumps(function)
        for process in self._processes:
            idle.put((process, pickled))
        with ThreadPoolExecutor(count) as threads:
            try:
                yield from ahead(threads, partial(_call, idle), zip(tasks), _AHEAD * count)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        while self._processes:
            with suppress(BrokenPipeError), self._processes.pop() as process:
                process.kill()


def _call(idle: SimpleQueue[tuple[Process, bytes]], task: tuple[Any, ...]) -> Any:
    process, function = idle.get()
    assert process.stdin and process.stdout
    try:
        pickle.dump((function, task), process.stdin)
        process.stdin.flush()
        result = pickle.load(process.stdout)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        raise CohortError(
            "A process that was reading the files was stopped, perhaps for lack of memory. Run again."
        ) from None
    finally:
        idle.put((process, b""))
    if isinstance(result, Exception):
        raise result
    return result


def _start() -> Process:
    paths = [str(Path(__file__).parents[3]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-m", __name__]

    def start(size: int) -> Process:
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, pipesize=size)

    with suppress(PermissionError):  # Linux limits the size of a pipe, and of all one user's pipes together
        return start(2**20)
    return start(-1)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    gc.set_threshold(100_000)
    # Whatever a task prints, as FHIRPath's trace() does, must not be taken for its result.
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    function: Any = None
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        pickled, task = pickle.load(sys.stdin.buffer)
        try:
            function = pickle.loads(pickled) if pickled else function
            result = function(*task)
        except Exception as error:
            result = error
        pickle.dump(result, results)
        results.flush()


if __name__ == "__main__":
    _serve()
