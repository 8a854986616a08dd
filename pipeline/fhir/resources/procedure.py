"""Procedure."""

from collections.abc import Iterator

from pipeline.fhir.references import Reference
from pipeline.fhir.resources.elements import (
    Concept,
    Modified,
    Period,
    Time,
)
from pipeline.fhir.resources.kind import Kind, Occurrence, Referenced


class Procedure(Modified):
    subject: Reference | None = None
    status: str | None = None
    code: Concept = Concept()
    performedDateTime: Time | None = None
    performedPeriod: Period = Period()


def _occurrences(procedure: Procedure, referenced: Referenced) -> Iterator[Occurrence]:
    start, end = procedure.performedDateTime or procedure.performedPeriod.start, procedure.performedPeriod.end
    yield Occurrence(procedure.code.tokens, start or end, end=end, is_open=procedure.status == "in-progress")


KIND = Kind(
    "Procedure",
    Procedure,
    ("date", "performedDateTime"),
    True,
    _occurrences,
    statuses=("in-progress", "on-hold", "stopped", "completed", "unknown"),
    void_statuses=("preparation", "not-done", "entered-in-error"),
)
