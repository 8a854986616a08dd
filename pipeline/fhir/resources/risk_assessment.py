"""RiskAssessment: a score that another system has stored."""

from collections.abc import Iterator

from pipeline.fhir.references import Reference
from pipeline.fhir.resources.elements import (
    Concept,
    Modified,
    Period,
    Time,
)
from pipeline.fhir.resources.kind import Kind, Occurrence, Referenced


class _Prediction(Modified):
    outcome: Concept = Concept()
    probabilityDecimal: float | None = None


class RiskAssessment(Modified):
    subject: Reference | None = None
    status: str | None = None
    code: Concept = Concept()
    method: Concept = Concept()
    occurrenceDateTime: Time | None = None
    occurrencePeriod: Period = Period()
    prediction: tuple[_Prediction, ...] = ()


def _occurrences(assessment: RiskAssessment, referenced: Referenced) -> Iterator[Occurrence]:
    """One for each prediction, which its outcome selects as well as the assessment's code and method."""
    start = assessment.occurrenceDateTime or assessment.occurrencePeriod.start
    for each in assessment.prediction:
        codes = [*assessment.code.tokens, *assessment.method.tokens, *each.outcome.tokens]
        doubt = "it has no probabilityDecimal" if each.probabilityDecimal is None else None
        yield Occurrence(codes, start, value=each.probabilityDecimal, modifiers=each.modifiers, doubt=doubt)


KIND = Kind(
    "RiskAssessment",
    RiskAssessment,
    ("date", "occurrenceDateTime"),
    occurrences=_occurrences,
    statuses=("preliminary", "final", "amended", "corrected", "unknown"),
    void_statuses=("registered", "cancelled", "entered-in-error"),
)
