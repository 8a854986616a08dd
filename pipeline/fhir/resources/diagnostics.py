"""ServiceRequest and DiagnosticReport: the order for a test, such as a culture, and its report."""

from collections.abc import Iterator

from pipeline.fhir.references import Reference
from pipeline.fhir.resources.elements import Concept, Modified, Period, Time
from pipeline.fhir.resources.kind import NO_ORDER, Kind, Occurrence, Referenced


class ServiceRequest(Modified):
    subject: Reference | None = None
    status: str | None = None
    intent: str | None = None
    doNotPerform: bool = False
    code: Concept = Concept()
    authoredOn: Time | None = None
    occurrenceDateTime: Time | None = None
    occurrencePeriod: Period = Period()


class DiagnosticReport(Modified):
    subject: Reference | None = None
    status: str | None = None
    code: Concept = Concept()
    effectiveDateTime: Time | None = None
    effectivePeriod: Period = Period()
    issued: Time | None = None


def _ordered(order: ServiceRequest, referenced: Referenced) -> Iterator[Occurrence]:
    if not order.doNotPerform and (order.intent or "").lower() not in NO_ORDER:
        start = order.authoredOn or order.occurrenceDateTime or order.occurrencePeriod.start
        yield Occurrence(order.code.tokens, start, words=order.code.words)


def _reported(report: DiagnosticReport, referenced: Referenced) -> Iterator[Occurrence]:
    taken = report.effectiveDateTime or report.effectivePeriod.start or report.effectivePeriod.end
    yield Occurrence(
        report.code.tokens,
        taken or report.issued,
        report.issued,
        words=report.code.words,
        is_only_reported=not taken,
    )


KINDS = (
    Kind(
        "ServiceRequest",
        ServiceRequest,
        ("authored", "authoredOn"),
        has_code=True,
        occurrences=_ordered,
        statuses=("active", "on-hold", "completed", "unknown"),
        void_statuses=("draft", "revoked", "entered-in-error"),
        encounter="encounter",
    ),
    Kind(
        "DiagnosticReport",
        DiagnosticReport,
        ("date", "effectiveDateTime"),
        has_code=True,
        occurrences=_reported,
        statuses=(
            "registered",
            "partial",
            "preliminary",
            "final",
            "amended",
            "corrected",
            "appended",
            "unknown",
        ),
        void_statuses=("cancelled", "entered-in-error"),
        encounter="encounter",
    ),
)
