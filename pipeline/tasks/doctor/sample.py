"""A bounded sample of a source: some of everything, and more of what the study would look at."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from math import ceil
from typing import Any, Protocol

from msgspec import structs

from pipeline.errors import CohortError
from pipeline.fhir.files.needs import needs_for
from pipeline.fhir.files.source import FileSource
from pipeline.fhir.references import key_of
from pipeline.fhir.resources import condition, elements, observation
from pipeline.fhir.resources.encounter import Described
from pipeline.fhir.resources.patient import Patient
from pipeline.fhir.rows.malformed import Malformed, decode
from pipeline.fhir.rows.patient_lists import roster_of
from pipeline.fhir.search.plan import Planner
from pipeline.fhir.search.query import Query, scatter
from pipeline.fhir.search.server import Server
from pipeline.fhir.search.source import first_and_latest
from pipeline.fhir.source import Request, Resource, ResourceType, Source
from pipeline.progress import Progress
from pipeline.study.analytes import Analyte
from pipeline.study.base import Study
from pipeline.study.codes import CodeSet
from pipeline.study.events import Event

SAMPLED: tuple[ResourceType, ...] = ("Condition", "Encounter", "Patient", "Observation")
_CONDITIONS, _PATIENTS_WITH_RESULTS = 100, 20
_FROM_FILES, _FROM_A_SEARCH, _SEARCHES, _LISTED_PATIENTS = 20_000, 200, 30, 20


def sought_events(study: Study) -> dict[str, Event]:
    """Those that the study reads, and that the site has not called absent."""
    return {name: event for name, event in study.cohort.used.items() if not event.is_absent}


def sought_results(study: Study) -> dict[str, Analyte]:
    """Those events that are Observations."""
    return {
        name: replace(event.measured, title=event.title or name, required=event.is_required)
        for name, event in sought_events(study).items()
        if event.measured and event.resource == "Observation"
    }


def sought_diagnoses(study: Study) -> list[Event]:
    """A history of disease, which only rules patients out, is not among them."""
    events = sought_events(study).values()
    return [event for event in events if event.resource == "Condition" and not event.is_history]


def diagnosis_codes(study: Study) -> CodeSet:
    return study.codes_of(study.diagnoses.values())


# A run has no use for the names of codes, and `doctor` has.


class Coding(elements.Coding, frozen=True):
    display: str | None = None


class Concept(elements.Concept, frozen=True):
    coding: tuple[Coding, ...] = ()


class Condition(condition.Condition):
    code: Concept = Concept()


class Component(observation.Valued):
    code: Concept = Concept()


class Observation(observation.Observation):
    code: Concept = Concept()
    component: tuple[Component, ...] = ()


@dataclass
class Sample:
    raw: dict[ResourceType, dict[str, Resource]] = field(default_factory=dict)
    unreadable: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By type and fault."""
    conditions: dict[str, Condition] = field(default_factory=dict)
    encounters: dict[str, Described] = field(default_factory=dict)
    patients: dict[str, Patient] = field(default_factory=dict)
    observations: dict[str, Observation] = field(default_factory=dict)
    followed: list[Condition] = field(default_factory=list)
    """Conditions whose Patient and Encounter were looked for: the study's own, where there are any."""

    def add(self, type: ResourceType, resources: Iterable[Resource]) -> None:
        places: dict[str, tuple[Any, Any]] = {
            "Condition": (self.conditions, Condition),
            "Encounter": (self.encounters, Described),
            "Patient": (self.patients, Patient),
            "Observation": (self.observations, Observation),
        }
        known, (decoded, struct) = self.raw.setdefault(type, {}), places[type]
        for resource in resources:
            if known.setdefault(resource.id, resource) is resource:
                try:
                    decoded[resource.id] = decode(resource, struct)
                except Malformed as fault:
                    self.unreadable[type, str(fault)] += 1

    @property
    def results(self) -> list[Observation]:
        """Each component of a panel, such as a blood pressure, is a result of its own."""
        observations = self.observations.values()
        whole = (
            result
            for result in observations
            if not result.component or result.valueQuantity.value is not None
        )
        parts = (
            structs.replace(
                panel, code=part.code, valueQuantity=part.valueQuantity, valueInteger=part.valueInteger
            )
            for panel in observations
            for part in panel.component
        )
        return [*whole, *parts]

    def having(self, codes: CodeSet) -> list[Condition]:
        return [
            diagnosis
            for diagnosis in self.conditions.values()
            if any(codes.matches(*token) for token in diagnosis.code.tokens)
        ]

    def in_any_system(self, codes: CodeSet) -> CodeSet:
        """The same ICD prefixes in every system that the sample has."""
        systems = {
            coding.system or "" for diagnosis in self.conditions.values() for coding in diagnosis.code.coding
        }
        return codes | CodeSet.of_prefixes({code for _, code in codes.prefixes if code[0].isalpha()}, systems)


class Sampler(Protocol):
    def some(self, type: ResourceType) -> list[Resource]:
        """Any resources of a type."""

    def matching(self, request: Request) -> list[Resource]:
        """Some of those that a request matches."""


def take_sample(sampler: Sampler, study: Study) -> Sample:
    sample = Sample()

    def look_for(type: ResourceType, **criteria: Any) -> None:
        if all(criteria.values()):
            sample.add(type, sampler.matching(Request("doctor", type, **criteria)))

    for type in SAMPLED:
        sample.add(type, sampler.some(type))
    look_for("Condition", codes=sample.in_any_system(diagnosis_codes(study)))
    conditions = sample.having(sample.in_any_system(diagnosis_codes(study))) or [*sample.conditions.values()]
    sample.followed = _latest_and_spread(conditions, _CONDITIONS)
    look_for("Patient", keys=_subjects(sample.followed))
    stays = (key_of(diagnosis.encounter, "Encounter") for diagnosis in sample.followed)
    look_for("Encounter", keys=frozenset(filter(None, stays)))
    look_for("Encounter", patients=_subjects(sample.followed))
    look_for("Observation", patients=_subjects(_latest_and_spread(conditions, _PATIENTS_WITH_RESULTS)))
    seen = {token for result in sample.results for token in result.code.tokens}
    for analyte in sought_results(study).values():
        if not any(analyte.codes.matches(*token) for token in seen):
            look_for("Observation", codes=analyte.codes)
    return sample


def _latest_and_spread(conditions: list[Condition], size: int) -> list[Condition]:
    """Half are the latest, where a laboratory's new code shows, and half are spread over the years."""
    by_date = sorted(
        conditions, key=lambda diagnosis: diagnosis.onset or diagnosis.recordedDate or "", reverse=True
    )
    latest, earlier = by_date[: size // 2], by_date[size // 2 :]
    return latest + earlier[:: ceil(2 * len(earlier) / size) or 1]


def _subjects(conditions: list[Condition]) -> frozenset[str]:
    return frozenset(filter(None, (key_of(diagnosis.subject, "Patient") for diagnosis in conditions)))


class FileSampler:
    NEEDS = needs_for(Request("doctor", type) for type in ("Condition", "Encounter", "Patient"))
    """These are taken whole. Observations are too many for that, so each question takes a pass over them."""

    def __init__(self, source: FileSource) -> None:
        self._source = source

    def some(self, type: ResourceType) -> list[Resource]:
        return self._source.sample(type, _FROM_FILES)

    def matching(self, request: Request) -> list[Resource]:
        """Results by code alone would take a pass over all of them, and `some` has shown all but rare codes."""
        if request.type == "Observation" and request.patients is None:
            return []
        return self._source.read(request).resources[:_FROM_FILES]


class ServerSampler:
    """It asks only for the start of each search."""

    def __init__(self, server: Server, progress: Progress) -> None:
        self._server, self._progress = server, progress

    def some(self, type: ResourceType) -> list[Resource]:
        self._progress(f"Sampling {type}s")
        return first_and_latest(self._server, type, _FROM_A_SEARCH)

    def matching(self, request: Request) -> list[Resource]:
        """One patient's results would fill a page, so each gets a search of their own."""
        requests = [request]
        if request.type == "Observation" and request.patients:
            requests = [replace(request, patients=frozenset([key])) for key in sorted(request.patients)]
        plans = (Planner(self._server, part).tasks() for part in requests)
        tasks = islice(chain.from_iterable(plans), _SEARCHES)
        return [resource for task in tasks for resource in self._first(task.query)]

    def _first(self, query: Query) -> list[Resource]:
        """Nothing when the server refuses: the trial run then says what that means."""
        self._progress(f"Sampling {query.type}s")
        return [
            Resource(entry.id, entry.json, "") for entry in self._server.probe(query, _FROM_A_SEARCH) or ()
        ]


class ListSampler:
    """Some of the patients that the study starts from. The server may allow no search without one."""

    def __init__(self, source: Source, study: Study) -> None:
        self._source = source
        self._patients = sorted(self._listed(study), key=lambda patient: scatter(patient.id))[
            :_LISTED_PATIENTS
        ]

    def some(self, type: ResourceType) -> list[Resource]:
        return self._patients if type == "Patient" else self.matching(Request("doctor", type))

    def matching(self, request: Request) -> list[Resource]:
        if request.is_across_patients:
            request = replace(request, patients=frozenset(patient.id for patient in self._patients))
        try:
            return self._source.read(request).resources
        except CohortError:  # the trial run gives the cause
            return []

    def _listed(self, study: Study) -> list[Resource]:
        def fetch(type: ResourceType, keys: frozenset[str]) -> list[Resource]:
            return self._source.read(
                Request("doctor", type, keys=frozenset(sorted(keys)[:_FROM_A_SEARCH]))
            ).resources

        try:
            return roster_of(study, partial(fetch, "Patient"), partial(fetch, "Group")).found
        except CohortError:
            return []
