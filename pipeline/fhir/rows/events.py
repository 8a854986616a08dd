"""Resources as events: a row for each of the study's events that something in a resource matches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cache, partial
from itertools import starmap
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import structs

from pipeline.errors import CohortError
from pipeline.fhir.references import Reference, key_of
from pipeline.fhir.resources import KINDS
from pipeline.fhir.resources.elements import Period, Time
from pipeline.fhir.resources.kind import Kind, Occurrence, Referenced, Token
from pipeline.fhir.resources.observation import Valued
from pipeline.fhir.rows.judging import Rule
from pipeline.fhir.rows.malformed import (
    Malformed,
    PartlyParsed,
    decode,
    named,
    unknown_modifier,
    unknown_status,
)
from pipeline.fhir.rows.values import dose_columns, not_understood, result_columns
from pipeline.fhir.source import Resource
from pipeline.study.base import Study
from pipeline.study.events import Event
from pipeline.tables.database import Database, Row, literal
from pipeline.tables.events import Fault
from pipeline.tables.schema import COUNT, FLAG, NUMBER, TEXT
from pipeline.tables.times import DAY, TIME, is_no_date, last_instant

_RANKS = {"corrected": 0, "amended": 0, "final": 1}
_MOST_LISTED = 8
_HORIZON_MARGIN = 0.02
"""Six months are taken for 180 days."""


class EventRule(Rule):
    """For events of one type of resource. `referenced` reads the resources that hold the codes of others."""

    schema = pa.schema(
        dict.fromkeys(("name", "code", "status", "start", "known", "end"), TEXT)
        | dict.fromkeys(("text", "comparator", "unit", "fault", "why_unused", "problem"), TEXT)
        | dict.fromkeys(("part", "rank", "microseconds"), COUNT)
        | dict.fromkeys(("value", "value_low", "value_high", "original_value", "other_horizon"), NUMBER)
        | dict.fromkeys(("is_open", "needs_day", "leaves_its_stay", "is_only_reported", "is_by_stay"), FLAG)
    )
    as_written = dates = ("start", "known", "end")
    # Only a time that is not exact, or a missing end, can be narrowed by an Encounter.
    needs_reference = (
        "(is_open OR is_by_stay OR coalesce(length(start) <= 10, NOT needs_day)) AND NOT leaves_its_stay"
    )

    def __init__(
        self, events: Sequence[Event], study: Study, referenced: Callable[[Kind, list[Resource]], Referenced]
    ) -> None:
        super().__init__(kind := KINDS[events[0].resource], study)
        self._events, self._read_referenced, labs = events, referenced, study.mapping.labs
        self._void, self._valid = (
            (labs.unusable_statuses, labs.usable_statuses)
            if kind.name == "Observation"
            else (kind.void_statuses, kind.statuses)
        )
        self._matching = cache(self._selecting)
        self._referenced: Referenced = {}

    def all_answers(self, resources: list[Resource]) -> Iterator[list[Row]]:
        self._referenced = self._read_referenced(self.kind, resources)
        return map(self.answers, resources)

    def answers(self, resource: Resource) -> list[Row]:
        try:
            return list(self._rows(decode(resource, self.struct)))
        except Malformed as problem:
            parsed = PartlyParsed(resource)
            return (
                [{"problem": str(problem), "start": self._time_of(parsed)}] if self._is_needed(parsed) else []
            )

    def checked(self, db: Database, rows: str) -> str:
        if self.kind.name == "RiskAssessment":
            rows = _of_one_horizon(db, rows, self._events)
        return _as_occurrences(db, rows)

    def _is_needed(self, parsed: PartlyParsed) -> bool:
        if parsed.get("status", str) in self._void:
            return False
        return not self.kind.has_code or any(
            parsed.mentions(event.codes) for event in self._events if not event.sorts
        )

    def _time_of(self, parsed: PartlyParsed) -> str | None:
        """Its first time that can be read, which may show that it lies outside every window."""
        for field in structs.fields(self.kind.struct):
            is_dated = field.type in (Period, Time | None)
            if is_dated and parsed.get(field.encode_name) is not None:
                written = parsed.get(field.encode_name, field.type)
                return written.start if isinstance(written, Period) else written
        return None

    def _selecting(
        self, codes: tuple[Token, ...], words: tuple[str, ...], route: tuple[str, ...]
    ) -> dict[str, str]:
        """By the name of each event that takes it, the code that selected it."""
        selected = {event.name: event.selecting(codes, words, route) for event in self._events}
        return {name: code for name, code in selected.items() if code is not None}

    def _rows(self, resource: Any) -> Iterator[Row]:
        assert self.kind.occurrences
        status = (getattr(resource, "status", None) or "").lower()
        for part, occurrence in enumerate(self.kind.occurrences(resource, self._referenced)):
            selected = self._matching(
                tuple(occurrence.codes), tuple(occurrence.words), tuple(occurrence.route)
            )
            is_unnamed = occurrence.why_unused and not occurrence.codes  # it might be any of them
            for event in self._events:
                is_named = event.name in selected and event.names and not occurrence.codes
                if not (event.name in selected or is_unnamed) or (value := _value(occurrence, event)) is None:
                    continue
                row = {"name": event.name, "part": part, "code": selected.get(event.name) or None}
                row |= {
                    "status": status or None,
                    "rank": _RANKS.get(status, 2),
                    **_times(occurrence, event),
                    **value,
                }
                row["other_horizon"] = self._other_horizon(occurrence, event)
                modifiers = [*resource.modifiers, *occurrence.modifiers]
                yield row | self._fault(status, modifiers, None if is_named else occurrence.why_unused)

    def _other_horizon(self, occurrence: Occurrence, event: Event) -> float | None:
        """The days that a risk covers, unless those are the ones that the study asks for."""
        if occurrence.horizon is None:
            return None
        (fewest, most), wanted = (
            occurrence.horizon,
            (event.horizon or self.study.task.horizon) / timedelta(days=1),
        )
        is_wanted = fewest * (1 - _HORIZON_MARGIN) <= wanted <= most * (1 + _HORIZON_MARGIN)
        return None if is_wanted else round((fewest + most) / 2, 2)

    def _fault(self, status: str, modifiers: list[str], why_unused: str | None) -> Row:
        if status in self._void:
            return {"fault": Fault.WITHDRAWN, "why_unused": f"its status is {status}"}
        if self.kind.name == "Observation":
            of_status = unknown_status(status, self._valid, "labs.usable_statuses")
        else:
            is_known = not status or status in self._valid
            of_status = None if is_known else f"the status {named(status[:30])} is none of FHIR's"
        why_unused = unknown_modifier(modifiers, self.study) or of_status or why_unused
        return not_understood(why_unused) if why_unused else {}


def _value(occurrence: Occurrence, event: Event) -> Row | None:
    if isinstance(occurrence.value, Valued):
        return result_columns(occurrence.value, event)
    if isinstance(occurrence.value, list):
        return dose_columns(occurrence.value, event)
    return {"value": occurrence.value}


def _times(occurrence: Occurrence, event: Event) -> Row:
    return {
        "start": occurrence.start or None,
        "known": occurrence.known or None,
        "end": occurrence.end or None,
        "microseconds": occurrence.lasts and occurrence.lasts // timedelta(microseconds=1),
        "is_open": occurrence.is_open and event.lasts,
        "is_by_stay": event.sorts is not None,
        "needs_day": event.needs_day,
        "leaves_its_stay": occurrence.leaves_its_stay,
        "is_only_reported": occurrence.is_only_reported,
    }


def _of_one_horizon(db: Database, judged: str, events: Sequence[Event]) -> str:
    """The judged rows without the risks that cover another time than the study asks for. Raises CohortError.

    Where a source gives a risk for one horizon only, there is nothing to choose, unless the event names another.
    """
    rows = f"({judged})"
    passed_over = []
    for event in events:
        usable = f"FROM {rows} WHERE name = {literal(event.name)} AND fault IS NULL"
        horizons = db.values(f"SELECT DISTINCT other_horizon {usable} ORDER BY ALL NULLS LAST")
        if None in horizons:
            passed_over.append(event.name)
        elif horizons and (event.horizon or horizons[-1] > horizons[0] * (1 + 2 * _HORIZON_MARGIN)):
            listed = ", ".join(f"{days:g}" for days in horizons[:_MOST_LISTED])
            raise CohortError(
                f"The source gives {event.name} for {listed} days, and not for the horizon of "
                f"{'that event' if event.horizon else 'the outcome'}. Choose one under "
                f'[definition.events.{event.name}], as in horizon = "{horizons[0]:g}d".'
            )
    return f"FROM {rows} WHERE other_horizon IS NULL OR name NOT IN {literal(passed_over)}"


def _as_occurrences(db: Database, timed: str) -> str:
    """`first_at` and `last_at` bound when each may have happened."""
    references = f"SELECT reference FROM ({timed}) WHERE reference IS NOT NULL"
    keys = db.lookup(references, partial(starmap, _encounter), pa.schema({"encounter": TEXT}))
    stands = literal([Fault.WITHDRAWN, Fault.NOT_UNDERSTOOD])
    return f"""
        SELECT patient_id, patient_key, patient_base, resource_id, name, part, code, status, rank, encounter,
            value, value_low, value_high, text, original_value, comparator, unit,
            start_at AS first_at, start_known AS last_at,
            start_precision = {TIME} AS has_time, known IS NOT NULL AS is_issued, is_only_reported,
            CASE WHEN is_dated THEN start_at END AS happened_at,
            CASE WHEN is_dated AND NOT has_time THEN {last_instant("start")} END AS latest_at,
            -- Nothing is known before it has happened, whatever `issued` says.
            CASE WHEN is_dated THEN greatest(coalesce(known_known, start_known), start_at) END AS known_at,
            CASE WHEN is_dated AND end_at IS NOT NULL THEN greatest(end_at, start_at)
                WHEN is_dated THEN start_at + to_microseconds(microseconds) END AS ended_at,
            CASE WHEN is_dated THEN coalesce(
                end_known, start_at + to_microseconds(microseconds), CASE WHEN NOT is_open THEN start_known END
            ) END AS end_known_at,
            CASE WHEN is_dated THEN coalesce({last_instant("end")}, ended_at) END AS lasts_until,
            CASE WHEN is_dated OR fault IN {stands} THEN fault ELSE {literal(Fault.NO_TIME)} END AS fault,
            CASE WHEN is_dated OR fault IN {stands} THEN why_unused ELSE 'it has no full date' END AS why_unused,
            coalesce(problem, CASE WHEN fault = {literal(Fault.WITHDRAWN)} THEN NULL
                WHEN {is_no_date("start")} THEN 'its time is not a FHIR date'
                WHEN {is_no_date("known")} THEN 'issued is not a FHIR date'
                WHEN {is_no_date("end")} THEN 'its end is not a FHIR date' END) AS problem
        FROM (
            SELECT *, coalesce(start_precision >= {DAY} OR NOT needs_day AND start_at IS NOT NULL, false) AS is_dated
            FROM ({timed})
        ) LEFT JOIN {keys} USING (reference)"""


def _encounter(reference: str) -> Iterator[Row]:
    """A reference that cannot be read narrows nothing."""
    with suppress(msgspec.DecodeError):
        yield {"encounter": key_of(msgspec.json.decode(reference, type=Reference), "Encounter")}
