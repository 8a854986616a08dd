"""Performs planned searches side by side, each from what was kept where that is still right."""

from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from typing import NamedTuple

from pipeline.fhir.http.failures import HttpError
from pipeline.fhir.search.bundle import Found
from pipeline.fhir.search.cache import SearchCache
from pipeline.fhir.search.changes import Changes
from pipeline.fhir.search.complete import UNCOUNTED, Result, read_whole
from pipeline.fhir.search.plan import Task
from pipeline.fhir.search.query import READ, scatter
from pipeline.fhir.search.refresh import refreshed
from pipeline.fhir.search.server import NOT_TAKEN, Server
from pipeline.fhir.source import Receipt
from pipeline.progress import Progress

_IN_FULL = (
    "{}s were read in full: the server does not stamp them, count them exactly, or search by `_lastUpdated`."
)
_TRUSTED = "The server gives no counts, so its paging was trusted."


class Refusal(Exception):
    """The server turned down the form of a search."""

    def __init__(self, task: Task, error: HttpError) -> None:
        self.task, self.error = task, error


class Read(NamedTuple):
    found: dict[str, Found]
    urls: dict[str, str]
    """By id: the search that gave the resource."""
    receipts: list[Receipt]
    notes: set[str]
    withheld: set[str]


class _Done(NamedTuple):
    task: Task
    result: Result
    server: Server
    is_in_full: bool


class Searches(NamedTuple):
    changes: Changes
    cache: SearchCache
    pool: ThreadPoolExecutor
    progress: Progress

    def read(self, tasks: list[Task], afresh: bool) -> Read:
        read = Read({}, {}, [], set(), set())
        for task, result, server, is_in_full in self._perform_all(tasks, afresh):
            url = server.url(task.query)
            for each in (each for each in result.found.values() if each.json):
                known = read.found.get(each.id)
                if not (known and known.stamp and each.stamp and known.stamp > each.stamp):
                    read.found[each.id], read.urls[each.id] = each, url
            figures = result.expected, len(result.found), server.requests, server.bytes
            read.receipts.append(Receipt(result.method, *figures))
            read.withheld.update(server.withheld)
            if result.found:
                read.notes.update([_IN_FULL.format(task.query.type)] * is_in_full)
                read.notes.update([_TRUSTED] * (result.method == UNCOUNTED))
        return read

    def _perform_all(self, tasks: list[Task], afresh: bool) -> list[_Done]:
        """In scattered order, so that threads do not all wait for the counts of one batch."""
        ordered = sorted(tasks, key=lambda task: scatter(str(task.query.params)))
        futures = [self.pool.submit(self._perform, task, afresh) for task in ordered]
        try:
            for finished, future in enumerate(as_completed(futures), 1):
                self.progress(
                    f"Reading {future.result().task.query.type}s from the server",
                    finished,
                    len(futures),
                    "searches",
                )
        except Refusal:
            wait([future for future in futures if not future.cancel()])  # the habits are about to change
            raise
        finally:
            for future in futures:
                future.cancel()
        return [future.result() for future in futures]

    def _perform(self, task: Task, afresh: bool) -> _Done:
        server = self.changes.server.fork()
        is_kept = server.settings.incremental and READ not in task.query.lists
        try:
            result = refreshed(server, task, self.changes, self.cache, afresh) if is_kept else None
            return _Done(task, result or read_whole(server, task.query), server, is_kept and not result)
        except HttpError as error:
            if error.status in NOT_TAKEN:
                raise Refusal(task, error) from None
            raise
