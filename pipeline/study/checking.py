"""Checks every name and expression of a cohort's definition, and finds the type of each event and input."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from pipeline.study.cohort import ALWAYS, CohortDefinition
from pipeline.study.definition import Input
from pipeline.study.events import Derivation
from pipeline.study.expressions import Expression, Type, parse, type_of
from pipeline.study.model import ModelSettings
from pipeline.study.section import require_known

Types = dict[str, Type]
OF_EVENT = ("value", "hours", "hours_since", "code")
"""In a `where` these names are the event's, or nothing's."""
OF_MOMENT: Types = {"date": "text", "year": "count", "month": "count", "weekday": "count", "hour": "count"}
"""What a sample's expressions can read of the calendar."""


class Typed(NamedTuple):
    """What the engine must know of a definition to write its SQL."""

    values: Types
    """Of each event that has a value."""
    inputs: Types
    derived: dict[str, Types]
    """Of the inputs of each derived event."""
    ranged: frozenset[str] = frozenset()
    """The events of which the source has a value that is a range, or is not understood."""
    courses: frozenset[str] = frozenset()
    """The procedures and medications of which it has one that takes more than an instant."""
    ranged_inputs: Types = {}
    """The inputs of a sample that may be ranges, since they read such an event."""


def typed(cohort: CohortDefinition, model: ModelSettings, columns: Types, coded: Collection[str]) -> Typed:
    """`coded` are the events that the source turned out to write as codes. Raises ValueError."""
    texts = {*coded, *_read_as_text(cohort, model)}
    values: Types = {
        name: event.type or ("text" if name in texts else "number")
        for name, event in cohort.events.items()
        if event.has_value
    }
    checker, derived = _Checker(cohort, values), {}
    for name, event in cohort.events.items():
        require_known(f"definition.events.{name}", event.derived_from, cohort.events)
    for event in cohort.with_sources(cohort.events):
        if event.derivation:
            derived[event.name] = checker.derived(event.name, event.derivation)
    checker.index()
    row = checker.inputs("definition.inputs", cohort.inputs, columns | cohort.given)
    for name, criterion in cohort.criteria.items():
        _check(f"definition.criteria.{name}.keep", criterion.keep, row, "flag")
    checker.outcome(row)
    for key, spec in model.by_key.items():
        _check(f"{key}.score", spec.score, row, "number")
        _check(f"{key}.risk", spec.risk, row | ({"score": "number"} if spec.score else {}), "number")
    return Typed(values, {name: row[name] for name in (*cohort.given, *cohort.inputs)}, derived)


class _Checker:
    def __init__(self, cohort: CohortDefinition, values: Types) -> None:
        self._cohort, self._values = cohort, values
        self._need_hindsight = set[str]()

    def derived(self, name: str, derivation: Derivation) -> Types:
        """Enters the type of its value, and gives those of its inputs."""
        key = f"definition.events.{name}"
        candidate = self._event_row(f"{key}.at", derivation.at) if len(derivation.at) == 1 else {}
        row = self.inputs(f"{key}.inputs", derivation.inputs, ALWAYS | candidate)
        _check(f"{key}.where", derivation.where, row, "flag")
        value = _check(f"{key}.value", derivation.value, row) if derivation.value else row.get("value")
        if value == "flag":
            raise ValueError(
                f"{key}.value must give a number or text. Turn true or false into one with ::INT"
            )
        if value:
            self._values[name] = value
        has_hindsight = any(taken.hindsight for taken in derivation.inputs.values())
        if has_hindsight or not self._need_hindsight.isdisjoint(derivation.at):
            self._need_hindsight.add(name)
        return row

    def index(self) -> None:
        index = self._cohort.index
        of_event = self._event_row("definition.index.event", index.event)
        _check("definition.index.where", index.where, of_event, "flag")
        if index.at == "known" and (names := self._need_hindsight.intersection(index.event)):
            raise ValueError(
                f"definition.index.at: {min(names)} is derived with hindsight, so there is no time at which it was "
                'known. Write at = "happened", or derive it without hindsight'
            )

    def inputs(self, table: str, inputs: Mapping[str, Input], given: Types) -> Types:
        row = dict(given)
        for name, taken in inputs.items():
            key = f"{table}.{name}"
            if taken.formula:
                row[name] = _check(f"{key}.formula", taken.formula, row)
                continue
            of_event = self._event_row(f"{key}.event", taken.event)
            _check(f"{key}.where", taken.where, _beside(row, of_event), "flag")
            if not taken.hindsight and (names := self._need_hindsight.intersection(taken.event)):
                raise ValueError(
                    f"{key}: {min(names)} is derived with hindsight, so only an input with hindsight = true can use it"
                )
            analytes = (self._cohort.events[event].measured for event in taken.event)
            is_flag = all(analyte and analyte.detected for analyte in analytes)
            row[name] = "flag" if is_flag else _taken(key, taken, _beside({}, of_event))
        return row

    def outcome(self, row: Types) -> None:
        endings = self._cohort.endings.values()
        for key, selected in zip(("events", "competing", "censor"), endings, strict=False):
            for one in selected:
                of_event = self._event_row(f"definition.outcome.{key}", [one.event])
                place = (
                    f"definition.outcome.{key}, `where` of {one.event} (each event can have its own, as in "
                    f'{{ event = "{one.event}", where = "..." }})'
                )
                _check(place, one.where, _beside(row, of_event), "flag")

    def _event_row(self, key: str, names: Iterable[str]) -> Types:
        """What a `where` can read of an event. Of several events it has what all of them have."""
        require_known(key, names, self._cohort.events)
        row: Types = {"code": "text"}
        kinds = {self._values.get(name) for name in names}
        if len(kinds) == 1 and (kind := kinds.pop()):
            row["value"] = kind
        if all(self._cohort.events[name].lasts for name in names):
            row["hours"] = "number"
        return row


def _beside(inputs: Types, of_event: Types) -> Types:
    of_sample = {name: kind for name, kind in inputs.items() if name not in OF_EVENT}
    return of_sample | of_event | {"hours_since": "number"}


def expressions(cohort: CohortDefinition, model: ModelSettings) -> Iterator[tuple[Expression, Sequence[str]]]:
    """Every expression of a study, with the events whose value it can read as `value`."""
    texts: list[tuple[str | None, Sequence[str]]] = [(cohort.index.where, cohort.index.event)]
    texts += ((text, ()) for spec in model.by_key.values() for text in (spec.score, spec.risk))
    texts += ((criterion.keep, ()) for criterion in cohort.criteria.values())
    texts += ((taken.formula or taken.where, taken.event) for _, taken in _all_inputs(cohort))
    texts += ((one.where, [one.event]) for ending in cohort.endings.values() for one in ending)
    for derivation in filter(None, (event.derivation for event in cohort.events.values())):
        formulas = (taken.formula for taken in derivation.inputs.values())
        texts += ((text, derivation.at) for text in (derivation.where, derivation.value, *formulas))
    for text, events in texts:
        with suppress(ValueError):  # it is reported with its key
            if text:
                yield parse(text), events


def _all_inputs(cohort: CohortDefinition) -> Iterator[tuple[str, Input]]:
    yield from cohort.inputs.items()
    for event in cohort.events.values():
        yield from event.derivation.inputs.items() if event.derivation else ()


def _read_as_text(cohort: CohortDefinition, model: ModelSettings) -> list[str]:
    """The events whose value some expression compares with text."""
    compared, events = set[str](), list[str]()
    for expression, its_events in expressions(cohort, model):
        compared |= expression.compared_with_text
        events += its_events if "value" in expression.compared_with_text else ()
    for name, taken in _all_inputs(cohort):
        if name.lower() in compared and taken.take in ("first", "last"):
            events += taken.event
    for name in events:  # a derived event with no `value` has that of its `at` event
        derivation = cohort.events[name].derivation if name in cohort.events else None
        if derivation and not derivation.value:
            events += set(derivation.at) - set(events)
    return events


def _check(key: str, text: str | None, row: Types, wanted: Type | None = None) -> Type:
    try:
        given = type_of(text, row) if text else wanted
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
    if given is None or wanted not in (None, given):
        example = (
            "be true or false, as in age >= 18"
            if wanted == "flag"
            else "give a number, as in 2 * (age >= 65)::INT"
        )
        raise ValueError(f"{key} must {example}")
    return given


def _taken(key: str, taken: Input, seen: Types) -> Type:
    if taken.active and "hours" not in seen:
        raise ValueError(f"{key}.active applies to what lasts: an Encounter, a Procedure or a medication")
    if not taken.needs_value:
        return "flag" if taken.take == "any" else "count"
    if taken.of not in seen:
        raise ValueError(
            f'{key}: {", ".join(taken.event)} has no {taken.of} to take the {taken.take} of. Use take = "any" or '
            '"count"; or for the length of what lasts, of = "hours"; or for the time since it, of = "hours_since"'
        )
    if seen[taken.of] == "text" and taken.take not in ("first", "last"):
        raise ValueError(
            f'{key}: the value is a code, which has no {taken.take}. Use take = "first" or "last"'
        )
    return seen[taken.of]
