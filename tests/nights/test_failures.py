"""What goes wrong is said in a few words, publishes nothing, and gives no patient or secret away."""

import json
import os
import socket
import subprocess
import sys

import pytest

from pipeline.errors import CohortError
from tests import fhir
from tests.cli import fhir_cohort
from tests.hapi import faults
from tests.nights.hospital import patients


def assert_fails(hospital, words, *arguments, env=None):
    done = fhir_cohort(*hospital.arguments(), *arguments, env=env)
    message = [line for line in done.stderr.splitlines() if not line.endswith("...")]
    assert done.returncode == 1 and len(message) <= 3, done.stderr
    assert all(each in done.stderr for each in words), done.stderr
    assert not (hospital.out / "latest").exists()


@pytest.mark.subprocess
def test_a_wrong_url(hospital):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert_fails(
            hospital, ["127.0.0.1", "Check"], "--source", f"http://127.0.0.1:{unused.getsockname()[1]}/fhir"
        )


def test_a_refused_login(hospital, proxy):
    assert_fails(
        hospital,
        ["login was refused", "FHIR_COHORT_"],
        "--source",
        proxy(faults.status(401)).url,
        env={"FHIR_COHORT_TOKEN": "x"},
    )


@pytest.mark.subprocess
def test_a_missing_model(hospital):
    assert_fails(hospital, ["absent.rds", "--model"], "--study", "acute-leukaemia", "--model", "absent.rds")


@pytest.mark.subprocess
def test_a_truncated_file(hospital, tmp_path):
    lines = "".join(json.dumps(each) + "\n" for each in fhir.history("p"))
    (tmp_path / "cut.ndjson").write_text(lines[:-30])
    assert_fails(hospital, ["cut.ndjson", "line 12"], "--source", tmp_path / "cut.ndjson")


@pytest.mark.subprocess
def test_a_source_with_no_candidate(hospital):
    hospital.people = {"p": fhir.history("p", icd="I10")}
    assert_fails(hospital, ["no candidate", "doctor"])


@pytest.mark.subprocess
def test_wrong_use():
    wrong = ["run"], ["ui"], ["demo", "--nonsense"], ["ui", "--demo", "--model", "ours.onnx"]
    assert [fhir_cohort(*arguments).returncode for arguments in wrong] == [2] * len(wrong)


@pytest.mark.dagster
def test_an_unexpected_error_keeps_its_text_private(hospital, monkeypatch):
    monkeypatch.setattr("pipeline.run.cohort.find_stays", lambda *arguments: {}["PLANTED"])
    with pytest.raises(CohortError, match="unexpected KeyError") as failure:
        hospital.run()
    private = hospital.out / "work" / "failure.txt"
    assert "PLANTED" not in str(failure.value) and str(private) in str(failure.value)
    assert "PLANTED" in private.read_text() and private.stat().st_mode & 0o077 == 0


def test_nothing_planted_reaches_the_console_dagster_the_manifest_or_an_alert(
    hospital, hapi, proxy, webhook, tmp_path
):
    hospital.people = patients(8, "PLANTEDid")
    for resources in hospital.people.values():
        resources[0] |= {
            "name": [{"family": "PLANTEDname"}],
            "identifier": [{"system": "urn:mrn", "value": "PLANTEDnumber"}],
        }
        resources[-1]["valueQuantity"]["value"] = 731.9753
    settings, home = hospital.export(), tmp_path / "dagster"
    hapi.hold([each for own in hospital.people.values() for each in own])
    server = proxy(faults.require_login(lambda header: header == "Bearer PLANTEDsecret"))
    home.mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    variables = {
        "SOURCE": server.url,
        "OUT": str(hospital.out),
        "STUDY": settings.study,
        "TOKEN": "PLANTEDsecret",
    }
    env = {f"FHIR_COHORT_{name}": value for name, value in variables.items()} | {"DAGSTER_HOME": str(home)}
    in_dagster = [
        sys.executable,
        "-m",
        "dagster",
        "asset",
        "materialize",
        "-m",
        "assets.definitions",
        "--select",
        "*",
    ]

    def night():
        runs = [
            subprocess.run(in_dagster, env=os.environ | env, capture_output=True, text=True),
            fhir_cohort("run", "--full", env=env),
        ]
        console.extend(each.stdout + each.stderr for each in runs)
        return [each.returncode for each in runs]

    console = []
    assert night() == [0, 0]
    server.faults.insert(0, faults.when(lambda call: "Observation" in call.path, faults.status(404)))
    assert night() == [1, 1]
    assert "PLANTEDid" in (hospital.out / "work" / "failure.txt").read_text()
    hospital.people["PLANTEDid0"][0]["birthDate"] = "PLANTEDvalue"
    env["FHIR_COHORT_SOURCE"] = hospital.export().source
    assert night() == [1, 1]

    shared = [
        *home.rglob("*"),
        *hospital.out.glob("runs/*/manifest.json"),
        *hospital.out.glob("runs/*/report.html"),
    ]
    shared += [*hospital.out.glob("runs/*/report/*"), *hospital.out.glob("runs/*/summaries/*")]
    texts = [*console, str(webhook.received), *(str(path.read_bytes()) for path in shared if path.is_file())]
    assert len(webhook.received) == 2 and any("STEP_FAILURE" in text for text in texts[len(console) :])
    assert not [text for text in texts if "PLANTED" in text or "731.9753" in text]
    assert not [
        path for path in hospital.out.rglob("*") if path.is_file() and b"PLANTEDsecret" in path.read_bytes()
    ]
