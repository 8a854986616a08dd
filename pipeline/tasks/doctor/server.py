"""What a server says that it supports, and what it does when that is tried."""

import json
from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError

from pipeline.errors import CohortError
from pipeline.fhir.http.client import Client
from pipeline.fhir.http.login import method_of
from pipeline.fhir.http.reply import Refused
from pipeline.fhir.search.query import Query
from pipeline.fhir.search.server import NOTHING, Server
from pipeline.tasks.doctor.findings import Findings

_NEEDED = {
    "Condition": ("code",),
    "Encounter": ("patient", "identifier", "class"),
    "Observation": ("patient", "code", "date"),
    "Patient": ("identifier", "link"),
}
_FAR_FUTURE = datetime(2999, 1, 1, tzinfo=UTC)


def examine_server(server: Server, is_export: bool, findings: Findings) -> None:
    """Raises when the address or the login is wrong. Starts no export."""
    client = server.client
    statement = _statement(client)
    can_search = _can_search(client, may_refuse=is_export and statement is not None)
    facts: list[tuple[str, object]] = [("address", client.base), ("login", method_of(client.connection))]
    declared = _declarations(statement, facts, findings)
    if is_export and ("$export", "not declared") in facts:
        findings.problems.append("The server does not declare $export. Ask whether it is turned on.")
    findings.show("The server answers", ("what", "found"), facts)
    if can_search:
        header = ("type", "searches not declared", "counts", "_lastUpdated")
        findings.show("Search", header, [_capabilities(server, kind, declared) for kind in _NEEDED])
    if is_export:
        findings.problems.append(
            "No export was started, so any sample is what search gives, from the whole server. To examine an "
            "export itself, give --source the folder of its files."
        )


def _statement(client: Client) -> dict[str, Any] | None:
    """None when the server keeps it to itself, as some gateways do."""
    try:
        statement = json.loads(client.get("metadata").body or "{}")
    except Refused:
        return None
    if not isinstance(statement, dict) or statement.get("resourceType") not in (
        "CapabilityStatement",
        "Conformance",
    ):
        raise CohortError(f"{client.base} is not the base URL of a FHIR server. Check the address.")
    return statement


def _can_search(client: Client, may_refuse: bool) -> bool:
    """The statement is often public, so only this shows whether the login works."""
    try:
        client.get("Patient", {"_id": NOTHING})
    except Refused as error:
        if not (may_refuse or error.status in (400, 422)):
            raise
        return False
    return True


def _declarations(
    statement: dict[str, Any] | None, facts: list[tuple[str, object]], findings: Findings
) -> dict[str, set[str]] | None:
    """Adds to the facts, and gives the search parameters by type."""
    from fhir.resources.R4B.capabilitystatement import CapabilityStatement

    version = str((statement or {}).get("fhirVersion", "4"))
    if not version.startswith("4"):
        findings.problems.append(
            f"The server speaks FHIR {version}, and only R4 is read. Give its R4 address."
        )
    try:
        valid = CapabilityStatement.model_validate(statement)
    except (ValidationError, ValueError, TypeError):
        facts.append(("CapabilityStatement", "not valid R4" if statement else "not given"))
        return None
    rests = [rest for rest in valid.rest or () if rest.mode == "server"]
    types = [resource for rest in rests for resource in rest.resource or ()]
    holders: list[Any] = [*rests, *types]
    operations = {operation.name for holder in holders for operation in holder.operation or ()}
    software = valid.software and f"{valid.software.name} {valid.software.version or ''}"
    exports = any("export" in str(name) for name in operations)
    facts += [
        ("software", software),
        ("FHIR", version),
        ("$export", "declared" if exports else "not declared"),
    ]
    return {
        str(resource.type): {str(parameter.name) for parameter in resource.searchParam or ()}
        for resource in types
    }


def _capabilities(server: Server, kind: str, declared: dict[str, set[str]] | None) -> list[str]:
    """By searches that find nothing, since counting a whole type is heavy work."""
    counts = server.count(Query(kind, {"_id": (NOTHING,)})) is not None
    heeds = server.count_updates(Query(kind).updated("gt", _FAR_FUTURE)) == 0
    lacking = "?" if declared is None else ", ".join(sorted(set(_NEEDED[kind]) - declared.get(kind, set())))
    return [kind, lacking or "none", "yes" if counts else "no", "yes" if heeds else "no"]
