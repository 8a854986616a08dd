from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count

import pytest

from pipeline.fhir.open import open_source
from pipeline.fhir.source import Extraction, Request
from pipeline.study.load import parse_study
from tests.fhir import condition, encounter, patient, ref, result

TYPES = ("Condition", "Encounter", "Observation", "Patient")
GROUP = {"resourceType": "Group", "id": "g", "type": "person", "actual": True}
HOSPITAL = [
    GROUP | {"member": [{"entity": ref("Patient", "a")}]},
    *(patient(id) for id in "ab"),
    *(encounter(f"e{id}", id) for id in "ab"),
    *(condition(f"c{id}", id, stay=f"e{id}") for id in "ab"),
    *(result(f"o{id}", "MCV_fL", of=id) for id in "ab"),
]
EVERYTHING = {"a", "b", "ea", "eb", "ca", "cb", "oa", "ob"}


def is_kick_off(call):
    return call.path.endswith("$export")


def is_status(call):
    return call.method == "GET" and "poll-status" in call.path


def is_file(call):
    return "/Binary/" in call.path


def eager(call, forward):
    """HAPI asks for two minutes between polls."""
    answer = forward(call)
    return (
        replace(answer, headers=answer.headers | {"Retry-After": "0.3"}) if answer.status == 202 else answer
    )


def manifest(change):
    """`change(manifest)` alters it in place."""

    def fault(call, forward):
        answer = forward(call)
        if not (is_status(call) and answer.status == 200):
            return answer
        change(content := answer.json)
        return answer.with_json(content)

    return fault


def calls(proxy, kind):
    return [passage.call for passage in proxy.log if kind(passage.call)]


class Nights:
    """Extractions that share a state folder."""

    def __init__(self, state):
        self.state, self._numbers = state, count()

    @contextmanager
    def open(self, url, id=None, full=False, **connection):
        study = parse_study({"extends": "acute-leukaemia", "connection": {"retries": 1} | connection})
        extraction = Extraction(id or f"night-{next(self._numbers)}", self.state, full)
        with closing(open_source(url, study, extraction)) as source:
            yield source

    def read(self, url, finish=True, **settings):
        """Every resource's JSON by id."""
        with self.open(url, **settings) as source:
            answers = [source.read(Request(kind, kind)) for kind in TYPES]
            resources = {each.id: each.json for answer in answers for each in answer.resources}
            if finish:
                source.finish(())
        self.notes, self.receipts = " ".join(answers[0].notes), answers[0].receipts
        return resources

    @property
    def on_disk(self):
        return b"".join(path.read_bytes() for path in self.state.rglob("*") if path.is_file())


@pytest.fixture
def nights(tmp_path):
    (tmp_path / "state").mkdir()
    return Nights(tmp_path / "state")
