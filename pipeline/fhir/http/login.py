"""Chooses how to log in, gives each request its Authorization, and checks that a token may read what a study needs."""

import re
import shlex
import subprocess
import threading
import time
from base64 import b64encode, urlsafe_b64decode
from collections.abc import Callable, Collection, Iterable
from functools import partial
from math import inf
from typing import NamedTuple

import msgspec

from pipeline.errors import CohortError
from pipeline.study.connection import Connection, LoginMethod

_SHARE_OF_LIFE_USED = 0.75
_USUAL_TYPES = ("Condition", "Encounter", "Observation", "Patient")


class Grant(NamedTuple):
    header: str
    """The value of `Authorization`."""
    seconds: float = inf
    scope: str | None = None


class _Claims(msgspec.Struct):
    exp: float | None = None
    iat: float | None = None
    scope: str | list[str] | None = None
    scp: str | list[str] | None = None


class Login:
    """One grant shared by all threads, renewed before it expires and when the server refuses it."""

    def __init__(self, obtain: Callable[[], Grant], is_renewable: bool = True) -> None:
        self._obtain, self.is_renewable = obtain, is_renewable
        self._header, self._renew_at = "", -inf
        self._failure: CohortError | None = None
        self._lock = threading.Lock()

    def header(self) -> str:
        with self._lock:
            if self._failure:  # every thread trying a wrong password would lock the account
                raise self._failure
            if (now := time.monotonic()) >= self._renew_at:
                try:
                    self._header, seconds, _ = self._obtain()
                except CohortError as error:
                    self._failure = None if getattr(error, "may_pass", False) else error
                    raise
                self._renew_at = now + _SHARE_OF_LIFE_USED * seconds
            return self._header

    def refused(self, header: str) -> None:
        with self._lock:
            if header == self._header:
                self._renew_at = -inf


def login_for(base: str, connection: Connection, types: Collection[str]) -> Login | None:
    """`types` are the resources that must be readable with it."""
    method, scope = method_of(connection), connection.scope
    if method == "none":
        return None
    if method == "smart" and not scope:
        scope = " ".join(f"system/{type}.read" for type in types or _USUAL_TYPES)
    if method == "basic":
        fetch: Callable[[], Grant] = partial(basic, connection)
    elif method == "bearer":
        fetch = partial(bearer, connection.required_secret("TOKEN"), connection.variable("TOKEN"))
    elif method == "command":
        fetch = partial(_token_from_command, connection, "TOKEN_COMMAND")
    else:
        from pipeline.fhir.http import tokens  # its libraries are slow to import

        fetch = tokens.ahoy(connection) if method == "ahoy" else tokens.oauth(method, base, connection, scope)

    def obtain() -> Grant:
        grant = fetch()
        require_scope(scope, grant.scope, types)
        return grant

    return Login(obtain, is_renewable=method not in ("basic", "bearer"))


def files_login(connection: Connection) -> Login | None:
    """For an export's files, where their host wants another token than the server does."""
    name = "FILES_TOKEN_COMMAND"
    return Login(partial(_token_from_command, connection, name)) if connection.secret(name) else None


def method_of(connection: Connection) -> LoginMethod:
    if connection.login:
        return connection.login
    with_password: LoginMethod = "ahoy" if connection.token_url else "basic"
    signs: dict[str, LoginMethod] = {
        "TOKEN": "bearer",
        "TOKEN_COMMAND": "command",
        "USERNAME": with_password,
        "PASSWORD": with_password,
        "CLIENT_SECRET": "client-credentials",
        "PRIVATE_KEY": "smart",
    }
    methods = sorted({method for name, method in signs.items() if connection.secret(name)})
    if len(methods) > 1:
        raise CohortError(
            f"Variables are set for several logins: {', '.join(methods)}. Unset the others, or choose one "
            f'under [connection], as in login = "{methods[0]}".'
        )
    if not methods and (connection.token_url or connection.credentials or connection.secret("CLIENT_ID")):
        raise CohortError(
            f"A login is configured, but has no secret. Set {connection.variable('TOKEN')}, _TOKEN_COMMAND, "
            "_USERNAME and _PASSWORD, or _CLIENT_ID with _CLIENT_SECRET or _PRIVATE_KEY."
        )
    return methods[0] if methods else "none"


def basic(connection: Connection) -> Grant:
    pair = f"{connection.required_secret('USERNAME')}:{connection.required_secret('PASSWORD')}"
    return Grant(f"Basic {b64encode(pair.encode(errors='surrogateescape')).decode()}")


def bearer(token: str, named: str, seconds: float | None = None, scope: str | None = None) -> Grant:
    """What is not given is read from a JWT. Its life is from its own two times, so that no clocks need agree."""
    form = re.fullmatch(r"\s*(?:Bearer +)?([!-~]+)\s*", token, re.IGNORECASE | re.ASCII)
    if form is None:
        raise CohortError(
            f"{named} is not a token: it is empty, or holds blanks or non-ASCII text. Check it."
        )
    try:
        claims = msgspec.json.decode(
            urlsafe_b64decode(form[1].split(".")[1] + "=="), type=_Claims, strict=False
        )
    except (ValueError, LookupError, RecursionError):
        claims = _Claims()
    claimed = claims.scope or claims.scp
    return Grant(
        f"Bearer {form[1]}",
        seconds or (claims.exp - claims.iat if claims.exp and claims.iat is not None else inf),
        scope or (" ".join(claimed) if isinstance(claimed, list) else claimed),
    )


# Whether a token may read all that a study needs. A server filters its answers by scope, and need not say so.

_SMART = re.compile(r"(patient|user|system)/(\w+|\*)\.(read|write|\*|c?r?u?d?s?)(?:\?(.*))?")
_NOT_ABOUT_DATA = re.compile(r"openid|profile|email|fhirUser|o(ff|n)line_access|launch(/.*)?|.*\.default")


class _Scope(NamedTuple):
    context: str
    type: str
    rights: str
    filter: str | None


def require_scope(asked: str | None, granted: str | None, types: Iterable[str]) -> None:
    """A service that names no scope has granted what was asked."""
    if granted is None or not granted.strip():
        return
    given, wanted = _smart(granted), _smart(asked or "")
    if given:
        lacking = [type for type in types if not _covers(given, wanted, type)]
    else:
        words = {word for word in (asked or "").split() if not _NOT_ABOUT_DATA.fullmatch(word)}
        is_comparable = bool(wanted) and all(map(_NOT_ABOUT_DATA.fullmatch, granted.split()))
        lacking = sorted(words - {*granted.split()}) if is_comparable or words & {*granted.split()} else []
    if lacking:
        raise CohortError(
            f"The token's scope is narrower than the study needs: it does not cover all of {', '.join(lacking)}. "
            "The server would leave resources out without saying so. Have the client granted that scope. If a "
            "filter such as ?category=laboratory is meant, ask for exactly that in connection.scope."
        )


def _smart(scope: str) -> list[_Scope]:
    """Microsoft Entra writes `system.Observation.read` and `all`, after the address of the service."""
    words = (
        re.sub(r"^(?:\S+/)?(patient|user|system)\.(?=.+\.)", r"\1/", word)
        for word in scope.replace(",", " ").split()
    )
    return [
        _Scope(*form.groups()) for word in words if (form := _SMART.fullmatch(word.replace("/all.", "/*.")))
    ]


def _covers(given: list[_Scope], wanted: list[_Scope], type: str) -> bool:
    filters = {
        scope.filter
        for scope in given
        if scope.type in (type, "*") and scope.context != "patient"
        if scope.rights in ("read", "*") or "s" in scope.rights or scope in wanted
    }
    chosen = {scope.filter for scope in wanted if scope.type in (type, "*")} or {None}
    return None in filters or chosen <= filters


# A token from a command, such as `gcloud auth print-access-token`. The command comes from the environment and never
# from a study file, since those travel between hospitals.


class _Printed(msgspec.Struct):
    access_token: str = ""
    accessToken: str = ""  # as `az account get-access-token` has it


def _token_from_command(connection: Connection, name: str) -> Grant:
    """Neither the command nor what it prints is ever shown: both may hold a secret."""
    variable, timeout_seconds = connection.variable(name), connection.timeout_seconds

    def failed(how: str) -> CohortError:
        return CohortError(f"The command in {variable} {how}. Run it by hand, as this user, to see why.")

    try:
        words = shlex.split(connection.required_secret(name)) or [""]
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout_seconds)
    except subprocess.TimeoutExpired:
        raise failed(f"gave no token within {timeout_seconds:g} seconds") from None
    except OSError as error:
        raise failed(f"cannot be started ({error.strerror})") from None
    except ValueError:
        raise failed("has a quotation mark that is not closed") from None
    if done.returncode:
        raise failed(f"ended with exit code {done.returncode}")
    try:
        printed = msgspec.json.decode(done.stdout, type=_Printed)
        token = printed.access_token or printed.accessToken
    except ValueError:
        token = done.stdout.decode(errors="replace").strip().strip('"')
    return bearer(token, f"What the command in {variable} prints")
