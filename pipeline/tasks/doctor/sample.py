"""A bounded sample of a source: some of everything, and more of the patients whom the study would look at."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import ceil
from typing import Any, Protocol

from msgspec.structs import replace

from pipeline.fhir.references import key_of
from pipeline.fhir.resources import condition, elements, encounter, observation, patient
from pipeline.fhir.rows.malformed import Malformed, decode
from pipeline.fhir.source import Request, Resource, ResourceType
from pipeline.study.base import Study
from pipeline.study.codes import CodeSet
from pipeline.tasks.doctor.wanted import measurements

SAMPLED: tuple[ResourceType, ...] = ("Condition", "Encounter", "Patient", "Observation")
_CONDITIONS = 100
_PATIENTS_WITH_RESULTS = 20


class Coding(elements.Coding, frozen=True):
    display: str | None = None


class Concept(elements.Concept, frozen=True):
    coding: tuple[Coding, ...] = ()


class Condition(condition.Condition):
    code: Concept = Concept()


Encounter = encounter.Described


class Component(observation.Valued):
    code: Concept = Concept()


class Observation(observation.Observation):
    code: Concept = Concept()
    component: tuple[Component, ...] = ()


class Sampler(Protocol):
    def some(self, type: ResourceType) -> list[Resource]:
        """Any resources of a type."""

    def matching(self, request: Request) -> list[Resource]:
        """Some of those that a request matches."""


@dataclass
class Sample:
    raw: dict[ResourceType, dict[str, Resource]] = field(default_factory=dict)
    unreadable: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By type and fault."""
    conditions: dict[str, Condition] = field(default_factory=dict)
    encounters: dict[str, Encounter] = field(default_factory=dict)
    patients: dict[str, patient.Patient] = field(default_factory=dict)
    observations: dict[str, Observation] = field(default_factory=dict)
    followed: list[Condition] = field(default_factory=list)
    """Conditions whose Patient and Encounter were looked for: the study's own, where there are any."""

    def add(self, type: ResourceType, found: Iterable[Resource]) -> None:
        places: dict[str, tuple[Any, Any]] = {
            "Condition": (self.conditions, Condition),
            "Encounter": (self.encounters, Encounter),
            "Patient": (self.patients, patient.Patient),
            "Observation": (self.observations, Observation),
        }
        known, (decoded, struct) = self.raw.setdefault(type, {}), places[type]
        for resource in found:
            if known.setdefault(resource.id, resource) is resource:
                try:
                    decoded[resource.id] = decode(resource, struct)
                except Malformed as fault:
                    self.unreadable[type, str(fault)] += 1

    @property
    def results(self) -> list[Observation]:
        """Each component of a panel, such as a blood pressure, is a result of its own."""
        parts = (
            replace(each, code=part.code, valueQuantity=part.valueQuantity, valueInteger=part.valueInteger)
            for each in self.observations.values()
            for part in each.component
        )
        whole = (
            each
            for each in self.observations.values()
            if not each.component or each.valueQuantity.value is not None
        )
        return [*whole, *parts]

    def having(self, codes: CodeSet) -> list[Condition]:
        conditions = self.conditions.values()
        return [each for each in conditions if any(codes.matches(c.system, c.code) for c in each.code.coding)]

    def in_any_system(self, codes: CodeSet) -> CodeSet:
        """The same ICD prefixes in every system that the sample has."""
        systems = {coding.system or "" for each in self.conditions.values() for coding in each.code.coding}
        return codes | CodeSet.of_prefixes({code for _, code in codes.prefixes if code[0].isalpha()}, systems)


def study_codes(study: Study) -> CodeSet:
    return study.codes_of(study.diagnoses.values())


def take_sample(sampler: Sampler, study: Study) -> Sample:
    sample = Sample()

    def look_for(type: ResourceType, **criteria: Any) -> None:
        if all(criteria.values()):
            sample.add(type, sampler.matching(Request("doctor", type, **criteria)))

    for type in SAMPLED:
        sample.add(type, sampler.some(type))
    look_for("Condition", codes=sample.in_any_system(study_codes(study)))
    conditions = sample.having(sample.in_any_system(study_codes(study))) or [*sample.conditions.values()]
    sample.followed = _latest_and_spread(conditions, _CONDITIONS)
    look_for("Patient", keys=_subjects(sample.followed))
    stays = (key_of(each.encounter, "Encounter") for each in sample.followed)
    look_for("Encounter", keys=frozenset(filter(None, stays)))
    look_for("Encounter", patients=_subjects(sample.followed))
    look_for("Observation", patients=_subjects(_latest_and_spread(conditions, _PATIENTS_WITH_RESULTS)))
    seen = {token for each in sample.results for token in each.code.tokens}
    for analyte in measurements(study).values():
        if not any(analyte.codes.matches(*coding) for coding in seen):
            look_for("Observation", codes=analyte.codes)
    return sample


def _latest_and_spread(conditions: list[Condition], size: int) -> list[Condition]:
    """Half are the latest, where a laboratory's new code shows, and half are spread over the years."""
    by_date = sorted(conditions, key=lambda each: each.onset or each.recordedDate or "", reverse=True)
    latest, earlier = by_date[: size // 2], by_date[size // 2 :]
    return latest + earlier[:: ceil(2 * len(earlier) / size) or 1]


def _subjects(conditions: list[Condition]) -> frozenset[str]:
    return frozenset(filter(None, (key_of(each.subject, "Patient") for each in conditions)))
