"""The criteria of a request, and the ways in which each can be put to a server.

No way is trusted because a server accepts it. A criterion that is left out is applied here instead.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from itertools import product

import msgspec

from pipeline.fhir.search.query import READ, Query, escaped, named, token
from pipeline.fhir.source import Window

# What trying has shown of a server. It is kept for a week, and then found out afresh.


class Habits(msgspec.Struct):
    refused: set[str] = set()
    """Options of a search, written `name=value`."""
    page_size: int | None = None
    """The largest `_count` that it takes, where it refused ours; 0 if it takes none."""
    url_length: int | None = None
    longest: dict[str, int] = {}
    """By "Type parameter": the most values in a list with which a search still finds every match."""
    ways: dict[str, str] = {}
    """By "Type criterion": how it is asked for, where the usual way fails."""
    reasons: dict[str, str] = {}
    """By the keys of `longest` and `ways`: a sentence for the operator."""
    precautions: set[str] = set()
    """The keys of `ways` that were changed although nothing that the study needs was seen to be lost."""
    unaffordable: set[str] = set()
    """The types for which such a precaution could not be carried out."""
    systems: set[str] = set()
    """As "Type system": the identifier systems by which resources were seen to name their patient."""
    bases: set[str] = set()
    """The addresses that the server gives itself."""
    estimates: bool = False
    """Its counts are not exact."""
    is_slow: bool = False
    """It takes too long to count by `_lastUpdated`."""

    @property
    def counts_by_stamp(self) -> bool:
        return not (self.is_slow or self.estimates)


LEFT_OUT = ""
# Servers differ in the zone that they assume for a time with no offset.
MARGIN = timedelta(days=1)

_WAYS: dict[str, dict[str, int]] = {
    "code": {"code": 0, LEFT_OUT: 3},
    # `code` misses the results in a panel's components, and `category` those that have none.
    "Observation code": {"combo-code": 0, LEFT_OUT: 3, "code": 5, "category": 6},
    "class": {"class": 0, LEFT_OUT: 3},
    "id": {"_id": 0, READ: 1, LEFT_OUT: 8},
    "identifier": {"identifier": 0, LEFT_OUT: 8},
    "link": {"link": 0, LEFT_OUT: 8},
    "link by identifier": {"link:identifier": 0, LEFT_OUT: 8},
    "patient": {"patient": 0, "subject": 1, LEFT_OUT: 8},
    "patient by identifier": {"subject:identifier": 0, "subject:missing": 2, LEFT_OUT: 8},
    "date": {"date": 0, LEFT_OUT: 2},
}
"""For each criterion, or for that of one type: each way in the order of trying, with its cost."""
_FEW_CODES = 8
_FIXED = {"subject:missing": "true", "category": "laboratory"}
_EFFECTS = {
    LEFT_OUT: "so that criterion is applied here, to a wider read",
    READ: "so each resource is read on its own",
    "subject:missing": "so all with no indexed subject are read, and filtered here",
    "code": "so `code` is used, which does not find results in the components of a panel",
    "category": "so the category laboratory is read, which does not find results that lack it",
}


class Ways:
    """The ways in use for one type of resource."""

    def __init__(self, habits: Habits, type: str) -> None:
        self.habits, self.type = habits, type

    def __getitem__(self, criterion: str) -> str:
        return self.habits.ways.get(self._key(criterion), next(iter(self._all(criterion))))

    def alternatives(self, criteria: Iterable[str]) -> Iterator[dict[str, str]]:
        """Every other choice of ways for these criteria, the cheapest first. No way is gone back to."""
        names = list(criteria)
        left = [list(ways := self._all(name))[list(ways).index(self[name]) :] for name in names]
        choices = [dict(zip(names, each, strict=True)) for each in product(*left)][1:]
        yield from sorted(choices, key=lambda choice: sum(self._all(name)[choice[name]] for name in names))

    def change(self, choice: Mapping[str, str], fault: str, is_precaution: bool = False) -> None:
        """`fault` says what the search by each way so far does, as in "is refused"."""
        for criterion, way in choice.items():
            key, before = self._key(criterion), self[criterion]
            if not is_precaution:
                self.habits.precautions.discard(key)
            if way != before:
                effect = _EFFECTS.get(way, f"so `{named(self.type, way)}` is used")
                cause = (
                    f"The search for {self.type}s by `{named(self.type, before)}` {fault}"
                    if before
                    else self._cause(key)
                )
                self.habits.ways[key], self.habits.reasons[key] = way, f"{cause}, {effect}."
                self.habits.precautions.update([key] * is_precaution)

    def drop_precautions(self) -> bool:
        """Goes back on what was changed only to be safe. False if nothing was."""
        own = {key for key in self.habits.precautions if key.startswith(f"{self.type} ")}
        for key in own:
            del self.habits.ways[key]
            self.habits.reasons.pop(key, None)
        self.habits.precautions -= own
        self.habits.unaffordable.update([self.type] * bool(own))
        return bool(own)

    @property
    def reasons(self) -> list[str]:
        return [text for key, text in self.habits.reasons.items() if key.startswith(f"{self.type} ") and text]

    def longest(self, parameter: str) -> int | None:
        return 1 if parameter == READ else self.habits.longest.get(self._key(parameter))

    def shorten(self, parameter: str, most: int, fault: str) -> None:
        if parameter == "combo-code" and most < _FEW_CODES:  # a search for each code costs more than none
            return self.change({"code": LEFT_OUT}, f"with a list {fault}")
        self.habits.longest[self._key(parameter)] = most
        self.habits.reasons[self._key(f"{parameter} list")] = (
            f"The search for {self.type}s by a list in `{named(self.type, parameter)}` {fault}, so it is given "
            f"at most {most} at a time."
        )

    def _cause(self, key: str) -> str:
        return self.habits.reasons.get(key, "").partition(", so")[0] or f"A wide read of {self.type}s fails"

    def _key(self, name: str) -> str:
        return f"{self.type} {name}"

    def _all(self, criterion: str) -> dict[str, int]:
        ways = _WAYS.get(self._key(criterion)) or _WAYS[criterion]
        # Where the element is `patient`, a search by `subject` would be the first way again.
        return {
            way: cost for way, cost in ways.items() if (way, named(self.type, way)) != ("subject", "patient")
        }


def asking(query: Query, way: str, values: Iterable[str]) -> Query:
    """The query, narrowed to these values in this way."""
    if way == LEFT_OUT:
        return query
    return query.where(way, [_FIXED[way]] if way in _FIXED else (written(way, each) for each in values))


def written(way: str, value: str) -> str:
    if way.endswith("identifier"):
        return token(value)
    return value if way == READ else "Patient/" * (way in ("subject", "link")) + escaped(value)


def takes_values(way: str) -> bool:
    return way != LEFT_OUT and way not in _FIXED


def during(query: Query, window: Window | None) -> Query:
    """None stands for the resources that have no date."""
    if window is None:
        return query.where("date:missing", ["true"])
    start, end = (each.replace(microsecond=0) for each in (window[0] - MARGIN, window[1] + MARGIN))
    return query.bounded("date", "ge", start).bounded("date", "le", end)
