"""Group, as a list of patients to start from."""

from pipeline.fhir.references import Reference
from pipeline.fhir.resources.elements import Modified, Period
from pipeline.fhir.resources.kind import Kind


class Member(Modified):
    entity: Reference | None = None
    period: Period = Period()
    inactive: bool = False


class Group(Modified):
    active: bool = True
    member: tuple[Member, ...] = ()


KIND = Kind("Group", Group, patient=None)
