"""Requests to one FHIR server. Each gives a whole reply or raises. Threads may share a client."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlencode, urljoin

import requests
from requests.cookies import RequestsCookieJar

from pipeline.errors import CohortError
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
from pipeline.fhir.http.reply import (
    NETWORK_ERRORS,
    HttpError,
    Reply,
    TimedOut,
    chunks,
    json_body,
    network_failure,
    refusal_of,
)
from pipeline.fhir.http.transport import Origin, Transport, base_url, origin_of
from pipeline.study.connection import Connection

Params = Mapping[str, str] | Sequence[tuple[str, str]]

MAX_WAIT_SECONDS = 900
MAX_FILE_MB = 1_000_000
_PAUSES = (0.1, 8.0)
_PAUSES_WHEN_LIMITED = (0.5, 64.0)  # a limit by the minute must be outlasted
_RETRIES_UNTIL_ANSWERED = 4
_RENEWALS = 2
_TIMEOUTS = 3  # the server may still be working on each of them
_OPTIONAL_RETRIES = 3
_OVERLOADED = (429, 503)
_PRIVATE = (401, 403, 404, 409)
_MAX_REDIRECTS = 5
_REPLIES_TO_RECOVER = 100
"""After an overload, one more request may be under way after each so many replies."""
_SLACK_SECONDS = 0.02  # lets threads that arrive together go together, at the same mean rate
_USUAL_TYPES = ("Condition", "Encounter", "Observation", "Patient")
_HEADERS = {"Accept": "application/fhir+json", "Accept-Encoding": "gzip", "User-Agent": "fhir-cohort"}
# Azure wants its version with a token.
_FILE_HEADERS = {"Accept": "application/fhir+ndjson", "x-ms-version": "2021-08-06"}


class _Call(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes | None
    read: Callable[[requests.Response, Origin], bytes]
    with_login: bool = True
    may_leave: bool = False
    """It may go to another origin than the server's."""


class Client:
    def __init__(self, url: str, connection: Connection, types: Collection[str] = ()) -> None:
        """A token whose scope does not cover the resources of these `types` is refused."""
        self.base, self.connection = base_url(url), connection
        self._limiter = RateLimiter(connection.concurrency, connection.requests_per_second)
        self._sender = _Sender(self.base, connection, types)
        self._has_answered = False

    def url(self, path: str, params: Params = ()) -> str:
        """The URL of a path under the base. A whole URL stays as it is."""
        url = path if "://" in path.partition("?")[0] else f"{self.base}/{path}".rstrip("/")
        return f"{url}?{urlencode(params, safe=',:/', quote_via=quote)}" if params else url

    def get(
        self, path: str, params: Params = (), headers: Mapping[str, str] | None = None, optional: bool = False
    ) -> Reply:
        """What is `optional` is given up sooner: the caller can do without it."""
        return self.request("GET", self.url(path, params), headers, optional=optional)

    def request(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        repeatable: bool = True,
        optional: bool = False,
    ) -> Reply:
        """A 2xx reply of sound JSON. What is not `repeatable` is resent only if surely not done."""
        read = partial(json_body, max_mb=self.connection.max_reply_mb)
        return self._with_retries(
            _Call(method, self.url(path), headers or {}, body, read), repeatable, optional
        )

    def download(self, url: str, to: Path, with_login: bool, check: Callable[[Path], None]) -> Reply:
        """An export's file, from any host. It is fetched again if `check` raises a failure that may pass."""

        def save(response: requests.Response, origin: Origin) -> bytes:
            with to.open("wb") as file:
                file.writelines(chunks(response, origin, MAX_FILE_MB))
            check(to)
            return b""

        call = _Call("GET", url, _FILE_HEADERS, None, save, with_login, may_leave=True)
        try:
            return self._with_retries(call)
        except HttpError as error:
            if with_login or error.status not in _PRIVATE or not self._sender.has_login:
                raise
        # Azure's manifests say that no token is needed, of files that are private.
        return self._with_retries(call._replace(with_login=True))

    def close(self) -> None:
        """Also ends the waits of other threads, which then raise."""
        self._limiter.close()
        self._sender.close()

    def _with_retries(self, call: _Call, repeatable: bool = True, optional: bool = False) -> Reply:
        renewals = _RENEWALS if self._sender.can_renew and call.with_login else 0
        timeouts = 0
        for attempt in count():
            try:
                with self._limiter.slot():
                    reply = self._attempt(call, attempt)
                break
            except HttpError as error:
                url = call.url.partition("?")[0] if call.may_leave else call.url  # a signature is a secret
                error.private = (f"{call.method} {url}", *filter(None, error.private))
                timeouts += isinstance(error, TimedOut)
                if error.status == 401 and renewals:
                    renewals -= 1
                elif (
                    (optional and error.status != 429 and (timeouts or attempt >= _OPTIONAL_RETRIES))
                    or timeouts >= (_TIMEOUTS if self._has_answered else 1)
                    or not self._is_worth_repeating(error, attempt, repeatable)
                ):
                    raise
                elif error.status not in _OVERLOADED:
                    self._limiter.sleep(_pause(error, attempt))
        self._has_answered = True
        return reply

    def _attempt(self, call: _Call, attempt: int) -> Reply:
        try:
            return self._sender.perform(call)
        except HttpError as error:
            if error.may_pass and (error.wait or 0) > MAX_WAIT_SECONDS:
                message = f"{error} It asks for a wait of over {MAX_WAIT_SECONDS // 60} minutes."
                raise HttpError(message, error.private, status=error.status) from None
            if error.status in _OVERLOADED:  # before the slot is freed, so that no other thread slips through
                self._limiter.hold(_pause(error, attempt))
            raise

    def _is_worth_repeating(self, error: HttpError, attempt: int, repeatable: bool) -> bool:
        """Until the server has answered, the likely cause is a wrong setting, which should show soon."""
        retries, is_declined = self.connection.retries, error.status in _OVERLOADED
        if not (self._has_answered or is_declined):
            retries = min(retries, _RETRIES_UNTIL_ANSWERED)
        may_pass = error.may_pass or (self._has_answered and not error.was_sent)
        return may_pass and attempt < retries and (repeatable or is_declined or not error.was_sent)


def _pause(error: HttpError, attempt: int) -> float:
    first, longest = _PAUSES_WHEN_LIMITED if error.status == 429 and error.wait is None else _PAUSES
    return max(error.wait or 0, min(first * 2.0**attempt, longest))


class _Sender:
    """Makes one attempt at a request. It decides where that may go, and where the credentials may go with it."""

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
        return any(login and login.is_renewable for login in (self._login, self._files_login))

    def _login_at(self, origin: Origin) -> Login | None:
        return self._login if origin == self._home else self._files_login or self._login

    def perform(self, call: _Call) -> Reply:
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

    def _send(self, call: _Call, url: str, origin: Origin) -> requests.Response:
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

    def _reply(self, call: _Call, url: str, origin: Origin, response: requests.Response) -> Reply:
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
    method = method_of(connection)
    if method == "none":
        return None
    if method == "basic":
        return Login(partial(basic, connection), is_renewable=False)
    scope = connection.scope or (default_scope(types or _USUAL_TYPES) if method == "smart" else None)
    fetch: Callable[[], Grant]
    if method == "bearer":
        fetch = partial(bearer, connection.required_secret("TOKEN"), connection.variable("TOKEN"))
    elif method == "command":
        fetch = partial(token_from_command, connection, "TOKEN_COMMAND")
    else:
        from pipeline.fhir.http.tokens import token_source  # its libraries are slow to import

        fetch = token_source(method, base, connection, scope)

    def obtain() -> Grant:
        grant = fetch()
        require_scope(scope, grant.scope, types)
        return grant

    return Login(obtain, is_renewable=method != "bearer")


def _files_login(connection: Connection) -> Login | None:
    name = "FILES_TOKEN_COMMAND"
    fetch = partial(token_from_command, connection, name)
    return Login(fetch, is_renewable=True) if connection.secret(name) else None


class RateLimiter:
    """Limits how many requests are under way, and how many start in a second."""

    def __init__(self, concurrency: int, per_second: float) -> None:
        self._most = self._allowed = concurrency
        self._gap = 1 / per_second
        self._under_way = self._replies = 0
        self._opens_at = 0.0
        self._closed = threading.Event()
        self._changed = threading.Condition()

    @contextmanager
    def slot(self) -> Iterator[None]:
        self._enter()
        try:
            yield
        finally:
            self._leave()

    def hold(self, seconds: float) -> None:
        """The server is overloaded: every thread waits, and half as many go on."""
        with self._changed:
            self._opens_at = max(self._opens_at, time.monotonic() + seconds)
            self._allowed, self._replies = max(1, self._allowed // 2), 0

    def sleep(self, seconds: float) -> None:
        """One thread waits, unless the limiter is closed meanwhile."""
        self._closed.wait(seconds)

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify_all()

    def _enter(self) -> None:
        with self._changed:
            while not self._closed.is_set():
                now = time.monotonic()
                if self._under_way < self._allowed and now >= self._opens_at:
                    self._under_way += 1
                    self._opens_at = max(self._opens_at, now - _SLACK_SECONDS) + self._gap
                    return
                self._changed.wait(self._opens_at - now if now < self._opens_at else None)
        raise CohortError("The run was stopped before this request was sent.")

    def _leave(self) -> None:
        with self._changed:
            self._under_way -= 1
            self._replies += 1
            if self._replies >= _REPLIES_TO_RECOVER:
                self._allowed, self._replies = min(self._most, self._allowed + 1), 0
            self._changed.notify_all()
