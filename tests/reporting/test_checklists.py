"""The code lists, and that the checklists point only at what a report has."""

import re

from pipeline.analyses import checklists, code_lists
from pipeline.report.blocks import Section
from pipeline.report.layout import write_csv
from tests.fhir import study_with
from tests.prediction.tables import study as outcome_study
from tests.validation.patients import Written, patients, study


def answers(*titles):
    tables = checklists.section([Section(each, ["Text."]) for each in titles], has_model=True).blocks
    return [{number: answer for number, _, answer in table.rows} for table in tables]


def test_every_item_is_there_and_an_empty_report_answers_none():
    for found, items in zip(answers(), (27, 22), strict=True):
        assert {int(number.rstrip("abcdefg")) for number in found} == set(range(1, items + 1))
        assert all(
            each.startswith(("The authors must supply it", "It does not apply")) for each in found.values()
        )


def test_an_item_points_to_a_section_once_the_report_has_it():
    assert answers()[0]["24"].startswith("It does not apply")
    assert answers("Would recalibration help?")[0]["24"] == "“Would recalibration help?”."
    assert "must supply the performance in subgroups" in answers("Would acting on it help?")[0]["23a"]
    assert (
        "must supply"
        not in answers("Would acting on it help?", "Is it the same in every group of patients?")[0]["23a"]
    )


def test_every_place_is_a_heading_of_the_same_report(tmp_path):
    written = Written(tmp_path, patients(), study(subgroups=[], bands={}))
    headings = re.findall(r"<h2>(.*)</h2>", (tmp_path / "report.html").read_text())
    rows = [*written.rows("tripod_ai", "report/checklists"), *written.rows("strobe", "report/checklists")]
    named = {title for row in rows for title in re.findall("“(.*?)”", row[2])}
    assert len(named) > 6 and named <= set(headings) and "Reporting checklists" not in headings
    for copy in ("report", "report-internal"):
        links = re.findall(r'href="([^#"]+)"', (tmp_path / f"{copy}.html").read_text())
        assert {f"{copy}/checklists.html", f"{copy}/table_one.csv", f"{copy}/roc.svg"} <= set(links)
        assert all(link.startswith(f"{copy}/") and (tmp_path / link).exists() for link in links)
    assert "Not examined: fairness between groups (analysis.subgroups)" in written.text()
    assert "Code lists" not in headings and ["13c", "A flow chart", "The authors must supply it."] in rows


def listed(own):
    table = code_lists.table(own)
    return {(what, system): codes for what, _, system, codes in table.file_rows}


def test_the_code_lists_have_a_sites_own_codes():
    found = listed(
        study_with(
            '[mapping.labels.AML]\ncodes = ["http://snomed.info/sct|91861009"]\n'
            '[mapping.analytes.LDH_UI_L]\ncodes = { replace = ["2532-0", "LDH"] }'
        )
    )
    assert found["AML", "http://snomed.info/sct"] == "91861009" and found["AML", "ICD-10 prefix"].startswith(
        "C92.0"
    )
    assert (found["LDH", "LOINC"], found["LDH", "any system"]) == ("2532-0", "LDH")


def test_the_code_lists_have_the_events_that_a_study_uses():
    events = {
        "heparin": {"resource": "MedicationRequest", "atc": ["B01AB"]},
        "failure": {"resource": "Condition", "icd10": ["I50.1"]},
        "unused": {"resource": "Condition", "icd10": ["E11"]},
    }
    inputs = {f"has_{name}": {"event": name, "take": "any"} for name in ("heparin", "failure")}
    found = listed(outcome_study(inputs=inputs, events=events))
    assert (found["Heparin", "ATC prefix"], found["Failure", "ICD-10 prefix"]) == ("B01AB", "I50.1")
    assert not any(what == "Unused" for what, _ in found)


def test_prefixes_that_count_up_are_printed_as_a_range_and_filed_one_by_one():
    events = {"some": {"resource": "Condition", "icd10": ["I60", "I61", "I62", "I64", "I65", "I67.1"]}}
    table = code_lists.table(outcome_study(inputs={"has": {"event": "some", "take": "any"}}, events=events))
    assert [row[3] for rows in (table.rows, table.file_rows) for row in rows if row[0] == "Some"] == [
        "I60–I62, I64, I65, I67.1",
        "I60, I61, I62, I64, I65, I67.1",
    ]


def test_the_code_lists_say_what_is_matched_beside_codes():
    events = {
        "drug": {"resource": "MedicationRequest", "names": ["Eliquis"], "exclude_routes": ["ophthalmic"]},
        "stroke": {"resource": "Condition", "codes": ["http://snomed.info/sct|422504002"], "main": True},
        "coded": {"resource": "Condition", "icd10": ["I50"], "whole_systems": True},
        "urgent": {"resource": "Encounter", "urgency": ["urgent"]},
    }
    inputs = {f"has_{name}": {"event": name, "take": "any"} for name in events}
    table = code_lists.table(outcome_study(inputs=inputs, events=events))
    assert [
        [what, system, codes] for what, _, system, codes in table.file_rows if what.lower() in events
    ] == [
        ["Drug", "By name", "eliquis"],
        ["Drug", "Not by the route", "ophthalmic"],
        ["Stroke", "http://snomed.info/sct", "422504002"],
        ["Stroke", "Its rank", "only a stay's main diagnosis"],
        ["Coded", "ICD-10", "any code"],
        ["Urgent", "", "urgent"],
    ]


def test_a_long_list_is_counted_on_the_page_and_whole_in_its_file(tmp_path):
    codes = [str(number) for number in range(100_000, 120_000)]
    events = {
        "many": {"resource": "Condition", "codes": [f"http://snomed.info/sct|{code}" for code in codes]}
    }
    table = code_lists.table(outcome_study(inputs={"has": {"event": "many", "take": "any"}}, events=events))
    (cell,) = (row[3] for row in table.rows if row[0] == "Many")
    assert cell.startswith("20,000 codes") and len(cell) < 200
    write_csv(tmp_path / "codes.csv", table, {})
    assert re.findall(r"\b1[01]\d{4}\b", (tmp_path / "codes.csv").read_text()) == codes
