"""Checks every name and expression of a cohort's definition, and finds the type of each event and input."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from pipeline.study.cohort import CohortDefinition
from pipeline.study.definition import Input
from pipeline.study.events import Derivation
from pipeline.study.expressions import Type, parse, type_of
from pipeline.study.model import ModelSettings
from pipeline.study.section import require_known

ALWAYS: dict[str, Type] = {"age": "number", "sex": "text", "stay_days": "number"}
"""The inputs that need no event."""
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


def typed(cohort: CohortDefinition, given: Types, texts: Collection[str] = ()) -> Typed:
    """`given` are the inputs that need no event, and `texts` the events whose values are codes. Raises ValueError."""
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
    row = checker.inputs("definition.inputs", cohort.inputs, given)
    for name, criterion in cohort.criteria.items():
        _check(f"definition.criteria.{name}.keep", criterion.keep, row, "flag")
    checker.outcome(row)
    return Typed(values, row, derived)


def require_formulas_fit(model: ModelSettings, row: Types) -> None:
    for key, spec in model.by_key.items():
        _check(f"{key}.score", spec.score, row, "number")
        _check(f"{key}.risk", spec.risk, row | ({"score": "number"} if spec.score else {}), "number")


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
        _check(
            "definition.index.where",
            index.where,
            self._event_row("definition.index.event", index.event),
            "flag",
        )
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
            is_flag = all(self._is_detected(event) for event in taken.event)
            row[name] = "flag" if is_flag else _taken(key, taken, _beside({}, of_event))
        return row

    def outcome(self, row: Types) -> None:
        for key, selected in zip(
            ("events", "competing", "censor"), self._cohort.endings.values(), strict=False
        ):
            for one in selected:
                _check(
                    f"definition.outcome.{key}, `where` of {one.event} (each event can have its own, as in "
                    f'{{ event = "{one.event}", where = "..." }})',
                    one.where,
                    _beside(row, self._event_row(f"definition.outcome.{key}", [one.event])),
                    "flag",
                )

    def _is_detected(self, name: str) -> bool:
        measured = self._cohort.events[name].measured
        return bool(measured and measured.detected)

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


def read_as_text(definition: CohortDefinition, model: ModelSettings) -> set[str]:
    """The events whose value some expression compares with text."""
    everywhere = {name for text in _expressions(definition, model) for name in _texts(text)}
    events = {*definition.index.event} if "value" in _texts(definition.index.where) else set()
    for derivation in _derivations(definition):
        expressions = (
            derivation.where,
            derivation.value,
            *(taken.formula for taken in derivation.inputs.values()),
        )
        if any("value" in _texts(text) for text in expressions):
            events.update(derivation.at)
    for name, reading in _all_inputs(definition):
        if "value" in _texts(reading.where) or (
            name.lower() in everywhere and reading.take in ("first", "last")
        ):
            events.update(reading.event)
    selected = (one for ending in definition.endings.values() for one in ending)
    events |= {one.event for one in selected if "value" in _texts(one.where)}
    for name in (waiting := list(events)):  # a derived event with no `value` has that of its `at` event
        derived = definition.events[name].derivation if name in definition.events else None
        if derived and not derived.value:
            waiting += set(derived.at) - set(waiting)
    return set(waiting)


def names_read(definition: CohortDefinition, model: ModelSettings) -> set[str]:
    """Every name in the study's expressions, in lower case."""
    names = set[str]()
    for text in filter(None, _expressions(definition, model)):
        with suppress(ValueError):  # it is reported with its key
            names.update(parse(text).names)
    return names


def _derivations(definition: CohortDefinition) -> list[Derivation]:
    return [event.derivation for event in definition.events.values() if event.derivation]


def _all_inputs(definition: CohortDefinition) -> list[tuple[str, Input]]:
    tables = (definition.inputs, *(derivation.inputs for derivation in _derivations(definition)))
    return [item for inputs in tables for item in inputs.items()]


def _expressions(definition: CohortDefinition, model: ModelSettings) -> Iterator[str | None]:
    yield from (text for spec in model.by_key.values() for text in (spec.score, spec.risk))
    yield from (criterion.keep for criterion in definition.criteria.values())
    yield from (text for _, taken in _all_inputs(definition) for text in (taken.formula, taken.where))
    yield from (
        text for derivation in _derivations(definition) for text in (derivation.where, derivation.value)
    )
    yield from (one.where for ending in definition.endings.values() for one in ending)


def _texts(text: str | None) -> frozenset[str]:
    try:
        return parse(text).compared_with_text if text else frozenset()
    except ValueError:  # it is reported with its key
        return frozenset()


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
