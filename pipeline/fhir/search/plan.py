"""Turns a request into searches that the server takes, and that fit in a URL."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import product
from math import inf
from typing import NamedTuple

from pipeline.fhir.matching import elements_of, matcher
from pipeline.fhir.references import is_identifier
from pipeline.fhir.search.query import PATIENT_PARAMETERS, Query, halve, scatter, token
from pipeline.fhir.search.server import Server
from pipeline.fhir.search.spellings import codes_to_ask
from pipeline.fhir.search.strategy import LEFT_OUT, PATIENT_CRITERIA, Strategies, narrowed, takes_values
from pipeline.fhir.source import Request, Window

Values = dict[str, Collection[str]]
"""By criterion, the values that are asked for."""

FEW_SEARCHES = 4
"""A list of codes that fills more URLs than this costs more than all resources of the patients whom it is asked for."""

_ROOM = 80  # in a URL, for the bounds that a refresh or a split adds
_CHOICE = re.compile(
    r"(abatement|deceased|effective|medication|multipleBirth|occurrence|onset|performed|value)([A-Z]\w+)?"
)
_YEAR_ONE = datetime.min.replace(tzinfo=UTC)
_PERIOD = timedelta(days=64)


class Task(NamedTuple):
    """One planned search."""

    query: Query
    criteria: tuple[str, ...]
    filter_digest: str
    """Of a search that is filtered here: a digest of what is kept."""
    batch: "Task | None"
    """A wider search that many tasks share. It can stand in for them, and while it has not changed, none has."""


class _Filter(NamedTuple):
    keeps: Callable[[bytes], bool] | None = None
    digest: str = ""


class Planner:
    def __init__(self, server: Server, request: Request) -> None:
        self._server, self._request = server, request
        self._strategies = Strategies(server.capabilities, request)

    def tasks(self) -> list[Task]:
        tasks = (task for values in self.values() for task in self._tasks(values))
        return list({self._server.url(task.query): task for task in tasks}.values())

    def values(self) -> list[Values]:
        """Ids and identifiers take different parameters, so each kind is a search of its own."""
        request, criteria = self._request, list[Values]()
        if (codes := request.codes) is not None and takes_values(self._strategies["code"]):
            criteria.append({"code": codes_to_ask(codes)})
        elif codes is not None:  # they are matched here, so they need not be spelt out
            criteria.append({"code": {code for _, code in codes.prefixes | codes.exact}})
        if request.classes is not None:
            forms = {form for code in request.classes for form in (code, code.upper(), code.lower())}
            criteria.append({"class": forms})
        if request.keys is not None:
            criteria.append(_by_kind(request.keys, "id", "identifier"))
        if request.linked_to is not None:
            criteria.append(_by_kind(request.linked_to, "link", "link by identifier"))
        if request.patients is not None:
            in_use = self._server.capabilities.identifier_systems
            unused = (key for key in request.speculative if system_of(request.type, key) not in in_use)
            criteria.append(_by_kind(request.patients.difference(unused), *PATIENT_CRITERIA))
        choices = map(dict, product(*(kinds.items() for kinds in criteria)))
        return [values for values in choices if all(values.values())]

    def criteria(self, with_values: Iterable[str]) -> tuple[str, ...]:
        """These, and those of the request that have no list of values."""
        request, criteria = self._request, list(with_values)
        if request.windows is not None:
            criteria.append("date")
        # A request that neither names nor expects a code only looks at what there is. Epic wants a category then.
        expects_codes = request.expects and request.expects.codes
        if request.type == "Observation" and request.codes is None and not expects_codes:
            criteria.append("category")
        return tuple(criteria)

    def fitted(self, query: Query, longest_url: float = inf) -> list[Query]:
        """Searches that together ask the same, each within the limits."""
        if not query.divisible or self._fits(query, longest_url):
            return [query]
        name = next(iter(self._overlong_lists(query)), query.divisible[0])
        return [part for half in query.halves(name) for part in self.fitted(half, longest_url)]

    def _tasks(self, values: Values) -> Iterator[Task]:
        request, strategies, criteria = self._request, self._strategies, self.criteria(values)
        patients = next((criterion for criterion in PATIENT_CRITERIA if criterion in values), None)
        query = base_query(self._server, request)
        for criterion in sorted(set(criteria) - {patients, "date"}):
            query = narrowed(query, strategies[criterion], values.get(criterion, ()))
        whole = narrowed(query, strategies[patients], values[patients]) if patients else query
        names_patients = patients is not None and takes_values(strategies[patients])
        if all(takes_values(strategies[criterion]) for criterion in values):
            usual = _Filter()
        else:  # a search that names its patients finds nobody else's resources, so only the codes are left
            usual = _filter(replace(request, patients=None, windows=None) if names_patients else request)

        def tasks(query: Query, filter: _Filter = usual, batch: Task | None = None) -> list[Task]:
            parts = self.fitted(replace(query, keeps=filter.keeps))
            return [Task(part, criteria, filter.digest, batch) for part in parts]

        if patients is None or request.windows is None or strategies["date"] == LEFT_OUT:
            yield from tasks(whole)
            return
        yield from tasks(whole.during(None))
        if not names_patients:
            for period, keys in _periods(request.windows).items():
                yield from tasks(whole.during(period), _filter(replace(request, patients=keys, windows=None)))
            return
        windows = {key: request.windows[key] for key in values[patients]}
        for queries, covering, batch_windows in self._batches(query, strategies[patients], windows):
            batch = tasks(covering, _in_time(batch_windows, usual))[0] if covering else None
            for dated in queries:
                yield from tasks(dated, batch=batch)

    def _batches(
        self, query: Query, parameter: str, windows: Mapping[str, Window]
    ) -> Iterator[tuple[list[Query], Query | None, dict[str, Window]]]:
        """For each batch of patients: its searches, one that covers them all, and the patients' windows.

        A server's cost follows the results that it sends, so only neighbours in time share a search.
        """
        spread = timedelta(days=self._server.settings.group_days)

        def covering(group: Collection[str]) -> Query:
            starts, ends = zip(*(windows[key] for key in group), strict=True)
            return narrowed(query, parameter, group).during((min(starts), max(ends)))

        def is_close(group: Collection[str]) -> bool:
            starts = [windows[key][0] for key in group]
            return max(starts) - min(starts) <= spread

        def fits(group: Collection[str]) -> bool:
            return len(group) <= self._longest_list(parameter) and self._is_short(covering(group))

        def position(key: str) -> int:
            """By the window's start in seconds, and within a second as if at random."""
            return int((windows[key][0] - _YEAR_ONE).total_seconds()) << 32 | scatter(key)

        def groups(group: Collection[str], suits: Callable[[Collection[str]], bool]) -> list[Collection[str]]:
            if len(group) == 1 or suits(group):
                return [group]
            return [part for half in halve(group, position) for part in groups(half, suits)]

        for batch in groups(windows.keys(), fits):
            queries, whole = [covering(group) for group in groups(batch, is_close)], covering(batch)
            is_shared = len(queries) > 1 and self._fits(whole)
            yield queries, whole if is_shared else None, {key: windows[key] for key in batch}

    def _longest_list(self, parameter: str) -> float:
        by_setting = self._server.settings.patients_per_search if parameter in PATIENT_PARAMETERS else inf
        return min(self._strategies.longest_list(parameter) or inf, by_setting)

    def _overlong_lists(self, query: Query) -> list[str]:
        return [name for name, values in query.lists.items() if len(values) > self._longest_list(name)]

    def _fits(self, query: Query, longest_url: float = inf) -> bool:
        return not self._overlong_lists(query) and self._is_short(query, longest_url)

    def _is_short(self, query: Query, longest_url: float = inf) -> bool:
        server = self._server
        limit = min(server.settings.max_url_length, server.capabilities.url_length or inf, longest_url)
        return len(server.url(query, query.options(server.settings.page_size))) + _ROOM <= limit


def base_query(server: Server, request: Request) -> Query:
    """The search for the request's type, before any criterion."""
    query, categories = Query(request.type, elements=_elements(request.elements)), server.settings.categories
    if categories and request.type == "Observation":
        return query.where("category", map(token, categories))
    return query


def system_of(type: str, key: str) -> str:
    return f"{type} {key.partition('|')[0]}"


def digest_of(request: Request) -> str:
    codes = request.codes and (request.codes.prefixes | request.codes.exact)
    windows = (request.windows or {}).items()
    criteria = (codes, request.patients, request.keys, request.linked_to, request.classes, windows)
    return hashlib.sha256(ascii([sorted(map(str, values or ())) for values in criteria]).encode()).hexdigest()


def _periods(windows: Mapping[str, Window]) -> dict[Window, frozenset[str]]:
    """Fixed stretches of time, with the patients whose window touches each. They stay the same between nights."""
    keys = defaultdict(set)
    for key, (start, end) in windows.items():
        for number in range((start - _YEAR_ONE) // _PERIOD, (end - _YEAR_ONE) // _PERIOD + 1):
            keys[number].add(key)
    return {(_YEAR_ONE + n * _PERIOD, _YEAR_ONE + (n + 1) * _PERIOD): frozenset(keys[n]) for n in keys}


def _filter(request: Request) -> _Filter:
    matches = matcher(request)
    return _Filter(lambda json: matches(elements_of(json, request.type)), digest_of(request))


def _in_time(windows: Mapping[str, Window], also: _Filter) -> _Filter:
    """Also drops the results of these patients that lie days away from their own windows."""
    timed = Request("", "", patients=frozenset(windows), windows=windows)
    is_named, is_in_time = matcher(replace(timed, windows=None)), matcher(timed)

    def keeps(json: bytes) -> bool:
        elements = elements_of(json, "Observation")
        return (is_in_time(elements) or not is_named(elements)) and (also.keeps is None or also.keeps(json))

    return _Filter(keeps, also.digest + digest_of(timed))


def _by_kind(keys: frozenset[str], by_id: str, by_identifier: str) -> Values:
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
