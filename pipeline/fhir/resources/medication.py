"""The three resources about a patient's medication, and the Medication and Substance that may hold their code."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import chain

import msgspec
from msgspec import Raw, Struct

from pipeline.fhir.references import Reference, key_of
from pipeline.fhir.resources.elements import MOST_DAYS, Concept, Identified, Modified, Period, Quantity, Time
from pipeline.fhir.resources.kind import NO_ORDER, Kind, Occurrence, Referenced

_DRUGS = ("Medication", "Substance")
_UNDER_WAY = ("active", "in-progress")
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
    form: Concept = Concept()
    ingredient: tuple[_Ingredient, ...] = ()

    @property
    def concepts(self) -> list[Concept]:
        parts = ((part.itemCodeableConcept, part.substanceCodeableConcept) for part in self.ingredient)
        return [self.code, *chain.from_iterable(parts)]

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


class _Ratio(Struct, frozen=True, gc=False):
    numerator: Quantity = Quantity()
    denominator: Quantity = Quantity()

    @property
    def quantity(self) -> Quantity:
        amount, time = self.numerator, self.denominator
        if amount.value is None or time.value == 0:
            return Quantity()
        unit = f"{amount.code or amount.unit}/{time.code or time.unit}"
        return Quantity(amount.value / (time.value or 1), code=unit)


class _Amounts(Struct, frozen=True, gc=False):
    dose: Quantity = Quantity()
    doseQuantity: Quantity = Quantity()
    rateQuantity: Quantity = Quantity()
    rateRatio: _Ratio = _Ratio()

    @property
    def quantities(self) -> list[Quantity]:
        stated = (self.dose, self.doseQuantity, self.rateQuantity, self.rateRatio.quantity)
        return [quantity for quantity in stated if quantity.value is not None]


class _Dosage(_Amounts, frozen=True):
    """What was given has its amounts itself. A prescription has them under `doseAndRate`."""

    route: Concept = Concept()
    sequence: int | None = None
    timing: _Schedule = _Schedule()
    doseAndRate: tuple[_Amounts, ...] = ()


class _Named(Reference):
    display: str | None = None


class _Dispensing(Struct, frozen=True, gc=False):
    validityPeriod: Period = Period()
    expectedSupplyDuration: Quantity = Quantity()
    numberOfRepeatsAllowed: int = 0


class _Use(Modified):
    subject: Reference | None = None
    status: str | None = None
    medicationCodeableConcept: Concept = Concept()
    medicationReference: _Named | None = None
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


class _Given(_Taken):
    dosage: _Dosage = _Dosage()


class _Stated(_Taken):
    dosage: tuple[_Dosage, ...] = ()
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


def _drug(use: _Use, dosages: Sequence[_Dosage], referenced: Referenced) -> Occurrence:
    """What is taken, by its own concept, its Medication's and those of the ingredients. It has no time yet."""
    concepts, words, seen, is_lost = [use.medicationCodeableConcept], list[str](), set[int](), False
    inside, waiting = use.drugs(), list[Reference]()
    if use.medicationReference:
        waiting.append(use.medicationReference)
        words += filter(None, [use.medicationReference.display])
    for reference in waiting:
        drug = inside.get(reference.reference or "") or referenced.get(_target(reference) or ("", ""))
        if drug is None:
            is_lost = True
        elif id(drug) not in seen:
            seen.add(id(drug))
            concepts += drug.concepts
            words += drug.form.words
            waiting += drug.references
    codes = [token for concept in concepts for token in concept.tokens]
    words += (word for concept in concepts for word in concept.words)
    return Occurrence(
        codes,
        None,
        is_open=use.status in _UNDER_WAY,
        value=[
            amount
            for dosage in dosages
            for part in (dosage, *dosage.doseAndRate)
            for amount in part.quantities
        ],
        words=words,
        route=[word for dosage in dosages for word in (*sorted(dosage.route.codes), *dosage.route.words)],
        why_unused="the Medication that it refers to is not in the source" if is_lost and not codes else None,
    )


def _taken(use: _Given | _Stated, referenced: Referenced) -> Iterator[Occurrence]:
    start, end = use.effectiveDateTime or use.effectivePeriod.start, use.effectivePeriod.end
    dosages, asserted = (use.dosage, use.dateAsserted) if isinstance(use, _Stated) else ((use.dosage,), None)
    yield _drug(use, dosages, referenced)._replace(
        start=start or end or asserted, known=asserted, end=end, is_only_reported=not (start or end)
    )


def _length(request: _Request) -> timedelta | None:
    """Dosages with the same `sequence` run side by side, and others one after another, as in a taper.

    A prescription that was completed, and does not say when, lasted as long as its supply.
    """
    steps, supply = defaultdict[int | None, list[float]](list), request.dispenseRequest
    for dosage in request.dosageInstruction:
        steps[dosage.sequence].append(dosage.timing.repeat.boundsDuration.days or 0)
    days = sum(map(max, steps.values())) if all(map(all, steps.values())) else 0
    is_for_the_ward = any("inpatient" in category.codes for category in request.category)
    if request.status == "completed" and not (days or is_for_the_ward or supply.validityPeriod.end):
        days = (supply.expectedSupplyDuration.days or 0) * (1 + max(supply.numberOfRepeatsAllowed, 0))
    return timedelta(days=min(days, MOST_DAYS)) or None


def _requested(request: _Request, referenced: Referenced) -> Iterator[Occurrence]:
    if request.doNotPerform or (request.intent or "").lower() in NO_ORDER:
        return
    timings, validity = (
        [dosage.timing for dosage in request.dosageInstruction],
        request.dispenseRequest.validityPeriod,
    )
    starts = [
        time for timing in timings for time in (timing.repeat.boundsPeriod.start, *timing.event) if time
    ]
    ends = [timing.repeat.boundsPeriod.end for timing in timings]
    end = max(filter(None, ends)) if ends and all(ends) else None
    lasts = _length(request)
    yield _drug(request, request.dosageInstruction, referenced)._replace(
        start=request.authoredOn or min(starts, default=None) or validity.start or end,
        end=end or (None if lasts else validity.end),
        lasts=lasts,
        leaves_its_stay=any(category.codes & _TO_TAKE_HOME for category in request.category),
    )


KINDS = (
    *(Kind(type, Drug, refers_to=_targets, patient=None) for type in _DRUGS),
    Kind(
        "MedicationAdministration",
        _Given,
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
