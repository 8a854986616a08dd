"""One attempt at a request: where it may go, and where the credentials may go with it."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple
from urllib.parse import urljoin

import requests
from requests.cookies import RequestsCookieJar

from pipeline.fhir.http.address import Origin, origin_of
from pipeline.fhir.http.failures import NETWORK_ERRORS, HttpError, network_failure
from pipeline.fhir.http.login import (
    Grant,
    Login,
    basic,
    bearer,
    default_scope,
    method_of,
    require_scope,
    token_from_command,
)
from pipeline.fhir.http.reply import Reply, refusal_of
from pipeline.fhir.http.secrets import Secrets
from pipeline.fhir.http.transport import Transport
from pipeline.study.connection import Connection

_HEADERS = {"Accept": "application/fhir+json", "Accept-Encoding": "gzip", "User-Agent": "fhir-cohort"}
_MAX_REDIRECTS = 5
_USUAL_TYPES = ("Condition", "Encounter", "Observation", "Patient")


class Call(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes | None
    read: Callable[[requests.Response, Origin], bytes]
    with_login: bool = True
    may_leave: bool = False
    """It may go to another origin than the server's."""


class Exchange:
    def __init__(self, base: str, connection: Connection, types: Collection[str]) -> None:
        self._home, self._connection = origin_of(base), connection
        self._trusted = {self._home, *map(origin_of, connection.token_hosts)}
        self._transports = {self._home: Transport(self._home, connection)}
        self._cookies = RequestsCookieJar()  # a load balancer keeps a search's pages on one node by them
        self._login, self._files_login = _login(base, connection, types), _files_login(connection)
        if self._login:
            self._transports[self._home].require_private()

    @property
    def has_login(self) -> bool:
        return bool(self._login or self._files_login)

    @property
    def can_renew(self) -> bool:
        return any(each and each.is_renewable for each in (self._login, self._files_login))

    def _login_at(self, origin: Origin) -> Login | None:
        return self._login if origin == self._home else self._files_login or self._login

    def perform(self, call: Call) -> Reply:
        url = call.url
        for _ in range(_MAX_REDIRECTS + 1):
            origin = origin_of(url)
            try:
                with self._send(call, url, origin) as response:
                    if not response.is_redirect:
                        return self._reply(call, url, origin, response)
                    url = urljoin(url, response.headers["Location"])
            except (*NETWORK_ERRORS, ValueError) as error:
                raise network_failure(origin, error) from None
        raise HttpError(f"{self._home} redirects without end. Check the address and the credentials.")

    def close(self) -> None:
        for transport in list(self._transports.values()):
            transport.close()

    def _send(self, call: Call, url: str, origin: Origin) -> requests.Response:
        is_home = origin == self._home
        if not (origin in self._trusted or call.may_leave):
            raise HttpError(
                f"{self._home} sends the request on to {origin}, which is not followed. If that is a login "
                "page, check the credentials; if the server has moved, give its new address."
            )
        if origin not in self._transports:
            self._transports[origin] = Transport(origin, self._connection, origin in self._trusted)
        transport, headers = self._transports[origin], {**_HEADERS, **call.headers}
        if (login := self._login_at(origin)) and call.with_login and origin in self._trusted:
            transport.require_private()
            headers["Authorization"] = login.header()
        if call.body is not None:
            headers.setdefault("Content-Type", "application/fhir+json")
        request = requests.PreparedRequest()
        request.prepare(call.method, url, headers, data=call.body)
        if is_home and call.with_login:
            request.prepare_cookies(self._cookies)
        response = transport.send(request)
        if is_home:
            self._cookies.update(response.cookies)
        return response

    def _reply(self, call: Call, url: str, origin: Origin, response: requests.Response) -> Reply:
        status = response.status_code
        if 200 <= status < 300:
            body = call.read(response, origin)
            return Reply(url, status, response.headers, body, response.raw.tell() or len(body))
        login = self._login_at(origin)
        if status in (401, 403, 409) and login and call.with_login and origin not in self._trusted:
            raise HttpError(
                f"{origin} holds the export's files and wants the login, which goes only to hosts that you "
                f'list. If you trust it, set token_hosts = ["{origin}"] under [connection]. If it has a login of '
                "its own, as an Azure storage account does, also set FHIR_COHORT_FILES_TOKEN_COMMAND."
            )
        if status == 401 and login:
            login.refused(str(response.request.headers.get("Authorization")))
        raise refusal_of(response, origin)


def _login(base: str, connection: Connection, types: Collection[str]) -> Login | None:
    """`types` are the resources that must be readable with it."""
    method, secrets = method_of(connection), Secrets(connection)
    if method == "none":
        return None
    if method == "basic":
        return Login(partial(basic, secrets), is_renewable=False)
    scope = connection.scope or (default_scope(types or _USUAL_TYPES) if method == "smart" else None)
    fetch: Callable[[], Grant]
    if method == "bearer":
        fetch = partial(bearer, secrets.require("TOKEN"), secrets.variable("TOKEN"))
    elif method == "command":
        fetch = partial(token_from_command, secrets, "TOKEN_COMMAND", connection.timeout_seconds)
    else:
        from pipeline.fhir.http.tokens import token_source

        fetch = token_source(method, base, connection, scope)

    def obtain() -> Grant:
        grant = fetch()
        require_scope(scope, grant.scope, types)
        return grant

    return Login(obtain, is_renewable=method != "bearer")


def _files_login(connection: Connection) -> Login | None:
    secrets, name = Secrets(connection), "FILES_TOKEN_COMMAND"
    fetch = partial(token_from_command, secrets, name, connection.timeout_seconds)
    return Login(fetch, is_renewable=True) if secrets.get(name) else None
