"""Tokens from a command, tokens whose scope is too narrow, and limits by the minute."""

import shlex
from contextlib import nullcontext

import jwt
import pytest

from pipeline.errors import CohortError
from pipeline.fhir.http.client import Client, RateLimiter
from pipeline.fhir.http.login import require_scope
from pipeline.study.connection import Connection
from tests.http.server import reply

TYPES = ("Observation", "Patient")


@pytest.mark.parametrize("form", ["t$n", '{\\"accessToken\\": \\"t$n\\"}'], ids=["gcloud", "az"])
def test_a_command_is_run_again_when_its_token_expires(serve, connect, secrets, tmp_path, form):
    script = f'echo >> {tmp_path}/runs; n=$(grep -c "" {tmp_path}/runs); echo "{form}"'
    secrets(TOKEN_COMMAND=shlex.join(["sh", "-c", script]))
    server = serve(reply(), reply(), reply(401), reply())
    client = connect(server.url)
    for _ in range(3):
        client.get("Patient")
    assert [each.login for each in server.seen] == ["Bearer t1"] * 3 + ["Bearer t2"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("sh -c 'echo planted; echo planted >&2; exit 3'", "exit code 3"),
        ("no-such-program planted", "cannot be started"),
        ("echo 'planted", "not closed"),
        ("echo planted; echo two words", "is not a token"),
        ("sleep 5", "no token within"),
    ],
)
def test_a_command_that_fails_shows_neither_itself_nor_what_it_printed(
    serve, connect, secrets, command, message
):
    secrets(TOKEN_COMMAND=command)
    with pytest.raises(CohortError, match=message) as failure:
        connect(serve().url, timeout_seconds=0.3).get("Patient")
    assert "planted" not in str(failure.value) + str(failure.value.private)


@pytest.mark.parametrize(
    ("asked", "granted", "is_enough"),
    [
        ("system/*.read", None, True),
        ("system/*.read", "system/Observation.rs system/Patient.rs", True),
        ("system/Observation.read system/Patient.read", "system/*.*", True),
        ("system/Observation.read system/Patient.read", "system/Patient.read", False),
        ("system/*.read", "system/Patient.rs system/Observation.rs?category=vital-signs", False),
        (
            "system/Patient.rs system/Observation.rs?category=lab",
            "system/Patient.rs system/Observation.rs?category=lab",
            True,
        ),
        ("system/*.read", "patient/*.read", False),
        ("system/*.read", "system/*.write", False),
        ("system/*.read", "openid", False),
        ("system/*.read", "system/*.r", False),
        ("system/*.r", "system/*.r", True),
        ("system/*.read", "system/patient.read", False),
        (None, "system.all.read", True),
        (None, "system/Patient.read", False),
        ("https://fhir.example.org/.default", "user_impersonation", True),
        ("fhir.read fhir.labs offline_access", "fhir.read fhir.labs", True),
        ("fhir.read fhir.labs", "fhir.read", False),
    ],
)
def test_a_granted_scope(asked, granted, is_enough):
    with nullcontext() if is_enough else pytest.raises(CohortError, match="narrower"):
        require_scope(asked, granted, TYPES)


@pytest.mark.parametrize("where", ["in the reply", "in the token"])
def test_a_narrower_scope_fails_before_anything_is_read(serve, secrets, where):
    scope = {"scope": "system/Patient.read"}
    token = (
        {"access_token": jwt.encode(scope, "k" * 32)} if "token" in where else {"access_token": "t"} | scope
    )
    tokens, fhir = serve(reply(body=token)), serve()
    secrets(CLIENT_ID="id", CLIENT_SECRET="secret")
    with pytest.raises(CohortError, match="does not cover all of Observation"):
        Client(fhir.url, Connection(token_url=tokens.url, scope="system/*.read"), TYPES).get("Patient")
    assert not fhir.seen


@pytest.mark.parametrize(
    ("headers", "waits"),
    [
        ({"RateLimit": '"requests";r=5000;t=12, "fhirInteractions";r=0;t=47'}, [47] * 8),
        ({"RateLimit": "limit=100, remaining=0, reset=50"}, [50] * 8),
        ({"X_RateLimit_Reset": "30"}, [30] * 8),
        ({}, [0.5, 1, 2, 4, 8, 16, 32, 64]),
    ],
)
def test_a_limit_by_the_minute_is_waited_out(serve, connect, monkeypatch, headers, waits):
    held = []
    monkeypatch.setattr(RateLimiter, "hold", lambda self, seconds: held.append(seconds))
    assert connect(serve(*[reply(429, **headers)] * 8, reply()).url).get("Patient").status == 200
    assert held == waits


def test_a_private_file_that_its_manifest_calls_public(serve, connect, secrets, tmp_path):
    def guard(handler):
        reply(200 if handler.seen.login == "Bearer storage" else 409)(handler)

    fhir, storage = serve(), serve(guard)
    secrets(TOKEN="fhir", FILES_TOKEN_COMMAND="echo storage")
    with pytest.raises(CohortError, match="token_hosts"):
        connect(fhir.url).download(storage.url, tmp_path / "file", False, lambda path: None)
    assert not any(each.login for each in storage.seen)
    client = connect(fhir.url, token_hosts=[storage.url])
    assert client.download(storage.url, tmp_path / "file", False, lambda path: None).status == 200
