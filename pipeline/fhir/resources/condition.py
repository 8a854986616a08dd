"""Condition. Its events take their times from its stay, so they are made once that is known."""

from collections.abc import Iterator

from msgspec import Struct

from pipeline.fhir.references import Reference
from pipeline.fhir.resources.elements import (
    Concept,
    Extension,
    Identified,
    Period,
    Quantity,
    Range,
    Time,
    When,
    when,
)
from pipeline.fhir.resources.kind import Kind

ASSERTED_DATE = "http://hl7.org/fhir/StructureDefinition/condition-assertedDate"


class Statement(Struct, frozen=True, gc=False):
    """What a Condition says, without whose it is and when it was. A great many Conditions say the same."""

    code: Concept
    category: tuple[Concept, ...]
    verificationStatus: Concept
    extension: tuple[Extension, ...]
    modifiers: tuple[str, ...]

    @property
    def extensions(self) -> Iterator[Extension]:
        """From every place where hospitals put the certainty of a diagnosis."""
        yield from self.extension
        for concept in (self.code, self.verificationStatus):
            yield from concept.extension
            yield from (extension for coding in concept.coding for extension in coding.extensions)


class Condition(Identified):
    subject: Reference | None = None
    encounter: Reference | None = None
    code: Concept = Concept()
    category: tuple[Concept, ...] = ()
    verificationStatus: Concept = Concept()
    onsetDateTime: Time | None = None
    onsetPeriod: Period = Period()
    onsetString: str | None = None
    onsetAge: Quantity = Quantity()
    onsetRange: Range = Range()
    abatementDateTime: Time | None = None
    abatementPeriod: Period = Period()
    abatementString: str | None = None
    abatementAge: Quantity = Quantity()
    abatementRange: Range = Range()
    recordedDate: Time | None = None
    extension: tuple[Extension, ...] = ()

    @property
    def began(self) -> When | None:
        if self.onsetDateTime:
            return When(self.onsetDateTime, self.onsetDateTime)
        if onset := when(self.onsetPeriod, self.onsetString, self.onsetAge, self.onsetRange):
            return onset
        dates = (
            extension.valueDateTime or extension.valueDate
            for extension in self.extension
            if extension.url == ASSERTED_DATE
        )
        return When(asserted, asserted) if (asserted := next(dates, None)) else None

    @property
    def onset(self) -> str | None:
        """The earliest date of its onset."""
        return began.earliest if (began := self.began) else None

    @property
    def abated(self) -> When | None:
        if self.abatementDateTime:
            return When(self.abatementDateTime, self.abatementDateTime)
        return when(self.abatementPeriod, self.abatementString, self.abatementAge, self.abatementRange)

    @property
    def statement(self) -> Statement:
        others = self.extension and tuple(
            extension for extension in self.extension if extension.url != ASSERTED_DATE
        )
        extensions, modifiers = others + self.modifierExtension, tuple(self.modifiers)
        return Statement(self.code, self.category, self.verificationStatus, extensions, modifiers)


KIND = Kind("Condition", Condition, ("recorded-date", "recordedDate"), has_code=True)
