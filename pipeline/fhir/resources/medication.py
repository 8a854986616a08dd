"""The three resources about a patient's medication, and the Medication that may hold their code."""

from collections.abc import Iterator
from datetime import timedelta

from msgspec import Struct

from pipeline.fhir.references import Reference, key_of
from pipeline.fhir.resources.elements import (
    Concept,
    Identified,
    Modified,
    Period,
    Quantity,
    Time,
)
from pipeline.fhir.resources.kind import Kind, Occurrence, Referenced, Token

_DAYS = {"h": 1 / 24, "d": 1, "wk": 7, "mo": 30.4375, "a": 365.25}
_UNDER_WAY = ("active", "in-progress")


class _Ingredient(Struct, gc=False):
    itemCodeableConcept: Concept = Concept()
    itemReference: Reference | None = None


class Medication(Identified):
    id: str | None = None
    code: Concept = Concept()
    ingredient: tuple[_Ingredient, ...] = ()


class _Timing(Struct, frozen=True, gc=False):
    boundsPeriod: Period = Period()
    boundsDuration: Quantity = Quantity()

    @property
    def days(self) -> float | None:
        value, days = self.boundsDuration.value, _DAYS.get(self.boundsDuration.code or "")
        return value * days if value and days and 0 < value * days < 36_500 else None


class _Dispensing(Struct, frozen=True, gc=False):
    validityPeriod: Period = Period()


class _Schedule(Struct, frozen=True, gc=False):
    repeat: _Timing = _Timing()


class _Dosage(Struct, gc=False):
    timing: _Schedule = _Schedule()


class _Use(Modified):
    subject: Reference | None = None
    status: str | None = None
    medicationCodeableConcept: Concept = Concept()
    medicationReference: Reference | None = None
    contained: tuple[Medication, ...] = ()


class _Taken(_Use):
    effectiveDateTime: Time | None = None
    effectivePeriod: Period = Period()


class _Stated(_Taken):
    dateAsserted: Time | None = None


class _Request(_Use):
    authoredOn: Time | None = None
    intent: str | None = None
    doNotPerform: bool = False
    dispenseRequest: _Dispensing = _Dispensing()
    dosageInstruction: tuple[_Dosage, ...] = ()


def _references(resource: _Use | Medication) -> list[Reference]:
    if isinstance(resource, Medication):
        return [each.itemReference for each in resource.ingredient if each.itemReference]
    inside = (reference for each in resource.contained for reference in _references(each))
    return [*filter(None, [resource.medicationReference]), *inside]


def _keys(resource: _Use | Medication) -> list[str]:
    return [key for each in _references(resource) if (key := key_of(each, "Medication"))]


def _codes(use: _Use, referenced: Referenced) -> tuple[list[Token], str | None]:
    """Its own, its Medication's and those of the ingredients; and a doubt, if its Medication is not there."""
    inside = {f"#{each.id}": each for each in use.contained}

    def target(reference: Reference) -> Medication | None:
        return inside.get(reference.reference or "") or referenced.get(key_of(reference, "Medication") or "")

    first = use.medicationReference and target(use.medicationReference)
    codes, seen, waiting = use.medicationCodeableConcept.tokens, set[int](), [first]
    while waiting:
        if (medication := waiting.pop()) and id(medication) not in seen:
            seen.add(id(medication))
            codes += [
                *medication.code.tokens,
                *(t for each in medication.ingredient for t in each.itemCodeableConcept.tokens),
            ]
            waiting += map(target, _references(medication))
    is_lost = use.medicationReference and not first and not codes
    return codes, "the Medication that it refers to is not in the source" if is_lost else None


def _taken(use: _Taken, referenced: Referenced) -> Iterator[Occurrence]:
    codes, doubt = _codes(use, referenced)
    start, end = use.effectiveDateTime or use.effectivePeriod.start, use.effectivePeriod.end
    yield Occurrence(
        codes,
        start or end or getattr(use, "dateAsserted", None),
        end=end,
        is_open=use.status in _UNDER_WAY,
        doubt=doubt,
    )


def _requested(request: _Request, referenced: Referenced) -> Iterator[Occurrence]:
    codes, doubt = _codes(request, referenced)
    ends = [each.timing.repeat.boundsPeriod.end for each in request.dosageInstruction]
    end = max(filter(None, ends)) if ends and all(ends) else None
    days = [each.timing.repeat.days for each in request.dosageInstruction]
    lasts = timedelta(days=max(filter(None, days))) if days and all(days) else None
    end = end or (None if lasts else request.dispenseRequest.validityPeriod.end)
    if not request.doNotPerform and request.intent != "proposal":
        yield Occurrence(
            codes, request.authoredOn, end=end, is_open=request.status in _UNDER_WAY, doubt=doubt, lasts=lasts
        )


_IN_MEDICATION = ("Medication", _keys)
KINDS = (
    Kind("Medication", Medication, refers_to=_IN_MEDICATION, patient=None),
    Kind(
        "MedicationAdministration",
        _Taken,
        ("effective-time", "effectiveDateTime"),
        occurrences=_taken,
        statuses=("in-progress", "on-hold", "completed", "stopped", "unknown"),
        void_statuses=("not-done", "entered-in-error"),
        refers_to=_IN_MEDICATION,
    ),
    Kind(
        "MedicationRequest",
        _Request,
        ("authoredon", "authoredOn"),
        occurrences=_requested,
        statuses=("active", "on-hold", "completed", "stopped", "unknown"),
        void_statuses=("cancelled", "draft", "entered-in-error"),
        refers_to=_IN_MEDICATION,
    ),
    Kind(
        "MedicationStatement",
        _Stated,
        ("effective", "effectiveDateTime"),
        occurrences=_taken,
        statuses=("active", "completed", "stopped", "on-hold", "unknown"),
        void_statuses=("intended", "not-taken", "entered-in-error"),
        refers_to=_IN_MEDICATION,
    ),
)
