"""Observation, with its components."""

from collections.abc import Iterator

from msgspec import Raw, Struct

from pipeline.fhir.references import Reference, key_of
from pipeline.fhir.resources.elements import (
    Concept,
    Modified,
    Period,
    Quantity,
    Time,
)
from pipeline.fhir.resources.kind import Kind, Occurrence, Referenced


class Valued(Modified):
    """An Observation, or one of its components."""

    code: Concept = Concept()
    valueQuantity: Quantity = Quantity()
    valueInteger: int | None = None
    valueBoolean: bool | None = None
    valueString: str | None = None
    valueCodeableConcept: Raw = Raw()
    valueRange: Raw = Raw()
    valueRatio: Raw = Raw()
    dataAbsentReason: Concept = Concept()


class _Timing(Struct, gc=False):
    event: tuple[str, ...] = ()


class Observation(Valued):
    subject: Reference | None = None
    status: str | None = None
    effectiveDateTime: Time | None = None
    effectiveInstant: Time | None = None
    effectivePeriod: Period = Period()
    effectiveTiming: _Timing | None = None
    focus: tuple[Reference, ...] = ()
    issued: Time | None = None
    component: tuple[Valued, ...] = ()

    @property
    def effective(self) -> str | None:
        period, timing = self.effectivePeriod, self.effectiveTiming
        written = self.effectiveDateTime or self.effectiveInstant or period.start or period.end
        return written or (timing.event[0] if timing and timing.event else None)

    @property
    def is_of_another_person(self) -> bool:
        """Such as a donor or a foetus, whose results are filed under the patient."""
        if not self.focus:
            return False
        patient = key_of(self.subject, "Patient")
        literal = (focus for focus in self.focus if "/" in (focus.reference or ""))
        return any(
            key_of(focus, "RelatedPerson") or key_of(focus, "Patient") not in (None, patient)
            for focus in literal
        )

    @property
    def taken(self) -> str | None:
        return self.effective or self.issued


def _occurrences(observation: Observation, referenced: Referenced) -> Iterator[Occurrence]:
    for part in () if observation.is_of_another_person else (observation, *observation.component):
        yield Occurrence(
            part.code.tokens,
            observation.taken,
            observation.issued,
            value=part,
            words=part.code.words,
            modifiers=part.modifiers,
            is_only_reported=not observation.effective,
        )


KIND = Kind(
    "Observation", Observation, ("date", "effectiveDateTime"), True, _occurrences, encounter="encounter"
)
