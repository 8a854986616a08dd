"""An export at the server: starting it, waiting for its manifest, and letting it go."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urljoin

import msgspec

from pipeline.errors import CohortError
from pipeline.fhir.http.client import Client
from pipeline.fhir.http.reply import Refused, retry_after
from pipeline.fhir.http.transport import base_url, origin_of
from pipeline.fhir.search.bundle import rebase
from pipeline.progress import Progress

_NARROWING = ("_since", "_until", "_till", "_elements", "allowpartialmanifests")  # Azure writes _till
# Without no-cache, HAPI answers with the export that it made for the same request within the last hour.
_START = {"Prefer": "respond-async", "Cache-Control": "no-cache"}
_STATUS = {"Accept": "application/json", "Cache-Control": "no-cache"}


class KickOff(NamedTuple):
    base: str
    path: str
    """`$export`, `Patient/$export` or `Group/ID/$export`."""
    params: list[tuple[str, str]]

    @property
    def types(self) -> list[str]:
        return self.params[0][1].split(",")

    @property
    def is_of_everything(self) -> bool:
        """Else a resource can leave the export, as a patient leaves a Group, without being deleted."""
        return self.path == "$export" and len(self.params) == 1


def kick_off_of(location: str, types: Iterable[str] = ()) -> KickOff:
    """The operator's own parameters, such as `_typeFilter`, are passed on."""
    address, _, query = location.strip().partition("?")
    parts = base_url(address if "@" not in query else location).split("/")
    in_path = 3 if parts[-3] == "Group" else 2 if parts[-2] == "Patient" else 1
    params = [(name, value) for name, value in parse_qsl(query) if name != "_type"]
    for name, _ in params:
        if name.strip().lower() in _NARROWING:
            raise CohortError(
                f"With {name}, an export gives part of the data as if it were all. Take it out of the URL."
            )
    path = "/".join([*parts[-in_path:-1], unquote(parts[-1])])
    return KickOff("/".join(parts[:-in_path]), path, [("_type", ",".join(types)), *params])


class ExportFailed(CohortError):
    """This export will never give the whole data."""


class File(msgspec.Struct):
    url: str
    type: str = ""
    count: int | None = None


class Manifest(msgspec.Struct, rename="camel"):
    transaction_time: str
    requires_access_token: bool = True
    output: list[File] | None = None
    error: list[File] | None = None
    outcome: list[File] | None = None
    deleted: list[File] | None = None
    link: list[dict[str, object]] | None = None


def start(client: Client, kick_off: KickOff, since: str | None) -> str:
    """The URL of the new export's status. A request that may have arrived is never sent again."""
    url = client.url(kick_off.path, kick_off.params + ([("_since", since)] if since else []))
    try:
        reply = client.request("GET", url, _START, repeatable=False)
    except Refused as error:
        if error.status == 403:
            raise
        raise _not_started(error.status, error.private) from None
    if reply.status != 202 or not reply.headers.get("Content-Location"):
        raise _not_started(reply.status, (f"GET {url}",))
    status = urljoin(reply.url, reply.headers["Content-Location"])
    is_known = origin_of(status) in map(origin_of, (client.base, *client.connection.token_hosts))
    return status if is_known else rebase(status, client.base)


def _not_started(status: int | None, private: tuple[str, ...]) -> CohortError:
    return CohortError(
        f"The server answered {status} and started no export. Check the URL and any Group's id, and ask "
        "whether $export is turned on; or give the base URL, to search instead.",
        private,
    )


def await_manifest(client: Client, status_url: str, progress: Progress) -> Manifest:
    began, hours = time.monotonic(), client.connection.export_hours
    while (reply := client.get(status_url, headers=_STATUS)).status == 202:
        progress("Waiting for the server's export", 0, None)
        waited = time.monotonic() - began
        if waited >= hours * 3600:
            raise CohortError(
                f"The export is not ready after {hours:g} hours. The next run goes on waiting for it; "
                "connection.export_hours lets a run wait longer."
            )
        time.sleep(min(pause(retry_after(reply.headers), waited), hours * 3600 - waited))
    with suppress(msgspec.DecodeError):
        manifest = msgspec.json.decode(reply.body, type=Manifest, strict=False)
        if not any(link.get("relation") == "next" for link in manifest.link or ()):
            return manifest
    raise ExportFailed(
        "The export ended without a whole manifest. Show the server's reply to its operator.",
        [f"GET {reply.url}", reply.body[:4000].decode(errors="replace")],
    )


def pause(asked: float | None, waited: float) -> float:
    """What the server asks, once the export has run that long: HAPI asks two minutes of any export."""
    usual = min(max(1, waited / 4), 60)
    return usual if asked is None else min(max(asked, 0.1), max(10, waited))


def release(client: Client, status_url: str) -> None:
    """Tells the server that it may stop, and delete the files. It does so by itself in time."""
    with suppress(CohortError):
        client.request("DELETE", status_url, repeatable=False)
