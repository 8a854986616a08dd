"""The nightly refresh: tells from counts that a search is as it was, and otherwise fetches what has changed.

A write gives a resource a new `lastUpdated`. So the count after a cursor rises with anything new or updated, and
failing that, the whole count changes when a resource is deleted, is moved to another patient, or has no
`lastUpdated`. The cursor is an instant that the server wrote, never a reading of our clock.

Counts are asked for from the widest level to the narrowest, up to the first that has not changed:

    a whole type                3 counts        on a small server
    a batch's Observations      2 or 3 counts   from its patients' first window to their last
    one search                  2 counts        or 1, for a list of ids that were all found

A transaction that was open during a read can commit later, behind the cursor. Counts notice that, unless it cancels
out a deletion or rewrites a resource that had just been written: see `Refresher._may_count`. Whatever changes
results with no new `lastUpdated` is left to the weekly full read (`pipeline.fhir.source`).
"""

import secrets
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from pipeline.fhir.http.reply import HttpError, TimedOut
from pipeline.fhir.search.complete import Result, read_whole
from pipeline.fhir.search.plan import Task
from pipeline.fhir.search.query import Query, instant
from pipeline.fhir.search.server import Server
from pipeline.fhir.search.storage import ResourceSet, SearchCache

SMALL_SERVER = 20_000
"""Up to this many Patients, counting a whole type costs a server less than counting our batches."""
_SECOND = timedelta(seconds=1)
_HISTORY_PAGE = 200


class Version(NamedTuple):
    """Of the results of a wide search: a whole type, or a batch."""

    id: str
    """Stays the same while they do."""
    cursor: datetime
    """It says nothing of resources written after this: one that came and went leaves no trace in a count."""


class _Counts(msgspec.Struct):
    """What is kept of a wide search."""

    version: Version
    taken_at: datetime
    edge: datetime
    """One overlap before the cursor. No open transaction can add to what lies before it."""
    counts: tuple[int | None, int | None]
    """Of everything, and of what was updated after the edge."""


class _Kept(msgspec.Struct):
    """What is kept of a planned search, beside its resources."""

    read_at: datetime
    versions: list[Version | None]
    """Of the wider searches, from before this one was last checked."""


class Refresher:
    """One extraction's view of what has changed. Each question is put to the server once."""

    def __init__(self, server: Server, cache: SearchCache) -> None:
        self.server, self.cache = server, cache
        self._overlap = timedelta(minutes=server.settings.overlap_minutes)
        self._new_versions: set[str] = set()

    def read(self, fork: Server, task: Task, afresh: bool) -> Result | None:
        """None when the server cannot say what has changed. `afresh` trusts nothing that was kept."""
        query, cache, resources = task.query, self.cache, ResourceSet(fork.folder)
        key = f"{fork.url(query)} {query.elements} {query.filter and query.filter.digest}"
        kept = None if afresh else cache.get(key, _Kept, into=resources)
        newest = resources.newest

        def may_count(kept: _Kept) -> bool:
            return newest is None or self._may_count(query.type, newest, kept.read_at)

        wider = [Query(query.type), task.batch] if task.batch else [Query(query.type)]
        for wide in wider:
            cache.keep(self._key(wide))
        versions: list[Version | None] = []
        for wide in wider:
            versions.append(version := self.version(wide))
            is_covered = version and (newest is None or newest <= version.cursor)
            if kept and is_covered and version in kept.versions and may_count(kept):
                if len(versions) > 1:
                    cache.put(key, _Kept(kept.read_at, versions), resources)
                cache.keep(key)
                return Result(resources, "unchanged, by a wider count")
        if self._cursor(query.type) is None:
            return None
        read_at = self.server.began
        if kept and newest and may_count(kept) and (result := _catch_up(fork, query, resources, newest)):
            read_at = read_at if self._is_settled(newest, kept.read_at) else kept.read_at
        else:
            result = read_whole(fork, query)
        if not fork.withheld and result.resources.all_have_last_updated:
            cache.put(key, _Kept(read_at, versions), result.resources)
        return result

    def version(self, wide: Query) -> Version | None:
        """As of now, or of earlier in this extraction."""
        version = self.server.once(self._key(wide), lambda: self._unchanged(wide) or self._new_version(wide))
        if version is None or wide.lists or wide.type == "Patient":
            return version
        # Whether a search by patient finds a resource can depend on the Patient being there.
        of_patients = self.version(Query("Patient"))
        return of_patients and version._replace(id=version.id + of_patients.id)

    def may_have_changed(self, type: str) -> bool:
        return self.version(Query(type)) is None or not self._new_versions.isdisjoint((type, "Patient"))

    def is_small(self) -> bool:
        patients = self.server.size(Query("Patient"))
        return patients is not None and patients <= SMALL_SERVER

    def _key(self, wide: Query) -> str:
        return f"counts {self.server.url(wide)}"

    def _is_settled(self, newest: datetime, read_at: datetime, overlaps: int = 1) -> bool:
        """Whether every transaction that could land behind `newest` had ended by the time of reading."""
        return newest + overlaps * self._overlap + _SECOND <= read_at

    def _may_count(self, type: str, newest: datetime, read_at: datetime, overlaps: int = 1) -> bool:
        """Whether equal counts show that what was read is unchanged, given the newest `lastUpdated` in it.

        They prove it when that was settled. If it was not, it is read again as soon as that can settle it. Until then
        counts will do, unless something was deleted.
        """
        if self._is_settled(newest, read_at, overlaps):
            return True
        hides_a_write = newest.microsecond == 0 and newest + _SECOND > read_at  # it is in whole seconds
        if hides_a_write or self.server.began >= read_at + self._overlap:
            return False
        return self.server.once((type, read_at), lambda: self._has_no_deletion(type, read_at))

    def _has_no_deletion(self, type: str, since: datetime) -> bool:
        """This is the only use of `_history`, which for a whole day at a hospital is larger than a full run."""
        options = {"_since": instant(since), "_count": str(_HISTORY_PAGE), "_elements": "id"}
        try:
            page = self.server.page(self.server.client.url(f"{type}/_history", options), optional=True)
        except HttpError:
            return False
        return not page.has_deletion and not page.next

    def _unchanged(self, wide: Query) -> Version | None:
        kept = self.cache.get(self._key(wide), _Counts)
        if kept is None or self._counts(wide, kept.edge) != kept.counts:
            return None
        if kept.counts[1] == 0:
            return kept.version
        # Each wider level allows one more overlap, so that it cannot vouch for a narrower one still in doubt.
        overlaps = 2 if wide.lists else 3
        is_quiet = self.server.count_updates(wide.updated("gt", kept.version.cursor)) == 0
        is_sure = is_quiet and self._may_count(wide.type, kept.version.cursor, kept.taken_at, overlaps)
        return kept.version if is_sure else None

    def _new_version(self, wide: Query) -> Version | None:
        cursor = self._cursor(wide.type)
        if cursor is None or not (wide.lists or self.is_small()):
            return None
        version, edge = Version(secrets.token_hex(8), cursor), cursor - self._overlap
        if None in (counts := self._counts(wide, edge)):
            return None
        self.cache.put(self._key(wide), _Counts(version, self.server.began, edge, counts))
        self._new_versions.add(wide.type)
        return version

    def _counts(self, wide: Query, edge: datetime) -> tuple[int | None, int | None]:
        server = self.server
        if not server.capabilities.counts_updates:
            return None, None
        whole, recent = server.pool.map(server.size, (wide, wide.updated("gt", edge)))
        return whole, recent

    def _cursor(self, type: str) -> datetime | None:
        """None unless the server gives this type a `lastUpdated`, and counts by it."""
        if not self.server.capabilities.counts_updates:
            return None
        return self.server.once(("cursor", type), lambda: self._tried_cursor(type))

    def _tried_cursor(self, type: str) -> datetime | None:
        """The newest `lastUpdated`, once a search has been seen to work on it. An older one is safe too."""
        server, whole = self.server, Query(type)
        newest = server.first_match(whole, {"_sort": "-_lastUpdated", "_elements": "meta"})
        newest = newest or server.first_match(whole, {})
        if newest is None or newest.last_updated is None:
            return None
        itself, later = whole.where("_id", [newest.id]), newest.last_updated + _SECOND
        counts = server.pool.map(server.count_updates, (itself.updated(side, later) for side in ("le", "gt")))
        return min(newest.last_updated, server.began) if counts == [1, 0] else None


def _catch_up(server: Server, query: Query, kept: ResourceSet, cursor: datetime) -> Result | None:
    """Fetches from the cursor on. None when older resources have gone, or have appeared."""
    is_full = len(query.lists.get("_id", ())) == len(kept)  # nothing can be added, so one count will do
    if is_full and server.count_updates(query.updated("le", cursor)) == len(kept):
        return Result(kept, "unchanged, by count")
    if (newer := server.count_updates(query.updated("gt", cursor))) is None:
        return None
    if newer == 0 and server.count_updates(query) == len(kept):
        return Result(kept, "unchanged, by count")
    try:
        changed = read_whole(server, query.updated("ge", cursor)).resources
    except TimedOut:
        server.capabilities.is_slow = True
        return None
    resources = ResourceSet(server.folder)
    resources.insert(kept.rows("updated < ?", [cursor.timestamp()]))
    resources.update(changed)
    is_whole = server.count_updates(query) == len(resources)
    return Result(resources, "count, after fetching changes") if is_whole else None
