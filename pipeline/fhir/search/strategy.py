"""Search strategies: the ways in which each criterion of a request can be put to a server.

A criterion is what the study wants, such as "these patients". A strategy is the search parameter that asks for
it, or `LEFT_OUT`, with which the criterion is applied here to a wider read. No strategy is trusted because a
server accepts it: `proof` changes to the cheapest one that finds what the audit knows to be there.
"""

from collections.abc import Iterable, Mapping
from itertools import product

import msgspec

from pipeline.fhir.search.query import READ, Query, escaped, parameter_name, token
from pipeline.fhir.source import Request

LEFT_OUT = ""
BY_ID, BY_IDENTIFIER = PATIENT_CRITERIA = ("patient", "patient by identifier")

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


class Capabilities(msgspec.Struct):
    """What trying has shown of a server. It is kept for a week, and then found out afresh."""

    refused_options: set[str] = set()
    """Written `name=value`."""
    page_size: int | None = None
    """The largest `_count` that it takes, where it refused ours; 0 if it takes none."""
    url_length: int | None = None
    longest_lists: dict[str, int] = {}
    """By "Type parameter": the most values in a list with which a search still finds every match."""
    strategies: dict[str, str] = {}
    """By "Type criterion", where the usual one fails."""
    reasons: dict[str, str] = {}
    """For each of those lists and strategies: a sentence for the operator."""
    precautions: set[str] = set()
    """The keys of `strategies` that were changed although nothing that the study needs was seen to be lost."""
    without_codes: set[str] = set()
    """As "Type stage": the requests that leave their codes out although they work, as that is surer or cheaper."""
    unaffordable: set[str] = set()
    """The types for which one of those two could not be carried out."""
    identifier_systems: set[str] = set()
    """As "Type system": those by which resources were seen to name their patient."""
    bases: set[str] = set()
    """The addresses that the server gives itself."""
    uncounted: set[str] = set()
    """The types for which it answers `_summary=count` with something else."""
    has_estimates: bool = False
    """Its counts are not exact."""
    is_slow: bool = False
    """It takes too long to search by `_lastUpdated`."""

    @property
    def counts_updates(self) -> bool:
        return not (self.is_slow or self.has_estimates)


class Strategies:
    """Those in use for a request, by criterion. What fails for one request is changed for all of its type."""

    def __init__(self, capabilities: Capabilities, request: Request) -> None:
        self._capabilities, self._type = capabilities, request.type
        self._request_key = self._key(request.stage)

    def __getitem__(self, criterion: str) -> str:
        if criterion == "code" and self._request_key in self._capabilities.without_codes:
            return LEFT_OUT
        return self._capabilities.strategies.get(self._key(criterion), next(iter(self._costs(criterion))))

    def prefer_no_codes(self, is_preferred: bool) -> None:
        """For this request alone, unless the server has forced a strategy for codes."""
        capabilities = self._capabilities
        capabilities.without_codes.discard(self._request_key)
        if is_preferred and self.may_take_precautions and self._key("code") not in capabilities.strategies:
            capabilities.without_codes.add(self._request_key)

    @property
    def reasons(self) -> list[str]:
        """Why they are not the usual ones."""
        reasons = self._capabilities.reasons.items()
        return [reason for key, reason in reasons if key.startswith(f"{self._type} ")]

    def alternatives(self, criteria: Iterable[str]) -> list[dict[str, str]]:
        """Every other choice of strategies for these criteria, the cheapest first. None is gone back to."""
        costs = {criterion: self._costs(criterion) for criterion in criteria}
        remaining = [list(costs[name])[list(costs[name]).index(self[name]) :] for name in costs]
        choices = [dict(zip(costs, strategies, strict=True)) for strategies in product(*remaining)][1:]
        return sorted(choices, key=lambda choice: sum(costs[name][choice[name]] for name in costs))

    def change(self, choice: Mapping[str, str], fault: str, is_precaution: bool = False) -> None:
        """`fault` says what the search by the strategy so far does, as in "is refused"."""
        capabilities = self._capabilities
        for criterion, strategy in choice.items():
            key, before = self._key(criterion), self[criterion]
            if not is_precaution:
                capabilities.precautions.discard(key)
            if strategy == before:
                continue
            capabilities.strategies[key] = strategy
            if is_precaution:
                capabilities.precautions.add(key)
            if criterion == "code":
                capabilities.without_codes.discard(self._request_key)
            effect = _EFFECTS.get(strategy, f"so `{parameter_name(self._type, strategy)}` is used")
            capabilities.reasons[key] = f"{self._cause(key, before, fault)}, {effect}."

    @property
    def may_take_precautions(self) -> bool:
        return self._type not in self._capabilities.unaffordable

    def drop_precautions(self) -> bool:
        """Goes back on what was changed only to be safe. False if nothing was."""
        capabilities = self._capabilities
        keys = {key for key in capabilities.precautions if key.startswith(f"{self._type} ")}
        if not keys and self._request_key not in capabilities.without_codes:
            return False
        for key in keys:
            del capabilities.strategies[key], capabilities.reasons[key]
        capabilities.precautions -= keys
        capabilities.without_codes.discard(self._request_key)
        capabilities.unaffordable.add(self._type)
        return True

    def longest_list(self, parameter: str) -> int | None:
        if parameter in (READ, "category"):
            return 1
        return self._capabilities.longest_lists.get(self._key(parameter))

    def shorten(self, parameter: str, most: int, fault: str) -> None:
        if parameter == "combo-code" and most < _FEW_CODES:  # a search for each code costs more than none
            return self.change({"code": LEFT_OUT}, f"with a list {fault}")
        self._capabilities.longest_lists[self._key(parameter)] = most
        self._capabilities.reasons[self._key(f"{parameter} list")] = (
            f"The search for {self._type}s by a list in `{parameter_name(self._type, parameter)}` {fault}, so "
            f"it is given at most {most} at a time."
        )

    def _cause(self, key: str, before: str, fault: str) -> str:
        if before != LEFT_OUT:
            return f"The search for {self._type}s by `{parameter_name(self._type, before)}` {fault}"
        first_cause = self._capabilities.reasons.get(key, "").partition(", so")[0]
        return first_cause or f"A wide read of {self._type}s fails"

    def _key(self, name: str) -> str:
        return f"{self._type} {name}"

    def _costs(self, criterion: str) -> dict[str, int]:
        costs = dict(_COSTS.get(self._key(criterion)) or _COSTS[criterion])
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
