"""A running FHIR server, which holds one data set at a time."""

import hashlib
import json
import tempfile
from pathlib import Path

import pytest

from pipeline.fhir.http.client import Client
from pipeline.fhir.load import TAG, holds_other_data, load
from pipeline.fhir.resources import KINDS
from pipeline.fhir.search.bundle import HEADERS, decode_page
from pipeline.study.connection import Connection

TYPES = sorted(KINDS, key=lambda type: (type == "Patient", type == "Encounter", type == "Medication"))


class RealServer:
    def __init__(self, url, is_own, database=None):
        """A HAPI of our own is wiped. Any other server keeps everything but the resources that the loader tagged."""
        self.url, self.is_own, self._database = url.rstrip("/"), is_own, database
        self._client = Client(url, Connection(login="none", concurrency=2, timeout_seconds=600))
        self._held = None

    def hold(self, data):
        """Makes a folder of NDJSON, or a list of resources, all that the server has. Gives its base URL.

        The same data is not loaded again, so call this at the start of every test.
        """
        if not isinstance(data, Path):
            with tempfile.TemporaryDirectory() as scratch:
                return self.hold(_written(data, Path(scratch)))
        content = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(data.rglob("*.ndjson*"))))
        if content.digest() != self._held:
            self.clear()
            load(data, self._client)
            if self._database:
                self._database.sql("ANALYZE")
            self._held = content.digest()
        return self.url

    def put(self, *resources):
        self._held = None
        with tempfile.TemporaryDirectory() as scratch:
            load(_written(resources, Path(scratch)), self._client)

    def delete(self, *references):
        """Each is `Type/id`. HAPI answers 409 to a transaction of several deletions."""
        self._held = None
        for each in references:
            self._client.request("DELETE", each)

    def clear(self):
        self._held = None
        if self.is_own:
            everything = [{"name": "expungeEverything", "valueBoolean": True}]
            body = json.dumps({"resourceType": "Parameters", "parameter": everything}).encode()
            self._client.request("POST", "$expunge", {"Content-Type": "application/fhir+json"}, body)
            return
        if holds_other_data(self._client, TYPES):
            pytest.fail(
                f"{self.url} holds data that `fhir-cohort load` did not put there. Name an empty server."
            )
        for type in TYPES:
            ours = {"_tag": TAG, "_elements": "id", "_count": "1000"}
            while found := decode_page(self._client.get(type, ours, HEADERS)).entries:
                self.delete(*(f"{type}/{each.id}" for each in found[type]))


def _written(resources, folder):
    (folder / "data.ndjson").write_text("".join(json.dumps(each) + "\n" for each in resources))
    return folder
