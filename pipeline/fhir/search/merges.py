"""Finds the Patients that link to others, on a server that cannot search by `link`."""

from collections.abc import Callable
from dataclasses import replace

import msgspec

from pipeline.errors import CohortError
from pipeline.fhir.elements import no_elements
from pipeline.fhir.references import Reference, key_of
from pipeline.fhir.search.proof import Prover, Unsearchable
from pipeline.fhir.search.server import REFUSED
from pipeline.fhir.search.ways import LEFT_OUT
from pipeline.fhir.source import Answer, Request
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
