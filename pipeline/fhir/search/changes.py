"""Tells from counts alone that a wide search has not changed.

A write gives a resource a new `lastUpdated`. So the count after a cursor rises with anything new or updated,
and failing that, the whole count falls when a resource is deleted or moved away. The cursor is a stamp that the
server wrote, never a clock's reading. Only a transaction that was still open can land behind it, and there
its effect can cancel a deletion: see `may_count`.
"""

import secrets
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from pipeline.fhir.http.failures import HttpError
from pipeline.fhir.search.cache import SearchCache
from pipeline.fhir.search.query import Query, instant
from pipeline.fhir.search.server import Server

SMALL_SERVER = 20_000
"""Up to this many Patients, counting a whole type costs a server less than counting our batches."""
_SECOND = timedelta(seconds=1)
_HISTORY_PAGE = 200


class Version(NamedTuple):
    id: str
    """Stays the same while a search's results do."""
    cursor: datetime
    """It says nothing of resources written after this: one that came and went leaves no trace in a count."""


class _Watch(msgspec.Struct):
    version: Version
    taken_at: datetime
    edge: datetime
    """One overlap before the cursor. No open transaction can add to what lies before it."""
    counts: tuple[int | None, int | None]
    """Of everything, stamped or not, and of what lies after the edge."""


class Changes:
    """One extraction's view of what has changed. Each question is put to the server once."""

    def __init__(self, server: Server, cache: SearchCache) -> None:
        self.server, self._cache, self._once = server, cache, server.once
        self._overlap = timedelta(minutes=server.settings.overlap_minutes)

    def is_traceable(self, type: str) -> bool:
        """Whether the server stamps this type, counts it, and heeds `_lastUpdated`."""
        return self._cursor(type) is not None

    def version(self, wide: Query) -> Version | None:
        """As of now, or of earlier in this extraction."""
        key = f"watch {self.server.url(wide)}"
        own = self._once(key, lambda: self._unchanged(key, wide) or self._watch(key, wide))
        if own is None or wide.lists or wide.type == "Patient":
            return own
        # Whether a search by patient finds a resource can depend on the Patient being there.
        patients = self.version(Query("Patient"))
        return patients and own._replace(id=own.id + patients.id)

    def keep(self, wide: Query) -> None:
        self._cache.keep(f"watch {self.server.url(wide)}")

    def is_settled(self, newest: datetime, read_at: datetime, overlaps: int = 1) -> bool:
        """Whether every transaction that could land behind this stamp had ended by the time of reading."""
        return newest + overlaps * self._overlap + _SECOND <= read_at

    def may_count(self, type: str, newest: datetime, read_at: datetime, overlaps: int = 1) -> bool:
        """Whether equal counts show that what was read is unchanged, given the newest stamp in it.

        They prove it when that stamp was settled. If it was not, it is read again as soon as that can settle
        it. Until then counts will do, unless something was deleted.
        """
        if self.is_settled(newest, read_at, overlaps):
            return True
        hides_a_write = newest.microsecond == 0 and newest + _SECOND > read_at  # stamps in whole seconds
        if hides_a_write or self.server.began >= read_at + self._overlap:
            return False
        return self._once((type, read_at), lambda: self._has_no_deletion(type, read_at))

    def _has_no_deletion(self, type: str, since: datetime) -> bool:
        options = {"_since": instant(since), "_count": str(_HISTORY_PAGE), "_elements": "id"}
        try:
            page = self.server.page(self.server.client.url(f"{type}/_history", options), optional=True)
        except HttpError:
            return False
        return not page.has_deletion and not page.next

    def _unchanged(self, key: str, wide: Query) -> Version | None:
        watch = self._cache.get(key, _Watch)
        if watch is None or self._counts(wide, watch.edge) != watch.counts:
            return None
        if watch.counts[1] == 0:
            return watch.version
        # Each wider level allows one more overlap, so that it cannot vouch for a narrower one still in doubt.
        overlaps = 2 if wide.lists else 3
        is_quiet = self.server.count_by_stamp(wide.updated("gt", watch.version.cursor)) == 0
        is_sure = is_quiet and self.may_count(wide.type, watch.version.cursor, watch.taken_at, overlaps)
        return watch.version if is_sure else None

    def _watch(self, key: str, wide: Query) -> Version | None:
        cursor = self._cursor(wide.type)
        if cursor is None or not (wide.lists or self.is_small()):
            return None
        edge = cursor - self._overlap
        watch = _Watch(
            Version(secrets.token_hex(8), cursor), self.server.began, edge, self._counts(wide, edge)
        )
        if None in watch.counts:
            return None
        self._cache.put(key, watch)
        return watch.version

    def _counts(self, wide: Query, edge: datetime) -> tuple[int | None, int | None]:
        server = self.server
        if not server.habits.counts_by_stamp:
            return None, None
        whole, recent = server.crew.map(server.size, (wide, wide.updated("gt", edge)))
        return whole, recent

    def is_small(self) -> bool:
        patients = self.server.size(Query("Patient"))
        return patients is not None and patients <= SMALL_SERVER

    def _cursor(self, type: str) -> datetime | None:
        return (
            self._once(type, lambda: self._tried_cursor(type)) if self.server.habits.counts_by_stamp else None
        )

    def _tried_cursor(self, type: str) -> datetime | None:
        """The newest stamp, once `_lastUpdated` has been seen to work on it. An older one is safe too."""
        server, whole = self.server, Query(type)
        newest = server.one(whole, {"_sort": "-_lastUpdated", "_elements": "meta"}) or server.one(whole, {})
        if newest is None or newest.stamp is None:
            return None
        itself, later = whole.where("_id", [newest.id]), newest.stamp + _SECOND
        counts = server.crew.map(
            server.count_by_stamp, (itself.updated(each, later) for each in ("le", "gt"))
        )
        return min(newest.stamp, server.began) if counts == [1, 0] else None
