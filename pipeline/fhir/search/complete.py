"""Reads a search until its distinct ids are as many as the server counts, in parts if need be."""

from collections.abc import Collection
from typing import NamedTuple

from pipeline.errors import CohortError
from pipeline.fhir.http.failures import HttpError
from pipeline.fhir.search.bundle import Found
from pipeline.fhir.search.division import divisions
from pipeline.fhir.search.estimates import is_whole_despite
from pipeline.fhir.search.paging import Walk, walk
from pipeline.fhir.search.pieces import Piece, pieces_of
from pipeline.fhir.search.query import READ, Query
from pipeline.fhir.search.server import REFUSED, Server
from pipeline.fhir.search.spool import Spooled, keep_latest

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
