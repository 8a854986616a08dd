"""Performs planned searches side by side, each from what was kept where that is still right."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, wait
from datetime import datetime
from tempfile import TemporaryFile
from typing import NamedTuple

import msgspec

from pipeline.fhir.http.failures import HttpError, TimedOut
from pipeline.fhir.search.cache import SearchCache
from pipeline.fhir.search.changes import Changes, Version
from pipeline.fhir.search.complete import PIECE, UNCOUNTED, Result, read_whole
from pipeline.fhir.search.plan import Task
from pipeline.fhir.search.query import READ, Query, scatter
from pipeline.fhir.search.server import NOT_TAKEN, Server
from pipeline.fhir.search.spool import Collected, Spool, Spooled
from pipeline.fhir.source import Receipt
from pipeline.progress import Progress


class _Checked(msgspec.Struct):
    read_at: datetime
    versions: list[Version | None]
    """Of the wider searches, from before this one was last checked."""


class _Held(NamedTuple):
    found: dict[str, Spooled]
    read_at: datetime
    versions: list[Version | None]

    @property
    def newest(self) -> datetime | None:
        return max((each.stamp for each in self.found.values() if each.stamp), default=None)

    def is_covered_by(self, version: Version | None) -> bool:
        return (
            version is not None
            and version in self.versions
            and (self.newest or version.cursor) <= version.cursor
        )

    def result(self, method: str) -> Result:
        return Result(self.found, len(self.found), method)


def refreshed(
    server: Server, task: Task, changes: Changes, cache: SearchCache, afresh: bool
) -> Result | None:
    """None when the server cannot say what has changed. `afresh` trusts nothing that was kept."""
    query, key = task.query, f"{server.url(task.query)} {task.query.elements} {task.wanted}"
    held, wider = None if afresh else _held(server, cache, key), [Query(query.type)]
    wider += [task.batch.query] if task.batch else []
    for each in wider:
        changes.keep(each)
    versions: list[Version | None] = []
    for each in wider:
        versions.append(changes.version(each))
        if held and held.is_covered_by(versions[-1]) and _may_count(held, query, changes):
            if len(versions) > 1:
                cache.put(key, _Checked(held.read_at, versions), server.spool.pages(held.found))
            cache.keep(key)
            return held.result("unchanged, by a wider count")
    if not changes.is_traceable(query.type):
        return None
    read_at = changes.server.began
    if not (held and _may_count(held, query, changes) and (result := _caught_up(server, query, held))):
        result = read_whole(server, query)
    elif held.newest and not changes.is_settled(held.newest, held.read_at):
        read_at = held.read_at
    if not server.withheld and all(each.stamp for each in result.found.values()):
        cache.put(key, _Checked(read_at, versions), server.spool.pages(result.found))
    return result


def _held(server: Server, cache: SearchCache, key: str) -> _Held | None:
    found = dict[str, Spooled]()
    checked = cache.get(key, _Checked, lambda page: found.update(server.spool.put(page)))
    return _Held(found, checked.read_at, checked.versions) if checked else None


def _may_count(held: _Held, query: Query, changes: Changes) -> bool:
    newest = held.newest
    return newest is None or changes.may_count(query.type, newest, held.read_at)


def _caught_up(server: Server, query: Query, held: _Held) -> Result | None:
    """Fetches from the newest stamp on. None when older resources have gone, or have appeared."""
    if (cursor := held.newest) is None:
        return None
    older = {id: each for id, each in held.found.items() if each.stamp != cursor}
    is_full = len(query.lists.get("_id", ())) == len(held.found)  # nothing can be added, so one count will do
    if is_full and server.count_by_stamp(query.updated("le", cursor)) == len(held.found):
        return held.result("unchanged, by count")
    if (newer := server.count_by_stamp(query.updated("gt", cursor))) is None:
        return None
    if newer == 0 and server.count_by_stamp(query) == len(held.found):
        return held.result("unchanged, by count")
    try:
        fresh = read_whole(server, query.updated("ge", cursor))
    except TimedOut:
        server.habits.is_slow = True
        return None
    kept = {id: each for id, each in older.items() if id not in fresh.found}
    if server.count_by_stamp(query) != len(kept) + len(fresh.found):
        return None
    return Result(kept | fresh.found, len(kept) + fresh.expected, "count, after fetching changes")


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
