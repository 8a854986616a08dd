"""The threads that send one extraction's requests. The client's gate limits how many are under way."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Crew:
    def __init__(self, size: int) -> None:
        self._pool, self._errands = ThreadPoolExecutor(size), list[Future[Any]]()
        self.submit = self._pool.submit

    def map(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """Side by side. The caller does whatever no thread has begun, so work may call this too."""
        own = list(items)
        futures, results = {n: self.submit(work, own[n]) for n in range(1, len(own))}, dict[int, _Result]()
        try:
            for n, item in enumerate(own):
                if n not in futures or futures[n].cancel():
                    results[n] = work(item)
            return [results[n] if n in results else futures[n].result() for n in range(len(own))]
        except Exception:
            wait([each for each in futures.values() if not each.cancel()])  # they may change the habits
            raise

    def ahead(self, work: Callable[[], object]) -> None:
        """Begins work whose answers are remembered. If it fails, whoever needs them asks again and sees why."""
        self._errands.append(self.submit(work))

    def settle(self) -> None:
        """Drops what was to be done ahead and has not begun, and waits for the rest."""
        wait([each for each in self._errands if not each.cancel()])

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
