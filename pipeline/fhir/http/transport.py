"""Which addresses are accepted, and the connections to each origin: certificates, proxy and timeouts."""

import http.client
import io
import logging
import os
import socket
import ssl
import time
from ipaddress import ip_address
from typing import Any, NamedTuple
from urllib.parse import quote

import requests
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH, get_environ_proxies, select_proxy
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import parse_url

from pipeline.errors import CohortError
from pipeline.study.connection import Connection

MIN_BYTES_PER_SECOND = 10_000
_CONNECT_SECONDS = 7
_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}" + ("" if self.port == _PORTS[self.scheme] else f":{self.port}")

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return self.host == "localhost"


def origin_of(url: str) -> Origin:
    """Read by the parser that makes the connection, so that the two cannot disagree."""
    try:
        parts = parse_url(url)
    except ValueError:
        parts = parse_url("")
    if parts.auth is not None:
        raise _login_in_address()
    if parts.scheme not in _PORTS or not parts.host:
        raise CohortError("An address is not a valid HTTP URL. A valid one: https://fhir.example.org/fhir")
    return Origin(parts.scheme, parts.host, parts.port or _PORTS[parts.scheme])


def base_url(url: str) -> str:
    """A server's base URL as an operator typed it, checked so that it is fit to show and to store."""
    if "@" in url:  # wherever it stands: a password may hold a slash
        raise _login_in_address()
    origin_of(url := url.strip())
    if "?" in url or "#" in url:
        raise CohortError("Give the server's base URL without ? or #, as in https://fhir.example.org/fhir")
    return url.rstrip("/").removesuffix("/metadata")


def _login_in_address() -> CohortError:
    return CohortError(
        "An address holds a user name or password, where logs would keep it. Take it out, and set "
        "FHIR_COHORT_USERNAME and FHIR_COHORT_PASSWORD."
    )


class Transport(HTTPAdapter):
    """Sends a request as it is: no redirect is followed, and no ~/.netrc is read."""

    def __init__(self, origin: Origin, connection: Connection, is_trusted: bool = True) -> None:
        super().__init__(pool_maxsize=connection.concurrency + 1)
        for name in ("connection", "connectionpool", "response"):  # they log URLs, which hold patient ids
            logging.getLogger(f"urllib3.{name}").addFilter(_never)
        self.origin, self._connection = origin, connection
        self.proxy = _proxy(origin, connection)
        self._tls = _tls(connection, is_trusted) if origin.scheme == "https" else None

    def require_private(self) -> None:
        """Refuses a way on which others could read credentials."""
        proxy = self._connection.proxy
        is_local = self.origin.is_loopback and (proxy is None or origin_of(proxy).is_loopback)
        if not (self._tls or is_local or self._connection.allow_plain_http):
            raise CohortError(
                f"Credentials are not sent to {self.origin}, since plain HTTP shows them to the network. Use "
                "https://, or on a network that you trust set allow_plain_http = true under [connection]."
            )

    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> requests.Response:
        seconds = self._connection.timeout_seconds
        proxies = {"all": self.proxy} if self.proxy else {}
        return super().send(request, True, (min(seconds, _CONNECT_SECONDS), seconds), proxies=proxies)

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host, {**pool, "ssl_context": self._tls}

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _PacedHTTPS if pool.scheme == "https" else _PacedHTTP
        return pool

    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """The TLS context already verifies, and holds every certificate."""


def _proxy(origin: Origin, connection: Connection) -> str | None:
    if connection.proxy is None:
        return None if origin.is_loopback else select_proxy(str(origin), get_environ_proxies(str(origin)))
    proxy = str(origin_of(connection.proxy))
    if not (user := connection.secret("PROXY_USERNAME")):
        return proxy
    password = connection.required_secret("PROXY_PASSWORD")
    return proxy.replace("://", f"://{quote(user, '')}:{quote(password, '')}@")


def _tls(connection: Connection, with_certificate: bool) -> ssl.SSLContext:
    context = ssl.create_default_context()
    for bundle in (DEFAULT_CA_BUNDLE_PATH, connection.ca_bundle or os.environ.get("REQUESTS_CA_BUNDLE")):
        try:
            if bundle:
                context.load_verify_locations(bundle)
        except OSError:
            raise CohortError(
                f"{bundle} cannot be read as certificates. Set connection.ca_bundle to a PEM file."
            ) from None
    if connection.client_certificate and with_certificate:
        try:
            password = connection.secret("CLIENT_KEY_PASSWORD")
            context.load_cert_chain(connection.client_certificate, connection.client_key, password)
        except OSError:
            raise CohortError(
                f"The client certificate {connection.client_certificate} or its key cannot be read. Give "
                "PEM files that belong together as connection.client_certificate and client_key, and any "
                f"password of the key in {connection.variable('CLIENT_KEY_PASSWORD')}."
            ) from None
    return context


def _never(record: logging.LogRecord) -> bool:
    return False


# A socket's timeout starts again with each byte, so a reply that trickles in would never time out.


class _PacedReader(io.RawIOBase):
    """Waiting spends the allowance, and each byte earns a little of it back."""

    def __init__(self, raw: io.RawIOBase, seconds: float) -> None:
        self._raw = raw
        self._most = self._allowance = seconds

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._allowance < 0:
            raise TimeoutError
        start = time.monotonic()
        size = self._raw.readinto(buffer) or 0
        earned = size / MIN_BYTES_PER_SECOND - (time.monotonic() - start)
        self._allowance = min(self._most, self._allowance + earned)
        return size

    def close(self) -> None:
        self._raw.close()
        super().close()


class _PacedResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        raw: Any = self.fp.detach()
        self.fp = io.BufferedReader(_PacedReader(raw, sock.gettimeout() or 0), 2**16)


class _PacedHTTP(HTTPConnection):
    response_class = _PacedResponse


class _PacedHTTPS(HTTPSConnection):
    response_class = _PacedResponse
