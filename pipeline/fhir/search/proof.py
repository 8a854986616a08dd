"""Tries a request's searches on resources that are known to match, and changes the strategy where they fail.

One resource of each shape is searched for on its own. Each list is tried at its full length, with a known match at its
start and at its end. And `date:missing=false` must find a result that has a date.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from msgspec import defstruct, field

from pipeline.errors import CohortError
from pipeline.fhir.http.reply import Refused
from pipeline.fhir.references import Identifier, Reference, base_of, form_of, is_identifier, key_of
from pipeline.fhir.resources import KINDS, elements, observation, patient
from pipeline.fhir.rows.malformed import Malformed, decode
from pipeline.fhir.search.bundle import Entry
from pipeline.fhir.search.plan import Planner, Task, system_of
from pipeline.fhir.search.query import READ, Query, escaped, parameter_name
from pipeline.fhir.search.spellings import codes_to_ask, is_foreseen
from pipeline.fhir.search.strategy import (
    BY_ID,
    BY_IDENTIFIER,
    FOR_IDENTIFIERS,
    LEFT_OUT,
    narrowed,
    takes_values,
    written,
)
from pipeline.fhir.source import Request, Resource, Window
from pipeline.study.codes import CodeSet
from pipeline.study.dates import parse_moment

_MOST_TO_LOOK_THROUGH = 1000
_TRIES_OF_A_SHAPE = 5
ELEMENTS = (
    *("class", "code", "component", "identifier", "link"),
    *("effectiveDateTime", "effectiveInstant", "effectivePeriod"),
)
"""All that is read of a known resource, beside its type's patient element."""
_ANY_ZONE = timedelta(hours=14)
_IN_A_PANEL = "those in a panel's components"


class KnownResource(NamedTuple):
    """One that is known to be on the server, as the search that must find it."""

    id: str
    last_updated: datetime | None
    values: dict[str, str]
    """By criterion of the request: a value that this resource is known to match."""
    window: Window | None
    """When it happened, for a request that has windows; None if it has no date."""
    shape: tuple[object, ...]
    """How its elements are written. A search that finds one resource of a shape finds the others."""
    described: str
    """That shape, in words that can follow "misses"."""
    is_needed: bool
    """It meets the request. Any other only shows how searches behave."""
    base: str | None
    """Of an absolute reference to its patient."""
    diagnoses: tuple[str, ...]
    """Its codes in the systems that the request has prefixes of."""


class Prover:
    """Works on one request. A method that returns True has changed how the server is asked: plan and read again."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._server, self._request = planner, planner.server, planner.request
        self._strategies, self._learned = planner.strategies, planner.strategies.learned

    def prove(
        self, tasks: list[Task], answered: list[KnownResource], others: list[KnownResource], has_all: bool
    ) -> tuple[bool, KnownResource | None]:
        """Whether anything had to change, and else a needed resource that the answer lacks for no known reason.

        `answered` are some that the tasks found, and `others` are those that only the audit did. With `has_all`, the
        answer is known to hold every id that was asked for.
        """
        others = sorted(others, key=lambda known: not known.is_needed)
        if self._asks_for_more(others):
            return True, None
        working = {known.shape: known for known in answered if known.is_needed}
        missed, tries = None, Counter[object]()
        for known in others:
            kind = known.shape, known.is_needed
            if tries[kind] >= _TRIES_OF_A_SHAPE or (known.shape in working and not known.is_needed):
                continue
            is_found = self._finds(known)
            if is_found is False:
                return True, None
            tries[kind] += _TRIES_OF_A_SHAPE if is_found else 1
            if is_found:
                working.setdefault(known.shape, known)
                missed = missed or (known if known.is_needed else None)
        if self._distrusts_missing(working.values()):
            return True, None
        return not has_all and self._shortens_lists(tasks, working.values()), missed

    def widen(self, known: KnownResource) -> None:
        """For a resource that a search of its own finds, and the planned ones do not."""
        choices = self._strategies.alternatives(self._planner.criteria(known.values))
        if not choices:
            raise self._unfindable(known)
        self._strategies.change(choices[0], "finds a resource on its own, but not among others")

    def _asks_for_more(self, resources: Iterable[KnownResource]) -> bool:
        """Changes what is asked for, if that lacks a resource's value, or values that are written like it."""
        strategies, in_use = self._strategies, self._learned.identifier_systems
        asked = {name: values[name] for values in self._planner.values() for name in values}
        unasked = set(map(system_of, self._request.speculative)) - in_use
        may_widen = (
            self._learned.may_take_precautions and "code" in asked and takes_values(strategies["code"])
        )
        for known in resources:
            if (key := known.values.get(BY_IDENTIFIER)) and system_of(key) in unasked:
                in_use.add(system_of(key))
                self._planner.drop_ignored_strategies()
                return True
            for criterion, value in known.values.items() if known.is_needed else ():
                if takes_values(strategies[criterion]) and value not in asked.get(criterion, ()):
                    strategies.change({criterion: LEFT_OUT}, "is exact, and a value is not spelt as foreseen")
                    return True
            codes = known.diagnoses if may_widen else ()
            if not all(code in asked["code"] or is_foreseen(code) for code in codes):
                fault = "is exact, and this hospital spells codes in ways that cannot be foreseen"
                strategies.change({"code": LEFT_OUT}, fault, is_precaution=True)
                return True
        return False

    def _finds(self, known: KnownResource) -> bool | None:
        """True if the strategies in use find it, False if others do and are now in use, None if it shows nothing."""
        if not (known.is_needed or self._learned.may_take_precautions) or not self._is_asked(known):
            return None
        if self._is_found(self._planner.search_for(known.values, known.window), known):
            return True
        if self._has_changed(known) or self._lacks_patient(known):
            return None
        for choice in self._strategies.alternatives(self._planner.criteria(known.values)):
            if self._is_found(self._planner.search_for(known.values, known.window, choice), known):
                self._strategies.change(choice, f"misses {known.described}", not known.is_needed)
                return False
        if known.is_needed:
            raise self._unfindable(known)
        return None

    def _distrusts_missing(self, findable: Iterable[KnownResource]) -> bool:
        """That `date:missing=true` finds nothing means nothing, unless `false` finds a result that has a date."""
        dated = next((known for known in findable if known.window), None)
        if dated is None or self._strategies["date"] == LEFT_OUT or not self._learned.may_take_precautions:
            return False
        query = self._planner.search_for(dated.values, None, {"date": LEFT_OUT}).where(
            "date:missing", ["false"]
        )
        if self._server.once(("date:missing", query.type), lambda: self._is_found(query, dated)):
            return False
        self._strategies.change({"date": LEFT_OUT}, "finds nothing with `:missing`", is_precaution=True)
        return True

    def _shortens_lists(self, tasks: Collection[Task], findable: Iterable[KnownResource]) -> bool:
        trials: dict[str, tuple[KnownResource, str, tuple[str, ...]]] = {}
        for known in findable:
            for criterion, value in known.values.items():
                parameter = self._strategies[criterion]
                longest = max((task.query.lists.get(parameter, ()) for task in tasks), key=len, default=())
                if takes_values(parameter) and len(longest) > 1:
                    trials.setdefault(parameter, (known, written(parameter, value), longest))
        limits = self._server.pool.map(lambda parameter: self._limit(parameter, *trials[parameter]), trials)
        for parameter, limit in zip(trials, limits, strict=True):
            if limit:
                self._strategies.shorten(parameter, limit, "does not find every match")
        return any(limits)

    def _limit(self, parameter: str, known: KnownResource, match: str, values: tuple[str, ...]) -> int | None:
        """The longest list that finds a match at its start and at its end; None if it is as long as `values`."""
        alone = self._planner.search_for(known.values, known.window)
        others = [value for value in values if value != match]

        def works(listed: list[str]) -> bool:
            query = replace(alone, lists={**alone.lists, parameter: tuple(listed)})
            return self._is_found(query, known, if_refused=True)

        most = len(values)
        while most > 1 and not all(
            self._server.pool.map(works, ([*others[: most - 1], match], [match, *others[: most - 1]]))
        ):
            most //= 2
        return most if 1 < most < len(values) or (most == 1 and works([match])) else None

    def _is_asked(self, known: KnownResource) -> bool:
        """Whether the request makes any search of this kind."""
        key = known.values.get(BY_IDENTIFIER)
        return any(
            key is None or system_of(key) in map(system_of, values[BY_IDENTIFIER])
            for values in self._planner.values()
            if values.keys() == known.values.keys()
        )

    def _is_found(self, query: Query, known: KnownResource, if_refused: bool = False) -> bool:
        """`_id` keeps the search small, where it works. A search too long to look through shows no fault."""
        if not query.lists.keys() & {"_id", READ} and self._finds_by_id(known):
            query = query.where("_id", [escaped(known.id)])
        with suppress(Refused):
            results = (self._server.follow(part, most=_MOST_TO_LOOK_THROUGH) for part in query.by_category())
            return any(known.id in pages.resources or not pages.has_ended for pages in results)
        return if_refused

    def _finds_by_id(self, known: KnownResource) -> bool:
        key = "_id", self._request.type
        return self._server.once(key, lambda: self._with_id(self._planner.for_ids, known.id) is not None)

    def _with_id(self, query: Query, id: str, strategy: str = "_id") -> Entry | None:
        searches = narrowed(query, strategy, [id]).by_category()
        pages = filter(None, (self._server.attempt(search, {"_count": "10"}) for search in searches))
        return next((entry for page in pages for entry in page.of(query.type) if entry.id == id), None)

    def _has_changed(self, known: KnownResource) -> bool:
        """It was changed or deleted since it was seen."""
        if "id" in known.values or not self._finds_by_id(known):
            return False
        now = self._with_id(self._planner.for_ids, known.id)
        return now is None or now.last_updated != known.last_updated

    def _lacks_patient(self, known: KnownResource) -> bool:
        """HAPI does not index a reference that dangles. No study can use such a patient."""
        id = known.values.get(BY_ID) or known.values.get("link")
        return id is not None and not any(self._with_id(Query("Patient"), id, by) for by in ("_id", READ))

    def _unfindable(self, known: KnownResource) -> CohortError:
        type = self._request.type
        parameters = filter(None, (self._strategies[name] for name in self._planner.criteria(known.values)))
        names = ", ".join(f"`{parameter_name(type, parameter)}`" for parameter in parameters)
        return CohortError(
            f"The server holds {type}s that the study needs, and its search by {names or 'type'} misses "
            f"{known.described}. No other search that it allows finds them. Read from its $export, or ask its "
            "operator to reindex.",
            [f"{type}/{known.id}"],
        )


# From a resource to the searches that must find it


class _Match(NamedTuple):
    """What a resource has for one criterion."""

    criterion: str
    value: str
    is_wanted: bool
    shape: object = None
    oddity: str | None = None
    """What is unusual in its shape, in words."""


class _Searchable(observation.Observation):
    """Every element, of any type, that a search can be by."""

    class_: elements.Coding | None = field(default=None, name="class")
    identifier: tuple[Identifier, ...] = ()
    link: tuple[patient.Link, ...] = ()


def known_from(entry: Entry, request: Request) -> Iterator[KnownResource]:
    """One for each key by which the request could find it. None if it is malformed, or lacks what is asked about."""
    try:
        resource = decode(Resource(entry.id, entry.json, ""), _struct(KINDS[request.type].patient))
        window, is_in_time = _time(resource, request)
    except (Malformed, ValueError):
        return
    period = resource.effectivePeriod
    date_shape = window is None, bool(resource.effectiveInstant), bool(period.start), bool(period.end)
    systems = {system for system, _ in request.codes.prefixes} if request.codes else ()
    for asked in product(*_matches(entry.id, resource, request)):
        yield KnownResource(
            entry.id,
            entry.last_updated,
            {match.criterion: match.value for match in asked},
            window,
            (*(match.shape for match in asked), date_shape if request.windows else None),
            next((match.oddity for match in asked if match.oddity), "some that match"),
            is_in_time and all(match.is_wanted for match in asked),
            base_of(resource.subject) if request.patients is not None else None,
            tuple(code for system, code in resource.code.tokens if (system or "") in systems),
        )


@cache
def _struct(patient_element: str | None) -> Any:
    """Its `subject` is read from this element."""
    subject: Any = ("subject", Reference | None, field(default=None, name=patient_element))
    return defstruct("Searchable", [subject], bases=(_Searchable,))


def _matches(id: str, resource: _Searchable, request: Request) -> Iterator[list[_Match]]:
    """For each criterion of the request, what the resource could be found by."""
    if request.patients is not None:
        yield _by_references(BY_ID, request.patients, [resource.subject])
    if request.codes is not None:
        yield _by_codes(resource, request.codes)[:1]
    if request.classes is not None:
        code, classes = resource.class_ and resource.class_.code, map(str.upper, request.classes)
        yield [_Match("class", code, code.upper() in classes)] if code else []
    if request.keys is not None:
        keys = elements.Identified(identifier=resource.identifier).keys(id)
        yield [_by_key("id", key, request.keys, None) for key in keys]
    if request.linked_to is not None:
        yield _by_references("link", request.linked_to, [link.other for link in resource.link])


def _by_codes(resource: _Searchable, codes: CodeSet) -> list[_Match]:
    """A code that the request wants goes first, and of others a component's, since those are missed more often."""
    at_top = [_Match("code", code, codes.matches(system, code)) for system, code in resource.code.tokens]
    in_components = [
        _Match("code", code, codes.matches(system, code), "component", _IN_A_PANEL)
        for component in resource.component
        for system, code in component.code.tokens
    ]
    if any(match.is_wanted for match in in_components):  # then a panel that is asked for is wanted too
        at_top = [match._replace(is_wanted=match.value in codes_to_ask(codes)) for match in at_top]
    return [match for match in (*at_top, *in_components) if match.is_wanted] or in_components or at_top


def _by_references(by_id: str, wanted: frozenset[str], references: list[Reference | None]) -> list[_Match]:
    return [_by_key(by_id, key, wanted, named) for named in references if (key := key_of(named, "Patient"))]


def _by_key(by_id: str, key: str, wanted: frozenset[str], named: Reference | None) -> _Match:
    criterion, system = (FOR_IDENTIFIERS[by_id], system_of(key)) if is_identifier(key) else (by_id, None)
    form = form_of(named)
    oddity = None if form in (None, "relative") else f"those whose reference is {form}"
    return _Match(criterion, key, key in wanted, (form, base_of(named), system), oddity)


def _time(resource: _Searchable, request: Request) -> tuple[Window | None, bool]:
    """Raises ValueError for a date that names no day: no study can place such a result."""
    if request.windows is None or resource.effective is None:
        return None, True
    moment = parse_moment(resource.effective, UTC)
    if not moment.is_full:
        raise ValueError
    window = request.windows.get(key_of(resource.subject, "Patient") or "")
    is_in_time = window is not None and window[0] - _ANY_ZONE <= moment.instant <= window[1] + _ANY_ZONE
    return (moment.instant, moment.instant), is_in_time
