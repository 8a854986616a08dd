"""Encounter."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from pipeline.fhir.references import Reference, key_of
from pipeline.fhir.resources.elements import Concept, Identified, Modified, Period
from pipeline.fhir.resources.kind import Kind, Token
from pipeline.study.stays import Code


class _Coding(Struct, frozen=True, gc=False):
    """With its name, since some vendors' codes differ between hospitals and their names do not."""

    system: str | None = None
    code: str | None = None
    display: str | None = None

    def as_code(self, element: str) -> Code:
        return Code(element, self.system, self.code, self.display)


class _Extension(Struct, frozen=True, gc=False):
    """Germany's reasons for admission and for discharge are codings in nested extensions."""

    valueCoding: _Coding | None = None
    valueCodeableConcept: "_Concept | None" = None
    extension: "tuple[_Extension, ...]" = ()

    def codes(self, element: str) -> Iterator[Code]:
        if self.valueCoding:
            yield self.valueCoding.as_code(element)
        if self.valueCodeableConcept:
            yield from self.valueCodeableConcept.codes(element)
        for extension in self.extension:
            yield from extension.codes(element)


class _Concept(Struct, frozen=True, gc=False):
    coding: tuple[_Coding, ...] = ()
    text: str | None = None
    extension: tuple[_Extension, ...] = ()

    def codes(self, element: str) -> list[Code]:
        """Its text names each coding that has no name, and stands alone if there is no coding."""
        codes = [
            Code(element, coding.system, coding.code, coding.display or self.text) for coding in self.coding
        ]
        if self.text and not codes:
            codes.append(Code(element, None, None, self.text))
        for extension in self.extension:
            codes += extension.codes(element)
        return codes


_PRINCIPAL_USES = ("8319008", "hospital-main-diagnosis", "principle-DRG")
"""In SNOMED CT, and in Germany's base profiles."""
_OTHER_USES = (
    *("AD", "CM", "pre-op", "post-op", "referral-diagnosis", "treatment-diagnosis", "surgery-diagnosis"),
    *("department-main-diagnosis", "secondary-DRG", "cause-of-death", "infection-control-diagnosis"),
)


class Diagnosis(Modified):
    condition: Reference | None = None
    use: Concept = Concept()
    rank: Any = None

    @property
    def is_principal(self) -> bool:
        """FHIR ranks the diagnoses within each role, so the first of the comorbidities is not the principal one."""
        uses = self.use.codes
        return not uses.isdisjoint(_PRINCIPAL_USES) or (self.rank == 1 and uses.isdisjoint(_OTHER_USES))


class _Hospitalization(Struct, frozen=True, gc=False):
    admitSource: _Concept = _Concept()
    dischargeDisposition: _Concept = _Concept()


class _EarlierClass(Struct, gc=False):
    kind: _Coding = field(default=_Coding(), name="class")
    period: Period = Period()


class Encounter(Identified):
    subject: Reference | None = None
    status: str | None = None
    kind: _Coding = field(default=_Coding(), name="class")
    classHistory: tuple[_EarlierClass, ...] = ()
    type: tuple[_Concept, ...] = ()
    serviceType: _Concept = _Concept()
    priority: _Concept = _Concept()
    hospitalization: _Hospitalization = _Hospitalization()
    extension: tuple[_Extension, ...] = ()
    period: Period = Period()
    partOf: Reference | None = None
    diagnosis: tuple[Diagnosis, ...] = ()

    def codes(self, element: str) -> list[Code]:
        match element:
            case "class":
                return [self.kind.as_code(element)] if self.kind.code else []
            case "identifier":
                return [Code(element, None, number.system) for number in self.identifier if number.system]
            case "type":
                return [code for concept in self.type for code in concept.codes(element)]
            case "extension":
                return [code for extension in self.extension for code in extension.codes(element)]
            case "admitSource" | "dischargeDisposition":
                concept: _Concept = getattr(self.hospitalization, element)
            case _:
                concept = getattr(self, element)
        return concept.codes(element)

    def tokens(self, selector: str) -> list[Token]:
        """What it has under one of the keys by which an event selects Encounters."""
        return [(code.system, code.code) for code in self.codes(_ELEMENTS[selector]) if code.code]


_ELEMENTS = {
    "classes": "class",
    "identifier_systems": "identifier",
    "priorities": "priority",
    "types": "type",
    "service_types": "serviceType",
    "locations": "location",
}


class _Place(Reference):
    display: str | None = None


class Location(Struct, gc=False):
    location: _Place | None = None
    status: str | None = None
    physicalType: Concept = Concept()
    period: Period = Period()

    @property
    def codes(self) -> list[Code]:
        """It goes by its id, its reference, its identifier or its name. One that was only planned is nowhere."""
        place = self.location if self.status not in ("planned", "reserved") else None
        if place is None:
            return []
        names = (
            name.rpartition("|")
            for name in (key_of(place, "Location"), place.reference, place.display)
            if name
        )
        return [Code("location", system or None, code) for system, _, code in names]


class Described(Encounter):
    """With its locations. Their times make every Encounter differ, so they are judged only where they matter."""

    location: tuple[Location, ...] = ()

    def codes(self, element: str) -> list[Code]:
        if element == "location":
            return [code for location in self.location for code in location.codes]
        return super().codes(element)


KIND = Kind("Encounter", Described, ("date", "start"))
