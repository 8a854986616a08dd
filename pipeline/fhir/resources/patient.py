"""Patient."""

from msgspec import Struct

from pipeline.fhir.references import Reference
from pipeline.fhir.resources.elements import Identified
from pipeline.fhir.resources.kind import Kind


class Link(Struct, gc=False):
    other: Reference
    type: str


class Patient(Identified):
    gender: str | None = None
    birthDate: str | None = None
    deceasedBoolean: bool = False
    deceasedDateTime: str | None = None
    link: tuple[Link, ...] = ()


KIND = Kind("Patient", Patient, ("birthdate", "birthDate"), patient=None)
