"""Resources as events: a row for each of the study's events that something in a resource matches."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import msgspec

from pipeline.fhir.references import key_of
from pipeline.fhir.resources.elements import Concept
from pipeline.fhir.resources.kind import Kind, Occurrence, Referenced, Token
from pipeline.fhir.resources.observation import Valued
from pipeline.fhir.rows.batches import Row
from pipeline.fhir.rows.doubts import modifier_doubt, named, status_doubt
from pipeline.fhir.rows.malformed import Malformed, Refusals, Remains, decode, moment
from pipeline.fhir.rows.values import Value, value_of
from pipeline.fhir.source import Resource, Window
from pipeline.study.base import Study
from pipeline.study.dates import parse_moment
from pipeline.study.events import Event
from pipeline.study.ucum import in_degrees

_RANKS = {"corrected": 0, "amended": 0, "final": 1}
_DECIMALS = 9  # drops the noise of a conversion
_LONGEST_WORD = 40


class EventRows:
    """For events of one type of resource. `owners` gives the patient of each key; with None, keys are kept.

    `windows` is by patient. What has no full date is kept, so that it is counted.
    """

    def __init__(
        self,
        kind: Kind,
        events: Sequence[Event],
        study: Study,
        owners: Mapping[str, str] | None,
        windows: Mapping[str, Window] | None,
        referenced: Referenced,
    ) -> None:
        self._windows, self._referenced = windows, referenced
        self._kind, self._events, self._study, self._owners = kind, events, study, owners
        self._zone, labs = study.mapping.time_zone, study.mapping.labs
        self._void, self._valid = (
            (labs.unusable_statuses, labs.usable_statuses)
            if kind.name == "Observation"
            else (kind.void_statuses, kind.statuses)
        )
        self._matching, self._doubt = cache(self._selecting), lru_cache(maxsize=2**10)(self._doubt_of)
        self._observed = {each.name: lru_cache(maxsize=2**13)(partial(_observed, each)) for each in events}

    def rows(self, resources: list[Resource], refusals: Refusals) -> list[Row]:
        rows, windows = list[Row](), self._windows
        for resource in resources:
            try:
                rows += self._of(resource.id, decode(resource, self._kind.struct))
            except Malformed as problem:
                if self._is_needed(Remains(resource)):
                    refusals.add(resource.id, resource.origin, problem)
        if windows is None:
            return rows
        return [
            row
            for row in rows
            if not (at := row["happened_at"]) or (own := windows[row["patient_id"]])[0] <= at <= own[1]
        ]

    def _patient(self, key: str | None) -> str | None:
        return key if self._owners is None else self._owners.get(key or "")

    def _is_needed(self, remains: Remains) -> bool:
        if not self._patient(remains.subject) or remains.get("status", str) in self._void:
            return False
        return not self._kind.has_code or any(remains.mentions(each.codes) for each in self._events)

    def _selecting(self, codes: tuple[Token, ...]) -> list[tuple[Event, str | None]]:
        """An event with no codes, which only a RiskAssessment can be, takes every resource of its type."""
        own = (
            (each, [code for system, code in codes if each.codes.matches(system, code)])
            for each in self._events
        )
        return [(each, next(iter(found), None)) for each, found in own if found or not each.codes]

    def _of(self, id: str, resource: Any) -> Iterator[Row]:
        patient_id, status = (
            self._patient(key_of(resource.subject, "Patient")),
            (resource.status or "").lower(),
        )
        if patient_id is None or status in self._void or self._kind.occurrences is None:
            return
        for part, each in enumerate(self._kind.occurrences(resource, self._referenced)):
            # With no code at all, it might be any of them.
            is_unnamed = each.doubt and not each.codes
            for event, code in (
                [(one, None) for one in self._events] if is_unnamed else self._matching(tuple(each.codes))
            ):
                value = (
                    self._value(each.value, event)
                    if isinstance(each.value, Valued)
                    else {"value": each.value}
                )
                if value is None:
                    continue
                times, doubt = (
                    self._times(each, event),
                    self._doubt(status, *resource.modifiers, *each.modifiers),
                )
                yield {
                    "patient_id": patient_id,
                    "name": event.name,
                    "resource": self._kind.name,
                    "resource_id": id,
                    "part": part,
                    "code": code,
                    "rank": _RANKS.get(status, 2),
                    **times,
                    **value,
                    "doubt": doubt or each.doubt or times.get("doubt") or value.get("doubt"),
                }

    def _value(self, result: Valued, event: Event) -> Row | None:
        """None for a measurement with no value, and for the head of a panel."""
        if (found := self._observed[event.name](value_of(result), *_words(result))) is not None:
            return found
        is_head = hasattr(result, "component") and result.component
        return None if event.type or is_head or "not-performed" in result.dataAbsentReason.codes else {}

    def _doubt_of(self, status: str, *modifiers: str) -> str | None:
        if doubt := modifier_doubt(modifiers, self._study):
            return doubt
        if self._kind.name == "Observation":
            return status_doubt(status, self._valid, "labs.usable_statuses")
        return (
            None
            if not status or status in self._valid
            else f"the status {named(status[:30])} is none of FHIR's"
        )

    def _times(self, occurrence: Occurrence, event: Event) -> Row:
        start, known = (
            moment(occurrence.start, "its time", self._zone),
            moment(occurrence.known, "issued", self._zone),
        )
        end = moment(occurrence.end, "its end", self._zone)
        if start is None or (event.needs_day and not start.is_full):
            return {"happened_at": None, "doubt": "it has no full date"}
        if end is None and occurrence.lasts:
            end = parse_moment((start.instant + occurrence.lasts).isoformat(), self._zone)
        over = end or (None if occurrence.is_open and event.lasts else start)
        return {
            "happened_at": start.instant,
            "known_at": (known or start).known(self._zone),
            "ended_at": end and max(end.instant, start.instant),
            "end_known_at": over and over.known(self._zone),
        }


def _observed(event: Event, value: Value, *words: str) -> Row | None:
    """None where the result says nothing."""
    for word in (*words, *([] if value.number is None else [f"{value.number:g}"])):
        if (own := event.values.get(word.casefold())) is not None:
            return {"text" if isinstance(own, str) else "value": own}
    if value.number is not None and event.type == "text":
        return {"text": f"{value.number:g}"}
    if value.number is not None:
        return _converted(value, value.number, event)
    code = next((each for each in words if each in event.words), words[0].rpartition("|")[2] if words else "")
    if words and event.type != "number" and (code in event.words or len(code) <= _LONGEST_WORD):
        return {"text": code}
    if words:
        return {"doubt": f"its value is a code or text that is not in mapping.events.{event.name}.values"}
    return {"doubt": value.doubt} if value.doubt else None


def _converted(value: Value, number: float, event: Event) -> Row:
    assert event.measured
    unit, factor = event.measured.conversion(value.unit_code, value.unit_text)
    if (degrees := in_degrees(number, (value.unit_code, value.unit_text), event.measured.unit)) is not None:
        number, factor = degrees, 1
    if value.doubt or factor is None:
        shown = named(unit[:30]) if unit else '""'
        return {
            "doubt": value.doubt or f"the unit {shown} has no factor in mapping.events.{event.name}.units"
        }
    number, (lowest, highest) = round(number * factor, _DECIMALS), event.measured.possible or (-1e300, 1e300)
    kept = {"value": number, "unit": None if event.measured.unit else unit}
    return kept if lowest <= number <= highest else {"doubt": "its value is impossible"}


def _words(result: Valued) -> list[str]:
    """What a value that is no quantity can be called by, its code first."""
    if not (result.valueCodeableConcept or result.valueString) and result.valueBoolean is None:
        return []
    try:
        concept = msgspec.json.decode(result.valueCodeableConcept or b"{}", type=Concept)
    except msgspec.ValidationError as error:
        raise Malformed(f"valueCodeableConcept: {error}") from None
    codes = (each for system, code in concept.tokens for each in (f"{system or ''}|{code}", code))
    flag = None if result.valueBoolean is None else str(result.valueBoolean).lower()
    return [
        each.strip() for each in (*codes, concept.text, result.valueString, flag) if each and each.strip()
    ]
