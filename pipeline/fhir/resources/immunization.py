"""Immunization: a dose of a vaccine."""

from collections.abc import Iterator

from pipeline.fhir.references import Reference
from pipeline.fhir.resources.elements import Concept, Modified, Time, when
from pipeline.fhir.resources.kind import Kind, Occurrence, Referenced


class Immunization(Modified):
    patient: Reference | None = None
    status: str | None = None
    vaccineCode: Concept = Concept()
    occurrenceDateTime: Time | None = None
    occurrenceString: str | None = None
    isSubpotent: bool = False


def _occurrences(dose: Immunization, referenced: Referenced) -> Iterator[Occurrence]:
    """FHIR makes `isSubpotent` a modifier: such a dose was given, but may not count as a vaccination."""
    why_unused = "the dose is marked as subpotent" if dose.isSubpotent else None
    vague = when(text=dose.occurrenceString)
    start = dose.occurrenceDateTime or (vague and (vague.earliest or vague.latest))
    yield Occurrence(
        dose.vaccineCode.tokens,
        start,
        words=dose.vaccineCode.words,
        why_unused=why_unused,
        leaves_its_stay=vague is not None,
    )


KIND = Kind(
    "Immunization",
    Immunization,
    ("date", "occurrenceDateTime"),
    occurrences=_occurrences,
    statuses=("completed",),
    void_statuses=("not-done", "entered-in-error"),
    patient="patient",
    encounter="encounter",
)
