"""Logins that fetch a token: a hospital's token service, OAuth client credentials, SMART Backend Services."""

import json
from collections.abc import Callable
from contextlib import closing
from functools import cache
from pathlib import Path

import msgspec
import requests
from authlib.integrations.requests_client.oauth2_session import OAuth2ClientAuth
from authlib.oauth2.rfc7523 import PrivateKeyJWT
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, RSAKey

from pipeline.errors import CohortError
from pipeline.fhir.http.login import Grant, basic, bearer
from pipeline.fhir.http.reply import HttpError, chunks, exchange, refusal_of
from pipeline.fhir.http.transport import Transport, origin_of
from pipeline.study.connection import Connection, LoginMethod

_ASSERTION_SECONDS = 240  # SMART allows 300 by the server's clock, which may be behind ours
_NO_TOKEN_URL = 'Set it under [connection], as in token_url = "https://login.example.org/token".'
_MAX_MB = 1
_REMEDIES = {
    "invalid_scope": "It says invalid_scope. Set connection.scope to what the client may ask.",
    "invalid_client": "It says invalid_client. Check the client's id, its secret or key, "
    "connection.key_id, and this machine's clock.",
    "": "Check connection.token_url and the FHIR_COHORT_* variables.",
}


class _Token(msgspec.Struct):
    access_token: str
    expires_in: float | None = None
    scope: str | list[str] | None = None


class _Denied(CohortError):
    """The service answered, and said no."""


def ahoy(connection: Connection) -> Callable[[], Grant]:
    """The exchange that FHIR-PYrate's `Ahoy` makes. That class has no timeout, and takes no certificates."""
    if not connection.token_url:
        raise CohortError(f"The login needs the token service's address. {_NO_TOKEN_URL}")
    request = requests.Request("GET", connection.token_url, {"Authorization": basic(connection).header})
    return lambda: bearer(_ask(request, connection).decode(errors="replace"), "The token service's reply")


def oauth(method: LoginMethod, base: str, connection: Connection, scope: str | None) -> Callable[[], Grant]:
    client_id = connection.required_secret("CLIENT_ID")
    if method == "smart":
        auth = OAuth2ClientAuth(client_id, *_assertion_method(connection))
    else:
        place = "client_secret_basic" if connection.client_secret_in == "header" else "client_secret_post"
        auth = OAuth2ClientAuth(client_id, connection.required_secret("CLIENT_SECRET"), place)
    token_url = cache(lambda: connection.token_url or _advertised_token_url(base, connection))

    def obtain() -> Grant:
        form = {"grant_type": "client_credentials", "scope": scope}
        reply = _ask(requests.Request("POST", token_url(), data=form, auth=auth), connection)
        try:
            token = msgspec.json.decode(reply, type=_Token, strict=False)
        except (msgspec.DecodeError, RecursionError):
            message = f"The login failed: {origin_of(token_url())} sent no access_token. {_REMEDIES['']}"
            raise HttpError(message, may_pass=True, was_sent=False) from None
        granted = " ".join(token.scope) if isinstance(token.scope, list) else token.scope
        return bearer(token.access_token, "The token service's access_token", token.expires_in, granted)

    return obtain


def _advertised_token_url(base: str, connection: Connection) -> str:
    request = requests.Request("GET", f"{base}/.well-known/smart-configuration")
    try:
        return str(json.loads(_ask(request, connection))["token_endpoint"])
    except (_Denied, ValueError, LookupError, TypeError):
        raise CohortError(f"The server does not name its token endpoint. {_NO_TOKEN_URL}") from None


def _ask(request: requests.Request, connection: Connection) -> bytes:
    """Under the limits of any other request. The service's own words may repeat a secret, so they are dropped.

    A failure that will not pass has no status, lest it be taken for the FHIR server's answer.
    """
    request.headers = {**request.headers, "Accept": "application/json, */*", "User-Agent": "fhir-cohort"}
    with closing(Transport(origin_of(str(request.url)), connection)) as transport:
        transport.require_private()
        try:
            with exchange(transport, request) as response:
                if response.status_code == 200:
                    return b"".join(chunks(response, _MAX_MB))
                raise refusal_of(response, _REMEDIES if response.status_code < 429 else {})
        except HttpError as error:
            message = f"The login {'was refused' if error.status in (400, 401, 403) else 'failed'}: {error}"
            if not error.may_pass:
                raise (_Denied if error.status else CohortError)(message) from None
            raise type(error)(
                message, status=error.status, may_pass=True, was_sent=False, wait=error.wait
            ) from None


def _assertion_method(connection: Connection) -> tuple[RSAKey | ECKey, PrivateKeyJWT]:
    """The key decides between RS384 and ES384. Its id is the one given, else its own, else its thumbprint."""
    key = _private_key(connection)
    key_id = connection.key_id or connection.secret("KEY_ID") or key.kid or key.thumbprint()
    algorithm = "RS384" if isinstance(key, RSAKey) else "ES384"
    return key, PrivateKeyJWT(
        headers={"typ": "JWT", "kid": key_id}, alg=algorithm, expires_in=_ASSERTION_SECONDS
    )


def _private_key(connection: Connection) -> RSAKey | ECKey:
    text = connection.required_secret("PRIVATE_KEY").strip()
    password = connection.secret("PRIVATE_KEY_PASSWORD") or None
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
