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
from pipeline.fhir.http.login import Login, files_login, login_for
from pipeline.fhir.http.reply import HttpError, Reply, TimedOut, chunks, exchange, json_body, refusal_of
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
_HEADERS = {"Accept": "application/fhir+json", "Accept-Encoding": "gzip", "User-Agent": "fhir-cohort"}
# Azure wants its version with a token.
_FILE_HEADERS = {"Accept": "application/fhir+ndjson", "x-ms-version": "2021-08-06"}


class _Call(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes | None
    read: Callable[[requests.Response], bytes]
    with_login: bool = True
    may_leave: bool = False
    """It may go to another origin than the server's."""


class Client:
    def __init__(self, url: str, connection: Connection, types: Collection[str] = ()) -> None:
        """A token whose scope does not cover the resources of these `types` is refused."""
        self.base, self.connection = base_url(url), connection
        self._limiter = RateLimiter(connection.concurrency, connection.requests_per_second)
        self._home = origin_of(self.base)
        self._trusted = {self._home, *map(origin_of, connection.token_hosts)}
        self._transports = {self._home: Transport(self._home, connection)}
        self._cookies = RequestsCookieJar()  # a load balancer keeps a search's pages on one node by them
        self._login = login_for(self.base, connection, types)
        self._login_elsewhere = files_login(connection) or self._login
        if self._login:
            self._transports[self._home].require_private()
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
        call = _Call(method, self.url(path), headers or {}, body, read)
        return self._with_retries(call, repeatable, optional)

    def download(self, url: str, to: Path, with_login: bool, check: Callable[[Path], None]) -> Reply:
        """An export's file, from any host. It is fetched again if `check` raises a failure that may pass."""

        def save(response: requests.Response) -> bytes:
            with to.open("wb") as file:
                file.writelines(chunks(response, MAX_FILE_MB))
            check(to)
            return b""

        call = _Call("GET", url, _FILE_HEADERS, None, save, with_login, may_leave=True)
        try:
            return self._with_retries(call)
        except HttpError as error:
            if with_login or error.status not in _PRIVATE or not self._login_elsewhere:
                raise
        # Azure's manifests say that no token is needed, of files that are private.
        return self._with_retries(call._replace(with_login=True))

    def close(self) -> None:
        """Also ends the waits of other threads, which then raise."""
        self._limiter.close()
        for transport in list(self._transports.values()):
            transport.close()

    def _with_retries(self, call: _Call, repeatable: bool = True, optional: bool = False) -> Reply:
        can_renew = call.with_login and self._login_elsewhere and self._login_elsewhere.is_renewable
        renewals, timeouts = _RENEWALS if can_renew else 0, 0
        for attempt in count():
            with self._limiter.slot():
                try:
                    reply = self._attempt(call)
                    break
                except HttpError as failure:
                    error, pause = failure, _pause(failure, attempt)
                url = call.url.partition("?")[0] if call.may_leave else call.url  # a signature is a secret
                error.private = (f"{call.method} {url}", *filter(None, error.private))
                if error.may_pass and pause > MAX_WAIT_SECONDS:
                    message = f"{error} It asks for a wait of over {MAX_WAIT_SECONDS // 60} minutes."
                    raise HttpError(message, error.private, status=error.status)
                if error.status in _OVERLOADED:  # before the slot is freed, so that no thread slips through
                    self._limiter.hold(pause)
            timeouts += isinstance(error, TimedOut)
            if error.status == 401 and renewals:
                renewals -= 1
            elif (
                (optional and error.status != 429 and (timeouts or attempt >= _OPTIONAL_RETRIES))
                or timeouts >= (_TIMEOUTS if self._has_answered else 1)
                or not self._is_worth_repeating(error, attempt, repeatable)
            ):
                raise error
            elif error.status not in _OVERLOADED:
                self._limiter.sleep(pause)
        self._has_answered = True
        return reply

    def _is_worth_repeating(self, error: HttpError, attempt: int, repeatable: bool) -> bool:
        """Until the server has answered, the likely cause is a wrong setting, which should show soon."""
        retries, is_declined = self.connection.retries, error.status in _OVERLOADED
        if not (self._has_answered or is_declined):
            retries = min(retries, _RETRIES_UNTIL_ANSWERED)
        may_pass = error.may_pass or (self._has_answered and not error.was_sent)
        return may_pass and attempt < retries and (repeatable or is_declined or not error.was_sent)

    def _attempt(self, call: _Call) -> Reply:
        """Decides where the request may go, and where the credentials may go with it."""
        url = call.url
        for _ in range(_MAX_REDIRECTS + 1):
            origin, headers = origin_of(url), {**_HEADERS, **call.headers}
            is_home, is_trusted = origin == self._home, origin in self._trusted
            if not (is_trusted or call.may_leave):
                raise HttpError(
                    f"{self._home} sends the request on to {origin}, which is not followed. If that is a login "
                    "page, check the credentials; if the server has moved, give its new address."
                )
            if origin not in self._transports:
                self._transports[origin] = Transport(origin, self.connection, is_trusted)
            login = (self._login if is_home else self._login_elsewhere) if call.with_login else None
            if login and is_trusted:
                self._transports[origin].require_private()
                headers["Authorization"] = login.header()
            cookies = self._cookies if is_home and call.with_login else None
            request = requests.Request(call.method, url, headers, data=call.body, cookies=cookies)
            with exchange(self._transports[origin], request) as response:
                if is_home:
                    self._cookies.update(response.cookies)
                if 200 <= response.status_code < 300:
                    body = call.read(response)
                    size = response.raw.tell() or len(body)
                    return Reply(url, response.status_code, response.headers, body, size)
                if not response.is_redirect:
                    raise self._refusal(response, origin, login)
                url = urljoin(url, response.headers["Location"])
        raise HttpError(f"{self._home} redirects without end. Check the address and the credentials.")

    def _refusal(self, response: requests.Response, origin: Origin, login: Login | None) -> HttpError:
        if login and response.status_code in (401, 403, 409) and origin not in self._trusted:
            return HttpError(
                f"{origin} holds the export's files and wants the login, which goes only to hosts that you "
                f'list. If you trust it, set token_hosts = ["{origin}"] under [connection]. If it has a login of '
                "its own, as an Azure storage account does, also set FHIR_COHORT_FILES_TOKEN_COMMAND."
            )
        if login and response.status_code == 401:
            login.refused(str(response.request.headers.get("Authorization")))
        return refusal_of(response)


def _pause(error: HttpError, attempt: int) -> float:
    first, longest = _PAUSES_WHEN_LIMITED if error.status == 429 and error.wait is None else _PAUSES
    return max(error.wait or 0, min(first * 2.0**attempt, longest))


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
        with self._changed:
            while not self._closed.is_set():
                if (early := self._opens_at - time.monotonic()) <= 0 and self._under_way < self._allowed:
                    break
                self._changed.wait(early if early > 0 else None)
            else:
                raise CohortError("The run was stopped before this request was sent.")
            self._under_way += 1
            self._opens_at = max(self._opens_at, time.monotonic() - _SLACK_SECONDS) + self._gap
        try:
            yield
        finally:
            with self._changed:
                self._under_way -= 1
                self._replies += 1
                if self._replies >= _REPLIES_TO_RECOVER:
                    self._allowed, self._replies = min(self._most, self._allowed + 1), 0
                self._changed.notify_all()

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
