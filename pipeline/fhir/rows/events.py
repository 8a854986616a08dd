"""Resources as events: a row for each of the study's events that something in a resource matches."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
from msgspec import structs

from pipeline.fhir.resources.elements import Concept, Period, Time
from pipeline.fhir.resources.kind import Kind, Occurrence, Referenced, Token
from pipeline.fhir.resources.observation import Valued
from pipeline.fhir.rows.malformed import Malformed, Remains, decode, modifier_doubt, named, status_doubt
from pipeline.fhir.source import Resource
from pipeline.study.base import Study
from pipeline.study.events import Event
from pipeline.study.ucum import in_degrees, ucum_factor
from pipeline.tables.database import Database, Row, literal
from pipeline.tables.events import Fault
from pipeline.tables.schema import COUNT, FLAG, NUMBER, TEXT
from pipeline.tables.times import DAY, TIME, is_no_date, with_times

_COMPARATORS = {"<": "<", "<=": "<=", ">=": ">=", ">": ">", "≤": "<=", "≥": ">="}
# A unit may start with a power of ten, but with no other digit and no sign: "5-10" and "1:40" are no numbers.
_TEXT = re.compile(
    r"(?P<comparator>[<>]=?|[≤≥])?\s*(?P<number>-?\d{1,12}(?:[.,]\d{1,12})?)"
    r"(?:\s+(?P<power>(?:10[*^eE]\d|1/).*)|\s*(?P<unit>(?![eE][-+]?\d|/\d)(?:[^\W\d]|[/%#\[{]).*))?"
)
_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_UNIT_SIGN = re.compile(r"[/%*^\[{]|^(.{1,3}|mmhg|ratio|secs|seconds|sek\.)$", re.IGNORECASE)
_LONGEST_TEXT = 60


class Value(NamedTuple):
    number: float | None = None
    comparator: str | None = None
    unit_code: str | None = None
    unit_text: str | None = None
    doubt: str | None = None


def value_of(result: Valued) -> Value:
    quantity = result.valueQuantity
    number = result.valueInteger if quantity.value is None else quantity.value
    if number is None and result.valueString and result.valueString.strip():
        return _from_text(result.valueString.strip())
    if number is None and (result.valueCodeableConcept or result.valueRange or result.valueRatio):
        return Value(doubt="the value is a code, a range or a ratio, not a number")
    comparator = _COMPARATORS.get((quantity.comparator or "").strip())
    doubt = None
    if quantity.comparator and not comparator:
        doubt = f"the comparator {named(quantity.comparator[:5])} is none of <, <=, >= and >"
    return Value(number, comparator, quantity.code, quantity.unit, doubt)


def _from_text(text: str) -> Value:
    parts = _TEXT.fullmatch(text) if len(text) <= _LONGEST_TEXT else None
    unit = parts and (parts["power"] or parts["unit"])
    if parts is None or (unit and not _is_like_a_unit(unit)):
        return Value(doubt="the value is text, and not a number with its unit")
    if _THOUSANDS_OR_DECIMALS.fullmatch(parts["number"]):
        return Value(doubt="the value is text, with a separator that may mark thousands or decimals")
    return Value(float(parts["number"].replace(",", ".")), _COMPARATORS.get(parts["comparator"]), None, unit)


def _is_like_a_unit(text: str) -> bool:
    """Units are shown in shared messages, so a remark after the number must not pass for one."""
    is_one_word = len(text) <= 16 and len(re.sub(r"\s*/\s*|(?<=[x×])\s+", "", text).split()) <= 1
    return (
        is_one_word
        and "(" not in text
        and (bool(_UNIT_SIGN.search(text)) or ucum_factor(text, {text: 1}) is not None)
    )


ANSWERS = pa.schema(
    [
        *((name, TEXT) for name in ("name", "code", "status", "start", "known", "end")),
        *((name, TEXT) for name in ("text", "comparator", "unit", "fault", "doubt", "problem")),
        *((name, COUNT) for name in ("part", "rank", "microseconds")),
        *((name, NUMBER) for name in ("value", "original_value")),
        *((name, FLAG) for name in ("is_open", "needs_day")),
    ]
)
AS_WRITTEN = ("start", "known", "end")
_RANKS = {"corrected": 0, "amended": 0, "final": 1}
_DECIMALS = 9  # drops the noise of a conversion, so that 34.1 g/dL is 341 g/L
_LONGEST_WORD = 40
_NO_NUMBER = {"fault": Fault.NO_NUMBER, "doubt": "it has no value"}


class EventRule:
    """For events of one type of resource. A malformed resource that may be one of them gets a `problem`."""

    def __init__(self, kind: Kind, events: Sequence[Event], study: Study) -> None:
        self._kind, self._events, self._study, labs = kind, events, study, study.mapping.labs
        self._void, self._valid = (
            (labs.unusable_statuses, labs.usable_statuses)
            if kind.name == "Observation"
            else (kind.void_statuses, kind.statuses)
        )
        self._matching = cache(self._selecting)

    def answers(self, resource: Resource, referenced: Referenced) -> list[Row]:
        try:
            return list(self._rows(decode(resource, self._kind.struct), referenced))
        except Malformed as problem:
            remains = Remains(resource)
            return (
                [{"problem": str(problem), "start": self._time_of(remains)}]
                if self._is_needed(remains)
                else []
            )

    def _is_needed(self, remains: Remains) -> bool:
        if remains.get("status", str) in self._void:
            return False
        return not self._kind.has_code or any(remains.mentions(event.codes) for event in self._events)

    def _time_of(self, remains: Remains) -> str | None:
        """Its first time that can be read, which may show that it lies outside every window."""
        for field in structs.fields(self._kind.struct):
            is_dated = field.type in (Period, Time | None)
            if is_dated and remains.get(field.encode_name) is not None:
                written = remains.get(field.encode_name, field.type)
                return written.start if isinstance(written, Period) else written
        return None

    def _selecting(self, codes: tuple[Token, ...]) -> list[tuple[Event, str | None]]:
        """An event with no codes, which only a RiskAssessment can be, takes every resource of its type."""
        matches = (
            (event, [code for system, code in codes if event.codes.matches(system, code)])
            for event in self._events
        )
        return [
            (event, next(iter(matching), None)) for event, matching in matches if matching or not event.codes
        ]

    def _rows(self, resource: Any, referenced: Referenced) -> Iterator[Row]:
        assert self._kind.occurrences
        status = (resource.status or "").lower()
        for part, occurrence in enumerate(self._kind.occurrences(resource, referenced)):
            is_unnamed = occurrence.doubt and not occurrence.codes  # it might be any of them
            selecting = (
                [(event, None) for event in self._events]
                if is_unnamed
                else self._matching(tuple(occurrence.codes))
            )
            for event, code in selecting:
                is_result = isinstance(occurrence.value, Valued)
                value = _result(occurrence.value, event) if is_result else {"value": occurrence.value}
                if value is not None:
                    row = {"name": event.name, "part": part, "code": code, "status": status or None}
                    row |= {"rank": _RANKS.get(status, 2), **_times(occurrence, event), **value}
                    yield row | self._fault(
                        status, [*resource.modifiers, *occurrence.modifiers], occurrence.doubt
                    )

    def _fault(self, status: str, modifiers: list[str], doubt: str | None) -> Row:
        if status in self._void:
            return {"fault": Fault.WITHDRAWN, "doubt": f"its status is {status}"}
        if self._kind.name == "Observation":
            of_status = status_doubt(status, self._valid, "labs.usable_statuses")
        else:
            is_known = not status or status in self._valid
            of_status = None if is_known else f"the status {named(status[:30])} is none of FHIR's"
        doubt = modifier_doubt(modifiers, self._study) or of_status or doubt
        return _not_understood(doubt) if doubt else {}


def _not_understood(doubt: str) -> Row:
    return {"fault": Fault.NOT_UNDERSTOOD, "doubt": doubt}


def _times(occurrence: Occurrence, event: Event) -> Row:
    return {
        "start": occurrence.start or None,
        "known": occurrence.known or None,
        "end": occurrence.end or None,
        "microseconds": occurrence.lasts and occurrence.lasts // timedelta(microseconds=1),
        "is_open": occurrence.is_open and event.lasts,
        "needs_day": event.needs_day,
    }


def _result(result: Valued, event: Event) -> Row | None:
    """The columns of an Observation's value. None for one that only heads a panel."""
    value, words = value_of(result), _words(result)
    if (said := _said(event, value, words)) is not None:
        return said
    if getattr(result, "component", None):
        return None
    return _NO_NUMBER if event.type or "not-performed" in result.dataAbsentReason.codes else {}


def _said(event: Event, value: Value, words: list[str]) -> Row | None:
    """None where the result says nothing."""
    assert event.measured
    for word in (*words, *([] if value.number is None else [f"{value.number:g}"])):
        if (mapped := event.values.get(word.casefold())) is not None:
            return {"text" if isinstance(mapped, str) else "value": mapped}
    if value.number is not None:
        return (
            {"text": f"{value.number:g}"} if event.type == "text" else _converted(value, value.number, event)
        )
    code = next((word for word in words if word in event.words), words[0].rpartition("|")[2] if words else "")
    if words and event.type != "number" and (code in event.words or len(code) <= _LONGEST_WORD):
        return {"text": code}
    if words and event.is_declared:
        return _not_understood(f"its value is a code or text that is not in {event.site_key}.values")
    return _not_understood(value.doubt) if value.doubt and not event.measured.detected else None


def _converted(value: Value, number: float, event: Event) -> Row:
    measured = event.measured
    assert measured
    unit, factor = measured.conversion(value.unit_code, value.unit_text)
    reported = {"original_value": number, "comparator": value.comparator, "unit": unit}
    if (degrees := in_degrees(number, (value.unit_code, value.unit_text), measured.unit)) is not None:
        number, factor = degrees, 1
    if value.doubt:
        return reported | _not_understood(value.doubt)
    if factor is None:
        shown = named(unit[:30]) if unit else '""'
        doubt = f"the unit {shown} has no factor in {event.site_key}.units"
        return reported | {"fault": Fault.UNKNOWN_UNIT, "doubt": doubt}
    number, (lowest, highest) = round(number * factor, _DECIMALS), measured.possible or (-1e300, 1e300)
    if not lowest <= number <= highest:
        return reported | {"fault": Fault.IMPOSSIBLE, "doubt": "its value is impossible"}
    is_positive = number > 0 and value.comparator not in ("<", "<=")
    return reported | {"value": float(is_positive) if measured.detected else number}


def _words(result: Valued) -> list[str]:
    """What a value that is no quantity can be called by, its code first."""
    if not (result.valueCodeableConcept or result.valueString) and result.valueBoolean is None:
        return []
    try:
        concept = msgspec.json.decode(result.valueCodeableConcept or b"{}", type=Concept)
    except msgspec.ValidationError as error:
        raise Malformed(f"valueCodeableConcept: {error}") from None
    codes = (word for system, code in concept.tokens for word in (f"{system or ''}|{code}", code))
    flag = None if result.valueBoolean is None else str(result.valueBoolean).lower()
    return [
        word.strip() for word in (*codes, concept.text, result.valueString, flag) if word and word.strip()
    ]


def dated(db: Database, judged: str, study: Study) -> str:
    """The judged rows as occurrences. `first_at` and `last_at` bound when each may have happened."""
    columns = ", ".join(f'"{name}"' for name in ANSWERS.names)
    rows = f"SELECT patient_id, patient_key, patient_base, id AS resource_id, {columns} FROM ({judged})"
    timed = with_times(db, rows, study.mapping.time_zone, "start", "known", "end")
    stands = literal([Fault.WITHDRAWN, Fault.NOT_UNDERSTOOD])
    return f"""
        SELECT patient_id, patient_key, patient_base, resource_id, name, part, code, status, rank,
            value, text, original_value, comparator, unit, start_at AS first_at, start_known AS last_at,
            start_precision = {TIME} AS has_time, known IS NOT NULL AS is_issued,
            CASE WHEN is_dated THEN start_at END AS happened_at,
            -- Nothing is known before it has happened, whatever `issued` says.
            CASE WHEN is_dated THEN greatest(coalesce(known_known, start_known), start_at) END AS known_at,
            CASE WHEN is_dated AND end_at IS NOT NULL THEN greatest(end_at, start_at)
                WHEN is_dated THEN start_at + to_microseconds(microseconds) END AS ended_at,
            CASE WHEN is_dated THEN coalesce(
                end_known, start_at + to_microseconds(microseconds), CASE WHEN NOT is_open THEN start_known END
            ) END AS end_known_at,
            CASE WHEN is_dated OR fault IN {stands} THEN fault ELSE {literal(Fault.NO_TIME)} END AS fault,
            CASE WHEN is_dated OR fault IN {stands} THEN doubt ELSE 'it has no full date' END AS doubt,
            coalesce(problem, CASE WHEN fault = {literal(Fault.WITHDRAWN)} THEN NULL
                WHEN {is_no_date("start")} THEN 'its time is not a FHIR date'
                WHEN {is_no_date("known")} THEN 'issued is not a FHIR date'
                WHEN {is_no_date("end")} THEN 'its end is not a FHIR date' END) AS problem
        FROM (
            SELECT *, coalesce(start_precision >= {DAY} OR NOT needs_day AND start_at IS NOT NULL, false) AS is_dated
            FROM ({timed})
        )"""
