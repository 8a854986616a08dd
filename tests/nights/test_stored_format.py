"""fixtures/format-1* are runs of synthetic patients in format 1, without their reports. Never write them again."""

import shutil

import pandas as pd
import pytest

import fhir_cohort as library
from assets import factory
from pipeline.run.publish import HeldBack
from pipeline.store.parquet import read_table
from pipeline.tasks.settings import Settings
from tests import fhir
from tests.cli import fhir_cohort
from tests.early_warning import histories
from tests.nights.hospital import patients
from tests.prediction import hospital as every_type

KIDNEY = 'extends = "acute-kidney-injury"\nanalysis = { resamples = 100, local_models = false }\n'
KIDNEY += 'model = { name = "Hours", format = "logistic", classes = ["AKI"], inputs = ["hours"], '
KIDNEY += "coefficients.AKI = { intercept = 1, hours = -0.05 } }\n"
STORED = {
    "format-1": (
        f'extends = "acute-leukaemia"\n{fhir.SMALL_MODEL}',
        [resource for history in patients(18).values() for resource in history],
        "included as ALL",
    ),
    "format-1-early-warning": (
        KIDNEY,
        [
            each
            for n in range(18)
            for each in histories.history(f"p{n}", {1: 1.0, 7: 0.9, 20: 1.1 + n % 2}, end=25)
        ],
        "Creatinine_mg_dL_mean",
    ),
    "format-1-prediction": (every_type.STUDY, every_type.hospital(18), "vendor_risk"),
}
"""By folder: the study file, the source, and something that `explain` says of the patient p1."""


def without(patient, resources):
    return [
        each
        for each in resources
        if patient not in (each["id"], each.get("subject", {}).get("reference", "")[8:])
    ]


@pytest.mark.subprocess
@pytest.mark.parametrize("name", STORED)
def test_a_run_stored_in_format_1_opens_is_explained_and_is_carried_on(name, tmp_path):
    text, resources, explained = STORED[name]
    out = shutil.copytree(fhir.CASES.with_name(name), tmp_path / "out", symlinks=True)
    stored = (out / "latest").resolve()
    before = {path: path.read_bytes() for path in stored.rglob("*.*")}
    assert explained in fhir_cohort("explain", "p1", "--out", out).stdout
    assert "latest" in fhir_cohort("runs", "--out", out).stdout

    (tmp_path / "study.toml").write_text(text)
    source = fhir.write(tmp_path / "source", without("p0", resources))
    latest = factory.run(Settings(out, str(source), str(tmp_path / "study.toml"))).resolve()
    changes = read_table(latest, "changes").query("column != 'age'")  # early warning had the age at admission
    assert set(zip(changes["patient_id"], changes["change"], strict=True)) == {("p0", "left")}
    assert read_table(latest, "losses")["person"].nunique() <= 1

    assert {path: path.read_bytes() for path in stored.rglob("*.*")} == before
    opened = library.open_results(out, stored.name)
    for path in stored.glob("*.parquet"):
        assert opened[path.stem].shape == pd.read_parquet(path).shape
    summary = stored / "summaries" / "all.json"
    assert fhir_cohort("pool", summary, "--out", tmp_path / "pooled").returncode == 0


@pytest.mark.dagster
@pytest.mark.parametrize("name", STORED)
def test_the_first_night_after_the_upgrade_is_held_back_when_data_has_gone(name, tmp_path):
    text, resources, _ = STORED[name]
    out = shutil.copytree(fhir.CASES.with_name(name), tmp_path / "out", symlinks=True)
    (tmp_path / "study.toml").write_text(text)
    lost = {f"Patient/p{number}" for number in range(8)}
    left = [
        each
        for each in resources
        if each["resourceType"] != "Observation" or each["subject"]["reference"] not in lost
    ]
    with pytest.raises(HeldBack, match="Observations"):
        factory.run(Settings(out, str(fhir.write(tmp_path / "source", left)), str(tmp_path / "study.toml")))
