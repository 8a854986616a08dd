"""Divides a large search into pieces that can be read side by side.

Pages come one after another, and a later page costs HAPI about twice as much as a first one.
"""

from datetime import datetime, timedelta
from math import ceil
from typing import NamedTuple

from pipeline.fhir.search.query import OF_PEOPLE, Query
from pipeline.fhir.search.server import Server

PIECE = 850
"""Resources. Patients differ, so this leaves room in a page of 1,000."""
_FOR_EACH_THREAD = 4
"""Pieces by stamp. Some servers go through the whole search to count each of them, so they are few."""
_TICK = timedelta(milliseconds=1)


class Piece(NamedTuple):
    query: Query
    counted: int | None = None


def pieces_of(server: Server, query: Query, expected: int) -> list[Piece]:
    """No piece, or at least two. Whether they bring all that was counted is for the caller to check."""
    if expected <= PIECE or server.habits.estimates:
        return []
    pieces = _by_patient(query, expected) or _by_stamp(server, query, expected)
    return pieces if len(pieces) > 1 else []


def _by_patient(query: Query, expected: int) -> list[Piece]:
    name = next((each for each in query.divisible if each in OF_PEOPLE), None)
    if name is None:
        return []
    number = min(ceil(expected / PIECE), len(query.lists[name]))
    return [Piece(query.where(name, query.lists[name][n::number])) for n in range(number)]


def _by_stamp(server: Server, query: Query, expected: int) -> list[Piece]:
    if expected <= 2 * PIECE or server.habits.is_slow or "_lastUpdated" in dict(query.params):
        return []
    largest = max(PIECE, expected // (_FOR_EACH_THREAD * server.client.connection.concurrency))

    def stamp(order: str) -> datetime | None:
        found = server.one(query, {"_sort": order, "_elements": "meta"})
        return found.stamp if found else None

    def halved(whole: Query, count: int, start: datetime, end: datetime) -> list[Piece]:
        """A stretch of time is divided only where the counts of its halves add up to its own."""
        middle = start + (end - start) // _TICK // 2 * _TICK
        if count <= largest or middle <= start:
            return [Piece(whole, count)] * bool(count)
        earlier, later = whole.updated("lt", middle), whole.updated("ge", middle)
        before, after = server.crew.map(server.count_by_stamp, (earlier, later))
        if before is None or after is None or before + after != count:
            return [Piece(whole, count)]
        halves = (earlier, before, start, middle), (later, after, middle, end)
        return [each for pieces in server.crew.map(lambda half: halved(*half), halves) for each in pieces]

    oldest, newest = server.crew.map(stamp, ("_lastUpdated", "-_lastUpdated"))
    return halved(query, expected, oldest, newest + _TICK) if oldest and newest else []
