"""Search strategies: the ways in which each criterion of a request can be put to a server.

A criterion is what the study wants, such as "these patients". A strategy is the search parameter that asks for
it, or `LEFT_OUT`, with which the criterion is applied here to a wider read. No strategy is trusted because a
server accepts it: `proof` changes to the cheapest one that finds what the audit knows to be there.
"""

from collections.abc import Iterable, Mapping
from itertools import product
from math import inf

import msgspec

from pipeline.fhir.search.query import READ, Query, escaped, parameter_name, token

LEFT_OUT = ""
BY_ID, BY_IDENTIFIER = "patient", "patient by identifier"
FOR_IDENTIFIERS = {BY_ID: BY_IDENTIFIER, "id": "identifier", "link": "link by identifier"}
"""Ids and identifiers take different parameters, so each is a criterion of its own."""

_COSTS: dict[str, dict[str, int]] = {
    "code": {"code": 0, LEFT_OUT: 3},
    # `code` misses the components of a panel that is not asked for, and `category` the results that have none.
    "Observation code": {"combo-code": 0, LEFT_OUT: 3, "code": 5, "category": 6},
    "category": {LEFT_OUT: 0, "category": 6},
    "class": {"class": 0, LEFT_OUT: 3},
    "id": {"_id": 0, READ: 1, LEFT_OUT: 8},
    "identifier": {"identifier": 0, LEFT_OUT: 8},
    "link": {"link": 0, LEFT_OUT: 8},
    "link by identifier": {"link:identifier": 0, LEFT_OUT: 8},
    BY_ID: {"patient": 0, "subject": 1, LEFT_OUT: 8},
    BY_IDENTIFIER: {"subject:identifier": 0, "subject:missing": 2, LEFT_OUT: 8},
    "date": {"date": 0, LEFT_OUT: 2},
}
"""For each criterion, or for that of one type: its strategies in the order of trying, with their costs."""
_FIXED_VALUES = {"subject:missing": ("true",), "category": ("laboratory", "vital-signs")}
_EFFECTS = {
    LEFT_OUT: "so that criterion is applied here, to a wider read",
    READ: "so each resource is read on its own",
    "subject:missing": "so all with no indexed subject are read, and filtered here",
    "code": "so `code` is used, which finds a panel's components only for blood pressure and pulse oximetry",
    "category": "so the categories laboratory and vital-signs are read, which lack the results of any other",
}
_FEW_CODES = 8


class _Change(msgspec.Struct):
    strategy: str
    cause: str
    is_precaution: bool
    """Nothing that the study needs was seen to be lost."""


class Learned(msgspec.Struct):
    """What trying has shown of the searches for one type. What fails for one request is changed for all."""

    changes: dict[str, _Change] = {}
    """By criterion, where the usual strategy fails."""
    longest_lists: dict[str, tuple[int, str]] = {}
    """By parameter: the most values with which a search still finds every match, and what it does with more."""
    identifier_systems: set[str] = set()
    """Those by which resources were seen to name their patient."""
    may_take_precautions: bool = True
    """False once one could not be carried out."""


class Strategies:
    """Those in use for a request, by criterion."""

    def __init__(self, type: str, learned: Learned) -> None:
        self._type, self.learned, self._changes = type, learned, learned.changes
        self.prefers_no_codes = False
        """A search by code may work, but for this request a wider read is surer or cheaper."""

    def __getitem__(self, criterion: str) -> str:
        if criterion in self._changes:
            return self._changes[criterion].strategy
        if criterion == "code" and self.prefers_no_codes and self.learned.may_take_precautions:
            return LEFT_OUT
        return next(iter(self._costs(criterion)))

    @property
    def reasons(self) -> list[str]:
        """Why they are not the usual ones, as sentences for the operator."""
        reasons = []
        for change in self._changes.values():
            usual = f"so `{parameter_name(self._type, change.strategy)}` is used"
            reasons.append(f"{change.cause}, {_EFFECTS.get(change.strategy, usual)}.")
        return reasons + [
            f"The search for {self._type}s by a list in `{parameter_name(self._type, parameter)}` {fault}, so it is "
            f"given at most {most} at a time."
            for parameter, (most, fault) in self.learned.longest_lists.items()
        ]

    def alternatives(self, criteria: Iterable[str]) -> list[dict[str, str]]:
        """Every other choice of strategies for these criteria, the cheapest first. None is gone back to."""
        costs = {criterion: self._costs(criterion) for criterion in criteria}
        remaining = [list(costs[name])[list(costs[name]).index(self[name]) :] for name in costs]
        choices = [dict(zip(costs, strategies, strict=True)) for strategies in product(*remaining)][1:]
        return sorted(choices, key=lambda choice: sum(costs[name][choice[name]] for name in costs))

    def change(self, choice: Mapping[str, str], fault: str, is_precaution: bool = False) -> None:
        """`fault` says what the search by the strategy so far does, as in "is refused"."""
        for criterion, strategy in choice.items():
            before, earlier = self[criterion], self._changes.get(criterion)
            cause = f"The search for {self._type}s by `{parameter_name(self._type, before)}` {fault}"
            if before == LEFT_OUT:
                cause = earlier.cause if earlier else f"A wide read of {self._type}s fails"
            if strategy != before:
                self._changes[criterion] = _Change(strategy, cause, is_precaution)
            elif earlier and not is_precaution:
                earlier.is_precaution = False

    def drop_precautions(self) -> bool:
        """Goes back on what was changed only to be safe. False if nothing was."""
        precautions = [criterion for criterion, change in self._changes.items() if change.is_precaution]
        if not precautions and ("code" in self._changes or self["code"] != LEFT_OUT):
            return False
        for criterion in precautions:
            del self._changes[criterion]
        self.learned.may_take_precautions = False
        return True

    def longest_list(self, parameter: str) -> float:
        return 1 if parameter in (READ, "category") else self.learned.longest_lists.get(parameter, (inf,))[0]

    def shorten(self, parameter: str, most: int, fault: str) -> None:
        if parameter == "combo-code" and most < _FEW_CODES:  # a search for each code costs more than none
            return self.change({"code": LEFT_OUT}, f"with a list {fault}")
        self.learned.longest_lists[parameter] = most, fault

    def _costs(self, criterion: str) -> dict[str, int]:
        costs = dict(_COSTS.get(f"{self._type} {criterion}") or _COSTS[criterion])
        if criterion == BY_ID and parameter_name(self._type, "subject") == "patient":
            del costs["subject"]  # it would be the first strategy again
        return costs


def narrowed(query: Query, strategy: str, values: Iterable[str] = ()) -> Query:
    """The query, narrowed to these values by this strategy."""
    if takes_values(strategy):
        return query.where(strategy, (written(strategy, value) for value in values))
    if strategy == LEFT_OUT or strategy in query.lists:  # the site's own categories stay
        return query
    return query.where(strategy, _FIXED_VALUES[strategy])


def takes_values(strategy: str) -> bool:
    """If not, the search is wider than the criterion, and must be filtered here."""
    return strategy != LEFT_OUT and strategy not in _FIXED_VALUES


def written(strategy: str, value: str) -> str:
    if strategy.endswith("identifier"):
        return token(value)
    if strategy in ("subject", "link"):
        return f"Patient/{escaped(value)}"
    return value if strategy == READ else escaped(value)
