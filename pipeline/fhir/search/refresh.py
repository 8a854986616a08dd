"""Brings one search up to date, by the cheapest means that gives what a full read would."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from pipeline.fhir.http.failures import TimedOut
from pipeline.fhir.search.cache import SearchCache
from pipeline.fhir.search.changes import Changes, Version
from pipeline.fhir.search.complete import Result, read_whole
from pipeline.fhir.search.plan import Task
from pipeline.fhir.search.query import Query
from pipeline.fhir.search.server import Server
from pipeline.fhir.search.spool import Spooled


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
