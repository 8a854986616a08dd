"""Turns a request into searches that the server takes, and that fit in a URL."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import product
from typing import NamedTuple

from pipeline.fhir.matching import Criteria, elements_of, matcher
from pipeline.fhir.references import is_identifier
from pipeline.fhir.search.paging import search_options
from pipeline.fhir.search.query import OF_PEOPLE, Query, halve, scatter, token
from pipeline.fhir.search.server import Server
from pipeline.fhir.search.spellings import spellings
from pipeline.fhir.search.ways import LEFT_OUT, Ways, asking, during, takes_values
from pipeline.fhir.source import Request, Window

PEOPLE = ("patient", "patient by identifier")

_ROOM = 80  # in a URL, for the bounds that a refresh or a split adds
_CHOICE = re.compile(
    r"(abatement|deceased|effective|medication|multipleBirth|occurrence|onset|performed|value)([A-Z]\w+)?"
)
_YEAR_ONE = datetime.min.replace(tzinfo=UTC)
_SEASON = timedelta(days=64)


Sieve = tuple[Callable[[bytes], bool] | None, str]
"""Which resources of a search are kept, and a digest of that."""


class Task(NamedTuple):
    query: Query
    batch: "Task | None" = None
    """A wider search that many tasks share. It can stand in for them, and while it has not changed, none has."""
    criteria: tuple[str, ...] = ()
    wanted: str = ""
    """Of a search that is filtered here: a digest of what is kept."""


def asked(request: Request, ways: Ways) -> list[dict[str, Collection[str]]]:
    """The values of each criterion. Ids and identifiers take different parameters, so each is a search of its own."""
    criteria: list[dict[str, Collection[str]]] = []
    if request.codes is not None:
        criteria.append({"code": spellings(request.codes)})
    if request.classes is not None:
        criteria.append(
            {"class": {form for each in request.classes for form in (each, each.upper(), each.lower())}}
        )
    if request.keys is not None:
        criteria.append(_by_kind(request.keys, "id", "identifier"))
    if request.linked_to is not None:
        criteria.append(_by_kind(request.linked_to, "link", "link by identifier"))
    if request.patients is not None:
        unused = (
            key for key in request.speculative if system_of(request.type, key) not in ways.habits.systems
        )
        criteria.append(_by_kind(request.patients.difference(unused), *PEOPLE))
    choices = map(dict, product(*(each.items() for each in criteria)))
    return [each for each in choices if all(each.values())]


def system_of(type: str, key: str) -> str:
    return f"{type} {key.partition('|')[0]}"


def bare(server: Server, request: Request) -> Query:
    """The search for the request's type, before any criterion."""
    query = Query(request.type, elements=_elements(request.elements))
    category = server.settings.observation_category
    return query.where("category", [token(category)]) if category and request.type == "Observation" else query


class Planner:
    def __init__(self, server: Server, request: Request) -> None:
        self._server, self._request, self._ways = server, request, Ways(server.habits, request.type)
        self._longest_url = min(server.settings.max_url_length, server.habits.url_length or 2**31)

    def tasks(self) -> list[Task]:
        tasks = (task for values in asked(self._request, self._ways) for task in self._tasks(values))
        return list({self._server.url(task.query): task for task in tasks}.values())

    def fitted(self, query: Query, longest_url: int | None = None) -> list[Query]:
        if not query.divisible or self._fits(query, longest_url):
            return [query]
        name = next(iter(self._crowded(query)), query.divisible[0])
        return [each for half in query.halves(name) for each in self.fitted(half, longest_url)]

    def _tasks(self, values: dict[str, Collection[str]]) -> Iterator[Task]:
        request, ways = self._request, self._ways
        criteria = (*values, *["date"] * (request.windows is not None))
        query, people = bare(self._server, request), next((each for each in PEOPLE if each in values), None)
        for criterion in sorted(values.keys() - {people}):
            query = asking(query, ways[criterion], values[criterion])
        whole = asking(query, ways[people], values[people]) if people else query
        is_wide = not all(takes_values(ways[each]) for each in values)
        # A search that names its patients finds nobody else's resources, so only the codes are left to filter by.
        wanted = (
            request
            if not people or not takes_values(ways[people])
            else replace(request, patients=None, windows=None)
        )

        sieve = _sieve(wanted) if is_wide else (None, "")

        def tasks(query: Query, batch: Task | None = None, sieve: Sieve = sieve) -> Iterator[Task]:
            keeps, digest = sieve
            return (Task(replace(each, keeps=keeps), batch, criteria, digest) for each in self.fitted(query))

        if people is None or request.windows is None or ways["date"] == LEFT_OUT:
            yield from tasks(whole)
            return
        yield from tasks(during(whole, None))
        if takes_values(ways[people]):
            for dated, both, windows in self._dated(query, ways[people], values[people], request.windows):
                keeps, digest = _in_time(windows, sieve)
                batch = Task(replace(both, keeps=keeps), None, criteria, digest) if both else None
                yield from (task for each in dated for task in tasks(each, batch))
        else:
            for season, keys in _seasons(request.windows).items():
                yield from tasks(
                    during(whole, season), None, _sieve(replace(request, patients=keys, windows=None))
                )

    def _dated(
        self, query: Query, way: str, keys: Collection[str], windows: Mapping[str, Window]
    ) -> Iterator[tuple[list[Query], Query | None, dict[str, Window]]]:
        """For each batch of patients: its searches, one that covers them all, and the patients' windows.

        A server's cost follows the results that it sends, so only neighbours in time share a search.
        """
        spread = timedelta(days=self._server.settings.group_days)

        def covering(group: Collection[str]) -> Query:
            starts, ends = zip(*(windows[key] for key in group), strict=True)
            return during(asking(query, way, group), (min(starts), max(ends)))

        def is_close(group: Collection[str]) -> bool:
            starts = [windows[key][0] for key in group]
            return max(starts) - min(starts) <= spread

        def groups(group: Collection[str], suits: Callable[[Collection[str]], bool]) -> list[Collection[str]]:
            if len(group) == 1 or suits(group):
                return [group]
            halves = halve(group, lambda key: _seconds(windows[key][0]) << 32 | scatter(key))
            return [each for half in halves for each in groups(half, suits)]

        def fits(group: Collection[str]) -> bool:
            return len(group) <= self._most(way) and self._fits(covering(group), only=way)

        for batch in groups(keys, fits):
            queries, whole = [covering(group) for group in groups(batch, is_close)], covering(batch)
            is_shared = len(queries) > 1 and self._fits(whole)
            yield queries, whole if is_shared else None, {key: windows[key] for key in batch}

    def _most(self, parameter: str) -> int:
        return min(
            self._ways.longest(parameter) or 2**31,
            self._server.settings.patients_per_search if parameter in OF_PEOPLE else 2**31,
        )

    def _crowded(self, query: Query) -> list[str]:
        return [name for name, values in query.lists.items() if len(values) > self._most(name)]

    def _fits(self, query: Query, longest_url: int | None = None, only: str | None = None) -> bool:
        """With `only`, other lists that are too long are left for the caller to divide."""
        if any(only in (None, name) for name in self._crowded(query)):
            return False
        url = self._server.url(query, search_options(query, self._server.settings.page_size))
        return len(url) + _ROOM <= min(self._longest_url, longest_url or 2**31)


def _seasons(windows: Mapping[str, Window]) -> dict[Window, frozenset[str]]:
    """Fixed stretches of time, with the patients whose window touches each. They stay the same between nights."""
    keys = defaultdict(set)
    for key, (start, end) in windows.items():
        for number in range((start - _YEAR_ONE) // _SEASON, (end - _YEAR_ONE) // _SEASON + 1):
            keys[number].add(key)
    return {(_YEAR_ONE + n * _SEASON, _YEAR_ONE + (n + 1) * _SEASON): frozenset(keys[n]) for n in keys}


def _sieve(request: Request) -> Sieve:
    matches = matcher(Criteria.of(request))
    return lambda json: matches(elements_of(json, request.type)), digest_of(request)


def _in_time(windows: Mapping[str, Window], sieve: Sieve) -> Sieve:
    """Also drops the results of these patients that lie days away from their own windows."""
    timed = Request("", "", patients=frozenset(windows), windows=windows)
    is_named, is_in_time = (matcher(Criteria.of(each)) for each in (replace(timed, windows=None), timed))
    also, digest = sieve

    def keeps(json: bytes) -> bool:
        elements = elements_of(json, "Observation")
        return (is_in_time(elements) or not is_named(elements)) and (also is None or also(json))

    return keeps, digest + digest_of(timed)


def digest_of(request: Request) -> str:
    codes = request.codes and (request.codes.prefixes | request.codes.exact)
    sets = (
        codes,
        request.patients,
        request.keys,
        request.linked_to,
        request.classes,
        (request.windows or {}).items(),
    )
    return hashlib.sha256(ascii([sorted(map(str, each or ())) for each in sets]).encode()).hexdigest()


def _by_kind(keys: frozenset[str], by_id: str, by_identifier: str) -> dict[str, Collection[str]]:
    identifiers = frozenset(filter(is_identifier, keys))
    return {by_id: keys - identifiers, by_identifier: identifiers}


def _elements(names: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Some servers know a choice element as `value`, others as `valueQuantity`, so both are named.

    For `value` alone the second kind would need every type spelt out, so then nothing is left out.
    """
    choices = [choice for name in names or () if (choice := _CHOICE.fullmatch(name))]
    if names is None or not all(choice[2] for choice in choices):
        return None
    return tuple(sorted({"meta", *names, *(choice[1] for choice in choices)}))


def _seconds(moment: datetime) -> int:
    return int((moment - _YEAR_ONE).total_seconds())
