"""Single requests to a server's search: a page, a count, a trial. They are tallied for the receipts."""

import re
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from copy import copy
from datetime import UTC, datetime
from io import BytesIO
from typing import Any, TypeVar

from pipeline.fhir.http.client import Client
from pipeline.fhir.http.failures import HttpError
from pipeline.fhir.search.bundle import HEADERS, Found, Page, decode_page
from pipeline.fhir.search.query import READ, Query
from pipeline.fhir.search.spool import Spool
from pipeline.fhir.search.ways import Habits

# The threads that send one extraction's requests. The client's gate limits how many are under way.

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


_Value = TypeVar("_Value")


class Once:
    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._values: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable, compute: Callable[[], _Value]) -> _Value:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._values:
                self._values[key] = compute()
        value: _Value = self._values[key]
        return value


NOTHING = "fhir-cohort-none"
"""An id, or a value, that nothing has."""
NOT_TAKEN = (400, 404, 405, 413, 414, 422, 431, 501)
"""How servers turn down the form of a search. IIS answers 404 to a long one."""
REFUSED = (*NOT_TAKEN, 403)

_COUNT = {"_summary": "count", "_total": "accurate"}
_SMALLER_PAGES = (100, 50, 10)
_ID = re.compile(r"\w[\w.-]*|[.-]+\w[\w.-]*", re.ASCII)


class Server:
    def __init__(self, client: Client) -> None:
        self.client, self.settings, self.habits = client, client.connection.search, Habits()
        self.crew, self.once = Crew(client.connection.concurrency), Once()
        self.spool = Spool(BytesIO())
        """In memory, since samples are small and may be of anyone. A search that is read whole has its own."""
        self._accepted: set[str] = set()
        self._start_tally()

    def fork(self) -> "Server":
        """The same server, with a tally of its own."""
        other = copy(self)
        other._start_tally()
        return other

    def _start_tally(self) -> None:
        self.requests = self.bytes = self.received = 0
        self.expected: int | None = None
        self.withheld: set[str] = set()
        self._clock: datetime | None = None
        self._lock = threading.Lock()

    @property
    def clock(self) -> datetime | None:
        """The server's time at its first reply."""
        return self._clock

    @property
    def began(self) -> datetime:
        return self._clock or datetime.now(UTC)

    def url(self, query: Query, options: Mapping[str, str] | None = None) -> str:
        if READ in query.lists:
            return self.client.url(f"{query.type}/{query.lists[READ][0]}")
        return self.client.url(query.type, [*query.params, *(options or {}).items()])

    def page(self, url: str, optional: bool = False, single: str | None = None) -> Page:
        reply = self.client.get(url, headers=HEADERS, optional=optional)
        page = decode_page(reply, single)
        with self._lock:
            self.requests += 1
            self.bytes += reply.size
            self.received += sum(map(len, page.found.values()))
            self._clock = self._clock or page.clock
            self.withheld.update(page.withheld[: 10 - len(self.withheld)])
            self.habits.bases.update(filter(None, [page.base] if len(self.habits.bases) < 10 else []))
        return page

    def first(self, query: Query, options: Mapping[str, str], optional: bool = False) -> tuple[str, Page]:
        """The first page and its URL. Options that the server refuses are left out, from then on."""
        if READ in query.lists:
            return self.url(query), self._read(query, optional)
        usable = self._usable(options)
        try:
            page = self.page(self.url(query, usable), optional)
        except HttpError as error:
            if error.status in REFUSED:
                self._try_each(query, usable)
            if self._usable(options) == usable:
                raise
            return self.first(query, options, optional)
        self._accepted.update(f"{name}={value}" for name, value in usable.items())
        return self.url(query, usable), page

    def attempt(self, query: Query, options: Mapping[str, str], optional: bool = False) -> Page | None:
        """None when the server refuses; for what is `optional`, also when it fails."""
        try:
            return self.first(query, options, optional)[1]
        except HttpError as error:
            if error.status not in REFUSED and not (optional and error.may_pass):
                raise
            self.habits.is_slow |= error.may_pass and "_lastUpdated" in self.url(query, options)
            return None

    def count(self, query: Query, optional: bool = False) -> int | None:
        """None when the server does not count, or refuses the search."""
        if "_summary" not in self._usable(_COUNT):
            return None
        page = self.attempt(query, _COUNT, optional)
        return page.total if page and "_summary" in self._usable(_COUNT) else None

    def size(self, query: Query) -> int | None:
        """A count that the caller can do without. It is asked once in an extraction."""
        return self.once(("size", self.url(query)), lambda: self.count(query, optional=True))

    def one(self, query: Query, options: Mapping[str, str]) -> Found | None:
        """The first match, which the caller can do without."""
        page = self.attempt(query, {"_count": "1", **options}, optional=True)
        return next(iter(page.found.get(query.type, ())), None) if page else None

    def count_by_stamp(self, query: Query) -> int | None:
        """A count by `_lastUpdated` only saves work, and Blaze walks every match for it. So it may fail."""
        return self.count(query, optional=True) if self.habits.counts_by_stamp else None

    def heeds(self, query: Query) -> bool:
        """Whether a search that should find nothing does so. That it finds what it should is for a proof."""
        try:
            page = self.attempt(query, {"_count": "1"})
        except HttpError as error:
            if error.status != 500:  # which is how some servers say that they do not know a parameter
                raise
            return False
        return page is not None and query.type not in page.found

    def _read(self, query: Query, optional: bool) -> Page:
        try:
            if _ID.fullmatch(query.lists[READ][0]):
                return self.page(self.url(query), optional, query.type)
        except HttpError as error:
            if error.status not in (404, 410):
                raise
        return Page({}, 0, None, False, None)

    def _usable(self, options: Mapping[str, str]) -> dict[str, str]:
        usable = {name: each for name, each in options.items() if f"{name}={each}" not in self.habits.refused}
        if "_count" in usable and (most := self.habits.page_size) is not None:
            usable["_count"] = str(min(int(usable["_count"]), most))
        return {name: each for name, each in usable.items() if (name, each) != ("_count", "0")}

    def _try_each(self, query: Query, options: Mapping[str, str]) -> None:
        """Finds which options are at fault for a refusal, if it is not the search itself."""

        def takes(**own: str) -> bool:
            try:
                self.page(self.url(query, own), optional=True)
            except HttpError as error:
                if error.status not in REFUSED:
                    raise
                return False
            return True

        unknown = {name: each for name, each in options.items() if f"{name}={each}" not in self._accepted}
        if not unknown or not takes():
            return
        for name, value in unknown.items():
            if takes(**{name: value}):
                self._accepted.add(f"{name}={value}")
            elif name == "_count":
                sizes = (each for each in _SMALLER_PAGES if each < int(value) and takes(_count=str(each)))
                self.habits.page_size = next(sizes, 0)
            else:
                self.habits.refused.add(f"{name}={value}")
