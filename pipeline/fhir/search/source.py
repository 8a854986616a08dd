"""A FHIR server's search, behind the interface of every source."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipeline.disk import discard
from pipeline.errors import CohortError
from pipeline.fhir.elements import elements_from, elements_wanted, no_elements
from pipeline.fhir.extras import import_pyrate
from pipeline.fhir.http.client import Client
from pipeline.fhir.matching import linked_keys
from pipeline.fhir.references import same_base
from pipeline.fhir.resources import KINDS
from pipeline.fhir.search.audit import Auditor
from pipeline.fhir.search.plan import base_query
from pipeline.fhir.search.proof import Prover, Unsearchable
from pipeline.fhir.search.query import READ, Query
from pipeline.fhir.search.reading import RequestReader
from pipeline.fhir.search.refresh import Refresher
from pipeline.fhir.search.server import REFUSED, Server
from pipeline.fhir.search.storage import SearchCache
from pipeline.fhir.search.strategy import LEFT_OUT, Capabilities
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
        self._cache = SearchCache(extraction)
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
        answer = self._linked_patients(request) if request.linked_to else self._answer(request)
        if self._settings.incremental:
            self._cache.put("capabilities", server.capabilities)
        # While the run works on this answer, the server answers what the next reads ask whoever the patients are.
        if self._cache.is_first_use:
            server.pool.prefetch(partial(self._prepare, "Encounter", None))
        if request.type == "Encounter" and request.patients:
            for type, codes in _codes_of_inputs(self._study).items():
                server.pool.prefetch(partial(self._prepare, type, codes))
        self._cache.note_use()
        (requests, size), self._tallied = self._tallied, (server.requests, server.bytes)
        checks = Receipt("checks of the server", 0, 0, self._tallied[0] - requests, self._tallied[1] - size)
        return replace(
            answer,
            receipts=[*answer.receipts, checks] if checks.requests else answer.receipts,
            bases=frozenset(map(same_base, [server.client.base, *server.capabilities.bases])),
        )

    def sample(self, type: ResourceType, size: int) -> list[Resource]:
        most = min(size // 2, 1000)
        return self._server.once(("sample", type, most), partial(first_and_latest, self._server, type, most))

    def finish(self, patients: Collection[str]) -> None:
        self._server.pool.end_prefetches()
        self._cache.drop_unused()

    def close(self) -> None:
        self._server.client.close()
        self._server.pool.close()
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
        prover = Prover(self._server, request)
        if type == "Observation":
            prover.is_heeded("date")
        if codes is None or prover.is_heeded("code"):
            Auditor(self._server, request, self._refresher.is_small()).prefetch()

    def _answer(self, request: Request) -> Answer:
        reading, audited = RequestReader(
            request, self._server, self._refresher, self._cache, self._study.mapping, self._progress
        ).read()
        return Answer(
            elements_from(reading.resources, request, self._state, self._db),
            reading.receipts,
            notes=tuple(sorted(reading.notes)),
            audits=(audited.audit,),
            withheld=reading.withheld,
            contained=audited.contained,
        )

    def _linked_patients(self, request: Request) -> Answer:
        """With no search by `link`, the links of all Patients are read. That serves whoever is asked about."""
        if not self._settings.find_merged_patients:
            return Answer(no_elements(request), notes=(_MERGES_SKIPPED,))
        prover = Prover(self._server, request)
        prover.drop_ignored_strategies()
        if LEFT_OUT not in (prover.strategies["link"], prover.strategies["link by identifier"]):
            return self._answer(request)
        try:
            everyone = self._answer(Request(f"{request.stage} links", "Patient", elements=("link",)))
        except CohortError as error:
            is_refused = isinstance(error, Unsearchable) or getattr(error, "status", None) in REFUSED
            if is_refused and self._study.mapping.patients.is_restricted:
                return Answer(no_elements(request), notes=(_MERGES_FOLLOWED,))
            raise CohortError(
                "The server cannot search Patients by `link`, and reading all Patients to find merges failed. "
                f"{error} If it moves a merged patient's resources to the survivor, set find_merged_patients = "
                "false under [connection.search].",
                error.private,
            ) from None
        batches = self._db.batches(f"SELECT id, link FROM ({everyone.elements.sql}) WHERE link IS NOT NULL")
        rows, others = (
            (row for batch in batches for row in batch.to_pylist()),
            request.linked_to or frozenset(),
        )
        ids = frozenset(row["id"] for row in rows if not others.isdisjoint(linked_keys(row["link"].encode())))
        answer = self._answer(replace(request, linked_to=None, keys=ids))
        return replace(
            answer, receipts=everyone.receipts + answer.receipts, withheld=everyone.withheld + answer.withheld
        )


def _codes_of_inputs(study: Study) -> dict[str, CodeSet | None]:
    """For each type that the inputs add to the index: the codes by which it will be searched, if any."""
    stages, by_type = study.cohort.stages, dict[str, CodeSet | None]()
    inputs = [event for event in stages["input"] if event not in stages["index"] and not event.derivation]
    for type in sorted({event.resource for event in inputs} - {"Encounter", "Patient"}):
        codes = study.codes_of([event for event in inputs if event.resource == type])
        by_type[type] = codes if KINDS[type].has_code and not codes.whole_systems else None
    return by_type


def first_and_latest(server: Server, type: ResourceType, most: int) -> list[Resource]:
    """A sample of a type with up to `most` of each, since codes change over the years."""
    query = base_query(server, Request("sample", type))
    both = server.pool.map(partial(server.probe, most=most), (query, query.latest_first()))
    return [Resource(entry.id, entry.json, "") for entries in both for entry in entries or ()]


def read_by_id(client: Client, request: Request, state: Path) -> Answer:
    """The few resources that `request.keys` names, each read on its own."""
    server, resources = Server(client), list[Resource]()
    for id in sorted(request.keys or ()):
        url, page = server.first_page(Query(request.type).where(READ, [id]), {})
        resources += [Resource(entry.id, entry.json, f"GET {url}") for entry in page.of(request.type)]
    receipt = Receipt("read by id", len(resources), len(resources), server.requests, server.bytes)
    return Answer(elements_from(resources, request, state), [receipt])
