"""Encounter."""

from msgspec import Struct, field

from pipeline.fhir.references import Reference, key_of
from pipeline.fhir.resources.elements import Coding, Concept, Identified, Modified, Period
from pipeline.fhir.resources.kind import Kind


class Diagnosis(Modified):
    condition: Reference | None = None
    use: Concept = Concept()


class Encounter(Identified):
    subject: Reference | None = None
    status: str | None = None
    kind: Coding | None = field(default=None, name="class")
    period: Period = Period()
    partOf: Reference | None = None
    diagnosis: tuple[Diagnosis, ...] = ()


class _Location(Struct, gc=False):
    location: "_Place | None" = None
    status: str | None = None
    period: Period = Period()

    @property
    def tokens(self) -> list[tuple[str | None, str]]:
        """It goes by its id, its reference, its identifier or its name. One that was only planned is nowhere."""
        place = self.location if self.status not in ("planned", "reserved") else None
        names = filter(None, (key_of(place, "Location"), place.reference, place.display) if place else ())
        return [(system or None, code) for system, _, code in (each.rpartition("|") for each in names)]


class _Place(Reference):
    display: str | None = None


class Described(Encounter):
    """With what a study can select an Encounter by."""

    priority: Concept = Concept()
    type: tuple[Concept, ...] = ()
    serviceType: Concept = Concept()
    location: tuple[_Location, ...] = ()

    def tokens(self, selector: str) -> list[tuple[str | None, str]]:
        by_selector: dict[str, list[tuple[str | None, str]]] = {
            "classes": [(self.kind.system, self.kind.code)] if self.kind and self.kind.code else [],
            "identifier_systems": [(None, each.system) for each in self.identifier if each.system],
            "priorities": self.priority.tokens,
            "types": [token for each in self.type for token in each.tokens],
            "service_types": self.serviceType.tokens,
            "locations": [token for each in self.location for token in each.tokens],
        }
        return by_selector[selector]


KIND = Kind("Encounter", Encounter, ("date", "start"))
