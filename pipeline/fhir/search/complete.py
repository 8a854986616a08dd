"""Reads one search, and shows that nothing of it is missing.

A server can end a search early with status 200, as HAPI does at 2,004 results. So the distinct ids must come to the
server's own count. If they do not, the search is repeated, and then split: by its lists, by `_lastUpdated`, and by
clinical date. Where a server gives no count, as Epic and Oracle Health do not, smaller searches must bring no more.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from math import ceil
from statistics import median_high
from typing import NamedTuple

from pipeline.errors import CohortError
from pipeline.fhir.http.reply import Refused
from pipeline.fhir.outcomes import is_sub_resource
from pipeline.fhir.resources import KINDS
from pipeline.fhir.search.query import PATIENT_PARAMETERS, READ, Query, escaped, instant
from pipeline.fhir.search.server import NOTHING, Pages, Server
from pipeline.fhir.search.storage import ResourceSet

PIECE = 850
"""The resources in each piece of a large search. Patients differ, so this leaves room in a page of 1,000."""
# The methods that a receipt can name, beside the counts.
TRUSTED = "last page, trusted"
READ_TWICE = "last page, and no more in pages of another size"
_NO_MORE_IN_PARTS = "last page, and no more in smaller searches"
_SHORT_PAGE = "one page, which is not full"
_ESTIMATED = "last page's total, where counts are estimates"
_WITHHELD = "last page, of what the server does not withhold"

_ATTEMPTS, _MOST_SPLITS = 3, 100
_PIECES_FOR_EACH_THREAD = 4
"""By `_lastUpdated`. Some servers go through the whole search to count each piece, so they are few."""
_TICK = timedelta(milliseconds=1)
_KNOWN_IDS = 25


class Result(NamedTuple):
    resources: ResourceSet
    method: str
    """How it is known to be complete."""


class Incomplete(CohortError):
    """A search whose results cannot be shown to be complete, or only by a read that is past the limit."""


def read_whole(server: Server, query: Query) -> Result:
    if READ in query.lists:
        return Result(server.follow(query).resources, "read by id")
    if "_id" not in query.lists or query.bounds:
        return _read_search(server, query)
    # An id that has come needs no count, so only those that are absent are searched for again.
    resources = server.follow(query).resources
    if not (absent := [id for id in query.lists["_id"] if id not in resources]):
        return Result(resources, "every id that was asked for")
    rest = _read_search(server, query.where("_id", absent))
    resources.update(rest.resources)
    return Result(resources, rest.method)


def _read_search(server: Server, query: Query) -> Result:
    # A count from earlier in the extraction will do, since pages that differ from it are counted again.
    if (expected := server.earlier_size(query) or server.count(query)) is None:
        return _uncounted(server, query)
    server.expected = expected
    with suppress(Refused):
        if result := _in_pieces(server, query, expected):
            return result
    return _counted(server, query, expected)


def may_be_a_cap(count: int) -> bool:
    """Some servers stop counting where they stop sending, and operators choose a round number for that."""
    return count >= 50 and (count % 50 == 0 or count.bit_count() == 1)


# With a count


def _counted(server: Server, query: Query, expected: int) -> Result:
    """Tries again when pages expired or the data changed meanwhile, and splits when that does not help."""
    capabilities = server.capabilities
    if expected == 0 and not capabilities.has_estimates:
        return Result(ResourceSet(), "count")
    for _ in range(_ATTEMPTS):
        pages = server.follow(query)
        resources, before = pages.resources, expected
        is_doubted = capabilities.has_estimates and pages.last_total != expected
        if is_doubted or len(resources) != expected:
            expected = _recount(server, query, expected)
        if len(resources) == expected and not (is_doubted and expected == before):
            return _past_a_cap(server, query, pages) or Result(resources, "count")
        if pages.is_refused or (pages.has_ended and expected == before):
            break
    if result := _explained(server, query, pages, expected):
        return result
    if len(resources) < expected and (parts := _counted_parts(server, query, pages, expected)):
        resources = _union(server, (_counted(server, *part).resources for part in parts))
        if len(resources) == expected or len(resources) == (expected := _recount(server, query, expected)):
            return Result(resources, "count, after splitting")
        if capabilities.has_estimates and resources.includes(pages.resources):  # as a part has shown
            return Result(resources, _ESTIMATED)
    raise _incomplete(server, query, "its own count", f"counted {expected}, received {len(resources)}")


def _recount(server: Server, query: Query, before: int) -> int:
    now = server.count(query)
    return before if now is None else now


def _counted_parts(server: Server, query: Query, pages: Pages, expected: int) -> list[tuple[Query, int]]:
    """The first division that the server heeds. Each part has fewer values, or fewer results."""
    for halves, rest in _divisions(server, query, pages):
        parts = _with_counts(server, halves)
        if parts and rest and sum(count for _, count in parts) < expected:
            parts += _with_counts(server, [rest])
        is_smaller = [count < expected for _, count in parts]
        if parts and (all(is_smaller) or (any(is_smaller) and halves[0].lists != query.lists)):
            return parts
    return []


def _with_counts(server: Server, queries: list[Query]) -> list[tuple[Query, int]]:
    parts = [(query, count) for query in queries if (count := server.count(query, optional=True)) is not None]
    return parts if len(parts) == len(queries) else []


def _past_a_cap(server: Server, query: Query, pages: Pages) -> Result | None:
    """Everything, if a search with a round count brings more in parts than as a whole."""
    size = len(pages.resources)
    for halves, rest in _divisions(server, query, pages) if may_be_a_cap(size) else ():
        counts = [count for _, count in _with_counts(server, halves)]
        if sum(counts) == size and max(counts) < size:
            break
        if sum(counts) > size and not all(
            pages.resources.includes(server.follow(half).resources) for half in halves
        ):
            for part in [*halves, rest] if rest and server.count(rest, optional=True) else halves:
                pages.resources.update(read_whole(server, part).resources)
            return Result(pages.resources, "count, after splitting")
    return None


def _explained(server: Server, query: Query, pages: Pages, counted: int) -> Result | None:
    """The pages as the result, if there is a known reason why they are not as many as were counted."""
    # Whether withholding is acceptable is the site's to say. A sub-resource that is not searched is not counted either.
    if pages.has_ended and not all(map(is_sub_resource, server.withheld)):
        return Result(pages.resources, _WITHHELD)
    if _is_estimate(server, query, pages, counted):
        server.capabilities.has_estimates = True
        return Result(pages.resources, _ESTIMATED)
    return None


def _is_estimate(server: Server, query: Query, pages: Pages, counted: int) -> bool:
    """Tells a count that is an estimate, as Google's is, from a search that was cut short.

    Both end on a page whose total is what was sent. They differ in what smaller searches bring: past a cap, more.
    """
    size = len(pages.resources)
    if not pages.has_ended or pages.last_total != size:
        return False
    is_inexact = server.capabilities.has_estimates or counted < size or _miscounts(server, query, pages)
    if not (is_inexact or _total_changes(server, query, pages)):
        return False
    parts = _read_in_parts(server, query, pages, {})
    if parts is None or parts.bring_more:
        return is_inexact and parts is None
    # Counts of the parts that add up to the whole count are no estimates: results are being held back.
    return is_inexact or sum(server.count(part) or 0 for part in parts.queries) - parts.overlap != counted


def _miscounts(server: Server, query: Query, pages: Pages) -> bool:
    """Whether the server counts too many of a search whose size is known."""
    ids = [entry.id for entry in pages.resources.sample(_KNOWN_IDS)]
    known = Query(query.type).where("_id", map(escaped, ids or [NOTHING]))
    if server.count(known, optional=True) in (None, len(ids)):
        return False
    page = server.attempt(known, {"_count": str(_KNOWN_IDS)}, optional=True)
    return page is not None and len(page.of(query.type)) == len(ids)


def _total_changes(server: Server, query: Query, pages: Pages) -> bool:
    """Whether a page that is not the last has another total than the last."""
    if pages.first_total not in (None, pages.last_total):
        return True
    page = server.attempt(query, {"_count": "1"}, optional=True)
    return bool(page and page.next and page.total not in (None, len(pages.resources)))


# A large search in pieces, which are read side by side. Pages come one after another, and a later page costs HAPI
# about twice as much as a first one.


_Piece = tuple[Query, int | None]
"""With its count, if it was counted."""


def _in_pieces(server: Server, query: Query, expected: int) -> Result | None:
    """None when the search is small, or its pieces do not come to its count."""
    if expected <= PIECE or server.capabilities.has_estimates:
        return None
    resources = ResourceSet(server.folder)

    def read(piece: _Piece) -> int:
        part, count = piece
        of_piece = (server.follow(part) if count is None else _counted(server, part, count)).resources
        resources.update(of_piece)
        return len(of_piece)

    pieces = _pieces_by_patient(query, expected) or _pieces_by_update(server, query, expected)
    if len(pieces) < 2 or max(server.pool.map(read, pieces)) >= expected:  # the count may be capped
        return None
    is_whole = len(resources) == expected or len(resources) == _recount(server, query, expected)
    return Result(resources, "count") if is_whole else None


def _pieces_by_patient(query: Query, expected: int) -> list[_Piece]:
    if (name := next((name for name in query.divisible if name in PATIENT_PARAMETERS), None)) is None:
        return []
    number = min(ceil(expected / PIECE), len(query.lists[name]))
    return [(query.where(name, query.lists[name][n::number]), None) for n in range(number)]


def _pieces_by_update(server: Server, query: Query, expected: int) -> list[_Piece]:
    if expected <= 2 * PIECE or server.capabilities.is_slow or "_lastUpdated" in dict(query.params):
        return []
    largest = max(PIECE, expected // (_PIECES_FOR_EACH_THREAD * server.client.connection.concurrency))

    def first_update(order: str) -> datetime | None:
        entry = server.first_match(query, {"_sort": order, "_elements": "meta"})
        return entry.last_updated if entry else None

    def halved(whole: Query, count: int, start: datetime, end: datetime) -> list[_Piece]:
        """A stretch of time is divided only where the counts of its halves add up to its own."""
        middle = start + (end - start) // _TICK // 2 * _TICK
        if count <= largest or middle <= start:
            return [(whole, count)] if count else []
        earlier, later = whole.updated("lt", middle), whole.updated("ge", middle)
        before, after = server.pool.map(server.count_updates, (earlier, later))
        if before is None or after is None or before + after != count:
            return [(whole, count)]
        halves = (earlier, before, start, middle), (later, after, middle, end)
        return [piece for pieces in server.pool.map(lambda half: halved(*half), halves) for piece in pieces]

    oldest, newest = server.pool.map(first_update, ("_lastUpdated", "-_lastUpdated"))
    return halved(query, expected, oldest, newest + _TICK) if oldest and newest else []


# With no count


def _uncounted(server: Server, query: Query, cut_sizes: tuple[int, ...] = ()) -> Result:
    """`cut_sizes` are those at which the searches that this one is part of were seen to be cut short."""
    for _ in range(_ATTEMPTS):
        pages = server.follow(query, {"_total": "accurate"})
        size, total = len(pages.resources), pages.first_total
        if size == total and size > pages.first_size and not may_be_a_cap(size):
            return Result(pages.resources, "first page's total")
        if size == total or (total is None and pages.has_ended):
            if result := _confirmed(server, query, pages, cut_sizes):
                return result
        elif total is not None and (result := _explained(server, query, pages, total)):
            return result
    if not query.divisible:
        against = "each other" if total is None else "its own count"
        raise _incomplete(server, query, against, f"total {total}, received {size}")
    return _uncounted_parts(server, query.halves(query.divisible[0]), cut_sizes)


def _confirmed(server: Server, query: Query, pages: Pages, cut_sizes: tuple[int, ...]) -> Result | None:
    """For pages with no total but their own size, which a cap or a lost page would not contradict."""
    resources, size = pages.resources, len(pages.resources)
    is_short = size == pages.first_size < server.fullest_page.get(query.type, 0)
    if size == 0 or (is_short and size not in cut_sizes):
        return Result(resources, _SHORT_PAGE)
    if server.settings.trust_paging:
        return Result(resources, TRUSTED)
    # Smaller pages begin at other results, so a server that loses one does not lose the same results again.
    smaller_pages = {"_count": str(max(1, pages.first_size * 2 // 3))}
    parts = _read_in_parts(server, query, pages, smaller_pages)
    if parts is None:
        again = server.follow(query, smaller_pages)
        is_same = again.has_ended and len(again.resources) == size and resources.includes(again.resources)
        return Result(resources, READ_TWICE) if is_same and size not in cut_sizes else None
    if not parts.bring_more:
        return Result(resources, _NO_MORE_IN_PARTS)
    if len(cut_sizes) >= _MOST_SPLITS:
        return None
    result = _uncounted_parts(server, parts.queries, (*cut_sizes, size))
    return result if result.resources.includes(resources) else None


def _uncounted_parts(server: Server, parts: list[Query], cut_sizes: tuple[int, ...]) -> Result:
    resources = _union(server, (_uncounted(server, part, cut_sizes).resources for part in parts))
    return Result(resources, "smaller searches, each to its end")


# Smaller searches


class _Parts(NamedTuple):
    queries: list[Query]
    bring_more: bool
    """Than the search as a whole did."""
    overlap: int
    """How many results came twice."""


def _read_in_parts(server: Server, query: Query, pages: Pages, options: dict[str, str]) -> _Parts | None:
    """None when the search cannot be divided into smaller ones."""
    whole = pages.resources
    for queries, rest in _divisions(server, query, pages) if len(whole) > 1 else ():
        try:
            halves = [server.follow(half, options).resources for half in queries]
        except Refused:
            continue
        together, sizes = _union(server, halves), list(map(len, halves))
        if rest and not (len(together) == len(whole) and whole.includes(together)):
            with suppress(Refused):
                undated = server.follow(rest, options).resources
                if undated and not undated.includes(whole):  # or `:missing` is ignored
                    together.update(undated)
                    queries, sizes = [*queries, rest], [*sizes, len(undated)]
        bring_more = not whole.includes(together)
        if bring_more or max(sizes) < len(together) == len(whole):
            return _Parts(queries, bring_more, sum(sizes) - len(together))
    return None


def _divisions(server: Server, query: Query, pages: Pages) -> Iterator[tuple[list[Query], Query | None]]:
    """Two halves, and the search for whatever falls in neither. The caller checks that the server heeds them."""
    for name in query.divisible:
        yield query.halves(name), None
    dates = {}
    if not server.capabilities.is_slow:
        dates["_lastUpdated"] = [instant(entry.last_updated) for entry in pages.sample if entry.last_updated]
    if split_by := KINDS[query.type].split_by:
        parameter, element = split_by
        form = re.compile(rb'"%b"\s*:\s*"([-+:.0-9TZ]+)"' % element.encode())
        dates[parameter] = [date[1].decode() for entry in pages.sample if (date := form.search(entry.json))]
    for name in filter(dates.get, dates):
        rest = None if name == "_lastUpdated" else query.where(f"{name}:missing", ["true"])
        # The median need not be exact, since the parts together are held against the whole.
        for prefixes in (("lt", "ge"), ("le", "gt")):
            halves = [query.bounded(name, prefix, median_high(dates[name])) for prefix in prefixes]
            if query not in halves:  # as it is where all results share one instant
                yield halves, rest


def _union(server: Server, parts: Iterable[ResourceSet]) -> ResourceSet:
    resources = ResourceSet(server.folder)
    for part in parts:
        resources.update(part)
    return resources


def _incomplete(server: Server, query: Query, against: str, figures: str) -> CohortError:
    return Incomplete(
        f"The server's {query.type} results do not agree with {against}, and splitting the search did "
        "not mend that. Ask its operator whether searches are capped or results withheld, or read from "
        "its $export.",
        [f"GET {server.url(query)}", figures],
    )
