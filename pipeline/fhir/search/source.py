"""A FHIR server's search, behind the interface of every source."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipeline.disk import discard
from pipeline.errors import CohortError
from pipeline.fhir.elements import elements_from, elements_wanted, no_elements
from pipeline.fhir.extras import import_pyrate
from pipeline.fhir.http.client import Client
from pipeline.fhir.http.reply import Refused
from pipeline.fhir.matching import linked_keys
from pipeline.fhir.outcomes import fewest_warnings
from pipeline.fhir.references import same_base
from pipeline.fhir.resources import KINDS
from pipeline.fhir.search.audit import Auditor
from pipeline.fhir.search.plan import Planner, Unsearchable
from pipeline.fhir.search.query import READ, Query
from pipeline.fhir.search.reading import Reading
from pipeline.fhir.search.refresh import Refresher
from pipeline.fhir.search.server import Capabilities, Server
from pipeline.fhir.search.storage import SearchCache
from pipeline.fhir.search.strategy import LEFT_OUT
from pipeline.fhir.source import Answer, Extraction, Receipt, Request, Resource, ResourceType
from pipeline.study.base import Study
from pipeline.study.codes import CodeSet
from pipeline.tables.database import Database

_MERGES_SKIPPED = "Merged Patients were not searched for: find_merged_patients is off."
_MERGES_FOLLOWED = (
    "The server cannot search by `link`, so a merge is seen only where a listed Patient links to the other."
)


class SearchSource:
    def __init__(self, location: str, study: Study, extraction: Extraction) -> None:
        self._study, self._settings, self._progress = study, study.connection.search, extraction.progress
        self._server = Server(Client(location, study.connection, study.types_to_read))
        self._cache = SearchCache(extraction, self._settings.incremental)
        self._refresher = Refresher(self._server, self._cache)
        self._has_begun, self._tallied = False, (0, 0)
        self._state = extraction.state / "tonight"
        self._db = Database.open(self._state)
        if study.columns:  # FHIRPath is slow to import, and the reads of one night should lie close together
            import_pyrate()

    @property
    def description(self) -> str:
        return f"FHIR search at {self._server.client.base}"

    def version(self) -> str | None:
        return None

    def read(self, request: Request) -> Answer:
        server = self._server
        if request.type == "Group":
            return read_by_id(server.client, request, self._state)
        if not self._has_begun:
            self._begin()
        answer = (
            self._linked_patients(request, request.linked_to) if request.linked_to else self._answer(request)
        )
        self._cache.put("capabilities", server.capabilities)
        # While the run works on this answer, the server answers what the next reads ask whoever the patients are.
        for type, codes in _likely_next(request, self._study):
            server.pool.prefetch(partial(self._prepare, type, codes))
        (requests, size), self._tallied = self._tallied, (server.requests, server.bytes)
        checks = Receipt("checks of the server", 0, 0, self._tallied[0] - requests, self._tallied[1] - size)
        receipts = [*answer.receipts, checks] if checks.requests else answer.receipts
        return replace(answer, receipts=receipts, bases=frozenset(map(same_base, server.bases)))

    def sample(self, type: ResourceType, size: int) -> list[Resource]:
        most = min(size // 2, 1000)
        return self._server.once(("sample", type, most), partial(first_and_latest, self._server, type, most))

    def finish(self, patients: Collection[str]) -> None:
        self._server.pool.end_prefetches()
        self._cache.drop_unused()

    def close(self) -> None:
        self._server.close()
        self._db.close()
        discard(self._state)

    def _begin(self) -> None:
        """Takes up what earlier nights found out, unless a full read is due."""
        server = self._server
        self._refresher.is_small()  # the first reply also tells the server's time
        if self._settings.incremental:
            if not self._cache.expire(server.clock):
                server.capabilities = self._cache.get("capabilities", Capabilities) or server.capabilities
            server.pool.prefetch(partial(self._refresher.version, Query("Patient")))
        self._has_begun = True

    def _prepare(self, type: str, codes: CodeSet | None) -> None:
        """For a read by patient that is likely to follow. A wrong guess only wastes a few probes."""
        if self._settings.incremental and not self._refresher.may_have_changed(type):
            return  # its audit still holds
        request = Request("", type, codes, patients=frozenset(), elements=elements_wanted(self._study, type))
        planner = Planner(self._server, request)
        if type == "Observation":
            planner.is_heeded("date")
        if codes is None or planner.is_heeded("code"):
            Auditor(planner, self._refresher.is_small()).prefetch()

    def _answer(self, request: Request) -> Answer:
        reading = Reading(request, self._refresher, self._study.mapping, self._progress)
        audited, forks = reading.read(), reading.forks
        notes = {*reading.strategies.reasons, *(note for fork in forks for note in fork.notes)}
        return Answer(
            elements_from(reading.resources, request, self._state, self._db),
            reading.receipts,
            notes=tuple(sorted(notes)),
            audits=(audited.audit,),
            withheld=fewest_warnings(warning for fork in forks for warning in fork.withheld),
            contained=audited.contained,
        )

    def _linked_patients(self, request: Request, others: frozenset[str]) -> Answer:
        """With no search by `link`, the links of all Patients are read. That serves whoever is asked about."""
        if not self._settings.find_merged_patients:
            return Answer(no_elements(request), notes=(_MERGES_SKIPPED,))
        planner = Planner(self._server, request)
        planner.drop_ignored_strategies()
        if LEFT_OUT not in (planner.strategies["link"], planner.strategies["link by identifier"]):
            return self._answer(request)
        try:
            everyone = self._answer(Request(f"{request.stage} links", "Patient", elements=("link",)))
        except CohortError as error:
            if isinstance(error, Unsearchable | Refused) and self._study.mapping.patients.is_restricted:
                return Answer(no_elements(request), notes=(_MERGES_FOLLOWED,))
            raise CohortError(
                "The server cannot search Patients by `link`, and reading all Patients to find merges failed. "
                f"{error} If it moves a merged patient's resources to the survivor, set find_merged_patients = "
                "false under [connection.search].",
                error.private,
            ) from None
        batches = self._db.batches(f"SELECT id, link FROM ({everyone.elements.sql}) WHERE link IS NOT NULL")
        links = ((row["id"], row["link"].encode()) for batch in batches for row in batch.to_pylist())
        ids = frozenset(id for id, link in links if others.intersection(linked_keys(link)))
        answer = self._answer(replace(request, linked_to=None, keys=ids))
        receipts, withheld = everyone.receipts + answer.receipts, everyone.withheld + answer.withheld
        return replace(answer, receipts=receipts, withheld=withheld)


def _likely_next(request: Request, study: Study) -> Iterator[tuple[str, CodeSet | None]]:
    """Types, with the codes by which each will be searched: the stays follow the index, and the inputs the stays."""
    if request.is_across_patients:
        yield "Encounter", None
    elif request.type == "Encounter" and request.patients:
        stages = study.cohort.stages
        inputs = [event for event in stages["input"] if event not in stages["index"] and not event.derivation]
        for type in sorted({event.resource for event in inputs} - {"Encounter", "Patient"}):
            codes = study.codes_to_search([event for event in inputs if event.resource == type])
            yield type, codes if KINDS[type].has_code else None


def first_and_latest(server: Server, type: ResourceType, most: int) -> list[Resource]:
    """A sample of a type with up to `most` of each, since codes change over the years."""
    query = Planner(server, Request("sample", type)).base(None)
    both = server.pool.map(partial(server.probe, most=most), (query, query.latest_first()))
    return [Resource(entry.id, entry.json, "") for entries in both for entry in entries or ()]


def read_by_id(client: Client, request: Request, state: Path) -> Answer:
    """The few resources that `request.keys` names, each read on its own."""
    server, resources = Server(client), list[Resource]()
    for id in sorted(request.keys or ()):
        page = server.first_page(Query(request.type).where(READ, [id]), {})
        resources += [Resource(entry.id, entry.json, f"GET {page.url}") for entry in page.of(request.type)]
    receipt = Receipt("read by id", len(resources), len(resources), server.requests, server.bytes)
    return Answer(elements_from(resources, request, state), [receipt])
