"""Procedure."""

from collections.abc import Iterator

from pipeline.fhir.references import Reference
from pipeline.fhir.resources.elements import Concept, Modified, Period, Quantity, Range, Time, when
from pipeline.fhir.resources.kind import Kind, Occurrence, Referenced


class Procedure(Modified):
    subject: Reference | None = None
    status: str | None = None
    code: Concept = Concept()
    performedDateTime: Time | None = None
    performedPeriod: Period = Period()
    performedString: str | None = None
    performedAge: Quantity = Quantity()
    performedRange: Range = Range()


def _occurrences(procedure: Procedure, referenced: Referenced) -> Iterator[Occurrence]:
    start, end = procedure.performedDateTime or procedure.performedPeriod.start, procedure.performedPeriod.end
    # These forms are for what a patient tells of their past, so the Encounter is only where that was told.
    told = when(text=procedure.performedString, age=procedure.performedAge, ages=procedure.performedRange)
    yield Occurrence(
        procedure.code.tokens,
        start or end or (told and (told.earliest or told.latest)),
        end=end,
        words=procedure.code.words,
        is_open=procedure.status == "in-progress",
        leaves_its_stay=told is not None,
    )


KIND = Kind(
    "Procedure",
    Procedure,
    ("date", "performedDateTime"),
    True,
    _occurrences,
    statuses=("in-progress", "on-hold", "stopped", "completed", "unknown"),
    void_statuses=("preparation", "not-done", "entered-in-error"),
    encounter="encounter",
)
