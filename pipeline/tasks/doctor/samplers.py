"""Samples of files, and of a server, which is asked only for the start of each search."""

from dataclasses import replace
from functools import partial
from itertools import chain, islice

from pipeline.errors import CohortError
from pipeline.fhir.files.needs import needs_for
from pipeline.fhir.files.source import FileSource
from pipeline.fhir.rows.roster import roster_of
from pipeline.fhir.search.plan import Planner
from pipeline.fhir.search.query import Query, scatter
from pipeline.fhir.search.server import Server
from pipeline.fhir.search.source import first_and_latest
from pipeline.fhir.source import Request, Resource, ResourceType, Source
from pipeline.progress import Progress
from pipeline.study.base import Study

_FROM_FILES = 20_000
_RESOURCES = 200
_LISTED = 20
_SEARCHES = 30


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
    def __init__(self, server: Server, progress: Progress) -> None:
        self._server, self._progress = server, progress

    def some(self, type: ResourceType) -> list[Resource]:
        self._progress(f"Sampling {type}s")
        return first_and_latest(self._server, type, _RESOURCES)

    def matching(self, request: Request) -> list[Resource]:
        """One patient's results would fill a page, so each gets a search of their own."""
        requests = [request]
        if request.type == "Observation" and request.patients:
            requests = [replace(request, patients=frozenset([each])) for each in sorted(request.patients)]
        plans = (Planner(self._server, each).tasks() for each in requests)
        tasks = islice(chain.from_iterable(plans), _SEARCHES)
        return [each for task in tasks for each in self._first(task.query)]

    def _first(self, query: Query) -> list[Resource]:
        """Nothing when the server refuses: the trial run then says what that means."""
        self._progress(f"Sampling {query.type}s")
        return [Resource(each.id, each.json, "") for each in self._server.probe(query, _RESOURCES) or ()]


class ListSampler:
    """Some of the patients that the study starts from. The server may allow no search without one."""

    def __init__(self, source: Source, study: Study) -> None:
        self._source = source
        self._patients = sorted(self._listed(study), key=lambda each: scatter(each.id))[:_LISTED]

    def some(self, type: ResourceType) -> list[Resource]:
        return self._patients if type == "Patient" else self.matching(Request("doctor", type))

    def matching(self, request: Request) -> list[Resource]:
        if request.is_across_patients:
            request = replace(request, patients=frozenset(each.id for each in self._patients))
        try:
            return self._source.read(request).resources
        except CohortError:  # the trial run gives the cause
            return []

    def _listed(self, study: Study) -> list[Resource]:
        def fetch(type: ResourceType, keys: frozenset[str]) -> list[Resource]:
            return self._source.read(
                Request("doctor", type, keys=frozenset(sorted(keys)[:_RESOURCES]))
            ).resources

        try:
            return roster_of(study, partial(fetch, "Patient"), partial(fetch, "Group")).found
        except CohortError:
            return []
