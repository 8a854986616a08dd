"""A FHIR server's search, behind the interface of every source."""

from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import msgspec

from pipeline.disk import discard
from pipeline.errors import CohortError
from pipeline.fhir.elements import elements_from, no_elements
from pipeline.fhir.http.client import Client
from pipeline.fhir.pyrate import import_pyrate
from pipeline.fhir.references import Reference, key_of, same_base
from pipeline.fhir.search.audit import Auditor
from pipeline.fhir.search.cache import SearchCache
from pipeline.fhir.search.changes import Changes
from pipeline.fhir.search.inquiry import Inquiry
from pipeline.fhir.search.paging import glance
from pipeline.fhir.search.plan import bare, digest_of
from pipeline.fhir.search.proof import Prover, Unsearchable
from pipeline.fhir.search.query import OF_PEOPLE, READ, Query
from pipeline.fhir.search.reading import Searches
from pipeline.fhir.search.server import REFUSED, Server
from pipeline.fhir.search.spool import Collected
from pipeline.fhir.search.ways import LEFT_OUT, Habits
from pipeline.fhir.source import Answer, Audit, Extraction, Receipt, Request, Resource, ResourceType
from pipeline.study.base import Study
from pipeline.tables.database import Database

SKIPPED = "Merged Patients were not searched for: find_merged_patients is off."
_FOLLOWED = (
    "The server cannot search by `link`, so a merge is seen only where a listed Patient links to the other."
)


def linked_patients(
    answer: Callable[[Request], Answer], request: Request, prover: Prover, has_list: bool, db: Database
) -> Answer:
    """Reading only the links of all Patients serves every night, whoever is asked about."""
    prover.drop_ignored_ways()
    if LEFT_OUT not in (prover.ways["link"], prover.ways["link by identifier"]):
        return answer(request)
    try:
        everyone = answer(Request(f"{request.stage} links", "Patient", elements=("link",)))
    except CohortError as error:
        if has_list and (isinstance(error, Unsearchable) or getattr(error, "status", None) in REFUSED):
            return Answer(no_elements(request), notes=(_FOLLOWED,))
        raise _unfindable(error) from None
    keys = _linking(everyone, request.linked_to or frozenset(), db)
    found = answer(replace(request, linked_to=None, keys=keys))
    return replace(
        found, receipts=everyone.receipts + found.receipts, withheld=everyone.withheld + found.withheld
    )


class _Link(msgspec.Struct, gc=False):
    other: Reference | None = None


def _linking(patients: Answer, keys: frozenset[str], db: Database) -> frozenset[str]:
    """The ids of those with a link to one of the keys."""
    batches = db.batches(f"SELECT id, link FROM ({patients.elements.sql}) WHERE link IS NOT NULL")
    return frozenset(
        row["id"] for batch in batches for row in batch.to_pylist() if _links_to(row["link"], keys)
    )


def _links_to(element: str, keys: frozenset[str]) -> bool:
    try:
        links = msgspec.json.decode(element, type=list[_Link])
    except msgspec.ValidationError:  # the caller reports it, if it may be about a study patient
        return any(key in element for key in keys)
    return any(key_of(link.other, "Patient") in keys for link in links)


def _unfindable(error: CohortError) -> CohortError:
    return CohortError(
        "The server cannot search Patients by `link`, and reading all Patients to find merges failed. "
        f"{error} If it moves a merged patient's resources to the survivor, set find_merged_patients = "
        "false under [connection.search].",
        error.private,
    )


class _Audited(msgspec.Struct):
    """An audit holds for as long as the request, and every resource of its type, stay the same."""

    request: str
    version: str
    audit: Audit
    contained: int


class SearchSource:
    def __init__(self, location: str, study: Study, extraction: Extraction) -> None:
        connection = study.connection
        self._client, self._settings = Client(location, connection, study.types_to_read), connection.search
        self._cache, self._mapping = SearchCache(extraction), study.mapping
        self._server, self._types = Server(self._client), study.resource_types
        self._changes = Changes(self._server, self._cache)
        self._progress = extraction.progress
        self._tallied, self._state = (0, 0), extraction.state / "tonight"
        self._db = Database.open(self._state)
        if study.columns:  # FHIRPath is slow to import, and the reads of one night should lie close together
            import_pyrate()

    @property
    def description(self) -> str:
        return f"FHIR search at {self._client.base}"

    def version(self) -> str | None:
        return None

    def read(self, request: Request) -> Answer:
        if request.type == "Group":
            return read_by_id(self._client, request, self._state)
        server, habits = self._server, self._habits
        answer = self._linked(request) if request.linked_to else self._answer(request)
        if self._settings.incremental:
            self._cache.put("habits", habits)
        self._cache.note_use()
        (requests, size), self._tallied = self._tallied, (server.requests, server.bytes)
        checks = Receipt("checks of the server", 0, 0, self._tallied[0] - requests, self._tallied[1] - size)
        return replace(
            answer,
            receipts=[*answer.receipts, *[checks] * bool(checks.requests)],
            bases=frozenset(map(same_base, [self._client.base, *habits.bases])),
        )

    def sample(self, type: ResourceType, size: int) -> list[Resource]:
        """The first and the latest, since codes change over the years."""
        server, most = self._server, min(size // 2, 1000)
        query = bare(server, Request("sample", type))
        both = server.once(
            ("sample", type, most),
            lambda: server.crew.map(lambda each: glance(server, each, most), (query, query.latest_first())),
        )
        return [Resource(each.id, each.json, "") for found in both for each in found or ()]

    def finish(self, patients: Collection[str]) -> None:
        self._server.crew.settle()
        self._cache.drop_unused()

    def close(self) -> None:
        self._client.close()
        self._server.crew.close()
        self._db.close()
        discard(self._state)

    @cached_property
    def _habits(self) -> Habits:
        """Those of earlier nights, unless a full read is due. The first request also tells the server's time."""
        is_first = self._cache.is_first_use
        self._changes.is_small()
        if self._settings.incremental and not self._cache.expire(self._server.clock):
            self._server.habits = self._cache.get("habits", Habits) or self._server.habits
        if is_first:
            self._begin_what_later_reads_need()
        return self._server.habits

    def _begin_what_later_reads_need(self) -> None:
        for type in self._types if self._settings.incremental else ():
            self._server.crew.ahead(partial(self._changes.version, Query(type)))

    def _linked(self, request: Request) -> Answer:
        if not self._settings.find_merged_patients:
            return Answer(no_elements(request), notes=(SKIPPED,))
        return linked_patients(
            self._answer, request, self._prover(request), self._mapping.patients.is_restricted, self._db
        )

    def _prover(self, request: Request) -> Prover:
        return Prover(self._server, request)

    def _may_keep(self, request: Request, query: Query) -> bool:
        """Where anyone is left out, a search is kept only if it names those who take part, or their resources."""
        if not self._mapping.patients.leaves_some_out:
            return True
        return not request.may_hold_left_out and not query.lists.keys().isdisjoint(
            (*OF_PEOPLE, "_id", "identifier")
        )

    def _answer(self, request: Request) -> Answer:
        with closing(Collected(self._cache.folder)) as found:
            return self._collect(request, found)

    def _collect(self, request: Request, found: Collected) -> Answer:
        prover = self._prover(request)
        searches = Searches(
            self._changes, self._cache, self._progress, partial(self._may_keep, request), found
        )
        inquiry = Inquiry(self._server, request, prover, searches, [*map(same_base, self._mapping.own_bases)])
        key, wanted = f"audit of {request.stage} {request.type}", digest_of(request)
        version = self._changes.version(Query(request.type)) if self._settings.incremental else None
        last = self._cache.get(key, _Audited)
        if version and last and (last.request, last.version) == (wanted, version.id):
            read = inquiry.as_planned()[1]
        else:
            inquiry.prepare()
            read, seen = inquiry.audited(Auditor(self._server, request, self._changes.is_small()))
            last = _Audited(wanted, version.id if version else "", seen.audit, seen.contained)
        if version:
            self._cache.put(key, last)
        return Answer(
            elements_from(found, request, self._state, self._db),
            read.receipts,
            notes=(*sorted(prover.ways.reasons), *sorted(read.notes)),
            audits=(last.audit,),
            withheld=tuple(sorted(read.withheld)),
            contained=last.contained,
        )


def read_by_id(client: Client, request: Request, state: Path) -> Answer:
    """The few resources that `request.keys` names, each read on its own."""
    server = Server(client)
    pages = [server.first(Query(request.type).where(READ, [id]), {}) for id in sorted(request.keys or ())]
    found = [
        Resource(each.id, each.json, f"GET {url}")
        for url, page in pages
        for each in page.found.get(request.type, ())
    ]
    return Answer(
        elements_from(found, request, state),
        [Receipt("read by id", len(found), len(found), server.requests, server.bytes)],
    )
