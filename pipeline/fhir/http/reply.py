"""A whole reply, or what went wrong with it, in words that name no patient and no secret."""

import re
import socket
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.client import responses
from typing import NamedTuple

import msgspec
import requests
import urllib3.exceptions as urllib3

from pipeline.errors import CohortError
from pipeline.fhir.http.transport import Origin, Transport, origin_of

_REFUSALS = (400, 403, 404, 405, 413, 414, 422, 431, 501)
_TRANSIENT = (408, 429, 500, 502, 503, 504)
_REMEDIES = {
    401: "The login was refused. Check the credentials in the FHIR_COHORT_* variables.",
    403: "The login was refused, or may not read what was asked for. Check the credentials and their rights.",
    404: "Check that the address is the server's FHIR base URL, as in https://fhir.example.org/fhir.",
    407: "The proxy wants a login. Set FHIR_COHORT_PROXY_USERNAME and FHIR_COHORT_PROXY_PASSWORD.",
    429: "Lower connection.requests_per_second in the site file, or run at a quieter hour.",
}
_LATER = "Run again later; if it persists, ask the server's operator."
_CHUNK = 2**18
_DETAILS = 4000
_POLICY = re.compile(r"\br=(\d{1,12})\s*;\s*t=(\d{1,12})")
_RESET = re.compile(r"\b(?:reset|t)=(\d{1,12})")
_SECONDS = re.compile(r"\d{1,12}(\.\d+)?")
_BOM = b"\xef\xbb\xbf"


class Reply(NamedTuple):
    url: str
    """Where it came from, after redirects. Private: it may name patients."""
    status: int
    headers: Mapping[str, str]
    body: bytes
    size: int
    """The body's bytes as they travelled, compressed or not."""

    @property
    def date(self) -> datetime | None:
        """The server's clock."""
        return _http_date(self.headers.get("Date", ""))


class HttpError(CohortError):
    """A request that failed. `status` is None when no whole reply came.

    It `may_pass` if trying again can help, and `wait` is the seconds that the server asks for first.
    """

    def __init__(
        self,
        message: str,
        private: Iterable[str] = (),
        *,
        status: int | None = None,
        may_pass: bool = False,
        was_sent: bool = True,
        wait: float | None = None,
    ) -> None:
        super().__init__(message, private)
        self.status, self.may_pass, self.was_sent, self.wait = status, may_pass, was_sent, wait


class Refused(HttpError):
    """The server turned down this request, and may take another form of it.

    To a long URL, IIS answers 404 and a firewall 403.
    """


class TimedOut(HttpError):
    """The server was reached, and took too long."""


@contextmanager
def exchange(transport: Transport, request: requests.Request) -> Iterator[requests.Response]:
    """The response, whose body the block reads."""
    try:
        with transport.send(request.prepare()) as response:
            yield response
    except (requests.RequestException, urllib3.HTTPError, ValueError) as error:
        raise _network_failure(transport.origin, error) from None


def chunks(response: requests.Response, max_mb: float) -> Iterator[bytes]:
    """The body, unpacked. A web page, or a body past the limit, is an error."""
    size, origin = 0, origin_of(response.url)
    while chunk := response.raw.read(_CHUNK, decode_content=True):
        if size == 0 and chunk.removeprefix(_BOM).lstrip().startswith(b"<"):
            raise HttpError(
                f"{origin} answered with a web page or XML, not FHIR JSON. If that is a login page, check the "
                "credentials; else check that the address is the server's FHIR base URL.",
                may_pass=True,
            )
        size += len(chunk)
        if size > max_mb * 1e6:
            raise HttpError(
                f"A reply of {origin} is over the limit of {max_mb:,.0f} MB. If that is expected, raise "
                "connection.max_reply_mb."
            )
        yield chunk


def json_body(response: requests.Response, max_mb: float) -> bytes:
    """Checked to its end, since a reply that declares no length can be cut short without a sign."""
    body = b"".join(chunks(response, max_mb)).removeprefix(_BOM)
    if response.status_code in (202, 204) or (response.request.method != "GET" and not body):
        return body
    try:
        msgspec.json.decode(body, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        raise HttpError(
            f"The reply of {origin_of(response.url)} was cut short, or is not JSON. Check that the address is the "
            "server's FHIR base URL, and run again.",
            may_pass=True,
        ) from None
    return body


def refusal_of(response: requests.Response, remedies: Mapping[str, str] = {}) -> HttpError:
    """The server's own words are private, and lose the credentials if they repeat them.

    `remedies` go before the usual ones, each for a reply that holds its key.
    """
    status, said = response.status_code, response.raw.read(_DETAILS, True).decode(errors="replace")
    usual = _LATER if status >= 500 else "`fhir-cohort doctor` shows what the server supports."
    remedy = next((remedies[key] for key in remedies if key in said), _REMEDIES.get(status, usual))
    message = f"{origin_of(response.url)} answered {status} {responses.get(status, '')}".strip()
    if secret := str(response.request.headers.get("Authorization", "")).partition(" ")[2]:
        said = said.replace(secret, "...") if status not in (401, 407) else ""
    wait = retry_after(response.headers)
    if wait is None and status == 429:
        wait = _limit_reset(response.headers) or None
    kind = Refused if status in _REFUSALS else HttpError
    return kind(f"{message}. {remedy}", [said], status=status, may_pass=status in _TRANSIENT, wait=wait)


def _network_failure(origin: Origin, error: BaseException) -> HttpError:
    """The libraries' own words hold the URL, so only the kind of failure is passed on."""
    causes = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)

    def caused_by(*kinds: type[BaseException]) -> BaseException | None:
        return next((cause for cause in causes if isinstance(cause, kinds)), None)

    def unsent(message: str, may_pass: bool = True) -> HttpError:
        return HttpError(message, may_pass=may_pass, was_sent=False)

    if untrusted := caused_by(ssl.SSLCertVerificationError):
        return unsent(
            f"The certificate of {origin} is not trusted: {getattr(untrusted, 'verify_message', '')}. For a "
            "private authority, set connection.ca_bundle in the site file to its PEM file.",
            may_pass=False,
        )
    if caused_by(urllib3.ProxyError, requests.exceptions.InvalidSchema, requests.exceptions.InvalidProxyURL):
        return unsent(
            f"The proxy did not connect to {origin}. Check connection.proxy or HTTPS_PROXY, and its login."
        )
    if caused_by(socket.gaierror, urllib3.LocationParseError):
        return unsent(f"The name {origin.host} is not known. Check the address for a typing error.")
    if caused_by(urllib3.ConnectTimeoutError):  # a refused connection is one too
        return unsent(
            f"{origin} cannot be reached. Check the address and port, and that the server is running.",
            may_pass=not caused_by(TimeoutError),
        )
    if caused_by(TimeoutError):
        message = f"{origin} timed out. Run at a quieter hour, or raise connection.timeout_seconds."
        return TimedOut(message, may_pass=True)
    if origin.scheme == "https":  # a server that misses a client's certificate may just hang up
        return HttpError(
            f"The connection to {origin} broke off. If it has never worked, check that the port speaks HTTPS "
            f"and whether the server wants a connection.client_certificate. {_LATER}",
            may_pass=True,
        )
    return HttpError(f"The reply of {origin} was cut short or damaged. {_LATER}", may_pass=True)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks for. A date is read against the server's own clock."""
    text = headers.get("Retry-After", "").strip()
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    if until := _http_date(text):
        return max(0, (until - _now(headers)).total_seconds())
    return None


def _limit_reset(headers: Mapping[str, str]) -> float | None:
    """The seconds until a rate limit is lifted, in the forms that the drafts of the RateLimit header have had."""
    text = headers.get("RateLimit", "")
    policies = [(int(left), int(reset)) for left, reset in _POLICY.findall(text)]
    if policies:  # a request can cost several points, so the spent policy need not be at zero
        return max(reset for left, reset in policies if left == min(policies)[0])
    plain = headers.get("RateLimit-Reset") or headers.get("X-RateLimit-Reset")
    plain = plain or next(iter(_RESET.findall(text)), "")
    if not _SECONDS.fullmatch(plain):
        return None
    now = _now(headers).timestamp()
    return max(0, float(plain) - now) if float(plain) > now / 2 else float(plain)  # some give the time of day


def _now(headers: Mapping[str, str]) -> datetime:
    return _http_date(headers.get("Date", "")) or datetime.now(UTC)


def _http_date(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
