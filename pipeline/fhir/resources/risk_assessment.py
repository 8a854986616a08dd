"""RiskAssessment: a score that another system has stored."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, timedelta

from pipeline.fhir.references import Reference
from pipeline.fhir.resources.elements import Concept, Modified, Period, Range, Time
from pipeline.fhir.resources.kind import Kind, Occurrence, Referenced
from pipeline.study.dates import parse_moment


class _Prediction(Modified):
    outcome: Concept = Concept()
    probabilityDecimal: float | None = None
    whenPeriod: Period = Period()
    whenRange: Range = Range()

    def horizon(self, made: str | None) -> tuple[float, float] | None:
        if (days := self.whenRange.high.days) is not None:
            days -= self.whenRange.low.days or 0
            return days, days
        with suppress(ValueError):
            start, end = (
                parse_moment(text or "", UTC) for text in (self.whenPeriod.start or made, self.whenPeriod.end)
            )
            day = timedelta(days=1)
            return (end.instant - start.known(UTC)) / day, (end.known(UTC) - start.instant) / day
        return None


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
    for prediction in assessment.prediction:
        yield Occurrence(
            [*assessment.code.tokens, *assessment.method.tokens, *prediction.outcome.tokens],
            start,
            value=prediction.probabilityDecimal,
            modifiers=prediction.modifiers,
            why_unused="it has no probabilityDecimal" if prediction.probabilityDecimal is None else None,
            horizon=prediction.horizon(start),
        )


KIND = Kind(
    "RiskAssessment",
    RiskAssessment,
    ("date", "occurrenceDateTime"),
    occurrences=_occurrences,
    statuses=("preliminary", "final", "amended", "corrected", "unknown"),
    void_statuses=("registered", "cancelled", "entered-in-error"),
    encounter="encounter",
    shown_whole=("occurrenceDateTime", "occurrencePeriod"),
)
