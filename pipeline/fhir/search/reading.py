"""Performs planned searches side by side, each from what was kept where that is still right."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, wait
from tempfile import TemporaryFile
from typing import NamedTuple

import msgspec

from pipeline.fhir.http.failures import HttpError
from pipeline.fhir.search.cache import SearchCache
from pipeline.fhir.search.changes import Changes
from pipeline.fhir.search.complete import UNCOUNTED, read_whole
from pipeline.fhir.search.pieces import PIECE
from pipeline.fhir.search.plan import Task
from pipeline.fhir.search.query import READ, Query, scatter
from pipeline.fhir.search.refresh import refreshed
from pipeline.fhir.search.server import NOT_TAKEN, Server
from pipeline.fhir.search.spool import Collected, Spool
from pipeline.fhir.source import Receipt
from pipeline.progress import Progress

JOINED_PER_SEARCH = 250
"""The most results that a joined batch may hold for each search that it saves. On HAPI, a search by date and its count
cost as much as sending 60 to 180 results, and part of what the batch holds is needed anyway."""
_SECONDS_BETWEEN_REPORTS = 0.25
_IN_FULL = (
    "{}s were read in full: the server does not stamp them, count them exactly, or search by `_lastUpdated`."
)
_TRUSTED = "The server gives no counts, so its paging was trusted."


class Refusal(Exception):
    """The server turned down the form of a search."""

    def __init__(self, task: Task, error: HttpError) -> None:
        self.task, self.error = task, error


class Read(NamedTuple):
    """How some searches went."""

    receipts: list[Receipt]
    notes: set[str]
    withheld: set[str]


class _Choice(msgspec.Struct):
    is_joined: bool


class Searches(NamedTuple):
    changes: Changes
    cache: SearchCache
    progress: Progress
    may_keep: Callable[[Query], bool]
    """Whether a search's results may stay on disk."""
    found: Collected
    """What the last read brought."""

    def joined(self, tasks: list[Task]) -> list[Task]:
        """The searches of a batch become one, where all that it holds costs the server less than they do."""
        server, batches = self.changes.server, defaultdict[str, list[Task]](list)
        for task in tasks:
            batches[server.url((task.batch or task).query)].append(task)
        return [each for own in server.crew.map(self._join, batches.values()) for each in own]

    def _join(self, tasks: list[Task]) -> list[Task]:
        """The choice is kept, so that later nights ask for the searches that they hold."""
        server, batch = self.changes.server, tasks[0].batch
        if batch is None:
            return tasks
        key, is_kept = f"choice {server.url(batch.query)}", server.settings.incremental
        if not (is_kept and (choice := self.cache.get(key, _Choice))):
            size = server.size(batch.query)
            choice = _Choice(size is not None and size <= JOINED_PER_SEARCH * (len(tasks) - 1))
        if is_kept:
            self.cache.put(key, choice)
        return [batch] if choice.is_joined else tasks

    def read(self, tasks: list[Task], afresh: bool) -> Read:
        self.found.clear()
        read = Read([], set(), set())
        for receipts, notes, withheld in self._perform_all(tasks, afresh):
            read.receipts.extend(receipts)
            read.notes.update(notes)
            read.withheld.update(withheld)
        return read

    def _perform_all(self, tasks: list[Task], afresh: bool) -> list[Read]:
        """In scattered order, so that threads do not all wait for the counts of one batch."""
        ordered, server = sorted(tasks, key=lambda task: scatter(str(task.query.params))), self.changes.server
        forks = [server.fork() for _ in ordered]
        futures = [
            server.crew.submit(self._perform, *each, afresh) for each in zip(forks, ordered, strict=True)
        ]
        try:
            waiting = set(futures)
            while waiting:
                self._report(ordered[0].query.type, forks, len(futures) - len(waiting))
                done, waiting = wait(waiting, _SECONDS_BETWEEN_REPORTS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
        except Exception:  # those under way would add to the next read, and after a refusal the habits change
            wait([future for future in futures if not future.cancel()])
            raise
        finally:
            for future in futures:
                future.cancel()
        return [future.result() for future in futures]

    def _report(self, type: str, forks: list[Server], finished: int) -> None:
        what, total = f"Reading {type}s from the server", forks[0].expected
        if len(forks) > 1:
            self.progress(what, finished, len(forks), "searches")
        elif total and total > PIECE:  # a log is no place for a small count
            self.progress(what, min(forks[0].received, total), total, "resources")
        else:
            self.progress(what)

    def _perform(self, server: Server, task: Task, afresh: bool) -> Read:
        is_kept = server.settings.incremental and READ not in task.query.lists and self.may_keep(task.query)
        with TemporaryFile(dir=self.cache.folder) as file:
            server.spool = Spool(file)
            try:
                kept = refreshed(server, task, self.changes, self.cache, afresh) if is_kept else None
                result = kept or read_whole(server, task.query)
            except HttpError as error:
                if error.status in NOT_TAKEN:
                    raise Refusal(task, error) from None
                raise
            self.found.add(server.spool.pages(result.found), f"GET {server.url(task.query)}")
        notes = set()
        if result.found and is_kept and not kept:
            notes.add(_IN_FULL.format(task.query.type))
        if result.found and result.method == UNCOUNTED:
            notes.add(_TRUSTED)
        receipt = Receipt(result.method, result.expected, len(result.found), server.requests, server.bytes)
        return Read([receipt], notes, server.withheld)
