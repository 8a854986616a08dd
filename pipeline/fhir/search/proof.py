"""Proves searches on resources that are known to match, and changes to ways that work where they fail."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from pipeline.errors import CohortError
from pipeline.fhir.http.failures import HttpError
from pipeline.fhir.search.paging import walk
from pipeline.fhir.search.plan import PEOPLE, Task, asked, bare, system_of
from pipeline.fhir.search.query import READ, Query, escaped, named
from pipeline.fhir.search.server import NOTHING, REFUSED, Server
from pipeline.fhir.search.spellings import is_foreseen
from pipeline.fhir.search.ways import LEFT_OUT, Ways, asking, during, takes_values, written
from pipeline.fhir.search.witnesses import Witness
from pipeline.fhir.source import Request, Window

NEEDS_A_PATIENT = (
    "If the server needs a patient in every search, as Epic and Oracle Health do, start from a list or a Group: "
    "set mapping.patients.only or mapping.patients.group in the site file."
)

_MOST_TO_LOOK_THROUGH = 1000
_SHORT_URL, _SHORTEST_URL = 2000, 200
_OFTEN_IGNORED = {
    "link": {"link": f"Patient/{NOTHING}"},
    "link:identifier": {"link:identifier": f"{NOTHING}|{NOTHING}"},
    "subject:identifier": {"subject:identifier": f"{NOTHING}|{NOTHING}"},
    "combo-code": {"patient": NOTHING, "combo-code": NOTHING},
    "date": {"patient": NOTHING, "date:missing": "true"},
}
"""Searches that must find nothing. A server that ignores the parameter would send a whole type for each batch."""


class Unsearchable(CohortError):
    """The server refuses every form of a search."""


class Prover:
    """Works on one request. A method that returns True has changed the server's habits: plan and read again."""

    def __init__(self, server: Server, request: Request) -> None:
        self._server, self._request, self._once = server, request, server.once
        self.ways = Ways(server.habits, request.type)
        self._bare = replace(bare(server, request), elements=("id",))

    def drop_ignored_ways(self) -> None:
        criteria = {name for each in asked(self._request, self.ways) for name in each}
        for criterion in sorted(criteria | ({"date"} if self._request.windows else set())):
            if lists := _OFTEN_IGNORED.get(self.ways[criterion]):
                trial = replace(self._bare, lists={**self._bare.lists, **{k: (v,) for k, v in lists.items()}})
                if not self._once(self._server.url(trial), lambda: self._server.heeds(trial)):  # noqa: B023
                    choice = next(self.ways.alternatives([criterion]))
                    self.ways.change(
                        choice, "is refused or ignored" + " with `:missing`" * (criterion == "date")
                    )

    def after_refusal(self, task: Task, error: HttpError) -> None:
        """Changes whatever made the server refuse this search, or raises."""
        query, habits = replace(task.query, elements=None), self._server.habits
        length = len(self._server.url(task.query))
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
                return self.ways.shorten(name, most, "is refused")
        if not query.divisible or (habits.url_length or length) <= _SHORTEST_URL:
            raise _refused(error, task, self._request)
        habits.url_length = min(habits.url_length or length, length) * 3 // 4

    def shortens_urls(self, tasks: Iterable[Task]) -> bool:
        habits = self._server.habits
        if habits.url_length or all(len(self._server.url(each.query)) <= _SHORT_URL for each in tasks):
            return False
        habits.url_length = _SHORT_URL
        return True

    def distrusts_missing(self, found: Iterable[Witness]) -> bool:
        """That `date:missing=true` finds nothing means nothing, unless `false` finds a result that has a date."""
        witness = next((each for each in found if each.window), None)
        if witness is None or self.ways["date"] == LEFT_OUT or not self._may_take_precautions:
            return False
        question = self._question(witness.values, None, {"date": LEFT_OUT}).where("date:missing", ["false"])
        if self._once(("date:missing", self._request.type), lambda: self._is_found(question, witness)):
            return False
        self.ways.change({"date": LEFT_OUT}, "finds nothing with `:missing`", is_precaution=True)
        return True

    def covers(self, witnesses: Iterable[Witness]) -> bool:
        """Changes what is asked for, if that lacks a witness's own value, or values that are written like it."""
        type, habits = self._request.type, self.ways.habits
        values = {name: own for each in asked(self._request, self.ways) for name, own in each.items()}
        unasked = {system_of(type, key) for key in self._request.speculative} - habits.systems
        for witness in witnesses:
            if (key := witness.values.get(PEOPLE[1])) and system_of(type, key) in unasked:
                habits.systems.add(system_of(type, key))
                self.drop_ignored_ways()
                return True
            for criterion, value in witness.values.items() if witness.is_needed else ():
                if takes_values(self.ways[criterion]) and value not in values.get(criterion, ()):
                    self.ways.change({criterion: LEFT_OUT}, "is exact, and a value is not spelt as foreseen")
                    return True
            is_odd = not all(each in values["code"] or is_foreseen(each) for each in witness.diagnoses)
            if is_odd and self._may_take_precautions and takes_values(self.ways["code"]):
                fault = "is exact, and this hospital spells codes in ways that cannot be foreseen"
                self.ways.change({"code": LEFT_OUT}, fault, is_precaution=True)
                return True
        return False

    def finds(self, witness: Witness) -> bool | None:
        """True when the ways in use find it, False when others do and are now in use, None when it shows nothing."""
        criteria = self._criteria(witness.values)
        if not (witness.is_needed or self._may_take_precautions) or not self._is_asked(witness):
            return None
        if self._is_found(self._question(witness.values, witness.window), witness):
            return True
        if self._has_gone(witness) or self._lacks_patient(witness):
            return None
        for choice in self.ways.alternatives(criteria):
            if self._is_found(self._question(witness.values, witness.window, choice), witness):
                self.ways.change(choice, f"misses {_described(witness)}", not witness.is_needed)
                return False
        if witness.is_needed:
            raise self.unfindable(witness)
        return None

    def shortens_lists(self, tasks: Collection[Task], witnesses: Iterable[Witness]) -> bool:
        """Each parameter's longest list is tried with a value that must match at its start, and at its end."""
        tried, is_changed = set[str](), False
        for witness in witnesses:
            for criterion, value in witness.values.items():
                way = self.ways[criterion]
                longest = max((task.query.lists.get(way, ()) for task in tasks), key=len, default=())
                if way not in tried and takes_values(way) and len(longest) > 1:
                    tried.add(way)
                    others = [each for each in longest if each != written(way, value)][: len(longest) - 1]
                    most = self._longest_that_works(witness, way, written(way, value), others)
                    if most < len(longest):
                        self.ways.shorten(way, most, "does not find every match")
                        is_changed = True
        return is_changed

    def widen(self, witness: Witness) -> None:
        """For a resource that its own search finds, and the planned ones do not."""
        choice = next(self.ways.alternatives(self._criteria(witness.values)), None)
        if choice is None:
            raise self.unfindable(witness)
        self.ways.change(choice, "finds a resource on its own, but not among others")

    def unfindable(self, witness: Witness) -> CohortError:
        ways = (self.ways[each] for each in self._criteria(witness.values))
        names = ", ".join(f"`{named(self._request.type, way)}`" for way in ways if way)
        return CohortError(
            f"The server holds {self._request.type}s that the study needs, and its search by {names or 'type'} "
            f"misses {_described(witness)}. No other search that it allows finds them. Read from its $export, "
            "or ask its operator to reindex.",
            [f"{self._request.type}/{witness.id}"],
        )

    def _longest_that_works(self, witness: Witness, way: str, own: str, others: list[str]) -> int:
        single, most = self._question(witness.values, witness.window), len(others) + 1

        def works(values: list[str]) -> bool:
            query = replace(single, lists={**single.lists, way: tuple(values)})
            return self._is_found(query, witness, unanswered=True)

        while most > 1 and not all(
            self._server.crew.map(works, ([*others[: most - 1], own], [own, *others[: most - 1]]))
        ):
            most //= 2
        return most if most > 1 or works([own]) else len(others) + 1

    def _change_to_what_is_taken(self, task: Task, error: HttpError) -> None:
        values = next(each for each in asked(self._request, self.ways) if set(each) <= set(task.criteria))
        some = {name: min(own) for name, own in values.items()}
        key = next((some[each] for each in PEOPLE if each in some), "")
        windows = [None, self._request.windows[key]] if self._request.windows else [None]
        for choice in self.ways.alternatives(task.criteria):
            if all(self._takes(self._question(some, window, choice)) for window in windows):
                return self.ways.change(choice, "is refused")
        raise _refused(error, task, self._request)

    def _criteria(self, values: Mapping[str, str]) -> list[str]:
        return [*values, *["date"] * (self._request.windows is not None)]

    def _question(
        self, values: Mapping[str, str], window: Window | None, choice: Mapping[str, str] | None = None
    ) -> Query:
        ways = {name: self.ways[name] for name in self._criteria(values)} | dict(choice or {})
        query = self._bare
        for criterion, value in values.items():
            query = asking(query, ways[criterion], [value])
        return during(query, window) if ways.get("date") else query

    def _is_asked(self, witness: Witness) -> bool:
        """Whether the request puts any question of this kind."""
        key = witness.values.get(PEOPLE[1])
        for values in asked(self._request, self.ways):
            if values.keys() == witness.values.keys():
                return key is None or any(
                    each.startswith(f"{key.partition('|')[0]}|") for each in values[PEOPLE[1]]
                )
        return False

    @property
    def _may_take_precautions(self) -> bool:
        return self._request.type not in self.ways.habits.unaffordable

    def _takes(self, query: Query) -> bool:
        return self._server.attempt(query, {"_count": "1"}) is not None

    def _is_found(self, query: Query, witness: Witness, unanswered: bool = False) -> bool:
        """`_id` keeps the search small, where it works. A search too long to look through shows no fault."""
        by_id = not query.lists.keys() & {"_id", READ} and self._finds_by_id(witness)
        try:
            pages = walk(
                self._server,
                query.where("_id", [escaped(witness.id)]) if by_id else query,
                most=_MOST_TO_LOOK_THROUGH,
            )
        except HttpError as error:
            if error.status not in REFUSED:
                raise
            return unanswered
        return witness.id in pages.found or not pages.has_ended

    def _finds_by_id(self, witness: Witness) -> bool:
        def trial() -> bool:
            return witness.id in self._with_id(self._bare, witness.id)

        return self._once(("_id", self._request.type), trial)

    def _with_id(self, query: Query, id: str, way: str = "_id") -> dict[str, object]:
        """The stamp of each resource that a search for this id gives."""
        page = self._server.attempt(asking(query, way, [id]), {"_count": "10"})
        return {each.id: each.stamp for each in page.found.get(query.type, ())} if page else {}

    def _has_gone(self, witness: Witness) -> bool:
        """It was changed or deleted since it was seen."""
        if "id" in witness.values or not self._finds_by_id(witness):
            return False
        return self._with_id(self._bare, witness.id).get(witness.id, "gone") != witness.stamp

    def _lacks_patient(self, witness: Witness) -> bool:
        """HAPI does not index a reference that dangles. No study can use such a patient."""
        id = witness.values.get("patient") or witness.values.get("link")
        return id is not None and not any(
            id in self._with_id(Query("Patient"), id, way) for way in ("_id", READ)
        )


def _described(witness: Witness) -> str:
    forms = [each[0] for each in witness.shape if isinstance(each, tuple) and isinstance(each[0], str)]
    if forms and forms[0] != "relative":
        return f"those whose reference is {forms[0]}"
    return (
        "those in a panel's components"
        if "code" in witness.values and witness.shape[0]
        else "some that match"
    )


def _refused(error: HttpError, task: Task, request: Request) -> CohortError:
    if error.status == 404:
        return error
    remedy = NEEDS_A_PATIENT if request.is_across_patients else "Read from the $export of a Group."
    names = ", ".join(dict(task.query.params)) or "type alone"
    return Unsearchable(
        f"The server answered {error.status} to a search for {request.type}s by {names}, and to every other "
        f"form of it. {remedy}",
        error.private,
    )
