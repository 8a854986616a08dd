"""What the compose file and the image promise, as far as that shows without Docker."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import dagster as dg
import pytest
import yaml

from assets.instance import fail_interrupted_runs
from tests.cli import fhir_cohort

ROOT = Path(__file__).parents[1]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
ONE_SHOT = {"loader", "probe"}


def test_a_hospital_gets_no_test_server():
    always = {name for name, each in SERVICES.items() if "profiles" not in each}
    assert always == {"postgres", "code", "webserver", "daemon"}
    assert all(set(SERVICES[name].get("depends_on", ())) <= always for name in always)


@pytest.mark.parametrize("name", SERVICES)
def test_each_service_is_confined_pinned_and_checked(name):
    service = SERVICES[name]
    user = re.findall(r"^USER (\S+)", DOCKERFILE, re.MULTILINE)[-1] if "build" in service else service["user"]
    assert user not in ("0", "root") and service["cap_drop"] == ["ALL"]
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
    assert "build" in service or re.search(r":v?\d", service["image"])
    assert ("healthcheck" in service) == (name not in ONE_SHOT)


def test_secrets_are_only_passed_through_and_only_to_the_code():
    secret = re.compile("TOKEN|PASSWORD|SECRET|PRIVATE_KEY|WEBHOOK")
    found = {
        (name, value)
        for name, service in SERVICES.items()
        for variable, value in service.get("environment", {}).items()
        if secret.search(variable)
    }
    assert found == {("code", None)}
    assert SERVICES["postgres"]["network_mode"] == "none"


def test_every_credential_that_the_client_reads_is_passed_through():
    sources = "".join(path.read_text() for path in (ROOT / "pipeline/fhir/http").glob("*.py"))
    read = {f"FHIR_COHORT_{name}" for name in re.findall(r"secret\([\"'](\w+)", sources)}
    assert len(read) > 5 and read <= set(SERVICES["code"]["environment"])


def test_the_images_dagster_has_postgresql_one_run_and_no_telemetry():
    parts = re.search(r"cat (.*) > /opt/dagster/dagster.yaml", DOCKERFILE)[1].replace("/src/", "").split()
    settings = yaml.safe_load("".join((ROOT / part).read_text() for part in parts))
    assert settings["telemetry"] == {"enabled": False}
    assert settings["concurrency"]["runs"]["max_concurrent_runs"] == 1
    assert settings["storage"]["postgres"]["postgres_url"]["env"] in SERVICES["daemon"]["environment"]


@pytest.mark.subprocess
def test_the_loaders_command_is_understood():
    assert fhir_cohort(*SERVICES["loader"]["command"][1:], "--help").returncode == 0


@pytest.mark.subprocess
@pytest.mark.parametrize("name", ["webserver", "daemon"])
def test_dagsters_own_commands_understand_their_options(name):
    program, *options = SERVICES[name]["command"]
    command = [Path(sys.executable).with_name(program), *options, "--help"]
    assert subprocess.run(command, capture_output=True, timeout=120).returncode == 0


@pytest.mark.subprocess
def test_the_code_server_does_not_start_without_a_source():
    environment = {name: each for name, each in os.environ.items() if not name.startswith("FHIR_COHORT_")}
    command = [sys.executable, "-m", "assets.container"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr.startswith("Set FHIR_COHORT_SOURCE")) == (1, True)


def test_a_run_that_died_with_its_container_frees_the_queue():
    status = dg.DagsterRunStatus
    with dg.instance_for_test() as instance:
        for each in (status.STARTED, status.SUCCESS):
            instance.add_run(dg.DagsterRun("night", each.name, status=each))
        fail_interrupted_runs(instance)
        assert {run.run_id: run.status for run in instance.get_runs()} == {
            "STARTED": status.FAILURE,
            "SUCCESS": status.SUCCESS,
        }


def test_the_image_is_given_every_package_and_can_run_onnx_models():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {f"!{each}" for each in packages} <= set((ROOT / ".dockerignore").read_text().split())
    extras = re.search(r'pip install .*"/src\[(.*)\]"', DOCKERFILE)[1].split(",")
    installed = [each for extra in extras for each in project["project"]["optional-dependencies"][extra]]
    assert {"onnx", "onnxruntime", "dagster-postgres"} <= {re.split("[~>=]", each)[0] for each in installed}
