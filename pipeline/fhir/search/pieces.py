"""Reads a large search as several of about a page each, side by side.

Pages come one after another, and a later page costs HAPI about twice as much as a first one.
"""

from datetime import datetime, timedelta
from math import ceil

from pipeline.fhir.http.failures import HttpError
from pipeline.fhir.search.bundle import Found, keep_latest
from pipeline.fhir.search.paging import walk
from pipeline.fhir.search.query import OF_PEOPLE, Query
from pipeline.fhir.search.server import REFUSED, Server

PIECE = 850
"""Resources. Patients differ, so this leaves room in a page of 1,000."""
_TICK = timedelta(milliseconds=1)


def in_pieces(server: Server, query: Query, expected: int) -> dict[str, Found] | None:
    """None unless the search was divided into smaller ones. The caller holds the result against the count."""
    if expected <= PIECE or server.habits.estimates:
        return None
    pieces = _by_patient(query, expected) or _by_stamp(server, query, expected)
    if len(pieces) < 2:
        return None
    try:
        walks = server.crew.map(lambda piece: walk(server, piece).found, pieces)
    except HttpError as error:
        if error.status not in REFUSED:
            raise
        return None
    found: dict[str, Found] = {}
    for each in walks:
        keep_latest(found, each.values())
    return found if max(map(len, walks)) < expected else None  # else the count itself may be capped


def _by_patient(query: Query, expected: int) -> list[Query]:
    name = next((each for each in query.divisible if each in OF_PEOPLE), None)
    if name is None:
        return []
    number = min(ceil(expected / PIECE), len(query.lists[name]))
    return [query.where(name, query.lists[name][n::number]) for n in range(number)]


def _by_stamp(server: Server, query: Query, expected: int) -> list[Query]:
    if (
        expected <= 2 * PIECE
        or server.habits.is_slow
        or any(name == "_lastUpdated" for name, _ in query.bounds)
    ):
        return []

    def stamp(order: str) -> datetime | None:
        found = server.one(query, {"_sort": order, "_elements": "meta"})
        return found.stamp if found else None

    oldest, newest = server.crew.map(stamp, ("_lastUpdated", "-_lastUpdated"))
    return _halved(server, query, expected, oldest, newest + _TICK) if oldest and newest else []


def _halved(server: Server, query: Query, count: int, start: datetime, end: datetime) -> list[Query]:
    """A stretch of time is divided only where the counts of its halves add up to its own."""
    middle = start + (end - start) // _TICK // 2 * _TICK
    if count <= PIECE or middle <= start:
        return [query] * bool(count)
    earlier, later = query.updated("lt", middle), query.updated("ge", middle)
    before, after = server.crew.map(server.count_by_stamp, (earlier, later))
    if before is None or after is None or before + after != count:
        return [query]
    halves = (earlier, before, start, middle), (later, after, middle, end)
    return [
        each for pieces in server.crew.map(lambda half: _halved(server, *half), halves) for each in pieces
    ]
