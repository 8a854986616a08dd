"""`init`, `doctor` and `run` give LACE on a synthetic hospital's own codes, with one edit."""

import re

import pandas as pd
import pytest

from pipeline.study.load import load_study, parse_study
from pipeline.study.template import site_file
from pipeline.tasks.doctor.examine import examine
from pipeline.tasks.doctor.findings import site_lines
from tests.compute import cohort_of
from tests.early_warning.histories import stay
from tests.fhir import concept, patient, write
from tests.records.test_stays import named
from tests.records.test_stays_vendors import AUFNAHMEANLASS, contacts_of, epic, german_levels, plain, written

CONTACTS = list(contacts_of(1))


def german_sources(contact):
    """With the Aufnahmeanlass, and no Aufnahmegrund."""
    return [
        {key: value for key, value in part.items() if key != "extension"} for part in german_levels(contact)
    ]


def local(contact):
    """One class for everything, a type with no name that tells the stays, and local codes with names."""
    hospitalization = {
        "admitSource": named(
            "urn:from", *(("7", "Emergency Room") if contact.kind == "emergency" else ("1", "Home"))
        ),
        "dischargeDisposition": named(
            "urn:to", *(("9", "Death") if contact.died else ("1", "Discharged to home"))
        ),
    }
    types = {"clinic": [concept("c", "urn:type")], "visit": [named("urn:type", "e", "Emergency")]}.get(
        contact.kind, [concept("s", "urn:type")]
    )
    priority = named("urn:priority", "3", "Scheduled") if contact.kind == "planned" else None
    return [contact.encounter(kind="H", type=types, priority=priority, hospitalization=hospitalization)]


@pytest.fixture(scope="module")
def expected():
    study = parse_study({"extends": "lace", "mapping": {"deaths": "in_hospital"}})
    return cohort_of(study, written(CONTACTS, plain))["samples"].drop(columns="emergency_hours")


@pytest.mark.parametrize("form", [epic, german_levels, german_sources, local])
def test_the_pasted_lines_and_one_edit_give_lace(tmp_path, expected, form):
    resources, site = written(CONTACTS, form), tmp_path / "site.toml"
    site.write_text(site_file("lace"))
    lines = site_lines(examine(str(write(tmp_path / "in", resources)), load_study(site)).suggestions)
    assert "other_admissions" not in lines
    site.write_text(site.read_text() + re.sub(r"# (\[mapping\]|deaths)", r"\1", lines))
    pd.testing.assert_frame_equal(
        cohort_of(load_study(site), resources)["samples"][expected.columns], expected
    )


def examined(folder, encounters, stays=None):
    study = parse_study({"extends": "lace", "mapping": {"deaths": "all", "stays": stays or {}}})
    findings = examine(str(write(folder, [patient(), *encounters])), study)
    return " ".join(findings.problems), site_lines(findings.suggestions)


def test_a_class_of_mostly_short_visits_is_noticed(tmp_path):
    kind = {"class": {"code": "K", "display": "Inpatient"}}
    encounters = [stay(f"e{n}", 200 * n, 200 * n + (96 if n < 4 else 3), "p", **kind) for n in range(12)]
    _, lines = examined(tmp_path, encounters)
    assert '# "K",' in lines and "67% last under a day" in lines
    problems, _ = examined(tmp_path, encounters, {"inpatient_classes": ["K"]})
    assert "The class K is read as inpatient, but 67% of its Encounters last under a day" in problems


def test_the_rest_is_never_called_planned_without_the_site(tmp_path):
    """A hospital that gives every admission the same Aufnahmeanlass does not tell them apart by it."""
    referred = {"hospitalization": {"admitSource": concept("E", AUFNAHMEANLASS)}}
    problems, lines = examined(
        tmp_path, [stay(f"e{n}", 200 * n, 200 * n + 50, "p", **referred) for n in range(5)]
    )
    assert "No Encounter tells whether an admission was urgent or planned" in problems
    assert '# other_admissions = "planned"' in lines and AUFNAHMEANLASS not in lines


def test_a_name_that_says_more_is_left_to_the_site(tmp_path):
    went = {"hospitalization": {"dischargeDisposition": named("urn:to", "8", "Not expired")}}
    assert '# "urn:to|8" = "died"' in examined(tmp_path, [stay("e", of="p", **went)])[1]
