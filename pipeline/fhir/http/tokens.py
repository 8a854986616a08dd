"""Logins that fetch a token: a hospital's token service, OAuth client credentials, SMART Backend Services."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

import msgspec
import requests
from authlib.integrations.requests_client.oauth2_session import OAuth2ClientAuth
from authlib.oauth2.rfc7523 import PrivateKeyJWT
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, RSAKey

from pipeline.errors import CohortError
from pipeline.fhir.http.address import origin_of
from pipeline.fhir.http.failures import HttpError
from pipeline.fhir.http.login import Grant, basic, bearer
from pipeline.fhir.http.secrets import Secrets
from pipeline.fhir.http.token_service import Refused, TokenService
from pipeline.study.connection import Connection, LoginMethod

_ASSERTION_SECONDS = 240  # SMART allows 300 by the server's clock, which may be behind ours


def assertion_method(secrets: Secrets, key_id: str | None) -> tuple[RSAKey | ECKey, PrivateKeyJWT]:
    """The key decides between RS384 and ES384. Its id is the one given, else its own, else its thumbprint."""
    key = _private_key(secrets)
    headers = {"typ": "JWT", "kid": key_id or secrets.get("KEY_ID") or key.kid or key.thumbprint()}
    algorithm = "RS384" if isinstance(key, RSAKey) else "ES384"
    return key, PrivateKeyJWT(headers=headers, alg=algorithm, expires_in=_ASSERTION_SECONDS)


def _private_key(secrets: Secrets) -> RSAKey | ECKey:
    text, password = secrets.require("PRIVATE_KEY").strip(), secrets.get("PRIVATE_KEY_PASSWORD") or None
    for kind in (RSAKey, ECKey):
        try:
            key = kind.import_key(_material(text), password=password)
        except (JoseError, OSError, ValueError, TypeError, LookupError):
            continue
        if key.is_private and (isinstance(key, RSAKey) or key.curve_name == "P-384"):
            return key
    raise CohortError(
        f"{secrets.variable('PRIVATE_KEY')} is not a private RSA or P-384 key. Set it to the key as PEM or "
        f"JWK, or to the path of its file, and any password in {secrets.variable('PRIVATE_KEY_PASSWORD')}."
    )


def _material(text: str) -> str | dict[str, str | list[str]]:
    if "-----BEGIN" not in text and not text.startswith("{"):
        text = Path(text).read_text(encoding="utf-8-sig").strip()
    if not text.startswith("{"):
        return text.replace("\\n", "\n")  # as a one-line variable holds it
    jwk = json.loads(text)
    return dict([key for key in jwk["keys"] if "d" in key][0] if "keys" in jwk else jwk)  # noqa: RUF015


_NO_TOKEN_URL = 'Set it under [connection], as in token_url = "https://login.example.org/token".'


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
    service = TokenService(connection)
    service.headers["Authorization"] = basic(Secrets(connection)).header

    def obtain() -> Grant:
        return bearer(service.get(url).text, "The token service's reply")

    return obtain


def _oauth(method: LoginMethod, base: str, connection: Connection, scope: str | None) -> Callable[[], Grant]:
    secrets, service = Secrets(connection), TokenService(connection)
    client_id = secrets.require("CLIENT_ID")
    if method == "smart":
        auth = OAuth2ClientAuth(client_id, *assertion_method(secrets, connection.key_id))
    else:
        place = "client_secret_basic" if connection.client_secret_in == "header" else "client_secret_post"
        auth = OAuth2ClientAuth(client_id, secrets.require("CLIENT_SECRET"), place)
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


def _advertised_token_url(base: str, service: TokenService) -> str:
    try:
        return str(service.get(f"{base}/.well-known/smart-configuration").json()["token_endpoint"])
    except (Refused, ValueError, LookupError, TypeError):
        raise CohortError(f"The server does not name its token endpoint. {_NO_TOKEN_URL}") from None
