"""Three studies on the MIMIC-IV demo, against the rows on which two other implementations agree."""

import gzip
import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from assets import factory
from pipeline.store.parquet import read_table
from pipeline.tasks.settings import Settings

STUDIES = ("readmission", "meld", "platelets")


def assert_expected_rows(run, expected_file, patients=None):
    expected = pd.read_csv(expected_file)
    expected = expected[expected["patient_id"].isin(patients or expected["patient_id"])]
    expected = expected.assign(at=pd.to_datetime(expected["at"], utc=True).dt.as_unit("us"))
    found = read_table(run, "samples")
    if "score" in expected:
        found = found.merge(read_table(run, "predictions")[["patient_id", "at", "score"]])
    found, expected = (
        each.sort_values(["patient_id", "at"], ignore_index=True) for each in (found, expected)
    )
    assert len(expected)
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False, atol=1e-6, rtol=0)


@pytest.mark.parametrize("name", STUDIES)
@pytest.mark.dagster
def test_a_study_gives_its_expected_rows(reference_data, tmp_path, name):
    source, studies = reference_data / "real-fhir" / "mimic-with-labs", reference_data / "studies"
    run = factory.run(Settings(tmp_path, str(source), str(studies / f"{name}.toml")))
    assert_expected_rows(run, studies / f"{name}.expected.csv")


@pytest.mark.subprocess
def test_derived_events_on_intensive_care_stays_give_their_expected_rows(reference_data, tmp_path):
    icu = reference_data / "icu"
    subprocess.run([sys.executable, icu / "to_fhir.py", tmp_path / "source"], check=True)
    run = factory.run(Settings(tmp_path / "out", str(tmp_path / "source"), str(icu / "paired.toml")))
    assert_expected_rows(run, icu / "paired.csv.gz")
    shutil.rmtree(tmp_path / "source")  # it has over a gigabyte


def test_from_a_real_server(reference_data, hapi, tmp_path):
    """A fifth of the patients, with the results and doses that the studies use, since loading is slow."""
    folder, studies = reference_data / "real-fhir" / "mimic-with-labs", reference_data / "studies"
    lines = (
        line
        for path in sorted(folder.glob("*.gz"))
        for line in gzip.decompress(path.read_bytes()).splitlines()
    )
    everything = list(map(json.loads, lines))
    patients = sorted(pd.read_csv(studies / "platelets.expected.csv")["patient_id"])[:20]
    used = ("51222", "50885", "50912", "51237", "51265", "85354-9", "Heparin")

    def is_used(resource):
        concept = resource.get("medicationCodeableConcept") or resource.get("code")
        is_many = resource["resourceType"] in ("Observation", "MedicationAdministration")
        owner = resource.get("subject", {}).get("reference", resource["id"]).rpartition("/")[2]
        return owner in patients and (not is_many or concept["coding"][0]["code"] in used)

    url = hapi.hold(list(filter(is_used, everything)))
    for name in STUDIES:
        run = factory.run(Settings(tmp_path / name, url, str(studies / f"{name}.toml")))
        assert_expected_rows(run, studies / f"{name}.expected.csv", patients)
