"""What a server says that it supports, and what it does when that is tried."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pipeline.errors import CohortError
from pipeline.fhir.http.login import method_of
from pipeline.fhir.http.reply import Refused
from pipeline.fhir.search.query import Query
from pipeline.fhir.search.server import NOTHING, Server
from pipeline.tasks.doctor.findings import Findings

Searches = set[tuple[str | None, str | None]]
"""Search parameters, each with its type of resource."""
_SEARCHES_NEEDED = {
    "Condition": ("code",),
    "Encounter": ("class", "identifier", "patient"),
    "Observation": ("code", "date", "patient"),
    "Patient": ("identifier", "link"),
}
_FAR_FUTURE = datetime(2999, 1, 1, tzinfo=UTC)


def examine_server(server: Server, is_export: bool, findings: Findings) -> None:
    """Raises when the address or the login is wrong. Starts no export."""
    client, statement = server.client, None
    with suppress(Refused):  # some gateways keep it to themselves
        statement = json.loads(client.get("metadata").body or "{}")
        kind = statement.get("resourceType") if isinstance(statement, dict) else None
        if kind not in ("CapabilityStatement", "Conformance"):
            raise CohortError(f"{client.base} is not the base URL of a FHIR server. Check the address.")
    facts, declared = _declarations(statement, findings)
    facts = {"address": client.base, "login": method_of(client.connection), **facts}
    findings.show("The server answers", ("what", "found"), facts.items())
    try:  # the statement is often public, so only a search shows whether the login works
        client.get("Patient", {"_id": NOTHING})
    except Refused as error:
        if error.status not in (400, 422) and not (is_export and statement):
            raise
    else:
        rows = [_capabilities(server, type, declared) for type in _SEARCHES_NEEDED]
        findings.show("Search", ("type", "searches not declared", "counts", "_lastUpdated"), rows)
    if is_export and facts.get("$export") == "not declared":
        findings.problems.append("The server does not declare $export. Ask whether it is turned on.")
    if is_export:
        findings.problems.append(
            "No export was started, so any sample is what search gives, from the whole server. To examine an "
            "export itself, give --source the folder of its files."
        )


def _declarations(statement: Any, findings: Findings) -> tuple[dict[str, Any], Searches | None]:
    """The facts to show, and the searches that it declares."""
    from fhir.resources.R4B.capabilitystatement import CapabilityStatement

    if not (version := str((statement or {}).get("fhirVersion", "4"))).startswith("4"):
        findings.problems.append(
            f"The server speaks FHIR {version}, and only R4 is read. Give its R4 address."
        )
    try:
        valid = CapabilityStatement.model_validate(statement)
    except (ValueError, TypeError):
        return {"CapabilityStatement": "not valid R4" if statement else "not given"}, None
    rests = [rest for rest in valid.rest or () if rest.mode == "server"]
    types = [resource for rest in rests for resource in rest.resource or ()]
    holders: list[Any] = [*rests, *types]
    exports = any(
        "export" in str(operation.name) for holder in holders for operation in holder.operation or ()
    )
    software = valid.software and f"{valid.software.name} {valid.software.version or ''}"
    facts = {"software": software, "FHIR": version, "$export": "declared" if exports else "not declared"}
    return facts, {(type.type, parameter.name) for type in types for parameter in type.searchParam or ()}


def _capabilities(server: Server, type: str, declared: Searches | None) -> list[str]:
    """By searches that find nothing, since counting a whole type is heavy work."""
    counts = server.count(Query(type, {"_id": (NOTHING,)})) is not None
    heeds = server.count_updates(Query(type).updated("gt", _FAR_FUTURE)) == 0
    lacking = "?"
    if declared is not None:
        lacking = ", ".join(name for name in _SEARCHES_NEEDED[type] if (type, name) not in declared)
    return [type, lacking or "none", "yes" if counts else "no", "yes" if heeds else "no"]
