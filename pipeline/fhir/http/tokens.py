"""Logins that fetch a token: a hospital's token service, OAuth client credentials, SMART Backend Services."""

import json
from collections.abc import Callable
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import msgspec
import requests
from authlib.integrations.requests_client.oauth2_session import OAuth2ClientAuth
from authlib.oauth2.rfc7523 import PrivateKeyJWT
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, RSAKey

from pipeline.errors import CohortError
from pipeline.fhir.http.login import Grant, basic, bearer
from pipeline.fhir.http.reply import NETWORK_ERRORS, HttpError, chunks, network_failure, refusal, retry_after
from pipeline.fhir.http.transport import Transport, origin_of
from pipeline.study.connection import Connection, LoginMethod

_ASSERTION_SECONDS = 240  # SMART allows 300 by the server's clock, which may be behind ours
_NO_TOKEN_URL = 'Set it under [connection], as in token_url = "https://login.example.org/token".'
_MAX_MB = 1
_CREDENTIALS = "Check connection.token_url and the FHIR_COHORT_* variables."
_OAUTH_ERRORS = {
    b"invalid_scope": "It says invalid_scope. Set connection.scope to what the client may ask.",
    b"invalid_client": "It says invalid_client. Check the client's id, its secret or key, "
    "connection.key_id, and this machine's clock.",
}


class _Token(msgspec.Struct):
    access_token: str
    expires_in: float | None = None
    scope: str | list[str] | None = None


def token_source(
    method: LoginMethod, base: str, connection: Connection, scope: str | None
) -> Callable[[], Grant]:
    """What fetches a new token each time it is called."""
    return _ahoy(connection) if method == "ahoy" else _oauth(method, base, connection, scope)


def _ahoy(connection: Connection) -> Callable[[], Grant]:
    """The exchange that FHIR-PYrate's `Ahoy` makes. That class has no timeout, and takes no certificates."""
    if not (url := connection.token_url):
        raise CohortError(f"The login needs the token service's address. {_NO_TOKEN_URL}")
    service = _TokenService(connection)
    service.headers["Authorization"] = basic(connection).header

    def obtain() -> Grant:
        return bearer(service.get(url).text, "The token service's reply")

    return obtain


def _oauth(method: LoginMethod, base: str, connection: Connection, scope: str | None) -> Callable[[], Grant]:
    service = _TokenService(connection)
    client_id = connection.required_secret("CLIENT_ID")
    if method == "smart":
        auth = OAuth2ClientAuth(client_id, *_assertion_method(connection))
    else:
        place = "client_secret_basic" if connection.client_secret_in == "header" else "client_secret_post"
        auth = OAuth2ClientAuth(client_id, connection.required_secret("CLIENT_SECRET"), place)
    token_url = cache(lambda: connection.token_url or _advertised_token_url(base, service))

    def obtain() -> Grant:
        form = {"grant_type": "client_credentials", "scope": scope}
        token = _token_in(service.post(token_url(), data=form, auth=auth))
        granted = " ".join(token.scope) if isinstance(token.scope, list) else token.scope
        return bearer(token.access_token, "The token service's access_token", token.expires_in, granted)

    return obtain


def _token_in(response: requests.Response) -> _Token:
    try:
        return msgspec.json.decode(response.content, type=_Token, strict=False)
    except (msgspec.DecodeError, RecursionError):
        message = (
            f"The login failed: {origin_of(response.url)} sent no access_token. Check connection.token_url."
        )
        raise HttpError(message, may_pass=True, was_sent=False) from None


def _advertised_token_url(base: str, service: "_TokenService") -> str:
    try:
        return str(service.get(f"{base}/.well-known/smart-configuration").json()["token_endpoint"])
    except (_Refused, ValueError, LookupError, TypeError):
        raise CohortError(f"The server does not name its token endpoint. {_NO_TOKEN_URL}") from None


def _assertion_method(connection: Connection) -> tuple[RSAKey | ECKey, PrivateKeyJWT]:
    """The key decides between RS384 and ES384. Its id is the one given, else its own, else its thumbprint."""
    key = _private_key(connection)
    headers = {
        "typ": "JWT",
        "kid": connection.key_id or connection.secret("KEY_ID") or key.kid or key.thumbprint(),
    }
    algorithm = "RS384" if isinstance(key, RSAKey) else "ES384"
    return key, PrivateKeyJWT(headers=headers, alg=algorithm, expires_in=_ASSERTION_SECONDS)


def _private_key(connection: Connection) -> RSAKey | ECKey:
    text, password = (
        connection.required_secret("PRIVATE_KEY").strip(),
        connection.secret("PRIVATE_KEY_PASSWORD") or None,
    )
    for kind in (RSAKey, ECKey):
        try:
            key = kind.import_key(_material(text), password=password)
        except (JoseError, OSError, ValueError, TypeError, LookupError):
            continue
        if key.is_private and (isinstance(key, RSAKey) or key.curve_name == "P-384"):
            return key
    raise CohortError(
        f"{connection.variable('PRIVATE_KEY')} is not a private RSA or P-384 key. Set it to the key as PEM or "
        f"JWK, or to the path of its file, and any password in {connection.variable('PRIVATE_KEY_PASSWORD')}."
    )


def _material(text: str) -> str | dict[str, str | list[str]]:
    if "-----BEGIN" not in text and not text.startswith("{"):
        text = Path(text).read_text(encoding="utf-8-sig").strip()
    if not text.startswith("{"):
        return text.replace("\\n", "\n")  # as a one-line variable holds it
    jwk = json.loads(text)
    return dict([key for key in jwk["keys"] if "d" in key][0] if "keys" in jwk else jwk)  # noqa: RUF015


class _Refused(CohortError):
    """The service answered, and said no."""


class _TokenService(requests.Session):
    """The session through which a token service is reached, under the limits of any other request."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self.trust_env = False
        self.headers["Accept"] = "application/json, */*"
        self._connection = connection

    def send(self, request: requests.PreparedRequest, **kwargs: Any) -> requests.Response:
        """A failure that will not pass has no status, lest it be taken for the FHIR server's answer."""
        transport = Transport(origin_of(str(request.url)), self._connection)
        try:
            transport.require_private()
            return _answer(transport, request)
        except HttpError as error:
            message = f"The login {'was refused' if error.status in (400, 401, 403) else 'failed'}: {error}"
            if not error.may_pass:
                raise (_Refused if error.status else CohortError)(message) from None
            raise type(error)(
                message, status=error.status, may_pass=True, was_sent=False, wait=error.wait
            ) from None
        finally:
            transport.close()


def _answer(transport: Transport, request: requests.PreparedRequest) -> requests.Response:
    """The service's own words are not passed on, since they may repeat a secret."""
    origin = transport.origin
    try:
        with transport.send(request) as response:
            if response.status_code == 200:
                whole = requests.Response()
                whole.status_code, whole.url, whole.encoding = 200, response.url, response.encoding
                whole.raw = BytesIO(b"".join(chunks(response, origin, _MAX_MB)))
                return whole
            said = response.raw.read(4000, decode_content=True)
    except NETWORK_ERRORS as error:
        raise network_failure(origin, error) from None
    remedy = next((text for code, text in _OAUTH_ERRORS.items() if code in said), _CREDENTIALS)
    status = response.status_code
    raise refusal(origin, status, "", retry_after(response.headers), remedy if status < 429 else "")
