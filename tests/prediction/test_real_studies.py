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


def resources_in(folder):
    for path in sorted(folder.glob("*.gz")):
        yield from map(json.loads, gzip.decompress(path.read_bytes()).splitlines())


def owner(resource):
    return resource.get("subject", {}).get("reference", resource["id"]).rpartition("/")[2]


def first_code(resource):
    concept = resource.get("medicationCodeableConcept") or resource.get("code")
    return concept and concept["coding"][0]["code"]


def with_results_as_contacts(expected, folder):
    """The rule for contact: a sample, dose or procedure among the study's events is one, as an Encounter is.

    The expected rows were censored at the last Encounter. Nobody among them has the outcome, or dies, before the later
    contact, so only the time of their censoring moves. It does for 12 of the 41 patients, and two reach the horizon.
    """
    events = ("Heparin", "51265", "85354-9", "02HV33Z", "3897", "3893")
    seen = pd.DataFrame(
        {
            "patient_id": owner(resource),
            "time": resource.get("effectiveDateTime") or resource["performedDateTime"],
        }
        for resource in resources_in(folder)
        if first_code(resource) in events and resource["resourceType"] != "Condition"
    )
    instants = [pd.Timestamp(time, tz="America/New_York") for time in seen["time"]]
    last = pd.Series(pd.to_datetime(instants, utc=True)).groupby(seen["patient_id"]).max()
    days = (expected["patient_id"].map(last) - pd.to_datetime(expected["at"], utc=True)) / pd.Timedelta(
        days=1
    )
    moves = (expected["ended_by"] == "censored") & (days > expected["days"] + 1e-6)
    assert (moves.sum(), (moves & (days > 365.25)).sum()) == (12, 2)
    return expected.assign(
        days=expected["days"].mask(moves, days.clip(upper=365.25)),
        ended_by=expected["ended_by"].mask(moves & (days > 365.25), "horizon"),
    )


def expected_rows(reference_data, name):
    """No rule for contact or for days changes a row of the other two studies."""
    expected = pd.read_csv(reference_data / "studies" / f"{name}.expected.csv")
    folder = reference_data / "real-fhir" / "mimic-with-labs"
    return with_results_as_contacts(expected, folder) if name == "platelets" else expected


def assert_expected_rows(run, expected, patients=None):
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
    assert_expected_rows(run, expected_rows(reference_data, name))


@pytest.mark.subprocess
def test_derived_events_on_intensive_care_stays_give_their_expected_rows(reference_data, tmp_path):
    icu = reference_data / "icu"
    subprocess.run([sys.executable, icu / "to_fhir.py", tmp_path / "source"], check=True)
    run = factory.run(Settings(tmp_path / "out", str(tmp_path / "source"), str(icu / "paired.toml")))
    assert_expected_rows(run, pd.read_csv(icu / "paired.csv.gz"))
    shutil.rmtree(tmp_path / "source")  # it has over a gigabyte


def test_from_a_real_server(reference_data, hapi, tmp_path):
    """A fifth of the patients, with the results and doses that the studies use, since loading is slow."""
    folder, studies = reference_data / "real-fhir" / "mimic-with-labs", reference_data / "studies"
    patients = sorted(pd.read_csv(studies / "platelets.expected.csv")["patient_id"])[:20]
    used = ("51222", "50885", "50912", "51237", "51265", "85354-9", "Heparin")

    def is_used(resource):
        is_many = resource["resourceType"] in ("Observation", "MedicationAdministration")
        return owner(resource) in patients and (not is_many or first_code(resource) in used)

    url = hapi.hold(list(filter(is_used, resources_in(folder))))
    for name in STUDIES:
        run = factory.run(Settings(tmp_path / name, url, str(studies / f"{name}.toml")))
        assert_expected_rows(run, expected_rows(reference_data, name), patients)
