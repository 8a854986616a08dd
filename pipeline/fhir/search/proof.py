"""Tries a request's searches on resources that are known to match, and changes the strategy where they fail.

One resource of each shape is searched for on its own. Each list is tried at its full length, with a known match at its
start and at its end. And `date:missing=false` must find a result that has a date.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from pipeline.errors import CohortError
from pipeline.fhir.http.reply import HttpError
from pipeline.fhir.search.bundle import Entry
from pipeline.fhir.search.known import KnownResource
from pipeline.fhir.search.plan import Planner, Task, base_query, system_of
from pipeline.fhir.search.query import READ, Query, escaped, parameter_name
from pipeline.fhir.search.server import NOTHING, REFUSED, Server
from pipeline.fhir.search.spellings import is_foreseen
from pipeline.fhir.search.strategy import (
    BY_ID,
    BY_IDENTIFIER,
    LEFT_OUT,
    Strategies,
    narrowed,
    takes_values,
    written,
)
from pipeline.fhir.source import Request, Window

NEEDS_A_PATIENT = (
    "If the server needs a patient in every search, as Epic and Oracle Health do, start from a list or a Group: "
    "set mapping.patients.only or mapping.patients.group in the site file."
)

_MOST_TO_LOOK_THROUGH = 1000
_TRIES_OF_A_SHAPE = 5
_SHORT_URL, _SHORTEST_URL = 2000, 200
_MUST_FIND_NOTHING = {
    "link": {"link": (f"Patient/{NOTHING}",)},
    "link:identifier": {"link:identifier": (f"{NOTHING}|{NOTHING}",)},
    "subject:identifier": {"subject:identifier": (f"{NOTHING}|{NOTHING}",)},
    "combo-code": {"patient": (NOTHING,), "combo-code": (NOTHING,)},
    "date": {"patient": (NOTHING,), "date:missing": ("true",)},
}
"""For the strategies that servers often ignore. One that does would send a whole type for each batch."""


class Unsearchable(CohortError):
    """The server refuses every form of a search."""


class Prover:
    """Works on one request. A method that returns True has changed how the server is asked: plan and read again."""

    def __init__(self, server: Server, request: Request) -> None:
        self._server, self._request, self._planner = server, request, Planner(server, request)
        self.strategies = Strategies(server.capabilities, request)
        self._base = replace(base_query(server, request), elements=("id",))

    # Before a read

    def drop_ignored_strategies(self) -> None:
        criteria = {name for values in self._planner.values() for name in self._planner.criteria(values)}
        for criterion in sorted(criteria):
            if not self.is_heeded(criterion):
                fault = "is refused or ignored" + (" with `:missing`" if criterion == "date" else "")
                self.strategies.change(self.strategies.alternatives([criterion])[0], fault)

    def is_heeded(self, criterion: str) -> bool:
        if (lists := _MUST_FIND_NOTHING.get(self.strategies[criterion])) is None:
            return True
        trial = replace(self._base, lists={**self._base.lists, **lists}).by_category()[0]
        return self._server.once(self._server.url(trial), lambda: self._server.finds_nothing(trial))

    # After a refusal

    def after_refusal(self, task: Task, error: HttpError) -> None:
        """Changes whatever made the server refuse this search, or raises."""
        query, capabilities = replace(task.query, elements=None), self._server.capabilities
        least = replace(query, lists={name: values[:1] for name, values in query.lists.items()})
        if not self._takes(least):
            return self._change_to_what_is_taken(task, error)
        if self.shortens_urls([task]):
            return
        for name in query.divisible:
            values, most = query.lists[name], len(query.lists[name])
            while most > 1 and not self._takes(least.where(name, values[:most])):
                most //= 2
            if most < len(values):
                return self.strategies.shorten(name, most, "is refused")
        length = len(self._server.url(task.query))
        if not query.divisible or (capabilities.url_length or length) <= _SHORTEST_URL:
            raise self._refused(task, error)
        capabilities.url_length = min(capabilities.url_length or length, length) * 3 // 4

    def shortens_urls(self, tasks: Iterable[Task]) -> bool:
        capabilities = self._server.capabilities
        if capabilities.url_length or all(len(self._server.url(task.query)) <= _SHORT_URL for task in tasks):
            return False
        capabilities.url_length = _SHORT_URL
        return True

    def _change_to_what_is_taken(self, task: Task, error: HttpError) -> None:
        values = next(values for values in self._planner.values() if set(values) <= set(task.criteria))
        one = {criterion: min(values[criterion]) for criterion in values}
        key = one.get(BY_ID) or one.get(BY_IDENTIFIER, "")
        windows = [None, self._request.windows[key]] if self._request.windows else [None]
        for choice in self.strategies.alternatives(task.criteria):
            if all(self._takes(self._search_for(one, window, choice)) for window in windows):
                return self.strategies.change(choice, "is refused")
        raise self._refused(task, error)

    def _takes(self, query: Query) -> bool:
        return all(self._server.attempt(search, {"_count": "1"}) for search in query.by_category())

    def _refused(self, task: Task, error: HttpError) -> CohortError:
        if error.status == 404:
            return error
        remedy = NEEDS_A_PATIENT if self._request.is_across_patients else "Read from the $export of a Group."
        names = ", ".join(dict(task.query.params)) or "type alone"
        return Unsearchable(
            f"The server answered {error.status} to a search for {task.query.type}s by {names}, and to every "
            f"other form of it. {remedy}",
            error.private,
        )

    # After a read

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
        choices = self.strategies.alternatives(self._planner.criteria(known.values))
        if not choices:
            raise self._unfindable(known)
        self.strategies.change(choices[0], "finds a resource on its own, but not among others")

    def _asks_for_more(self, resources: Iterable[KnownResource]) -> bool:
        """Changes what is asked for, if that lacks a resource's value, or values that are written like it."""
        type, strategies = self._request.type, self.strategies
        in_use = self._server.capabilities.identifier_systems
        asked = {name: values[name] for values in self._planner.values() for name in values}
        unasked = {system_of(type, key) for key in self._request.speculative} - in_use
        for known in resources:
            if (key := known.values.get(BY_IDENTIFIER)) and system_of(type, key) in unasked:
                in_use.add(system_of(type, key))
                self.drop_ignored_strategies()
                return True
            for criterion, value in known.values.items() if known.is_needed else ():
                if takes_values(strategies[criterion]) and value not in asked.get(criterion, ()):
                    strategies.change({criterion: LEFT_OUT}, "is exact, and a value is not spelt as foreseen")
                    return True
            may_widen = (
                known.diagnoses and strategies.may_take_precautions and takes_values(strategies["code"])
            )
            if may_widen and not all(code in asked["code"] or is_foreseen(code) for code in known.diagnoses):
                fault = "is exact, and this hospital spells codes in ways that cannot be foreseen"
                strategies.change({"code": LEFT_OUT}, fault, is_precaution=True)
                return True
        return False

    def _finds(self, known: KnownResource) -> bool | None:
        """True if the strategies in use find it, False if others do and are now in use, None if it shows nothing."""
        if not (known.is_needed or self.strategies.may_take_precautions) or not self._is_asked(known):
            return None
        if self._is_found(self._search_for(known.values, known.window), known):
            return True
        if self._has_changed(known) or self._lacks_patient(known):
            return None
        for choice in self.strategies.alternatives(self._planner.criteria(known.values)):
            if self._is_found(self._search_for(known.values, known.window, choice), known):
                self.strategies.change(choice, f"misses {known.described}", not known.is_needed)
                return False
        if known.is_needed:
            raise self._unfindable(known)
        return None

    def _distrusts_missing(self, findable: Iterable[KnownResource]) -> bool:
        """That `date:missing=true` finds nothing means nothing, unless `false` finds a result that has a date."""
        dated = next((known for known in findable if known.window), None)
        if dated is None or self.strategies["date"] == LEFT_OUT or not self.strategies.may_take_precautions:
            return False
        query = self._search_for(dated.values, None, {"date": LEFT_OUT}).where("date:missing", ["false"])
        if self._server.once(("date:missing", query.type), lambda: self._is_found(query, dated)):
            return False
        self.strategies.change({"date": LEFT_OUT}, "finds nothing with `:missing`", is_precaution=True)
        return True

    def _shortens_lists(self, tasks: Collection[Task], findable: Iterable[KnownResource]) -> bool:
        trials: dict[str, tuple[KnownResource, str, tuple[str, ...]]] = {}
        for known in findable:
            for criterion, value in known.values.items():
                parameter = self.strategies[criterion]
                longest = max((task.query.lists.get(parameter, ()) for task in tasks), key=len, default=())
                if takes_values(parameter) and len(longest) > 1:
                    trials.setdefault(parameter, (known, written(parameter, value), longest))
        limits = self._server.pool.map(lambda parameter: self._limit(parameter, *trials[parameter]), trials)
        for parameter, limit in zip(trials, limits, strict=True):
            if limit:
                self.strategies.shorten(parameter, limit, "does not find every match")
        return any(limits)

    def _limit(self, parameter: str, known: KnownResource, match: str, values: tuple[str, ...]) -> int | None:
        """The longest list that finds a match at its start and at its end; None if it is as long as `values`."""
        alone, others = self._search_for(known.values, known.window), [v for v in values if v != match]

        def works(listed: list[str]) -> bool:
            query = replace(alone, lists={**alone.lists, parameter: tuple(listed)})
            return self._is_found(query, known, if_refused=True)

        most = len(values)
        while most > 1 and not all(
            self._server.pool.map(works, ([*others[: most - 1], match], [match, *others[: most - 1]]))
        ):
            most //= 2
        return most if 1 < most < len(values) or (most == 1 and works([match])) else None

    def _search_for(
        self, values: Mapping[str, str], window: Window | None, choice: Mapping[str, str] | None = None
    ) -> Query:
        """By the strategies in use, but for those in `choice`."""
        query = self._base
        for criterion in self._planner.criteria(values):
            strategy = (choice or {}).get(criterion, self.strategies[criterion])
            if strategy == "date":
                query = query.during(window)
            else:
                query = narrowed(query, strategy, [values.get(criterion, "")])
        return query

    def _is_asked(self, known: KnownResource) -> bool:
        """Whether the request makes any search of this kind."""
        type, key = self._request.type, known.values.get(BY_IDENTIFIER)
        for values in self._planner.values():
            if values.keys() == known.values.keys():
                systems = (system_of(type, asked) for asked in values.get(BY_IDENTIFIER, ()))
                return key is None or system_of(type, key) in systems
        return False

    def _is_found(self, query: Query, known: KnownResource, if_refused: bool = False) -> bool:
        """`_id` keeps the search small, where it works. A search too long to look through shows no fault."""
        if not query.lists.keys() & {"_id", READ} and self._finds_by_id(known):
            query = query.where("_id", [escaped(known.id)])
        try:
            results = (self._server.follow(part, most=_MOST_TO_LOOK_THROUGH) for part in query.by_category())
            return any(known.id in pages.resources or not pages.has_ended for pages in results)
        except HttpError as error:
            if error.status not in REFUSED:
                raise
            return if_refused

    def _finds_by_id(self, known: KnownResource) -> bool:
        key = "_id", self._request.type
        return self._server.once(key, lambda: self._with_id(self._base, known.id) is not None)

    def _with_id(self, query: Query, id: str, strategy: str = "_id") -> Entry | None:
        searches = narrowed(query, strategy, [id]).by_category()
        pages = filter(None, (self._server.attempt(search, {"_count": "10"}) for search in searches))
        return next((entry for page in pages for entry in page.of(query.type) if entry.id == id), None)

    def _has_changed(self, known: KnownResource) -> bool:
        """It was changed or deleted since it was seen."""
        if "id" in known.values or not self._finds_by_id(known):
            return False
        now = self._with_id(self._base, known.id)
        return now is None or now.last_updated != known.last_updated

    def _lacks_patient(self, known: KnownResource) -> bool:
        """HAPI does not index a reference that dangles. No study can use such a patient."""
        id = known.values.get(BY_ID) or known.values.get("link")
        return id is not None and not any(self._with_id(Query("Patient"), id, by) for by in ("_id", READ))

    def _unfindable(self, known: KnownResource) -> CohortError:
        type = self._request.type
        parameters = filter(None, (self.strategies[name] for name in self._planner.criteria(known.values)))
        names = ", ".join(f"`{parameter_name(type, parameter)}`" for parameter in parameters)
        return CohortError(
            f"The server holds {type}s that the study needs, and its search by {names or 'type'} misses "
            f"{known.described}. No other search that it allows finds them. Read from its $export, or ask its "
            "operator to reindex.",
            [f"{type}/{known.id}"],
        )
