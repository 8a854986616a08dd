"""Reads a search until its distinct ids are as many as the server counts, in parts if need be."""

import re
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from math import ceil
from typing import NamedTuple

from pipeline.errors import CohortError
from pipeline.fhir.http.failures import HttpError
from pipeline.fhir.resources import KINDS
from pipeline.fhir.search.bundle import Found
from pipeline.fhir.search.paging import Walk, walk
from pipeline.fhir.search.query import OF_PEOPLE, READ, Query, escaped, instant
from pipeline.fhir.search.server import NOTHING, REFUSED, Server
from pipeline.fhir.search.spool import Spooled, keep_latest


def divisions(
    query: Query, sample: Collection[Found], by_stamp: bool
) -> Iterator[tuple[list[Query], Query | None]]:
    """Two halves, and the search for whatever falls in neither. The caller checks that a server heeds them."""
    for name in query.divisible:
        yield query.halves(name), None
    for name, pivot in _pivots(query.type, sample, by_stamp):
        for prefixes in (("lt", "ge"), ("le", "gt")):
            rest = None if name == "_lastUpdated" else query.where(f"{name}:missing", ["true"])
            yield [query.bounded(name, prefix, pivot) for prefix in prefixes], rest


def _pivots(type: str, sample: Collection[Found], by_stamp: bool) -> Iterator[tuple[str, str]]:
    """Median dates. They need not be exact, since the parts together are held against the whole."""
    stamps = sorted(instant(each.stamp) for each in sample if each.stamp and by_stamp)
    if stamps:
        yield "_lastUpdated", stamps[len(stamps) // 2]
    if split_by := KINDS[type].split_by:
        parameter, element = split_by
        form = re.compile(rb'"%b"\s*:\s*"([-+:.0-9TZ]+)"' % element.encode())
        if dates := sorted(date[1].decode() for each in sample if (date := form.search(each.json))):
            yield parameter, dates[len(dates) // 2]


# Divides a large search into pieces that can be read side by side. Pages come one after another, and a later page
# costs HAPI about twice as much as a first one.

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


# Tells a count that is an estimate, as Google's is, from a search that was cut short. Both end on a page whose total
# is what was sent. They differ in what smaller searches bring: past a cap, more.

_KNOWN_IDS = 25


def is_whole_despite(server: Server, query: Query, pages: Walk, counted: int) -> bool:
    """Whether the pages hold every match, although the server counted another number."""
    if not pages.has_ended or pages.totals[1] != len(pages.found):
        return False
    is_inexact = server.habits.estimates or counted < len(pages.found) or _miscounts(server, query, pages)
    if not (is_inexact or _total_changes(server, query, pages)):
        return False
    same = _parts_bring_the_same(server, query, pages, None if is_inexact else counted)
    is_whole = is_inexact if same is None else same
    server.habits.estimates |= is_whole
    return is_whole


def _miscounts(server: Server, query: Query, pages: Walk) -> bool:
    """Whether it counts too many of a search whose size is known."""
    ids = sorted(pages.found)[:_KNOWN_IDS]
    known = Query(query.type).where("_id", map(escaped, ids or [NOTHING]))
    counted = server.count(known, optional=True)
    if counted is None or counted == len(ids):
        return False
    page = server.attempt(known, {"_count": str(_KNOWN_IDS)}, optional=True)
    return page is not None and len(page.found.get(query.type, ())) == len(ids)


def _total_changes(server: Server, query: Query, pages: Walk) -> bool:
    """Whether a page that is not the last has another total than the last."""
    if pages.totals[0] not in (None, pages.totals[1]):
        return True
    page = server.attempt(query, {"_count": "1"}, optional=True)
    return bool(page and page.next and page.total not in (None, len(pages.found)))


def _parts_bring_the_same(server: Server, query: Query, pages: Walk, counted: int | None) -> bool | None:
    """None when the search cannot be divided into smaller ones.

    Counts of the parts that add up to what was `counted` are no estimates: results are being held back.
    """
    if len(pages.found) <= 1:
        return None
    for halves, rest in divisions(query, pages.sample, not server.habits.is_slow):
        try:
            parts = [walk(server, each) for each in halves]
            if rest and not set(pages.found) <= {id for each in parts for id in each.found}:
                halves, parts = [*halves, rest], [*parts, walk(server, rest)]
        except HttpError as error:
            if error.status not in REFUSED:
                raise
            continue
        together = {id for each in parts for id in each.found}
        if together - pages.found.keys():
            return False
        if len(together) == len(pages.found) and all(len(each.found) < len(together) for each in parts):
            twice = sum(len(each.found) for each in parts) - len(together)
            return counted is None or sum(server.count(each) or 0 for each in halves) - twice != counted
    return None


UNCOUNTED = "last page, trusted"

_ATTEMPTS = 3
_ESTIMATED = "last page's total, where counts are estimates"
_WITHHELD = "last page, of what the server does not withhold"

Parts = list[tuple[Query, int]]


class Result(NamedTuple):
    found: dict[str, Spooled]
    expected: int
    method: str


class Incomplete(CohortError):
    """A search whose results cannot be brought to agree with the server's count."""


def read_whole(server: Server, query: Query) -> Result:
    if READ in query.lists:
        found = walk(server, query).found
        return Result(found, len(found), "read by id")
    if (expected := server.count(query)) is None:
        return _uncounted(server, query)
    server.expected = expected
    return _in_pieces(server, query, expected) or _counted(server, query, expected)


def _in_pieces(server: Server, query: Query, expected: int) -> Result | None:
    """None when the search is small, or its pieces do not come to its count."""

    def read(piece: Piece) -> dict[str, Spooled]:
        found = walk(server, piece.query).found
        if piece.counted is None or piece.counted == len(found):
            return found
        return _counted(server, piece.query, piece.counted).found

    try:
        each_found = server.crew.map(read, pieces_of(server, query, expected))
    except HttpError as error:
        if error.status not in REFUSED:
            raise
        return None
    if not each_found or max(map(len, each_found)) >= expected:  # the count itself may be capped
        return None
    found: dict[str, Spooled] = {}
    for each in each_found:
        keep_latest(found, each.values())
    is_whole = len(found) == expected or len(found) == _recount(server, query, expected)
    return Result(found, len(found), "count") if is_whole else None


def _counted(server: Server, query: Query, expected: int) -> Result:
    """Tries again when pages expired or the data changed meanwhile, and splits when that does not help."""
    if expected == 0 and not server.habits.estimates:
        return Result({}, 0, "count")
    for _ in range(_ATTEMPTS):
        pages = walk(server, query)
        if len(pages.found) == expected and not (server.habits.estimates and pages.totals[1] != expected):
            return _past_a_cap(server, query, pages) or Result(pages.found, expected, "count")
        before, expected = expected, _recount(server, query, expected)
        if len(pages.found) == expected != before:
            return Result(pages.found, expected, "count")
        if pages.is_refused or (pages.has_ended and expected == before):
            break
    if result := _explained(server, query, pages, expected):
        return result
    found = pages.found
    if len(found) < expected and (parts := _parts(server, query, expected, pages.sample)):
        found = {}
        for part in parts:
            found |= _counted(server, *part).found
        if len(found) == expected or len(found) == (expected := _recount(server, query, expected)):
            return Result(found, expected, "count, after splitting")
        if server.habits.estimates and found.keys() >= pages.found.keys():  # as one of the parts has shown
            return Result(found, len(found), _ESTIMATED)
    raise _incomplete(server, query, f"counted {expected}, received {len(found)}")


def may_be_a_cap(count: int) -> bool:
    """Some servers stop counting where they stop sending, and operators choose a round number for that."""
    return count >= 50 and (count % 50 == 0 or count.bit_count() == 1)


def _past_a_cap(server: Server, query: Query, pages: Walk) -> Result | None:
    """Everything, if a search with a round count brings more in parts than as a whole."""
    size = len(pages.found)
    for halves, rest in (
        divisions(query, pages.sample, not server.habits.is_slow) if may_be_a_cap(size) else ()
    ):
        counts = [count for _, count in _with_counts(server, halves)]
        if sum(counts) == size and max(counts) < size:
            break
        if sum(counts) > size and any(
            walk(server, each).found.keys() - pages.found.keys() for each in halves
        ):
            parts = [*halves, rest] if rest and server.count(rest, optional=True) else halves
            found = pages.found | {
                id: each for part in parts for id, each in read_whole(server, part).found.items()
            }
            return Result(found, len(found), "count, after splitting")
    return None


def _explained(server: Server, query: Query, pages: Walk, counted: int) -> Result | None:
    """The pages as the result, if there is a known reason why they are not as many as were counted."""
    if server.withheld and pages.has_ended:  # whether that is acceptable is the site's to say
        return Result(pages.found, len(pages.found), _WITHHELD)
    if is_whole_despite(server, query, pages, counted):
        return Result(pages.found, len(pages.found), _ESTIMATED)
    return None


def _recount(server: Server, query: Query, before: int) -> int:
    now = server.count(query)
    return before if now is None else now


def _uncounted(server: Server, query: Query) -> Result:
    """Without `_summary=count`, the total on the first page stands in for it."""
    for _ in range(_ATTEMPTS):
        pages = walk(server, query, with_total=True)
        total = pages.totals[0]
        if total is None and pages.has_ended:
            return _trusted(server, query, pages)
        if len(pages.found) == total:
            return _past_a_cap(server, query, pages) or Result(pages.found, total, "first page's total")
        if total is not None and (result := _explained(server, query, pages, total)):
            return result
    if not query.divisible:
        raise _incomplete(server, query, f"total {total}, received {len(pages.found)}")
    halves = (_uncounted(server, half) for half in query.halves(query.divisible[0]))
    found = {id: each for half in halves for id, each in half.found.items()}
    return Result(found, len(found), "first page's total, after splitting")


def _trusted(server: Server, query: Query, pages: Walk) -> Result:
    if pages.found and not server.settings.trust_paging:
        raise CohortError(
            f"The server does not count its {query.type} results, so a search that it cuts short would go "
            "unnoticed. Read from its $export; or, if its operator confirms that searches have no cap, set "
            "trust_paging = true under [connection.search].",
            [f"GET {server.url(query)}"],
        )
    return Result(pages.found, len(pages.found), UNCOUNTED)


def _parts(server: Server, query: Query, expected: int, sample: Collection[Found]) -> Parts:
    """The first division that the server heeds. Each part has fewer values, or fewer results."""
    for halves, rest in divisions(query, sample, not server.habits.is_slow):
        parts = _with_counts(server, halves)
        if parts and rest and sum(count for _, count in parts) < expected:
            parts += _with_counts(server, [rest])
        is_smaller = [count < expected for _, count in parts]
        if parts and (all(is_smaller) or (any(is_smaller) and halves[0].lists != query.lists)):
            return parts
    return []


def _with_counts(server: Server, queries: list[Query]) -> Parts:
    parts = [(query, count) for query in queries if (count := server.count(query, optional=True)) is not None]
    return parts if len(parts) == len(queries) else []


def _incomplete(server: Server, query: Query, figures: str) -> CohortError:
    return Incomplete(
        f"The server's {query.type} results do not agree with its own count, and splitting the search did "
        "not mend that. Ask its operator whether searches are capped or results withheld, or read from "
        "its $export.",
        [f"GET {server.url(query)}", figures],
    )
