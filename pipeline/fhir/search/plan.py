"""Turns a request into searches that fit in a URL, and changes the strategy where the server does not take them."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import product
from math import inf
from typing import NamedTuple

from pipeline.errors import CohortError
from pipeline.fhir.http.reply import Refused
from pipeline.fhir.matching import elements_of, matcher
from pipeline.fhir.references import is_identifier
from pipeline.fhir.search.query import PATIENT_PARAMETERS, Filter, Query, halve, scatter, token
from pipeline.fhir.search.server import NOTHING, Server
from pipeline.fhir.search.spellings import codes_to_ask
from pipeline.fhir.search.strategy import (
    BY_ID,
    BY_IDENTIFIER,
    FOR_IDENTIFIERS,
    LEFT_OUT,
    Learned,
    Strategies,
    narrowed,
    takes_values,
)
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
_SHORT_URL, _SHORTEST_URL = 2000, 200
_MUST_FIND_NOTHING = {
    "link": {"link": (f"Patient/{NOTHING}",)},
    "link:identifier": {"link:identifier": (f"{NOTHING}|{NOTHING}",)},
    "subject:identifier": {"subject:identifier": (f"{NOTHING}|{NOTHING}",)},
    "combo-code": {"patient": (NOTHING,), "combo-code": (NOTHING,)},
    "date": {"patient": (NOTHING,), "date:missing": ("true",)},
}
"""For the strategies that servers often ignore. One that does would send a whole type for each batch."""
_NEEDS_A_PATIENT = (
    "If the server needs a patient in every search, as Epic and Oracle Health do, start from a list or a Group: "
    "set mapping.patients.only or mapping.patients.group in the site file."
)


class Unsearchable(CohortError):
    """The server refuses every form of a search."""


class Task(NamedTuple):
    """One planned search."""

    query: Query
    values: Values
    batch: Query | None = None
    """A wider search that many tasks share. It can stand in for them, and while it has not changed, none has."""


class Planner:
    def __init__(self, server: Server, request: Request) -> None:
        self.server, self.request = server, request
        learned = server.capabilities.types.setdefault(request.type, Learned())
        self.strategies = Strategies(request.type, learned)
        self.for_ids = replace(self.base(None), elements=("id",))

    def base(self, elements: tuple[str, ...] | None) -> Query:
        """The search for these elements of the request's type, before any criterion."""
        query = Query(self.request.type, elements=_with_choices(elements))
        categories = self.server.settings.categories if query.type == "Observation" else ()
        return query.where("category", map(token, categories)) if categories else query

    def tasks(self) -> list[Task]:
        tasks = (task for values in self.values() for task in self._tasks(values))
        return list({self.server.url(task.query): task for task in tasks}.values())

    def values(self) -> list[Values]:
        """One for each combination of ids and identifiers that the request has."""
        request, criteria = self.request, list[Values]()
        if (codes := request.codes) is not None and takes_values(self.strategies["code"]):
            criteria.append({"code": codes_to_ask(codes)})
        elif codes is not None:  # they are matched here, so they need not be spelt out
            criteria.append({"code": {code for _, code in codes.prefixes | codes.exact}})
        if request.classes is not None:
            forms = {form for code in request.classes for form in (code, code.upper(), code.lower())}
            criteria.append({"class": forms})
        in_use = self.strategies.learned.identifier_systems
        unused = {key for key in request.speculative if system_of(key) not in in_use}
        for by_id, keys in (("id", request.keys), ("link", request.linked_to), (BY_ID, request.patients)):
            if keys is not None:
                identifiers = set(filter(is_identifier, keys))
                criteria.append({by_id: keys - identifiers, FOR_IDENTIFIERS[by_id]: identifiers - unused})
        choices = map(dict, product(*(kinds.items() for kinds in criteria)))
        return [values for values in choices if all(values.values())]

    def criteria(self, with_values: Iterable[str]) -> tuple[str, ...]:
        """These, and those of the request that have no list of values."""
        request, criteria = self.request, list(with_values)
        if request.windows is not None:
            criteria.append("date")
        # A request that neither names nor expects a code only looks at what there is. Epic wants a category then.
        expects_codes = request.expects and request.expects.codes
        if request.type == "Observation" and request.codes is None and not expects_codes:
            criteria.append("category")
        return tuple(criteria)

    def fitted(self, query: Query, longest_url: float = inf) -> list[Query]:
        """Searches that together ask the same, each within the limits."""
        overlong = [name for name, values in query.lists.items() if len(values) > self._longest_list(name)]
        if not query.divisible or (not overlong and self.is_short(query, longest_url)):
            return [query]
        halves = query.halves((overlong or query.divisible)[0])
        return [part for half in halves for part in self.fitted(half, longest_url)]

    def is_short(self, query: Query, longest_url: float = inf) -> bool:
        server = self.server
        limit = min(server.settings.max_url_length, server.capabilities.url_length or inf, longest_url)
        return len(server.url(query, query.options(server.settings.page_size))) + _ROOM <= limit

    def _tasks(self, values: Values) -> Iterator[Task]:
        request, strategies, criteria = self.request, self.strategies, self.criteria(values)
        patients = next((criterion for criterion in (BY_ID, BY_IDENTIFIER) if criterion in values), None)
        query = self.base(request.elements)
        for criterion in sorted(set(criteria) - {patients, "date"}):
            query = narrowed(query, strategies[criterion], values.get(criterion, ()))
        names_patients = patients is not None and takes_values(strategies[patients])
        if not all(takes_values(strategies[criterion]) for criterion in values):
            # A search that names its patients finds nobody else's resources, so only the codes are left.
            left = replace(request, patients=None, windows=None) if names_patients else request
            query = _filtered(query, left)
        whole = narrowed(query, strategies[patients], values[patients]) if patients else query
        searches: list[tuple[Query, Query | None]] = [(whole, None)]
        if patients and request.windows is not None and strategies["date"] != LEFT_OUT:
            searches = [(whole.during(None), None)]
            if names_patients:
                windows = {key: request.windows[key] for key in values[patients]}
                searches += self._batches(query, strategies[patients], windows)
            for period, keys in _periods(request.windows).items() if not names_patients else ():
                of_period = replace(request, patients=keys, windows=None)
                searches.append((_filtered(whole.during(period), of_period), None))
        return (Task(part, values, batch) for search, batch in searches for part in self.fitted(search))

    def _batches(
        self, query: Query, parameter: str, windows: Mapping[str, Window]
    ) -> Iterator[tuple[Query, Query | None]]:
        """The searches for these patients, each with the one that covers its whole batch of patients.

        A server's cost follows the results that it sends, so only neighbours in time share a search.
        """
        spread = timedelta(days=self.server.settings.group_days)

        def covering(group: Collection[str]) -> Query:
            starts, ends = zip(*(windows[key] for key in group), strict=True)
            return narrowed(query, parameter, group).during((min(starts), max(ends)))

        def is_close(group: Collection[str]) -> bool:
            starts = [windows[key][0] for key in group]
            return max(starts) - min(starts) <= spread

        def fits(group: Collection[str]) -> bool:
            return len(group) <= self._longest_list(parameter) and self.is_short(covering(group))

        def position(key: str) -> int:
            """By the window's start in seconds, and within a second as if at random."""
            return int((windows[key][0] - _YEAR_ONE).total_seconds()) << 32 | scatter(key)

        def groups(group: Collection[str], suits: Callable[[Collection[str]], bool]) -> list[Collection[str]]:
            if len(group) == 1 or suits(group):
                return [group]
            return [part for half in halve(group, position) for part in groups(half, suits)]

        for batch in groups(windows.keys(), fits):
            queries, whole = [covering(group) for group in groups(batch, is_close)], covering(batch)
            is_shared = len(queries) > 1 and len(self.fitted(whole)) == 1
            shared = _in_time(whole, {key: windows[key] for key in batch}) if is_shared else None
            yield from ((dated, shared) for dated in queries)

    def _longest_list(self, parameter: str) -> float:
        by_setting = self.server.settings.patients_per_search if parameter in PATIENT_PARAMETERS else inf
        return min(self.strategies.longest_list(parameter), by_setting)

    def search_for(
        self, values: Mapping[str, str], window: Window | None, choice: Mapping[str, str] = {}
    ) -> Query:
        """The ids that match one value of each criterion, by the strategies in use but for those in `choice`."""
        query = self.for_ids
        for criterion in self.criteria(values):
            strategy = choice.get(criterion, self.strategies[criterion])
            if strategy == "date":
                query = query.during(window)
            else:
                query = narrowed(query, strategy, [values.get(criterion, "")])
        return query

    # Before a read

    def drop_ignored_strategies(self) -> None:
        criteria = {name for values in self.values() for name in self.criteria(values)}
        for criterion in sorted(criteria):
            if not self.is_heeded(criterion):
                fault = "is refused or ignored" + (" with `:missing`" if criterion == "date" else "")
                self.strategies.change(self.strategies.alternatives([criterion])[0], fault)

    def is_heeded(self, criterion: str) -> bool:
        if (lists := _MUST_FIND_NOTHING.get(self.strategies[criterion])) is None:
            return True
        trial = replace(self.for_ids, lists={**self.for_ids.lists, **lists}).by_category()[0]
        return self.server.once(self.server.url(trial), lambda: self.server.finds_nothing(trial))

    # After a refusal

    def after_refusal(self, task: Task, error: Refused) -> None:
        """Changes whatever made the server refuse this search, or raises."""
        query, capabilities = replace(task.query, elements=None), self.server.capabilities
        least = replace(query, lists={name: values[:1] for name, values in query.lists.items()})
        is_forbidden = error.status == 403  # which is also a firewall's answer to a long URL
        if not (is_forbidden or self._takes(least)):
            return self._change_to_what_is_taken(task, error)
        if not (capabilities.url_length or self.is_short(task.query, _SHORT_URL)):
            capabilities.url_length = _SHORT_URL
            return
        if is_forbidden:
            raise self._refused(task, error)
        for name in query.divisible:
            values, most = query.lists[name], len(query.lists[name])
            while most > 1 and not self._takes(least.where(name, values[:most])):
                most //= 2
            if most < len(values):
                return self.strategies.shorten(name, most, "is refused")
        length = len(self.server.url(task.query))
        if not query.divisible or (capabilities.url_length or length) <= _SHORTEST_URL:
            raise self._refused(task, error)
        capabilities.url_length = min(capabilities.url_length or length, length) * 3 // 4

    def _change_to_what_is_taken(self, task: Task, error: Refused) -> None:
        one = {criterion: min(values) for criterion, values in task.values.items()}
        key = one.get(BY_ID) or one.get(BY_IDENTIFIER, "")
        windows = [None, self.request.windows[key]] if self.request.windows else [None]
        for choice in self.strategies.alternatives(self.criteria(one)):
            if all(self._takes(self.search_for(one, window, choice)) for window in windows):
                return self.strategies.change(choice, "is refused")
        raise self._refused(task, error)

    def _takes(self, query: Query) -> bool:
        return all(self.server.attempt(search, {"_count": "1"}) for search in query.by_category())

    def _refused(self, task: Task, error: Refused) -> CohortError:
        type, hint = self.request.type, f" {_NEEDS_A_PATIENT}" if self.request.is_across_patients else ""
        if error.status == 404:
            return error
        if error.status == 403:
            scope = f"a login by SMART needs system/{type}.read in connection.scope"
            return Refused(f"{error} The search was for {type}s: {scope}.{hint}", error.private, status=403)
        names = ", ".join(dict(task.query.params)) or "type alone"
        return Unsearchable(
            f"The server answered {error.status} to a search for {type}s by {names}, and to every "
            f"other form of it.{hint or ' Read from the $export of a Group.'}",
            error.private,
        )


def system_of(key: str) -> str:
    return key.partition("|")[0]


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


def _filtered(query: Query, request: Request) -> Query:
    matches, type = matcher(request), query.type
    return replace(query, filter=Filter(lambda json: matches(elements_of(json, type)), digest_of(request)))


def _in_time(query: Query, windows: Mapping[str, Window]) -> Query:
    """Also drops the results of these patients that lie days away from their own windows."""
    timed = Request("", "", patients=frozenset(windows), windows=windows)
    is_named, is_in_time = matcher(replace(timed, windows=None)), matcher(timed)
    also = query.filter or Filter(lambda json: True, "")

    def keeps(json: bytes) -> bool:
        elements = elements_of(json, "Observation")
        return (is_in_time(elements) or not is_named(elements)) and also.keeps(json)

    return replace(query, filter=Filter(keeps, also.digest + digest_of(timed)))


def _with_choices(names: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Some servers know a choice element as `value`, others as `valueQuantity`, so both are named.

    For `value` alone the second kind would need every type spelt out, so then nothing is left out.
    """
    choices = [choice for name in names or () if (choice := _CHOICE.fullmatch(name))]
    if names is None or not all(choice[2] for choice in choices):
        return None
    return tuple(sorted({"meta", *names, *(choice[1] for choice in choices)}))
