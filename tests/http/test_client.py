import gzip
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from pipeline.errors import CohortError
from pipeline.fhir.http.client import RateLimiter
from pipeline.fhir.http.reply import HttpError, retry_after
from tests.http.server import hang_up, reply

NOON = "Mon, 01 Jan 2001 12:00:00 GMT"
WHOLE = b'{"resourceType": "Bundle", "entry": []}'
PASSING_FAULTS = {
    "500": reply(500),
    "502 as a page": reply(502, b"<html>Bad gateway</html>"),
    "429": reply(429),
    "503": reply(503, Retry_After="0"),
    "no reply": hang_up,
    "shorter than declared": reply(body=WHOLE[:20], Content_Length=len(WHOLE)),
    "cut short, no length": reply(body=WHOLE[:20], Content_Length=None),
    "cut short in gzip": reply(body=gzip.compress(WHOLE)[:25], Content_Encoding="gzip"),
    "damaged gzip": reply(body=b"not gzip", Content_Encoding="gzip"),
    "empty": reply(body=b""),
    "login page": reply(body=b"\n<!doctype html><title>Sign in</title>"),
    "too deep": reply(body=b"[" * 100_000),
}


def test_a_reply_gives_its_body_the_servers_clock_and_the_bytes_moved(serve, connect):
    packed = gzip.compress(WHOLE)
    server = serve(reply(body=packed, Content_Encoding="gzip", Date=NOON))
    got = connect(f"{server.url}/fhir/").get("Observation", {"code": "zMON#,a|b c", "date": "ge2020+01:00"})
    assert (got.body, got.size, got.date) == (WHOLE, len(packed), datetime(2001, 1, 1, 12, tzinfo=UTC))
    assert server.seen[0].path == "/fhir/Observation?code=zMON%23,a%7Cb%20c&date=ge2020%2B01:00"


def test_the_connection_and_a_load_balancers_cookie_are_kept(serve, connect):
    server = serve(reply(Set_Cookie="node=2; Path=/"), reply())
    client = connect(server.url)
    for _ in range(3):
        client.get("Patient")
    assert len({each.port for each in server.seen}) == 1
    assert server.seen[-1].headers["Cookie"] == "node=2"


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_fault_is_outlasted_or_raised_without_the_request(serve, connect, fault, caplog):
    caplog.set_level(logging.DEBUG)
    assert connect(serve(PASSING_FAULTS[fault], reply(body=WHOLE)).url).get("Patient").body == WHOLE
    server = serve(PASSING_FAULTS[fault])
    with pytest.raises(HttpError) as raised:
        connect(server.url, retries=1).get("Patient", {"_id": "planted"})
    assert len(server.seen) == 2
    assert "planted" not in str(raised.value) + caplog.text
    assert "planted" in raised.value.private[0]


@pytest.mark.parametrize("status", [400, 401, 403, 404, 410, 414, 431])
def test_a_refusal_is_not_repeated_and_the_servers_words_are_private(serve, connect, status):
    server = serve(reply(status, {"issue": [{"diagnostics": "Patient/planted"}]}))
    with pytest.raises(HttpError, match=str(status)) as raised:
        connect(server.url).get("Patient")
    assert (raised.value.status, len(server.seen)) == (status, 1)
    assert "planted" in raised.value.private[1] and "planted" not in str(raised.value)


@pytest.mark.parametrize(("fault", "sent"), [(reply(500), 1), (hang_up, 1), (reply(429), 2)])
def test_what_must_not_happen_twice_is_resent_only_when_declined(serve, connect, fault, sent):
    server = serve(fault)
    with pytest.raises(HttpError):
        connect(server.url, retries=1).request("GET", "$export", repeatable=False)
    assert len(server.seen) == sent


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("0.5", 0.5), ("Mon, 01 Jan 2001 12:00:30 GMT", 30), (NOON, 0), ("soon", None), ("-1", None)],
)
def test_retry_after_is_read_by_the_servers_clock(header, seconds):
    assert retry_after({"Retry-After": header, "Date": NOON}) == seconds


def test_retry_after_is_obeyed_up_to_a_limit(serve, connect):
    start = time.monotonic()
    connect(serve(reply(429, Retry_After=1), reply()).url).get("Patient")
    assert time.monotonic() - start >= 1
    with pytest.raises(HttpError, match="wait of over 15 minutes"):
        connect(serve(reply(503, Retry_After=86_400)).url).get("Patient")


class Crowd:
    """A slow step that notes how many requests were in it at once."""

    def __init__(self):
        self.inside, self.most, self.lock = 0, 0, threading.Lock()

    def __call__(self, handler):
        with self.lock:
            self.inside += 1
            self.most = max(self.most, self.inside)
        time.sleep(0.1)
        with self.lock:
            self.inside -= 1
        reply()(handler)


@pytest.mark.parametrize(("first", "most"), [(reply(), 4), (reply(429), 2)])
def test_concurrency_is_limited_and_halved_by_a_429(serve, connect, first, most):
    crowd = Crowd()
    client = connect(serve(first, crowd).url)
    client.get("Patient")
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(client.get, ["Patient"] * 12))
    assert most / 2 < crowd.most <= most


def test_the_rate_is_limited(serve, connect):
    client, start = connect(serve().url, requests_per_second=20), time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(client.get, ["Patient"] * 11))
    assert time.monotonic() - start >= 0.48


def test_closing_ends_a_wait():
    limiter = RateLimiter(1, 1)
    limiter.hold(3600)
    threading.Timer(0.05, limiter.close).start()
    with pytest.raises(CohortError, match="stopped"), limiter.slot():
        pass


@pytest.mark.parametrize("start", [b"", b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n{"])
def test_silence_and_trickles_time_out(serve, connect, start):
    def trickle(handler):
        handler.wfile.write(start)
        for _ in range(1200):
            time.sleep(0.05)
            handler.wfile.write(b" " if start else b"")

    with pytest.raises(HttpError, match="timed out"):
        connect(serve(trickle).url, timeout_seconds=0.3, retries=0).get("Patient")


def test_the_limit_on_size_counts_unpacked_bytes(serve, connect):
    server = serve(reply(body=gzip.compress(b" " * 3_000_000 + b"{}"), Content_Encoding="gzip"))
    with pytest.raises(HttpError, match="limit of 1 MB"):
        connect(server.url, max_reply_mb=1).get("Patient")
    assert len(server.seen) == 1


def test_a_server_that_is_down_is_named(serve, connect):
    server = serve()
    server.stop()
    with pytest.raises(HttpError, match=f"{server.url} cannot be reached"):
        connect(server.url).get("Patient")


@pytest.mark.parametrize(
    "url",
    [
        "https://user:planted@127.0.0.1/fhir",
        "https://user:1/planted@127.0.0.1/fhir",
        "https://127.0.0.1/fhir?key=planted",
        "ftp://127.0.0.1/planted",
        "http://127.0.0.1:planted/fhir",
        "https:///planted",
    ],
)
def test_a_bad_address_is_refused_and_not_echoed(connect, url):
    with pytest.raises(CohortError) as raised:
        connect(url)
    assert "planted" not in str(raised.value)
