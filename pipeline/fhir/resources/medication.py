"""The three resources about a patient's medication, and the Medication and Substance that may hold their code."""

from collections.abc import Iterator
from datetime import timedelta

import msgspec
from msgspec import Raw, Struct

from pipeline.fhir.references import Reference, key_of
from pipeline.fhir.resources.elements import Concept, Identified, Modified, Period, Quantity, Time
from pipeline.fhir.resources.kind import Kind, Occurrence, Referenced, Token

_DRUGS = ("Medication", "Substance")
_UNDER_WAY = ("active", "in-progress")
_NO_ORDER = ("proposal", "option")
_TO_TAKE_HOME = {"discharge", "community", "outpatient"}


class _Ingredient(Struct, gc=False):
    itemCodeableConcept: Concept = Concept()
    itemReference: Reference | None = None
    substanceCodeableConcept: Concept = Concept()
    substanceReference: Reference | None = None


class Drug(Identified):
    """A Medication or a Substance."""

    id: str | None = None
    code: Concept = Concept()
    ingredient: tuple[_Ingredient, ...] = ()

    @property
    def tokens(self) -> list[Token]:
        concepts = (
            c for part in self.ingredient for c in (part.itemCodeableConcept, part.substanceCodeableConcept)
        )
        return [token for concept in (self.code, *concepts) for token in concept.tokens]

    @property
    def references(self) -> list[Reference]:
        return [link for part in self.ingredient if (link := part.itemReference or part.substanceReference)]


class _Contained(Struct, gc=False):
    resourceType: str = "Medication"


class _Timing(Struct, frozen=True, gc=False):
    boundsPeriod: Period = Period()
    boundsDuration: Quantity = Quantity()


class _Schedule(Struct, frozen=True, gc=False):
    event: tuple[str, ...] = ()
    repeat: _Timing = _Timing()


class _Dosage(Struct, gc=False):
    timing: _Schedule = _Schedule()


class _Dispensing(Struct, frozen=True, gc=False):
    validityPeriod: Period = Period()


class _Use(Modified):
    subject: Reference | None = None
    status: str | None = None
    medicationCodeableConcept: Concept = Concept()
    medicationReference: Reference | None = None
    contained: tuple[Raw, ...] = ()

    def __post_init__(self) -> None:
        self.drugs()  # so that a malformed one is refused with the resource

    def drugs(self) -> dict[str, Drug]:
        """By reference. Anything may be contained, such as who prescribed it, but only drugs are read."""
        drugs = (
            msgspec.json.decode(json, type=Drug)
            for json in self.contained
            if msgspec.json.decode(json, type=_Contained).resourceType in _DRUGS
        )
        return {f"#{drug.id}": drug for drug in drugs}

    @property
    def references(self) -> list[Reference]:
        inside = [link for drug in self.drugs().values() for link in drug.references]
        return [self.medicationReference, *inside] if self.medicationReference else inside


class _Taken(_Use):
    effectiveDateTime: Time | None = None
    effectivePeriod: Period = Period()


class _Stated(_Taken):
    dateAsserted: Time | None = None


class _Request(_Use):
    authoredOn: Time | None = None
    intent: str | None = None
    category: tuple[Concept, ...] = ()
    doNotPerform: bool = False
    dispenseRequest: _Dispensing = _Dispensing()
    dosageInstruction: tuple[_Dosage, ...] = ()


def _target(reference: Reference) -> tuple[str, str] | None:
    return next(((type, key) for type in _DRUGS if (key := key_of(reference, type))), None)


def _targets(resource: _Use | Drug) -> Iterator[tuple[str, str]]:
    return filter(None, map(_target, resource.references))


def _codes(use: _Use, referenced: Referenced) -> tuple[list[Token], str | None]:
    """Its own, its Medication's and those of the ingredients. And why there are none, if one of those is lost."""
    codes, seen, is_lost = use.medicationCodeableConcept.tokens, set[int](), False
    inside = use.drugs()
    waiting = [use.medicationReference] if use.medicationReference else []
    for reference in waiting:
        drug = inside.get(reference.reference or "") or referenced.get(_target(reference) or ("", ""))
        if drug is None:
            is_lost = True
        elif id(drug) not in seen:
            seen.add(id(drug))
            codes += drug.tokens
            waiting += drug.references
    return codes, "the Medication that it refers to is not in the source" if is_lost and not codes else None


def _taken(use: _Taken, referenced: Referenced) -> Iterator[Occurrence]:
    codes, doubt = _codes(use, referenced)
    start, end = use.effectiveDateTime or use.effectivePeriod.start, use.effectivePeriod.end
    yield Occurrence(
        codes,
        start or end or getattr(use, "dateAsserted", None),
        end=end,
        is_open=use.status in _UNDER_WAY,
        is_only_reported=not (start or end),
        doubt=doubt,
    )


def _requested(request: _Request, referenced: Referenced) -> Iterator[Occurrence]:
    if request.doNotPerform or (request.intent or "").lower() in _NO_ORDER:
        return
    codes, doubt = _codes(request, referenced)
    timings, validity = (
        [dosage.timing for dosage in request.dosageInstruction],
        request.dispenseRequest.validityPeriod,
    )
    starts = [
        time for timing in timings for time in (timing.repeat.boundsPeriod.start, *timing.event) if time
    ]
    ends = [timing.repeat.boundsPeriod.end for timing in timings]
    days = [timing.repeat.boundsDuration.days for timing in timings]
    end = max(filter(None, ends)) if ends and all(ends) else None
    lasts = timedelta(days=max(filter(None, days))) if days and all(days) else None
    yield Occurrence(
        codes,
        request.authoredOn or min(starts, default=None) or validity.start or end,
        end=end or (None if lasts else validity.end),
        is_open=request.status in _UNDER_WAY,
        doubt=doubt,
        lasts=lasts,
        leaves_its_stay=any(category.codes & _TO_TAKE_HOME for category in request.category),
    )


KINDS = (
    *(Kind(type, Drug, refers_to=_targets, patient=None) for type in _DRUGS),
    Kind(
        "MedicationAdministration",
        _Taken,
        ("effective-time", "effectiveDateTime"),
        occurrences=_taken,
        statuses=("in-progress", "on-hold", "completed", "stopped", "unknown"),
        void_statuses=("not-done", "entered-in-error"),
        refers_to=_targets,
        encounter="context",
    ),
    Kind(
        "MedicationRequest",
        _Request,
        ("authoredon", "authoredOn"),
        occurrences=_requested,
        statuses=("active", "on-hold", "completed", "stopped", "unknown"),
        void_statuses=("cancelled", "draft", "entered-in-error"),
        refers_to=_targets,
        encounter="encounter",
    ),
    Kind(
        "MedicationStatement",
        _Stated,
        ("effective", "effectiveDateTime"),
        occurrences=_taken,
        statuses=("active", "completed", "stopped", "on-hold", "unknown"),
        void_statuses=("intended", "not-taken", "entered-in-error"),
        refers_to=_targets,
        encounter="context",
    ),
)
