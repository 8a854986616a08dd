"""Conditions as rows: one for each label that a Condition matches."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache

from pipeline.fhir.references import key_of
from pipeline.fhir.resources.condition import Condition, Statement, Status
from pipeline.fhir.resources.elements import Coding, Concept, Extension
from pipeline.fhir.rows.batches import Row
from pipeline.fhir.rows.doubts import modifier_doubt, named
from pipeline.fhir.rows.malformed import Malformed, Refusals, Remains, checked_date, decode
from pipeline.fhir.source import Resource
from pipeline.study.base import Study
from pipeline.study.codes import CodeSet, LabelCodes, certainty_marks
from pipeline.tables.extracted import HISTORY_KINDS

_NO_STATUS = ("unknown", "unk", "ni", "not-asked", "asked-unknown", "261665006")
_IN_WORDS = "in free text"


class ConditionRows:
    """A malformed Condition is kept as such: whether it matters shows once the patients are known."""

    def __init__(self, study: Study, labels: Mapping[str, LabelCodes]) -> None:
        self._mapping, self._labels = study.mapping.conditions, labels
        self._study, self._said = study, lru_cache(maxsize=2**15)(self._say)

    def rows(self, resources: list[Resource], refusals: Refusals) -> Iterator[Row]:
        for resource in resources:
            try:
                found = self._rows(resource)
            except Malformed as problem:
                found = list(self._malformed_rows(resource, problem))
            for row in found:
                if row["subject"] is not None:
                    yield row
                elif row["label"] not in HISTORY_KINDS and row["ignored_because"] is None:
                    refusals.add(resource.id, resource.origin, "subject refers to no Patient")

    def _rows(self, resource: Resource) -> list[Row]:
        condition = decode(resource, Condition)
        said = self._said(condition.statement)
        own = {
            "condition_id": resource.id,
            "subject": key_of(condition.subject, "Patient"),
            "encounter": key_of(condition.encounter, "Encounter"),
            "keys": condition.keys(resource.id),
        }
        return [{**row, **own, **(self._dates(condition) if is_dated else {})} for row, is_dated in said]

    def _say(self, condition: Statement) -> list[tuple[Row, bool]]:
        """What holds for every Condition with these codes and statuses, and whether its dates are needed."""
        found = []
        for label, codes in self._labels.items():
            if codings := [
                each for each in condition.code.coding if codes.any.matches(each.system, each.code)
            ]:
                certainties = self._certainties(condition, codings, codes.any)
                ignored_because = self._ignored_because(condition, label, certainties)
                doubt = None if ignored_because else self._doubt(condition, certainties)
                row = {"label": label, "code": codings[0].code, "ignored_because": ignored_because or doubt}
                found.append(
                    (row | {"doubt": doubt} | self._state(codes, codings, certainties), not ignored_because)
                )
        return found

    def _malformed_rows(self, resource: Resource, problem: Malformed) -> Iterator[Row]:
        remains = Remains(resource)
        code = remains.get("code", Concept)
        ignored_because = self._ignored_status(remains.get("verificationStatus", Status) or Status())
        for label, codes in self._labels.items():
            readable = code and any(codes.any.matches(each.system, each.code) for each in code.coding)
            if readable or (code is None and remains.mentions(codes.any)):
                yield {
                    "condition_id": resource.id,
                    "label": label,
                    "subject": remains.subject,
                    "keys": [resource.id],
                    "ignored_because": ignored_because,
                    "malformed": None if ignored_because else [resource.origin, str(problem)],
                }

    def _ignored_status(self, status: Status) -> str | None:
        ignored = _among(_statuses(status), self._mapping.ignored_statuses)
        return f"verificationStatus is {min(ignored).lower()}" if ignored else None

    def _ignored_because(self, condition: Statement, label: str, certainties: set[str]) -> str | None:
        if reason := self._ignored_status(condition.verificationStatus):
            return reason
        if ignored := _among(certainties, self._mapping.ignored_certainties):
            return f"certainty is {min(ignored)}"
        wanted = self._mapping.categories if label not in HISTORY_KINDS else ()
        if wanted and not any(category.codes.intersection(wanted) for category in condition.category):
            return "category is not one that the site asks for"
        return None

    def _doubt(self, condition: Statement, certainties: set[str]) -> str | None:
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
        return modifier_doubt(condition.modifiers, self._study, [mapping.certainty_extension])

    def _certainties(self, condition: Statement, codings: list[Coding], codes: CodeSet) -> set[str]:
        """Marks in the matching codes, and the extension: on those codings, and failing that anywhere."""
        marks = {
            mark
            for each in codings
            if (each.system, each.code) not in codes.exact and (None, each.code) not in codes.exact
            for code, mark in certainty_marks(each.system, each.code or "")
            if codes.matches(each.system, code)
        }

        def coded(extensions: Iterable[Extension]) -> set[str]:
            url = self._mapping.certainty_extension
            return {each.code or _IN_WORDS for each in extensions if each.url.partition("|")[0] == url}

        own = coded(each for coding in codings for each in coding.extensions)
        return marks | (own or coded(condition.extensions))

    def _state(self, codes: LabelCodes, codings: list[Coding], certainties: set[str]) -> dict[str, bool]:
        is_relapse = any(codes.relapse.matches(each.system, each.code) for each in codings)
        is_remission = any(codes.remission.matches(each.system, each.code) for each in codings)
        is_after = bool(_among(certainties, self._mapping.past_certainties))
        return {"is_relapse": is_relapse, "is_past": is_relapse or is_remission or is_after}

    def _dates(self, condition: Condition) -> dict[str, str | None]:
        onset = checked_date(condition.onset, "the onset")
        return {"onset": onset, "recorded": checked_date(condition.recordedDate, "recordedDate")}


def _statuses(status: Status) -> set[str]:
    """A status that says "unknown" is no status."""
    written = status.codes or status.words
    return written - _among(written, _NO_STATUS)


def _among(codes: Iterable[str], listed: Collection[str]) -> set[str]:
    return {code for code in codes if code.lower() in map(str.lower, listed)}
