"""Not knowing an outcome is not the same as not having it."""

import gzip
import json
from collections import defaultdict

import pytest

from assets.cli.closing import show_verdicts
from pipeline.errors import CohortError
from pipeline.study.load import parse_study
from tests import fhir
from tests.early_warning.histories import history, run, stay, time, verdicts

ONCE = {"step_hours": 24, "max_steps": 1, "horizon_hours": 8760}
SEPSIS = {"type": "icd", "name": "sepsis", "codes": ["A40", "A41"]}
ICD_9, ICD_10 = "http://hl7.org/fhir/sid/icd-9-cm", "http://hl7.org/fhir/sid/icd-10"


def coded(id, code, system):
    return {
        "resourceType": "Condition",
        "id": f"{id}-{code}",
        "subject": fhir.ref("Patient", id),
        "encounter": fhir.ref("Encounter", id),
        "code": fhir.concept(code, system),
    }


@pytest.mark.parametrize(("icd9", "older"), [([], ["outcome_known"] * 2), (["038"], ["1", "0"])])
def test_a_stay_that_is_not_coded_in_the_outcomes_system_is_no_control(tmp_path, icd9, older):
    codes = {"a": ("A41.9", ICD_10), "b": ("I10", ICD_10), "c": ("038.9", ICD_9), "d": ("401.9", ICD_9)}
    resources = [each for id in "abcde" for each in history(id)] + [
        coded(id, *each) for id, each in codes.items()
    ]
    tables = run(tmp_path, resources, definition=ONCE | {"outcome": SEPSIS | {"icd9": icd9}})
    assert list(verdicts(tables).values()) == ["1", "0", *older, "outcome_known"]


def test_the_stays_of_mimic_that_are_coded_in_icd_9_are_unknown(tmp_path, reference_data):
    folder, systems = reference_data / "real-fhir" / "mimic-with-labs", defaultdict(set)
    for path in folder.glob("MimicCondition.*"):
        for each in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
            systems[each["encounter"]["reference"].split("/")[1]].add(
                each["code"]["coding"][0]["system"][-5:]
            )
    base = "http://mimic.mit.edu/fhir/mimic"
    mapping = {
        "time_zone": "America/New_York",
        "stays": {"inpatient_identifier_systems": [f"{base}/identifier/encounter-hosp"]},
        "conditions": {"icd10_systems": [f"{base}/CodeSystem/mimic-diagnosis-icd10"]},
        "labs": {"latest_admissions": 0},
    }
    steps = run(tmp_path, str(folder), definition=ONCE | {"outcome": SEPSIS}, mapping=mapping)["samples"]
    assert len(steps) > 90 and steps["outcome"].any()
    assert {frozenset(systems[each]) for each in steps["encounter_id"]} == {frozenset(["icd10"])}


def test_a_patient_who_is_readmitted_and_dies_on_the_day_of_discharge_dies_once(tmp_path):
    resources = [*history("p", start=-50, end=4, deceasedDateTime=time(22)), stay("again", 8, 22, of="p")]
    tables = run(tmp_path, resources, definition={"step_hours": 6, "outcome": {"type": "death"}})
    assert tables["samples"].groupby("encounter_id")["outcome"].any().to_dict() == {"p": False, "again": True}


def test_deaths_after_discharge_are_reported_apart_and_few_events_get_a_caution(tmp_path, capsys):
    deaths = [90] * 3 + [500] * 9 + [5000] * 2 + [None] * 10
    resources = [
        each
        for n, hour in enumerate(deaths)
        for each in history(f"p{n}", {1: 1 + n / 50}, **({"deceasedDateTime": time(hour)} if hour else {}))
    ]
    definition = ONCE | {"horizon_hours": 2160, "outcome": {"type": "death"}}
    tables = run(tmp_path, resources, whole=True, definition=definition)
    assert tables["samples"]["outcome"].sum() == 3
    show_verdicts(
        tmp_path / "out" / "files", parse_study({"extends": "acute-kidney-injury", "definition": definition})
    )
    said = capsys.readouterr().out
    assert "After 9 of the stays the patient died later" in said and "Too few stays to judge" in said


def test_no_setting_of_the_analysis_is_ignored():
    with pytest.raises(CohortError, match=r"analysis\.expected_auroc does not apply"):
        parse_study({"extends": "acute-kidney-injury", "analysis": {"expected_auroc": 0.8}})
    with pytest.raises(CohortError, match=r"analysis\.shareable names 'ward'"):
        parse_study({"extends": "acute-kidney-injury", "analysis": {"shareable": ["ward"]}})
