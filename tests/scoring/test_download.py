import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pipeline.errors import CohortError
from pipeline.progress import silent
from pipeline.scoring.load import downloaded, load_model
from pipeline.study.load import parse_study
from tests.scoring.examples import study_with

CONTENT = b"the model" * 1000


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.body) + self.server.withheld))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("FHIR_COHORT_CACHE", str(tmp_path))
    with HTTPServer(("127.0.0.1", 0), Handler) as made:
        made.requests, made.status, made.body, made.withheld = 0, 200, CONTENT, 0
        made.url = f"http://127.0.0.1:{made.server_port}/model"
        threading.Thread(target=made.serve_forever, args=[0.01], daemon=True).start()
        yield made
        made.shutdown()


def download(server, max_bytes=10**6):
    study = study_with(format="xgboost", url=server.url, sha256=hashlib.sha256(CONTENT).hexdigest())
    return downloaded(study.model, max_bytes, silent)


def test_aipal_is_downloaded_once(server, aipal_model):
    server.body = aipal_model.read_bytes()
    study = parse_study({"extends": "acute-leukaemia", "model": {"url": server.url}})
    assert load_model(study).sha256 == load_model(study).sha256 == hashlib.sha256(server.body).hexdigest()
    assert server.requests == 1


def test_a_damaged_copy_is_downloaded_again(server):
    download(server).write_bytes(b"damaged")
    assert (download(server).read_bytes(), server.requests) == (CONTENT, 2)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"body": b"<html>Log in to the proxy</html>"}, "not the file with the study's SHA-256"),
        ({"status": 404}, "status 404"),
        ({"withheld": 5}, "did not deliver it"),
    ],
)
def test_a_failed_download_keeps_nothing_and_says_what_to_do(server, tmp_path, fault, message):
    vars(server).update(fault)
    with pytest.raises(CohortError, match=f"{message}.*--model"):
        download(server)
    assert not list(tmp_path.iterdir())


def test_a_download_past_the_limit(server):
    with pytest.raises(CohortError, match="could not be downloaded"):
        download(server, max_bytes=100)
