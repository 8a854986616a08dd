import json
import subprocess
import sys
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from pipeline.errors import CohortError
from tests.http.server import reply

KEYS = {"RS384": rsa.generate_private_key(65537, 2048), "ES384": ec.generate_private_key(ec.SECP384R1())}


def basic(pair):
    return f"Basic {b64encode(pair.encode()).decode()}"


def pem(key, password=None):
    lock = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock).decode()


class Realm:
    """A token service and a FHIR server, both on TLS. The server takes only the latest token."""

    def __init__(self, serve, authority, accepts, as_text=False, seconds=300):
        self.accepts, self.as_text, self.seconds, self.issued, self.valid = accepts, as_text, seconds, 0, None
        self.tokens, self.fhir = (
            serve(self.issue, authority=authority),
            serve(self.guard, authority=authority),
        )
        self.settings = {"token_url": f"{self.tokens.url}/token", "ca_bundle": authority.file}

    def issue(self, handler):
        if not self.accepts(handler.seen):
            return reply(401, {"error": "invalid_client", "error_description": "planted"})(handler)
        self.issued += 1
        self.valid = jwt.encode({"n": self.issued, "iat": 0, "exp": self.seconds}, "k" * 32)
        as_json = {"access_token": self.valid, "token_type": "bearer", "expires_in": str(self.seconds)}
        reply(body=f"{self.valid}\n".encode() if self.as_text else as_json)(handler)

    def guard(self, handler):
        reply(200 if handler.seen.login == f"Bearer {self.valid}" else 401)(handler)


@pytest.fixture(params=["ahoy", "secret in header", "secret in body", "RS384", "ES384"])
def realm(request, serve, authority, secrets):
    way, used = request.param, set()

    def is_signed(seen):
        assertion, audience = seen.form["client_assertion"], made.settings["token_url"]
        claims = jwt.decode(
            assertion, KEYS[way].public_key(), [way], audience=audience, issuer="id", subject="id"
        )
        assert jwt.get_unverified_header(assertion) == {"alg": way, "kid": "key-1", "typ": "JWT"}
        assert seen.form["client_assertion_type"] == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
        assert "system/Observation.read" in seen.form["scope"]
        assert claims["exp"] <= time.time() + 300 and claims["jti"] not in used
        used.add(claims["jti"])
        return seen.form["grant_type"] == "client_credentials"

    form = {"grant_type": "client_credentials"}
    accepts = {
        "ahoy": lambda seen: seen.method == "GET" and seen.login == basic("me:planted €"),
        "secret in header": lambda seen: seen.login == basic("id:planted") and seen.form == form,
        "secret in body": lambda seen: seen.form == form | {"client_id": "id", "client_secret": "planted"},
    }
    made = Realm(serve, authority, accepts.get(way, is_signed), as_text=way == "ahoy")
    if way == "ahoy":
        secrets(USERNAME="me", PASSWORD="planted €")
    elif way in KEYS:
        secrets(CLIENT_ID="id", PRIVATE_KEY=pem(KEYS[way]), KEY_ID="key-1")
    else:
        secrets(CLIENT_ID="id", CLIENT_SECRET="planted")
        made.settings["client_secret_in"] = way.split()[-1]
    return made


def test_threads_share_a_token_and_renew_it_once_when_it_is_refused(realm, connect):
    client = connect(realm.fhir.url, **realm.settings)
    with ThreadPoolExecutor(4) as pool:
        for round in (1, 2):
            assert {each.status for each in pool.map(client.get, ["Patient"] * 8)} == {200}
            assert realm.issued == round
            realm.valid = None


def test_a_token_is_renewed_before_it_expires(realm, connect):
    realm.seconds = 0.2
    client = connect(realm.fhir.url, **realm.settings)
    client.get("Patient")
    time.sleep(0.2)
    client.get("Patient")
    assert (realm.issued, len(realm.fhir.seen)) == (2, 2)


def test_a_refused_login_is_tried_once_and_shows_no_secret(realm, connect):
    realm.accepts = lambda seen: False
    client = connect(realm.fhir.url, **realm.settings)
    for _ in range(3):
        with pytest.raises(CohortError, match="login was refused") as raised:
            client.get("Patient")
    assert (len(realm.tokens.seen), realm.fhir.seen) == (1, [])
    assert "planted" not in f"{raised.value} {raised.value.private}"
    assert not hasattr(raised.value, "status")


def test_a_token_services_passing_faults_are_outlasted(realm, connect):
    realm.tokens.script[:0] = [reply(503), reply(body=b"<html>")]
    assert connect(realm.fhir.url, **realm.settings).get("Patient").status == 200


def test_a_token_service_is_not_followed_elsewhere(realm, connect, serve):
    other = serve()
    realm.tokens.script[:] = [reply(307, Location=other.url)]
    with pytest.raises(CohortError, match="token_url"):
        connect(realm.fhir.url, **realm.settings).get("Patient")
    assert other.seen == []


def test_a_server_that_takes_no_token_ends_the_renewals(realm, connect):
    realm.fhir.script[:] = [reply(401)]
    with pytest.raises(CohortError, match="login was refused"):
        connect(realm.fhir.url, **realm.settings).get("Patient")
    assert realm.issued == 3


@pytest.mark.parametrize("realm", ["RS384", "ES384"], indirect=True)
@pytest.mark.parametrize("form", ["one line", "file", "encrypted", "jwk", "jwks"])
def test_a_key_in_any_form_and_an_advertised_endpoint(realm, connect, secrets, tmp_path, form, request):
    algorithm = request.node.callspec.params["realm"]
    key = KEYS[algorithm]
    (tmp_path / "key.pem").write_text(pem(key))
    jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True)
    forms = {
        "one line": pem(key).replace("\n", "\\n"),
        "file": str(tmp_path / "key.pem"),
        "encrypted": pem(key, b"word"),
        "jwk": json.dumps(jwk),
        "jwks": json.dumps({"keys": [{"kty": jwk["kty"]}, jwk]}),
    }
    secrets(PRIVATE_KEY=forms[form], PRIVATE_KEY_PASSWORD="word" * (form == "encrypted"))
    realm.fhir.script.insert(0, reply(body={"token_endpoint": realm.settings["token_url"]}))
    assert connect(realm.fhir.url, ca_bundle=realm.settings["ca_bundle"]).get("Patient").status == 200
    assert realm.fhir.seen[0].path == "/.well-known/smart-configuration"


@pytest.mark.parametrize(
    ("values", "settings", "header"),
    [
        ({}, {}, None),
        ({"TOKEN": "", "USERNAME": ""}, {}, None),
        ({"TOKEN": "abc\n"}, {}, "Bearer abc"),
        ({"TOKEN": "Bearer abc"}, {}, "Bearer abc"),
        ({"USERNAME": "me", "PASSWORD": "pä:ss"}, {}, basic("me:pä:ss")),
        ({"TOKEN": "abc"}, {"login": "none"}, None),
        ({"TOKEN": "abc", "RESEARCH_TOKEN": "xyz"}, {"credentials": "research"}, "Bearer xyz"),
    ],
)
def test_variables_alone_choose_the_login(serve, connect, secrets, values, settings, header):
    secrets(**values)
    server = serve()
    connect(server.url, **settings).get("Patient")
    assert server.seen[0].login == header


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        ({"USERNAME": "planted"}, {}, "FHIR_COHORT_PASSWORD"),
        ({"TOKEN": "planted\nX-Other: 1"}, {}, "FHIR_COHORT_TOKEN is not a token"),
        ({"TOKEN": "planted", "USERNAME": "me"}, {}, "several logins: basic, bearer"),
        ({"TOKEN": "planted"}, {"credentials": "research"}, "FHIR_COHORT_RESEARCH_TOKEN"),
        ({"CLIENT_ID": "id", "PRIVATE_KEY": "planted"}, {}, "not a private RSA or P-384 key"),
        ({"CLIENT_ID": "id", "PRIVATE_KEY": pem(ec.generate_private_key(ec.SECP256R1()))}, {}, "P-384"),
        ({"CLIENT_ID": "id", "CLIENT_SECRET": "planted"}, {}, "does not name its token endpoint"),
    ],
    ids=range(7),
)
def test_an_incomplete_login_says_what_is_missing(serve, connect, secrets, values, settings, message):
    secrets(**values)
    with pytest.raises(CohortError, match=message) as raised:
        connect(serve().url, **settings).get("Patient")
    assert "planted" not in str(raised.value)


@pytest.mark.parametrize("status", [401, 403])
def test_a_token_that_the_server_repeats_is_not_kept(serve, connect, secrets, status):
    secrets(TOKEN="planted")
    with pytest.raises(CohortError) as raised:
        connect(serve(reply(status, b"Invalid token: planted")).url).get("Patient")
    assert "planted" not in f"{raised.value} {raised.value.private}"


@pytest.mark.subprocess
def test_importing_pyrate_leaves_logging_alone():
    code = (
        "import logging, warnings; shown = warnings.showwarning;"
        "from pipeline.fhir.extras import import_pyrate;"
        "assert import_pyrate().Ahoy and not logging.root.handlers and warnings.showwarning is shown"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
