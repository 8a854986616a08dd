"""Nothing of a patient who is left out stays in the output folder but their id. It is searched from the outside."""

import gzip
import json
import re
from contextlib import ExitStack

import pyarrow.parquet as pq
import pytest

import fhir_cohort
from tests import fhir
from tests.early_warning import histories
from tests.hapi.proxy import Answer
from tests.servers.mock import serving

NUMBER, BORN, DAY, MARK = "MRN77441", "1931-07-23", "2017-02-13", "PRIVATE"
PREDICTION = """
name = "readmission"
title = "Readmission"
kind = "prediction"
[definition]
events.leukaemia = { resource = "Condition", icd10 = ["C92"] }
index = { event = "admission", take = "first" }
inputs.ill = { event = "leukaemia", take = "any", hindsight = true }
outcome = { name = "readmission", events = ["admission"], within = "30d", follow_up = "data_end" }
[model]
name = "Age"
format = "formula"
score = "age"
[analysis]
resamples = 200
[mapping]
complete_until = 2030-01-01
"""
STUDIES = {
    "diagnosis": f'extends = "acute-leukaemia"\n{fhir.SMALL_MODEL}',
    "prediction": PREDICTION,
    "early warning": 'extends = "acute-kidney-injury"\n[analysis]\nresamples = 200\n',
}


def history(id, stem, day="2019-06-10", born="1960-05-17", number=None):
    """A candidate of every study. The ids of their resources begin with `stem`."""
    at = f"{day}T09:00:00Z"
    creatinine = histories.creatinine(id, f"{day}T10:00:00Z", 1.0, id=f"{stem}-creatinine")
    return [
        fhir.patient(id, born, identifier=[{"system": "urn:mrn", "value": number or f"N{id}"}]),
        fhir.encounter(f"{stem}-stay", id, at, f"{day[:8]}20T09:00:00Z"),
        fhir.condition(f"{stem}-diagnosis", id, "C92.00", f"{stem}-stay", day),
        *(result | {"id": f"{stem}-{result['id']}"} for result in fhir.panel(id, at)),
        creatinine,
    ]


def hospital(size=12):
    others = [resource for n in range(size) for resource in history(f"p{n}", f"p{n}")]
    return [*others, *history("out", MARK, DAY, BORN, NUMBER)]


def traces(out):
    """The files of `work/` and of the latest run that hold something of the patient, and what they hold."""
    files = [path for folder in ("work", "latest") for path in (out / folder).rglob("*") if path.is_file()]
    found = {
        str(path.relative_to(out)): re.findall(f"{NUMBER}|{BORN}|{DAY}|{MARK}", text_of(path))
        for path in files
    }
    return {name: set(marks) for name, marks in found.items() if marks}


def text_of(path):
    content = path.read_bytes()
    if content.startswith(b"PAR1"):
        return json.dumps(pq.read_table(path).to_pylist(), default=str)
    return (gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content).decode("latin-1")


def exporting(resources):
    """Makes the mock answer `$export`, with an empty list of deletions."""

    def fault(call, forward):
        base = f"http://{call.headers['Host']}/fhir"
        if call.path.endswith("$export"):
            return Answer(202, headers={"Content-Location": f"{base}/status"})
        if call.path.endswith("/status"):
            types = sorted({resource["resourceType"] for resource in resources})
            output = [{"type": type, "url": f"{base}/files/{type}"} for type in types]
            manifest = {"transactionTime": "2024-01-01T00:00:00Z", "output": output, "deleted": []}
            return Answer(200).with_json(manifest | {"requiresAccessToken": False, "error": []})
        type = call.path.rpartition("/")[2]
        lines = (json.dumps(resource) + "\n" for resource in resources if resource["resourceType"] == type)
        return Answer(200, "".join(lines).encode())

    return fault


@pytest.fixture
def night(tmp_path):
    """Runs a study on the source that a test names, with some lines under `[mapping.patients]`."""
    (tmp_path / "opt-outs.csv").write_text(f"patient_number\n{NUMBER}\n")
    (tmp_path / "members.csv").write_text("\n".join(f"Patient/p{n}" for n in range(12)))
    (tmp_path / "everyone.csv").write_text("\n".join([*(f"Patient/p{n}" for n in range(12)), NUMBER]))
    addresses = {}

    def run(study, source, lists="", resources=None):
        resources, connection = resources or hospital(), "requests_per_second = 100000"
        if source == "files":
            addresses[source] = fhir.write(tmp_path / "export", resources)
        elif source == "server" and source not in addresses:
            addresses[source] = running.enter_context(serving(resources)).url
        elif source == "export":
            connection += "\nexport_changes = true"
            if source not in addresses:
                server = running.enter_context(serving([], faults=[exporting(resources)]))
                addresses[source] = f"{server.url}/$export"
        (site := tmp_path / "site.toml").write_text(
            f'{STUDIES[study]}\n[connection]\n{connection}\n[mapping.patients]\nnumber_system = "urn:mrn"\n{lists}'
        )
        return fhir_cohort.run(addresses[source], tmp_path / "out", study=site, progress=False)

    with ExitStack() as running:
        yield run


LEAVE_OUT, ONLY = 'leave_out = "opt-outs.csv"', 'only = "members.csv"'


@pytest.mark.dagster
@pytest.mark.parametrize(
    ("study", "source", "lists"),
    [
        ("diagnosis", "files", LEAVE_OUT),
        ("diagnosis", "server", LEAVE_OUT),
        ("diagnosis", "export", LEAVE_OUT),
        ("prediction", "files", LEAVE_OUT),
        ("prediction", "server", LEAVE_OUT),
        ("early warning", "files", LEAVE_OUT),
        ("diagnosis", "server", ONLY),
        ("prediction", "export", ONLY),
        ("prediction", "server", f'{LEAVE_OUT}\nonly = "everyone.csv"'),
    ],
)
def test_nothing_stays_of_a_patient_who_opts_out(night, tmp_path, study, source, lists):
    night(study, source)
    assert set().union(*traces(tmp_path / "out").values()) == {NUMBER, BORN, DAY, MARK}
    for _ in range(2):
        night(study, source, lists)
        assert traces(tmp_path / "out") == {}
    decisions = pq.read_table(tmp_path / "out" / "latest" / "decisions.parquet").to_pylist()
    verdicts = [row["excluded_at"] for row in decisions if row["patient_id"] == "out"]
    assert verdicts == ([] if lists == ONLY else ["left_out"])


@pytest.mark.dagster
def test_nothing_is_kept_on_the_first_night_of_a_listed_patient_who_is_no_candidate(night, tmp_path):
    resources = hospital()
    diagnosis = next(resource for resource in resources if resource["id"] == f"{MARK}-diagnosis")
    diagnosis["verificationStatus"] = fhir.concept("refuted")
    night("diagnosis", "server", LEAVE_OUT, resources)
    assert traces(tmp_path / "out") == {}


@pytest.mark.dagster
def test_a_run_that_is_held_back_keeps_nothing_either(night, tmp_path):
    night("diagnosis", "files")
    with pytest.raises(fhir_cohort.CohortError, match="held back"):
        night("diagnosis", "files", LEAVE_OUT, hospital(4))
    assert {name.partition("/")[0] for name in traces(tmp_path / "out")} == {"latest"}


@pytest.mark.dagster
def test_nothing_stays_after_a_run_that_stops_before_its_last_read(night, tmp_path):
    no_onsets = [each | {"onsetDateTime": None} if "onsetDateTime" in each else each for each in hospital()]
    with pytest.raises(fhir_cohort.CohortError, match="allow_missing_onset"):
        night("diagnosis", "files", LEAVE_OUT, no_onsets)
    assert traces(tmp_path / "out") == {}
