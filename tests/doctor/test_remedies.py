"""A source is spoilt, `doctor` names the cause, and doing as it says leads on."""

import tomllib

import pytest

from pipeline.errors import CohortError
from pipeline.study.load import load_study, parse_study
from pipeline.tasks.doctor.examine import examine
from pipeline.tasks.doctor.findings import site_lines
from tests import fhir
from tests.bundled import patients, test_lace, test_meld_na, test_news2
from tests.doctor.hospital import LAB
from tests.early_warning import histories
from tests.hapi.faults import status, when

RESULTS = "The commonest results that the study does not read"
DIAGNOSES = "The commonest diagnoses that the study does not read"
CREATININE = "Creatinine_mg_dL"


@pytest.fixture
def doctor(tmp_path):
    """The problems as one text, the tables by title, and the lines to paste."""

    def examined(resources, base="acute-kidney-injury", site=""):
        study = parse_study(tomllib.loads(f'extends = "{base}"\n{site}'))
        findings = examine(str(fhir.write(tmp_path, resources)), study)
        problems, tables = "\n".join(findings.problems), {each.title: each.rows for each in findings.listings}
        assert "doctor" not in problems and "planted" not in str(findings)
        return problems, tables, site_lines(findings.suggestions)

    return examined


def recoded(resource, code, name=None, system=LAB):
    return resource | {"code": {"coding": [{"system": system, "code": code, "display": name}], "text": None}}


def ward(change):
    """Forty-five stays, a week apart, each with one creatinine that `change` may replace or drop."""
    for number in range(45):
        id, start = f"planted-{number}", 168 * number
        result = histories.creatinine(id, start + 1, 1.0)
        yield from filter(None, [*histories.history(id, {}, start, start + 100), change(number, result)])


def test_an_analyte_that_few_stays_have_is_not_put_down_to_a_code(doctor):
    resources = list(ward(lambda number, result: number in (3, 11) and result))
    problems, tables, _ = doctor(resources)
    assert f"Only 4% of the 45 admissions have a usable result for {CREATININE} at all." in problems
    assert "no code is missing" in problems and "stopped coming" not in problems and RESULTS not in tables
    assert tables["How many of the 45 admissions have a usable result"][0] == [CREATININE, "4%", "0%"]
    assert "A run would stop" in problems
    assert "A run would stop" not in doctor(resources, site="mapping.labs.latest_admissions = 0")[0]


def test_a_new_code_with_no_name_is_found_among_the_latest_patients(doctor, monkeypatch):
    monkeypatch.setattr("pipeline.tasks.doctor.sample._FROM_FILES", 20)
    resources = list(ward(lambda number, result: recoded(result, "X77") if number >= 25 else result))
    problems, tables, _ = doctor(resources)
    assert f"{CREATININE} has stopped coming: 100% of the earlier admissions" in problems
    ((code, _, count, _, _, fits),) = tables[RESULTS]
    assert (code, count) == (f"{LAB}|X77", "20") and CREATININE in fits
    assert doctor(resources, site=f'[mapping.analytes.{CREATININE}]\ncodes = ["{code}"]')[0] == ""


def test_results_at_the_wrong_time_are_not_put_down_to_a_code(doctor):
    problems, _, _ = doctor(ward(lambda _, result: result | {"effectiveDateTime": "2001-01-01T00:00:00Z"}))
    assert "outside the time that the study looks at" in problems and "no code is missing" not in problems


def test_results_with_no_unit_get_a_line_that_mends_them(doctor):
    resources = list(ward(lambda _, result: result | {"valueQuantity": {"value": 1.0}}))
    problems, _, lines = doctor(resources)
    assert problems.count('as in "" = FACTOR') == 2 and "its units or values cannot be used" in problems
    decided = lines.replace("\n# ", "\n").removeprefix("# ").replace("FACTOR", "1")
    assert doctor(resources, site=decided)[0] == ""


def test_the_commonest_diagnoses_are_listed_where_the_studys_are_absent(doctor):
    codes = {"planted-a": "I10", "planted-b": "J18.9", "planted-c": "I10"}
    resources = [each for id, code in codes.items() for each in fhir.history(id, code)]
    problems, tables, _ = doctor(resources, "acute-leukaemia")
    assert tables[DIAGNOSES] == [[f"{fhir.ICD}|I10", "", "2"], [f"{fhir.ICD}|J18.9", "", "1"]]
    assert DIAGNOSES in problems and "see the output above" in problems
    assert (
        doctor(resources, "acute-leukaemia", f'mapping.labels.ALL.codes = ["{tables[DIAGNOSES][0][0]}"]')[0]
        == ""
    )


def test_a_diagnosis_in_free_text_is_not_shown(doctor):
    resources = [
        each | {"code": {"text": "planted"}} if "onsetDateTime" in each else each
        for each in fhir.history("a")
    ]
    assert "must be coded in the source" in doctor(resources, "acute-leukaemia")[0]


def test_an_early_warning_of_a_diagnosis_lists_them_too(doctor):
    outcome = '[definition.outcome]\ntype = "icd"\nname = "sepsis"\ncodes = ["A41"]'
    resources = [*histories.history("a"), fhir.condition("c", "a", "I10", "a")]
    problems, tables, _ = doctor(resources, site=outcome)
    assert tables[DIAGNOSES][0][0] == f"{fhir.ICD}|I10" and "[mapping.labels." in problems


def examples(module):
    return patients.hospital(patients.numbered(module.SCORES, module.history))


def test_a_prediction_study_gets_its_local_codes_in_one_pass(doctor):
    def local(resource):
        if resource["resourceType"] == "Procedure":
            return recoded(resource, "8-853", "Hämofiltration", "urn:ops")
        if resource["resourceType"] == "Condition":
            return recoded(resource, "19943007", "Cirrhosis of liver", "http://snomed.info/sct")
        return recoded(resource, "NA", "Natrium") if "2951-2" in str(resource) else resource

    resources = list(map(local, examples(test_meld_na)))
    problems, tables, lines = doctor(resources, "meld-na")
    assert tables[RESULTS][0][:2] == [f"{LAB}|NA", "Natrium"] and "which deaths" in problems
    assert tables["The commonest codes of Procedures"][0][:3] == ["codes", "urn:ops|8-853", "Hämofiltration"]
    decided = "\n".join(line.strip().removeprefix("# ") for line in lines.splitlines())
    decided += '\n[mapping.events.dialysis]\ncodes = ["urn:ops|8-853"]'
    for name in ("liver_transplant", "liver_recipient", "long_term_dialysis"):
        decided += f"\n[mapping.events.{name}]\nabsent = true"
    problems, tables, _ = doctor(
        resources, "meld-na", decided.replace("[mapping]", "[mapping]\ncomplete_until = 2030-01-01")
    )
    assert problems == "" and not any("commonest" in title for title in tables)


def test_an_unanswered_question_does_not_make_every_event_look_absent(doctor):
    problems, tables, _ = doctor(examples(test_lace), "lace")
    assert "which deaths" in problems and "A trial run" in tables
    assert sum("commonest" in title for title in tables) <= 2


def test_lines_with_nothing_switched_on_can_be_pasted_twice(doctor):
    _, _, lines = doctor(examples(test_meld_na), "meld-na")
    assert "deaths" in lines and tomllib.loads(f"{lines}\n{lines}") == {}


def test_its_own_failure_does_not_point_to_it(mock):
    server = mock(fhir.history("a"), faults=[when(lambda call: "Patient" in call.path, status(418))])
    with pytest.raises(CohortError, match="answered 418") as raised:
        examine(server.url, load_study())
    assert "doctor" not in str(raised.value)


def test_a_new_code_is_found_on_a_server(mock):
    resources = list(ward(lambda number, result: recoded(result, "X77") if number >= 25 else result))
    study = parse_study({"extends": "acute-kidney-injury", "connection": {"requests_per_second": 100_000}})
    findings = examine(mock(resources).url, study)
    assert "has stopped coming" in findings.problems[0] and "planted" not in str(findings)
    assert next(each for each in findings.listings if each.title == RESULTS).rows[0][0] == f"{LAB}|X77"


def test_a_unit_is_mapped_by_a_code_that_is_listed(doctor):
    unit = histories.stay("icu", 20, 30, "p0", serviceType=fhir.concept("U7", "urn:units"))
    resources = [*examples(test_news2), unit]
    problems, tables, _ = doctor(resources, "news2")
    assert "No Encounter in the sample is known to be in intensive care" in problems
    assert ["serviceType", '"urn:units|U7"'] in [row[:2] for row in tables["What the Encounters' codes say"]]
    site = '[mapping.stays.service]\n"urn:units|U7" = "intensive_care"'
    assert "intensive" not in doctor(resources, "news2", site)[0]


def test_encounters_can_be_selected_by_another_key_than_the_studys(doctor):
    unit = histories.stay("icu", 20, 30, "p0", identifier=[{"system": "urn:icu", "value": "planted"}])
    resources, event = [*examples(test_news2), unit], "[mapping.events.intensive_care]\n"
    problems, tables, _ = doctor(resources, "news2", event + 'service_types = ["U7"]')
    assert "has the codes of intensive_care" in problems and "{ replace = [] }" in problems
    assert ["identifier_systems", "urn:icu"] in [
        row[:2] for row in tables["The commonest codes of Encounters"]
    ]
    site = event + 'identifier_systems = ["urn:icu"]\nservice_types = { replace = [] }'
    assert "intensive_care" not in doctor(resources, "news2", site)[0]


def test_the_descendants_of_a_listed_code_are_shown_by_their_names(doctor):
    snomed = "http://snomed.info/sct"
    names = {
        "19943007": "Cirrhosis of liver (disorder)",
        "420054005": "Alcoholic cirrhosis of liver",
        "1": "Cough",
    }
    diagnoses = [
        recoded(fhir.condition(code, "a", stay="a"), code, name, snomed) for code, name in names.items()
    ]
    site = 'definition.events.cirrhosis.title = "End-stage liver"\n'
    site += f'mapping.events.cirrhosis.codes = ["{snomed}|19943007"]'
    _, tables, lines = doctor([*histories.history("a"), *diagnoses], "meld-na", site)
    assert [row[1] for row in tables["Unread codes that look related to a diagnosis"]] == [
        f"{snomed}|420054005"
    ]
    assert f'# "{snomed}|420054005",' in lines


def test_calling_an_input_absent_does_not_pass_for_a_cure(doctor):
    resources = patients.hospital([test_news2.history("a", scale=2, oxygen=None)])
    site = "mapping.events.oxygen.absent = true\nmapping.events.intensive_care.absent = true"
    site += "\nmapping.events.inspired_oxygen.absent = true"
    assert "No sample has a value for last_oxygen" in doctor(resources, "news2", site)[0]
    assert "oxygen" not in doctor(resources, "news2", f"{site}\nmodel.fill.last_oxygen = 0")[0]
