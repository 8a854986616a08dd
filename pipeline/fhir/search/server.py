"""Requests to a server's search: a page, all pages, a count, a probe. They are tallied for the receipts.

We follow pages ourselves, because FHIR-PYrate 0.2.6 returns the rows that it has so far when a later page fails.
Whether the pages held everything is for `complete` to say.
"""

import re
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from copy import copy
from datetime import UTC, datetime
from heapq import nsmallest
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from pipeline.fhir.http.client import Client
from pipeline.fhir.http.reply import HttpError, Refused
from pipeline.fhir.outcomes import fewest_warnings
from pipeline.fhir.search.bundle import HEADERS, Entry, Page, decode_page, rebase
from pipeline.fhir.search.query import READ, Query, scatter
from pipeline.fhir.search.storage import ResourceSet
from pipeline.fhir.search.strategy import Learned

NOTHING = "fhir-cohort-none"
"""An id, or a value, that nothing has."""
_MOST_IDLE_PAGES = 200
"""Pages in a row that bring nothing new."""
_GONE = (404, 410)
_COUNT = {"_summary": "count", "_total": "accurate"}
_SMALLER_PAGES = (100, 50, 10)
_SAMPLE, _MOST_BASES = 200, 10
_ID = re.compile(r"\w[\w.-]*|[.-]+\w[\w.-]*", re.ASCII)
_Item = TypeVar("_Item")
_Value = TypeVar("_Value")


class Capabilities(msgspec.Struct):
    """What trying has shown of a server. It is kept for a week, and then found out afresh."""

    types: dict[str, Learned] = {}
    refused_options: set[tuple[str, str]] = set()
    page_size: int | None = None
    """The largest `_count` that it takes, where it refused ours; 0 if it takes none."""
    url_length: int | None = None
    bases: set[str] = set()
    """The addresses that the server gives itself."""
    uncounted: set[str] = set()
    """The types for which it answers `_summary=count` with something else."""
    has_estimates: bool = False
    """Its counts are not exact."""
    is_slow: bool = False
    """It takes too long to search by `_lastUpdated`."""

    @property
    def counts_updates(self) -> bool:
        return not (self.is_slow or self.has_estimates)


class Pages(NamedTuple):
    """What following a search from page to page has brought."""

    resources: ResourceSet
    first_size: int
    """The number of results on the first page."""
    first_total: int | None
    """None also where it is only that page's own size, as Epic's is."""
    last_total: int | None
    has_ended: bool
    """False when the pages expired, went round in a loop, or were refused."""
    is_refused: bool
    """The server refuses to page this far, as Medplum does past 10,000 results."""
    sample: list[Entry]
    """Some whole resources, from all over the pages."""


class Server:
    def __init__(self, client: Client) -> None:
        self.client, self.settings, self.capabilities = client, client.connection.search, Capabilities()
        self.pool = ThreadPool(client.connection.concurrency)
        self.folder: Path | None = None
        """Where results lie while they are read. Probes stay in memory, since they are small and may be of anyone."""
        self.fullest_page: dict[str, int] = {}
        """By type, the most results that one page has had in this extraction."""
        self._accepted_options, self._counted_types = set[tuple[str, str]](), set[str]()
        self._answers, self._locks = dict[Hashable, Any](), dict[Hashable, threading.Lock]()
        self._lock = threading.Lock()
        self._start_tally()

    def fork(self, folder: Path) -> "Server":
        """The same server for one planned search, with a tally of its own and its results on disk."""
        other = copy(self)
        other.folder = folder
        other._start_tally()
        return other

    def close(self) -> None:
        self.client.close()
        self.pool.close()

    @property
    def bases(self) -> set[str]:
        return {self.client.base, *self.capabilities.bases}

    def _start_tally(self) -> None:
        self.requests = self.bytes = self.received = self.expected = 0
        self.withheld: tuple[str, ...] = ()
        self.notes: set[str] = set()
        self.clock: datetime | None = None
        """The server's time at its first reply."""

    @property
    def began(self) -> datetime:
        return self.clock or datetime.now(UTC)

    def once(self, key: Hashable, ask: Callable[[], _Value]) -> _Value:
        """The answer to a question that is asked once in an extraction, whichever threads want it."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._answers:
                self._answers[key] = ask()
        answer: _Value = self._answers[key]
        return answer

    def url(self, query: Query, options: Mapping[str, str] = {}) -> str:
        if READ in query.lists:
            return self.client.url(f"{query.type}/{query.lists[READ][0]}")
        return self.client.url(query.type, [*query.params, *options.items()])

    # Pages

    def page(self, url: str, optional: bool = False, read_type: str | None = None) -> Page:
        """What is `optional` is given up sooner: the caller can do without it."""
        reply = self.client.get(url, headers=HEADERS, optional=optional)
        page = decode_page(reply, read_type)
        with self._lock:
            self.requests += 1
            self.bytes += reply.size
            self.clock = self.clock or page.clock
            self.withheld = fewest_warnings([*self.withheld, *page.withheld])
            self.notes.update(page.notes)
            for type, entries in page.entries.items():
                self.received += len(entries)
                self.fullest_page[type] = max(len(entries), self.fullest_page.get(type, 0))
            if page.base and len(self.capabilities.bases) < _MOST_BASES:
                self.capabilities.bases = self.capabilities.bases | {page.base}
        return page

    def first_page(self, query: Query, options: Mapping[str, str], optional: bool = False) -> Page:
        """Options that the server refuses are left out, from then on."""
        if READ in query.lists:
            return self._read_by_id(query, optional)
        usable = self._usable(options)
        try:
            page = self.page(self.url(query, usable), optional)
        except Refused:
            self._find_refused_options(query, usable)
            if self._usable(options) == usable:
                raise
            return self.first_page(query, options, optional)
        self._accepted_options.update(usable.items())
        return page

    def attempt(self, query: Query, options: Mapping[str, str], optional: bool = False) -> Page | None:
        """The first page. None when the server refuses; for what is `optional`, also when it fails."""
        try:
            return self.first_page(query, options, optional)
        except HttpError as error:
            if not (isinstance(error, Refused) or (optional and error.may_pass)):
                raise
            if error.may_pass and "_lastUpdated" in self.url(query, options):
                self.capabilities.is_slow = True
            return None

    def follow(self, query: Query, options: Mapping[str, str] = {}, most: int | None = None) -> Pages:
        """All pages of a search. With `most` it is optional, and ends on the page that brings that many."""
        page_size, optional = min(self.settings.page_size, most or self.settings.page_size), most is not None
        page = first = self.first_page(query, {**query.options(page_size), **options}, optional)
        resources, sample, urls = ResourceSet(self.folder), list[Entry](), {first.url}
        idle_pages, is_refused = 0, False
        while True:
            before, entries = len(resources), page.of(query.type)
            sample = nsmallest(_SAMPLE, sample + entries, lambda entry: scatter(entry.id))
            resources.add(_filtered(entry, query) for entry in entries)
            idle_pages = 0 if len(resources) > before else idle_pages + 1
            if not page.next or (most and len(resources) >= most) or idle_pages > _MOST_IDLE_PAGES:
                break
            if (url := rebase(page.next, self.client.base, page.url, query.type)) in urls:
                break
            urls.add(url)
            try:
                page = self.page(url, optional)
            except HttpError as error:
                is_refused = isinstance(error, Refused) and error.status not in (*_GONE, 403)
                if not (is_refused or error.status in _GONE):
                    raise
                break
        first_size = len(first.of(query.type))
        first_total = None if first.next and first.total == first_size else first.total
        return Pages(resources, first_size, first_total, page.total, not page.next, is_refused, sample)

    # Counts

    def count(self, query: Query, optional: bool = False) -> int | None:
        """None when the server does not count, or refuses the search."""
        page = self.attempt(query, _COUNT, optional) if self._may_count(query.type) else None
        if page is None or not self._may_count(query.type):
            return None
        if self._is_page_size(query, page):
            self.capabilities.uncounted.add(query.type)
            return None
        return page.total

    def size(self, query: Query) -> int | None:
        """A count that the caller can do without. It is asked once in an extraction."""
        return self.once(("size", self.url(query)), lambda: self.count(query, optional=True))

    def earlier_size(self, query: Query) -> int | None:
        """What `size` has said, if it was asked."""
        return self._answers.get(("size", self.url(query)))

    def count_updates(self, query: Query) -> int | None:
        """A count by `_lastUpdated` only saves work, and Blaze walks every match for it. So it may fail."""
        return self.count(query, optional=True) if self.capabilities.counts_updates else None

    def _may_count(self, type: str) -> bool:
        return "_summary" in self._usable(_COUNT) and type not in self.capabilities.uncounted

    def _is_page_size(self, query: Query, page: Page) -> bool:
        """Whether the answer to a count is an ordinary page, whose `total` says no more than its length."""
        sent = len(page.of(query.type))
        if page.total is None:
            return sent > 0
        if page.total > sent:
            self._counted_types.add(query.type)
        elif sent and page.next:
            return True
        elif not self._counted_types and (smallest := self.attempt(query, {"_count": "1"}, optional=True)):
            return smallest.total != page.total if sent else bool(smallest.of(query.type))
        return False

    # Probes: small searches that the caller can do without

    def probe(self, query: Query, most: int) -> list[Entry] | None:
        """The start of a search; None when the server does not answer it."""
        if "_sort" in query.lists and self.capabilities.is_slow:
            return None
        try:
            return [
                one
                for part in query.by_category()
                for one in self.follow(part, most=most).resources.entries()
            ]
        except HttpError as error:
            if isinstance(error, Refused) or error.may_pass:
                return None
            raise

    def first_match(self, query: Query, options: Mapping[str, str]) -> Entry | None:
        page = self.attempt(query, {"_count": "1", **options}, optional=True)
        return next(iter(page.of(query.type)), None) if page else None

    def finds_nothing(self, query: Query) -> bool:
        """Whether a search that should find nothing does so. If not, a parameter is refused or ignored."""
        try:
            page = self.attempt(query, {"_count": "1"})
        except HttpError as error:
            if error.status != 500:  # which is how some servers say that they do not know a parameter
                raise
            return False
        return page is not None and not page.of(query.type)

    def _read_by_id(self, query: Query, optional: bool) -> Page:
        try:
            if _ID.fullmatch(query.lists[READ][0]):
                return self.page(self.url(query), optional, query.type)
        except HttpError as error:
            if error.status not in _GONE:
                raise
        return Page({}, total=0)

    def _usable(self, options: Mapping[str, str]) -> dict[str, str]:
        usable = dict(option for option in options.items() if option not in self.capabilities.refused_options)
        if "_count" in usable and (most := self.capabilities.page_size) is not None:
            usable["_count"] = str(min(int(usable["_count"]), most))
        return dict(option for option in usable.items() if option != ("_count", "0"))

    def _find_refused_options(self, query: Query, options: Mapping[str, str]) -> None:
        """Finds which options are at fault for a refusal, if it is not the search itself."""

        def takes(**option: str) -> bool:
            with suppress(Refused):
                return bool(self.page(self.url(query, option), optional=True))
            return False

        untried = [option for option in options.items() if option not in self._accepted_options]
        for name, value in untried if untried and takes() else ():
            if takes(**{name: value}):
                self._accepted_options.add((name, value))
            elif name == "_count":
                sizes = (size for size in _SMALLER_PAGES if size < int(value) and takes(_count=str(size)))
                self.capabilities.page_size = next(sizes, 0)
            else:
                self.capabilities.refused_options.add((name, value))


def _filtered(entry: Entry, query: Query) -> Entry:
    is_wanted = query.filter is None or query.filter.keeps(entry.json)
    return entry if is_wanted else Entry(entry.id, entry.last_updated, b"")


class ThreadPool:
    """The threads that send one extraction's requests. The client limits how many are under way."""

    def __init__(self, size: int) -> None:
        self._executor, self._prefetches = ThreadPoolExecutor(size), list[Future[Any]]()
        self.submit = self._executor.submit

    def map(self, work: Callable[[_Item], _Value], items: Iterable[_Item]) -> list[_Value]:
        """Side by side. The caller does whatever no thread has begun, so work may call this too."""
        listed = list(items)
        futures = {n: self.submit(work, listed[n]) for n in range(1, len(listed))}
        try:
            done = {n: work(item) for n, item in enumerate(listed) if n not in futures or futures[n].cancel()}
            return [done[n] if n in done else futures[n].result() for n in range(len(listed))]
        except Exception:
            cancel_or_wait(futures.values())  # they may change the capabilities
            raise

    def prefetch(self, work: Callable[[], object]) -> None:
        """Begins work whose answers are remembered. If it fails, whoever needs them asks again and sees why."""
        self._prefetches.append(self.submit(work))

    def end_prefetches(self) -> None:
        cancel_or_wait(self._prefetches)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


def cancel_or_wait(futures: Iterable[Future[Any]]) -> None:
    wait([future for future in futures if not future.cancel()])
