"""Where requests and credentials may go: redirects, plain HTTP, certificates and proxies."""

import select
import socket
from base64 import b64encode

import pytest

from pipeline.errors import CohortError
from pipeline.fhir.http.transport import Transport, origin_of
from pipeline.study.connection import Connection
from tests.http.server import reply


def test_a_redirect_is_followed_at_home_and_nowhere_else(serve, connect, secrets):
    secrets(TOKEN="t")
    other = serve()
    home = serve(reply(307, Location="/moved"), reply(302, Location=f"{other.url}/login?ticket=planted"))
    with pytest.raises(CohortError, match=f"on to {other.url}, which is not followed"):
        connect(home.url).get("Patient")
    assert [(each.path, each.login) for each in home.seen] == [
        ("/Patient", "Bearer t"),
        ("/moved", "Bearer t"),
    ]
    assert other.seen == []


def test_a_redirect_loop_ends(serve, connect):
    with pytest.raises(CohortError, match="redirects without end"):
        connect(serve(reply(302, Location="/again")).url).get("Patient")


@pytest.mark.parametrize(
    ("with_login", "is_listed", "at_home", "elsewhere"),
    [(True, False, "Bearer t", None), (True, True, "Bearer t", "Bearer t"), (False, True, None, None)],
)
def test_a_file_elsewhere_gets_the_token_only_if_listed(
    serve, connect, secrets, tmp_path, with_login, is_listed, at_home, elsewhere
):
    secrets(TOKEN="t")
    other = serve()
    home = serve(reply(302, Location=f"{other.url}/file", Set_Cookie="session=1"))
    client = connect(home.url, token_hosts=[other.url] * is_listed)
    client.download(f"{home.url}/file", tmp_path / "file", with_login, lambda path: None)
    assert (home.seen[0].login, other.seen[0].login) == (at_home, elsewhere)
    assert "Cookie" not in other.seen[0].headers


def test_a_files_signature_is_not_kept(serve, connect, tmp_path):
    server = serve(reply(403))
    with pytest.raises(CohortError) as raised:
        connect(server.url).download(f"{server.url}/file?sig=planted", tmp_path / "file", False, print)
    assert raised.value.private[0] == f"GET {server.url}/file"


def test_netrc_is_not_read(serve, connect, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server = serve()
    connect(server.url).get("Patient")
    assert server.seen[0].login is None


@pytest.fixture
def nothing_is_sent(monkeypatch):
    monkeypatch.setattr(Transport, "send", lambda *arguments, **options: pytest.fail("a request was sent"))


@pytest.mark.parametrize("host", ["fhir.invalid", "127.0.0.1.invalid", "localhost.invalid"])
def test_credentials_are_refused_over_plain_http(connect, secrets, nothing_is_sent, host):
    connect(f"http://{host}")
    secrets(TOKEN="t")
    connect(f"http://{host}", allow_plain_http=True)
    with pytest.raises(CohortError, match="allow_plain_http"):
        connect(f"http://{host}")


def test_loopback_through_a_distant_proxy_is_not_loopback(connect, secrets, nothing_is_sent):
    secrets(TOKEN="t")
    with pytest.raises(CohortError, match="allow_plain_http"):
        connect("http://localhost", proxy="http://proxy.invalid")


@pytest.mark.parametrize(
    "values", [{"CLIENT_ID": "a", "CLIENT_SECRET": "b"}, {"USERNAME": "a", "PASSWORD": "b"}]
)
def test_a_token_endpoint_on_plain_http_is_refused(connect, secrets, nothing_is_sent, values):
    secrets(**values)
    with pytest.raises(CohortError, match=r"http://login\.invalid.*allow_plain_http"):
        connect("https://fhir.invalid", token_url="http://login.invalid/token").get("Patient")


def test_a_private_authority_is_trusted_only_when_named(serve, connect, authority):
    server = serve(authority=authority)
    with pytest.raises(CohortError, match=r"not trusted.*ca_bundle"):
        connect(server.url).get("Patient")
    assert server.seen == []
    assert connect(server.url, ca_bundle=authority.file).get("Patient").status == 200


def test_a_certificate_for_another_name_is_refused(serve, connect, authority):
    server = serve(authority=authority)
    with pytest.raises(CohortError, match="not trusted"):
        connect(server.url.replace("127.0.0.1", "localhost"), ca_bundle=authority.file).get("Patient")


def test_a_client_certificate_is_shown(serve, connect, authority, tmp_path):
    server, issued = (
        serve(authority=authority, wants_certificate=True),
        authority.issue_cert("client.invalid"),
    )
    issued.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
    issued.private_key_pem.write_to_path(tmp_path / "client.key")
    settings = {"ca_bundle": authority.file, "retries": 0}
    with pytest.raises(CohortError, match="client_certificate"):
        connect(server.url, **settings).get("Patient")
    settings["client_certificate"] = tmp_path / "client.pem"
    with pytest.raises(CohortError, match="or its key cannot be read"):
        connect(server.url, **settings)
    assert connect(server.url, client_key=tmp_path / "client.key", **settings).get("Patient").status == 200


def test_https_goes_through_a_proxy_that_sees_its_own_login_alone(serve, connect, secrets, authority):
    server = serve(authority=authority)

    def tunnel(handler):
        with socket.create_connection(server.server_address) as far:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            ends = {far: handler.connection, handler.connection: far}
            while data := (ready := select.select(ends, [], [])[0][0]).recv(65536):
                ends[ready].sendall(data)

    proxy = serve(tunnel)
    secrets(TOKEN="t", PROXY_USERNAME="me", PROXY_PASSWORD="p@ss/word")
    connect(server.url, proxy=proxy.url, ca_bundle=authority.file).get("Patient")
    (seen,) = proxy.seen
    assert (seen.method, seen.login, server.seen[0].login) == ("CONNECT", None, "Bearer t")
    assert seen.headers["Proxy-Authorization"] == f"Basic {b64encode(b'me:p@ss/word').decode()}"


def test_a_proxy_that_refuses_is_named(serve, connect, authority):
    with pytest.raises(CohortError, match="proxy did not connect"):
        connect(serve(authority=authority).url, proxy=serve(reply(407)).url, retries=0).get("Patient")


@pytest.mark.parametrize(
    ("url", "is_used"),
    [("https://a.invalid", True), ("https://b.invalid", False), ("https://localhost", False)],
)
def test_the_usual_proxy_variables_apply(secrets, monkeypatch, nothing_is_sent, url, is_used):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", "b.invalid")
    assert Transport(origin_of(url), Connection()).proxy == ("http://proxy.invalid:3128" if is_used else None)
