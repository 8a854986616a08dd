"""Conditions as rows: one for each of the study's diagnoses that a Condition matches."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache

import pyarrow as pa

from pipeline.fhir.references import key_of
from pipeline.fhir.resources.condition import KIND, Condition, Statement
from pipeline.fhir.resources.elements import Coding, Concept, Extension, When
from pipeline.fhir.rows.judging import Rule
from pipeline.fhir.rows.malformed import Malformed, PartlyParsed, decode, named, unknown_modifier
from pipeline.fhir.source import Resource
from pipeline.study.base import Study
from pipeline.study.codes import CodeSet, certainty_marks
from pipeline.study.events import Event
from pipeline.tables.database import Database, Row
from pipeline.tables.events import Fault
from pipeline.tables.schema import FLAG, NUMBER, TEXT, TEXTS
from pipeline.tables.times import is_no_date

_DATES = ("onset", "onset_by", "abated", "recorded")
_NO_STATUS = ("unknown", "unk", "ni", "not-asked", "asked-unknown", "261665006")
_IN_WORDS = "in free text"


class ConditionRule(Rule):
    schema = pa.schema(
        dict.fromkeys(("name", "code", "encounter", *_DATES, "fault", "why_unused", "problem"), TEXT)
        | dict.fromkeys(("is_past", "is_relapse", "is_history", "has_onset"), FLAG)
        | {"youngest": NUMBER, "oldest": NUMBER, "identifiers": TEXTS}
    )
    as_written = ("encounter", *_DATES, "identifiers")
    dates = ("onset", "recorded")

    def __init__(self, events: Sequence[Event], study: Study) -> None:
        super().__init__(KIND, study)
        self._mapping, self._events = study.mapping.conditions, events
        self._said = lru_cache(maxsize=2**15)(self._say)

    def answers(self, resource: Resource) -> list[Row]:
        try:
            condition = decode(resource, Condition)
        except Malformed as problem:
            return list(self._of_malformed(resource, problem))
        links = {
            "encounter": key_of(condition.encounter, "Encounter"),
            "identifiers": condition.identifier_keys,
        }
        dates = _dates(condition)
        return [
            row | links | ({} if row.get("fault") == Fault.IGNORED else dates)
            for row in self._said(condition.statement)
        ]

    def checked(self, db: Database, rows: str) -> str:
        """Their times follow from their stays, later."""
        return f"""
            SELECT patient_id, patient_key, patient_base, resource_id, name, code, encounter, onset, recorded,
                has_onset, onset_by, abated, youngest, oldest, is_past, is_relapse, fault, why_unused,
                list_prepend(resource_id, identifiers) AS keys,
                CASE WHEN patient_key IS NULL THEN 'subject refers to no Patient' ELSE coalesce(problem, CASE
                    WHEN {is_no_date("onset")} THEN 'the onset is not a FHIR date'
                    WHEN {is_no_date("recorded")} THEN 'recordedDate is not a FHIR date' END) END AS problem
            FROM ({rows})
            WHERE patient_key IS NOT NULL OR (fault IS NULL AND NOT is_history)"""

    def _say(self, condition: Statement) -> list[Row]:
        """What holds for every Condition with these codes and statuses."""
        rows = []
        for event in self._events:
            if (code := event.selecting(condition.code.tokens, condition.code.words)) is not None:
                codings = [
                    coding
                    for coding in condition.code.coding
                    if event.codes.matches(coding.system, coding.code)
                ]
                certainties = self._certainties(condition, codings, event.codes)
                row: Row = {"name": event.name, "code": code or None, "is_history": event.is_history}
                if reason := self._ignored_because(condition, event, certainties):
                    row |= {"fault": Fault.IGNORED, "why_unused": reason}
                elif why_unused := self._why_not_understood(condition, certainties):
                    row |= {"fault": Fault.NOT_UNDERSTOOD, "why_unused": why_unused}
                rows.append(row | self._state(event, codings, certainties))
        return rows

    def _of_malformed(self, resource: Resource, problem: Malformed) -> Iterator[Row]:
        parsed = PartlyParsed(resource)
        code = parsed.get("code", Concept)
        reason = self._ignored_status(parsed.get("verificationStatus", Concept) or Concept())
        for event in self._events:
            readable = code and any(event.codes.matches(coding.system, coding.code) for coding in code.coding)
            if readable or (code is None and parsed.mentions(event.codes)):
                said = {"fault": Fault.IGNORED, "why_unused": reason} if reason else {"problem": str(problem)}
                yield {"name": event.name, "is_history": event.is_history, "identifiers": [], **said}

    def _ignored_status(self, status: Concept) -> str | None:
        ignored = _among(_statuses(status), self._mapping.ignored_statuses)
        return f"verificationStatus is {min(ignored).lower()}" if ignored else None

    def _ignored_because(self, condition: Statement, event: Event, certainties: set[str]) -> str | None:
        if reason := self._ignored_status(condition.verificationStatus):
            return reason
        if ignored := _among(certainties, self._mapping.ignored_certainties):
            return f"certainty is {min(ignored)}"
        wanted = () if event.is_history else self._mapping.categories
        if wanted and not any(category.codes.intersection(wanted) for category in condition.category):
            return "category is not one that the site asks for"
        return None

    def _why_not_understood(self, condition: Statement, certainties: set[str]) -> str | None:
        mapping, status = self._mapping, condition.verificationStatus
        statuses = _statuses(status)
        if statuses and not _among(statuses, mapping.confirmed_statuses):
            shown = named(min(statuses)[:30]) if status.codes else _IN_WORDS
            return f"the verification status {shown} is not in mapping.conditions.confirmed_statuses"
        if unknown := certainties - _among(
            certainties, mapping.confirmed_certainties + mapping.past_certainties
        ):
            shown = named(min(unknown)) if len(min(unknown)) <= 3 or min(unknown).isdigit() else _IN_WORDS
            return f"the certainty {shown} is not in mapping.conditions.confirmed_certainties"
        return unknown_modifier(condition.modifiers, self.study, [mapping.certainty_extension])

    def _certainties(self, condition: Statement, codings: list[Coding], codes: CodeSet) -> set[str]:
        """Marks in the matching codes, and the extension: on those codings, and failing that anywhere."""
        marks = {
            mark
            for coding in codings
            if (coding.system, coding.code) not in codes.exact and (None, coding.code) not in codes.exact
            for code, mark in certainty_marks(coding.system, coding.code or "")
            if codes.matches(coding.system, code)
        }

        def coded(extensions: Iterable[Extension]) -> set[str]:
            url = self._mapping.certainty_extension
            return {
                extension.code or _IN_WORDS
                for extension in extensions
                if extension.url.partition("|")[0] == url
            }

        of_codings = coded(extension for coding in codings for extension in coding.extensions)
        return marks | (of_codings or coded(condition.extensions))

    def _state(self, event: Event, codings: list[Coding], certainties: set[str]) -> dict[str, bool]:
        is_relapse = any(event.relapse.matches(coding.system, coding.code) for coding in codings)
        is_remission = any(event.remission.matches(coding.system, coding.code) for coding in codings)
        is_after = bool(_among(certainties, self._mapping.past_certainties))
        return {"is_relapse": is_relapse, "is_past": is_relapse or is_remission or is_after}


def _dates(condition: Condition) -> Row:
    began, abated = condition.began, condition.abated or When()
    onset = began or When()
    return {
        "has_onset": began is not None,
        "onset": condition.onset,
        "onset_by": onset.latest,
        "abated": abated.latest,
        "youngest": onset.youngest,
        "oldest": min((age for age in (onset.oldest, abated.oldest) if age is not None), default=None),
        "recorded": condition.recordedDate or None,
    }


def _statuses(status: Concept) -> set[str]:
    """A status that says "unknown" is no status."""
    written = status.codes or {*status.words}
    return written - _among(written, _NO_STATUS)


def _among(codes: Iterable[str], listed: Collection[str]) -> set[str]:
    return {code for code in codes if code.lower() in map(str.lower, listed)}
