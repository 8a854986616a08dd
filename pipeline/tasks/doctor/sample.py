"""A bounded sample of a source: some of everything, and more of what the study would look at."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from math import ceil
from typing import Any

from msgspec import structs

from pipeline.errors import CohortError
from pipeline.fhir.files.source import FileSource
from pipeline.fhir.references import key_of
from pipeline.fhir.resources import KINDS
from pipeline.fhir.resources.condition import Condition
from pipeline.fhir.resources.elements import Concept
from pipeline.fhir.resources.encounter import Described
from pipeline.fhir.resources.observation import Observation
from pipeline.fhir.resources.patient import Patient
from pipeline.fhir.rows.malformed import Malformed, decode
from pipeline.fhir.rows.patient_lists import roster_of
from pipeline.fhir.search.plan import Planner
from pipeline.fhir.search.query import scatter
from pipeline.fhir.search.server import Server
from pipeline.fhir.search.source import first_and_latest
from pipeline.fhir.source import Request, Resource, ResourceType, Source
from pipeline.progress import Progress
from pipeline.study.base import Study
from pipeline.study.codes import CodeSet

SAMPLED = ("Condition", "Encounter", "Patient", "Observation")
_CONDITIONS, _PATIENTS_WITH_RESULTS = 100, 20
_FROM_FILES, _FROM_A_SEARCH, _SEARCHES, _LISTED_PATIENTS = 20_000, 200, 30, 20

Sampler = Callable[[Request], list[Resource]]
"""Gives some of the resources that a request matches."""


class Sample:
    def __init__(self, sampler: Sampler, study: Study) -> None:
        self._sampler, self.study = sampler, study
        self.events = {name: event for name, event in study.cohort.used.items() if not event.is_absent}
        """Those that the study reads, and that the site has not called absent."""
        self.analytes = {
            name: replace(event.measured, title=event.title or name, required=event.is_required)
            for name, event in self.events.items()
            if event.measured and event.resource == "Observation"
        }
        conditions = (event for event in self.events.values() if event.resource == "Condition")
        self.diagnoses = [event for event in conditions if not event.is_history]
        """A history of disease, which only rules patients out, is not among them."""
        self.diagnosis_codes = study.codes_of(study.diagnoses.values())
        listed = [event for event in study.diagnoses.values() if not event.codes.whole_systems]
        self.listed_codes = study.codes_of(listed)
        """The same, without the diagnoses that take any code of a system."""
        self.raw: dict[ResourceType, dict[str, Resource]] = {type: {} for type in SAMPLED}
        self.unreadable = Counter[tuple[str, str]]()
        """By type and fault."""
        self.conditions, self.encounters = dict[str, Condition](), dict[str, Described]()
        self.patients, self.observations = dict[str, Patient](), dict[str, Observation]()
        self.followed: list[Condition] = []
        """Conditions whose Patient and Encounter were looked for: the study's own, where there are any."""

    def take(self) -> None:
        for type in SAMPLED:
            self.look_for(type)
        self.look_for("Condition", codes=self.in_any_system(self.diagnosis_codes))
        conditions = self.having(self.diagnosis_codes) or [*self.conditions.values()]
        self.followed = _latest_and_spread(conditions, _CONDITIONS)
        self.look_for("Patient", keys=_subjects(self.followed))
        stays = (key_of(condition.encounter, "Encounter") for condition in self.followed)
        self.look_for("Encounter", keys=frozenset(filter(None, stays)))
        self.look_for("Encounter", patients=_subjects(self.followed))
        fewer = _latest_and_spread(conditions, _PATIENTS_WITH_RESULTS)
        self.look_for("Observation", patients=_subjects(fewer))
        seen = {token for result in self.results for token in result.code.tokens}
        for analyte in self.analytes.values():
            if not any(analyte.codes.matches(*token) for token in seen):
                self.look_for("Observation", codes=analyte.codes)

    def look_for(self, type: ResourceType, **criteria: Any) -> None:
        if not all(criteria.values()):
            return
        by_type: tuple[Any, ...] = (self.conditions, self.encounters, self.patients, self.observations)
        decoded = by_type[SAMPLED.index(type)]
        for resource in self._sampler(Request("doctor", type, **criteria)):
            if self.raw[type].setdefault(resource.id, resource) is resource:
                try:
                    decoded[resource.id] = decode(resource, KINDS[type].struct)
                except Malformed as fault:
                    self.unreadable[type, str(fault)] += 1

    @property
    def results(self) -> list[Observation]:
        """Each component of a panel, such as a blood pressure, is a result of its own."""
        observations = self.observations.values()
        whole = (top for top in observations if not top.component or top.valueQuantity.value is not None)
        parts = (
            structs.replace(top, **structs.asdict(part)) for top in observations for part in top.component
        )
        return [*whole, *parts]

    def having(self, codes: CodeSet) -> list[Condition]:
        """The Conditions with one of these codes, or with its ICD prefix in another system."""
        codes = self.in_any_system(codes)
        return [condition for condition in self.conditions.values() if is_coded(condition.code, codes)]

    def in_any_system(self, codes: CodeSet) -> CodeSet:
        """The same ICD prefixes in every system that the sample has."""
        systems = {
            system or "" for condition in self.conditions.values() for system, _ in condition.code.tokens
        }
        return codes | CodeSet.of_prefixes({code for _, code in codes.prefixes if code[0].isalpha()}, systems)


def is_coded(concept: Concept, codes: CodeSet) -> bool:
    return any(codes.matches(*token) for token in concept.tokens)


def _latest_and_spread(conditions: list[Condition], size: int) -> list[Condition]:
    """Half are the latest, where a laboratory's new code shows, and half are spread over the years."""
    by_date = sorted(conditions, key=lambda dated: dated.onset or dated.recordedDate or "", reverse=True)
    latest, earlier = by_date[: size // 2], by_date[size // 2 :]
    return latest + earlier[:: ceil(2 * len(earlier) / size) or 1]


def _subjects(conditions: Iterable[Condition]) -> frozenset[str]:
    return frozenset(filter(None, (key_of(condition.subject, "Patient") for condition in conditions)))


def from_files(source: FileSource, request: Request) -> list[Resource]:
    """Results by code alone would take a pass over all of them, and the sample has shown all but rare codes."""
    if request == Request("doctor", request.type):
        return source.sample(request.type, _FROM_FILES)
    if request.type == "Observation" and request.patients is None:
        return []
    return source.read(request).resources[:_FROM_FILES]


def from_server(server: Server, progress: Progress, request: Request) -> list[Resource]:
    """Only the start of each search. Nothing when the server refuses: the trial run then says what that means."""
    progress(f"Sampling {request.type}s")
    if request == Request("doctor", request.type):
        return first_and_latest(server, request.type, _FROM_A_SEARCH)
    requests = [request]
    if request.type == "Observation" and request.patients:  # one patient's results would fill a page
        requests = [replace(request, patients=frozenset([key])) for key in sorted(request.patients)]
    queries = islice((task.query for part in requests for task in Planner(server, part).tasks()), _SEARCHES)
    pages = server.pool.map(partial(server.probe, most=_FROM_A_SEARCH), queries)
    return [Resource(entry.id, entry.json, "") for page in pages for entry in page or ()]


def from_list(source: Source, study: Study) -> Sampler:
    """Of some of the patients that the study starts from, since the server may allow no search without one.

    Where a read fails, the trial run gives the cause.
    """

    def fetch(type: ResourceType, keys: frozenset[str]) -> list[Resource]:
        return source.read(Request("doctor", type, keys=frozenset(sorted(keys)[:_FROM_A_SEARCH]))).resources

    def sampler(request: Request) -> list[Resource]:
        if request.is_across_patients and request.type == "Patient":
            return patients
        if request.is_across_patients:
            request = replace(request, patients=frozenset(patient.id for patient in patients))
        with suppress(CohortError):
            return source.read(request).resources
        return []

    patients: list[Resource] = []
    with suppress(CohortError):
        listed = roster_of(study, partial(fetch, "Patient"), partial(fetch, "Group")).found
        patients += sorted(listed, key=lambda patient: scatter(patient.id))[:_LISTED_PATIENTS]
    return sampler
