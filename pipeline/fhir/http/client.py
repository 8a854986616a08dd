"""Requests to one FHIR server. Each gives a whole reply or raises. Threads may share a client."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from urllib.parse import quote, urlencode

import requests

from pipeline.errors import CohortError
from pipeline.fhir.http.address import Origin, base_url
from pipeline.fhir.http.exchange import Call, Exchange
from pipeline.fhir.http.failures import HttpError, TimedOut
from pipeline.fhir.http.reply import Reply, json_body, pieces
from pipeline.study.connection import Connection

_REPLIES_TO_WIDEN = 100
_SLACK_SECONDS = 0.02  # lets threads that arrive together go together, at the same mean rate


class Gate:
    def __init__(self, concurrency: int, per_second: float) -> None:
        self._most = self._width = concurrency
        self._gap = 1 / per_second
        self._inside = self._calm = 0
        self._opens_at = 0.0
        self._closed = threading.Event()
        self._changed = threading.Condition()

    @contextmanager
    def passage(self) -> Iterator[None]:
        self._enter()
        try:
            yield
        finally:
            self._leave()

    def hold(self, seconds: float) -> None:
        """The server is overloaded: every thread waits, and half as many go on."""
        with self._changed:
            self._opens_at = max(self._opens_at, time.monotonic() + seconds)
            self._width, self._calm = max(1, self._width // 2), 0

    def sleep(self, seconds: float) -> None:
        """One thread waits, unless the gate is closed meanwhile."""
        self._closed.wait(seconds)

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify_all()

    def _enter(self) -> None:
        with self._changed:
            while not self._closed.is_set():
                now = time.monotonic()
                if self._inside < self._width and now >= self._opens_at:
                    self._inside += 1
                    self._opens_at = max(self._opens_at, now - _SLACK_SECONDS) + self._gap
                    return
                self._changed.wait(self._opens_at - now if now < self._opens_at else None)
        raise CohortError("The run was stopped before this request was sent.")

    def _leave(self) -> None:
        with self._changed:
            self._inside -= 1
            self._calm += 1
            if self._calm >= _REPLIES_TO_WIDEN:
                self._width, self._calm = min(self._most, self._width + 1), 0
            self._changed.notify_all()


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
_FILE_HEADERS = {
    "Accept": "application/fhir+ndjson",
    "x-ms-version": "2021-08-06",
}  # Azure wants it with a token


class Client:
    def __init__(self, url: str, connection: Connection, types: Collection[str] = ()) -> None:
        """A token whose scope does not cover the resources of these `types` is refused."""
        self.base, self.connection = base_url(url), connection
        self._gate = Gate(connection.concurrency, connection.requests_per_second)
        self._exchange = Exchange(self.base, connection, types)
        self._has_answered = False

    def url(self, path: str, params: Params = ()) -> str:
        """The URL of a path under the base. A whole URL stays as it is."""
        url = path if "://" in path.partition("?")[0] else f"{self.base}/{path}".rstrip("/")
        return f"{url}?{urlencode(params, safe=',:/', quote_via=quote)}" if params else url

    def get(
        self, path: str, params: Params = (), headers: Mapping[str, str] | None = None, optional: bool = False
    ) -> Reply:
        """What is `optional` is given up sooner: the caller can do without it."""
        read = partial(json_body, max_mb=self.connection.max_reply_mb)
        return self._persist(Call("GET", self.url(path, params), headers or {}, None, read), True, optional)

    def request(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        repeatable: bool = True,
    ) -> Reply:
        """A 2xx reply of sound JSON. What is not `repeatable` is resent only if surely not done."""
        read = partial(json_body, max_mb=self.connection.max_reply_mb)
        return self._persist(Call(method, self.url(path), headers or {}, body, read), repeatable)

    def download(self, url: str, to: Path, with_login: bool, check: Callable[[Path], None]) -> Reply:
        """An export's file, from any host. It is fetched again if `check` raises a failure that may pass."""

        def save(response: requests.Response, origin: Origin) -> bytes:
            with to.open("wb") as file:
                file.writelines(pieces(response, origin, MAX_FILE_MB))
            check(to)
            return b""

        call = Call("GET", url, _FILE_HEADERS, None, save, with_login, may_leave=True)
        try:
            return self._persist(call, True)
        except HttpError as error:
            if with_login or error.status not in _PRIVATE or not self._exchange.has_login:
                raise
        # Azure's manifests say that no token is needed, of files that are private.
        return self._persist(call._replace(with_login=True), True)

    def close(self) -> None:
        """Also ends the waits of other threads, which then raise."""
        self._gate.close()
        self._exchange.close()

    def _persist(self, call: Call, repeatable: bool, optional: bool = False) -> Reply:
        renewals = _RENEWALS if self._exchange.can_renew and call.with_login else 0
        timeouts = 0
        for attempt in count():
            try:
                with self._gate.passage():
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
                    self._gate.sleep(_pause(error, attempt))
        self._has_answered = True
        return reply

    def _attempt(self, call: Call, attempt: int) -> Reply:
        try:
            return self._exchange.perform(call)
        except HttpError as error:
            if error.may_pass and (error.wait or 0) > MAX_WAIT_SECONDS:
                message = f"{error} It asks for a wait of over {MAX_WAIT_SECONDS // 60} minutes."
                raise HttpError(message, error.private, status=error.status) from None
            if error.status in _OVERLOADED:  # before the passage ends, so that no other thread slips through
                self._gate.hold(_pause(error, attempt))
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
