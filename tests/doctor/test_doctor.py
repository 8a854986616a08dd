import tomllib

import pytest

from pipeline.errors import CohortError
from pipeline.study.load import load_study
from pipeline.tasks.doctor.examine import examine
from pipeline.tasks.doctor.findings import site_lines
from pipeline.tasks.doctor.labs import derived_factor
from tests.cli import fhir_cohort
from tests.doctor.hospital import HOSPITAL, LAB, PATIENTS, local_result
from tests.fhir import (
    PANEL,
    SMALL_MODEL,
    concept,
    condition,
    encounter,
    history,
    patient,
    result,
    study_with,
    tables_from,
    write,
)
from tests.hapi.faults import ignore, login_page, outcome, refuse, require_login, status, when
from tests.servers.hospital import every_fifth


def pasted(findings):
    """What the lines that are not comments set."""
    return tomllib.loads(site_lines(findings.suggestions))


def examined(folder, resources, study=None):
    return examine(str(write(folder, resources)), study or study_with())


@pytest.mark.parametrize("kind", ["files", "server"])
@pytest.mark.subprocess
def test_pasting_the_lines_mends_a_hospital_with_its_own_codes(kind, tmp_path, request):
    source = (
        write(tmp_path / "in", HOSPITAL)
        if kind == "files"
        else request.getfixturevalue("hapi").hold(HOSPITAL)
    )
    site = tmp_path / "site.toml"
    fhir_cohort("init", site)
    done = fhir_cohort("doctor", "--source", source, "--study", site)
    assert done.returncode == 0, done.stderr
    assert "planted" not in (done.stdout + done.stderr).lower() and "3600" not in done.stdout
    site.write_text(site.read_text() + done.stdout[done.stdout.index("## Check") :] + SMALL_MODEL)

    cohort = tables_from(source, tmp_path / "out", load_study(site))["cohort"]
    assert list(cohort["patient_id"]) == PATIENTS
    assert {name: set(cohort[name]) for name in PANEL} == {name: {each[1]} for name, each in PANEL.items()}
    again = examine(str(source), load_study(site))
    assert again.problems == [] and not any(each.is_sure for each in again.suggestions)


def test_a_hospital_with_standard_codes_needs_nothing(tmp_path):
    findings = examined(tmp_path, history("a") + history("b"))
    assert (findings.problems, findings.suggestions) == ([], [])


@pytest.mark.parametrize(
    ("results", "doubt"),
    [
        ([("W1", "Leukocytes", 9, "/nL"), ("W2", "Leukocytes", 9, "/nL")], "another code is as like it"),
        ([("W1", "Leukocytes", 9, "/uL")], "unlike those of the mapped codes"),
        ([("W1", "Leukocytes", 9000, "/nL")], "values are impossible"),
        ([("W1", "Leukocytes, pleural", 9, "/nL")], "name says more"),
        ([("W1", "Gesamtleukozyten", 9, "/nL")], "name says more"),
        ([("W1", "Leukocytes", 9, "per field")], "unit does not convert"),
    ],
)
def test_a_doubtful_code_is_shown_and_not_switched_on(tmp_path, results, doubt):
    findings = examined(tmp_path, history("a") + [local_result("a", *each) for each in results])
    assert doubt in next(each for each in findings.listings if "Unmapped" in each.title).rows[0][-1]
    assert not any(each.is_sure for each in findings.suggestions)


@pytest.mark.parametrize(
    ("analyte", "unit", "factor"),
    [
        ("WBC_G_L", "x10E9/L", 1),
        ("WBC_G_L", "10*6/mL", 1),
        ("WBC_G_L", "cells/mm³", 0.001),
        ("WBC_G_L", "10*12/L", 1000),
        ("WBC_G_L", "mg/dL", None),
        ("WBC_G_L", "M/uL", None),
        ("WBC_G_L", "10", None),
        ("Fibrinogen_g_L", "mg/100mL", 0.01),
        ("Fibrinogen_g_L", "umol/L", None),
        ("MCHC_g_L", "µmol/L", 0.01611),
        ("LDH_UI_L", "U/mL", 1000),
        ("LDH_UI_L", "mkat/L", 60_000),
        ("PT_percent", "s", None),
        ("PT_percent", "/L", None),
    ],
)
def test_a_factor_comes_from_arithmetic_or_not_at_all(analyte, unit, factor):
    assert derived_factor(unit, load_study().analytes[analyte]) == factor


@pytest.mark.parametrize(
    ("value", "unit", "line"), [(3.6, "x10", '# "x10" = FACTOR'), (360, "g/100 mL", '# "g/100 mL" = 10.0')]
)
def test_a_unit_that_is_unclear_or_gives_impossible_values_is_left_to_the_operator(
    tmp_path, value, unit, line
):
    findings = examined(tmp_path, [*history("a"), result("odd", "Fibrinogen_g_L", value, unit, of="a")])
    assert line in site_lines(findings.suggestions)
    assert "50% of the results for Fibrinogen_g_L" in findings.problems[0]


def test_no_factor_is_offered_for_another_quantity(tmp_path):
    findings = examined(tmp_path, [*history("a"), result("odd", "PT_percent", 13, "s", of="a")])
    assert findings.suggestions == [] and "results for PT_percent" in findings.problems[0]


def test_a_sources_text_stays_text_in_the_lines(tmp_path):
    code = 'x"]\n[model]\\\x1b[2J'
    odd = local_result("a", code, "Blasts\n\x1b", 3, "%")
    findings = examined(tmp_path, [*history("a"), odd])
    assert pasted(findings) == {"mapping": {"analytes": {"blasts_detected": {"codes": [f"{LAB}|{code}"]}}}}
    assert "\x1b" not in site_lines(findings.suggestions) + str(findings.listings).encode().decode(
        "unicode_escape"
    )


def test_other_classifications_are_offered_and_not_switched_on(tmp_path):
    snomed = {
        "coding": [
            {"system": "http://snomed.info/sct", "code": "91861009", "display": "Acute myeloid leukemia"}
        ]
    }
    others = [
        condition("s", "a", stay="a-e", code=snomed),
        condition("o", "a", stay="a-e", code=concept("C42.1", "urn:icd-o-3")),
    ]
    lines = site_lines(examined(tmp_path, history("a") + others).suggestions)
    assert '# "http://snomed.info/sct|91861009",' in lines and '# "urn:icd-o-3",' in lines


def test_invalid_resources_and_dangling_links_are_counted_without_their_values(tmp_path):
    odd = [
        patient("b", "planted"),
        encounter("x", "a", period="planted"),
        condition("d", "a", stay="planted"),
    ]
    findings = examined(tmp_path, history("a") + odd)
    sample = next(each for each in findings.listings if each.title == "The sample")
    assert [row[2] for row in sample.rows] == ["2 of 2", "1 of 2", "1 of 2", "9 of 9"]
    assert "Encounters that cannot be read: 1" in findings.problems[0]
    assert "50% of the Conditions' references to Encounters lead nowhere." in " ".join(findings.problems)
    assert "planted" not in str(findings)


def test_mimic_gets_its_systems_and_its_admissions(reference_data):
    mapping = pasted(examine(str(reference_data / "real-fhir" / "mimic-demo"), load_study()))["mapping"]
    assert mapping["conditions"]["icd10_systems"][0].endswith("icd10")
    assert mapping["conditions"]["icd9_systems"][0].endswith("icd9")
    assert [each.rpartition("/")[2] for each in mapping["stays"]["inpatient_identifier_systems"]] == [
        "encounter-hosp"
    ]


def test_another_kind_of_study_is_examined(tmp_path):
    creatinine = local_result("a", "KREA", "Kreatinin", 0.08, "MMOL/L")
    lines = pasted(examined(tmp_path, [*history("a"), creatinine], load_study("acute-kidney-injury")))
    assert lines["mapping"]["analytes"]["Creatinine_mg_dL"]["units"] == {"MMOL/L": pytest.approx(1000 / 88.4)}


@pytest.mark.parametrize("path", ["", "/$export", "/Group/g/$export"])
def test_a_server_gets_few_small_searches_and_starts_no_export(hapi, proxy, path):
    hapi.hold(HOSPITAL)
    front = proxy()
    facts = dict(examine(front.url + path, study_with()).listings[0].rows)
    assert (facts["FHIR"], facts["$export"]) == ("4.0.1", "declared")
    calls = [passage.call for passage in front.log]
    assert len(calls) < 80 and not any("export" in call.path for call in calls)
    assert not path or all(int(call.param("_count") or 0) <= 200 for call in calls)  # no trial run


def test_a_spelling_that_search_would_miss_is_offered(hapi):
    url = hapi.hold(history("a", "C92.00 Z11"))
    findings = examine(url, study_with())
    assert '# "C92.00 Z11",' in site_lines(findings.suggestions) and findings.problems == []


@pytest.mark.parametrize(
    ("fault", "found"), [(ignore("_lastUpdated"), ["yes", "no"]), (refuse("_summary"), ["no", "no"])]
)
def test_what_a_server_lacks_is_found_by_trial(mock, fault, found):
    findings = examine(mock(history("a"), faults=[fault]).url, study_with())
    assert next(each for each in findings.listings if each.title == "Search").rows[0][2:] == found
    assert findings.problems == []


def test_a_search_that_had_to_be_replaced_is_shown(mock):
    findings = examine(mock(every_fifth("versioned results", 10), "plain references only").url, study_with())
    assert "`patient` misses those whose reference is versioned" in str(findings.listings)


def _without(resources, kind):
    return [each for each in resources if each["resourceType"] != kind]


@pytest.mark.parametrize(
    ("resources", "problem"),
    [
        (_without(history("a"), "Encounter"), "A run would stop. All of the patients have no Encounter"),
        (history("a", born="2010-01-01"), "A run would include nobody"),
        ([*history("a"), result("odd", "MCV_fL", of="a", status="X")], "would not use 1 of the Observations"),
        (
            [*history("a"), outcome("warning", "suppressed") | {"id": "o"}],
            "A run would stop. The source warns",
        ),
    ],
)
def test_what_would_stop_a_run_or_lose_resources_is_a_problem(tmp_path, resources, problem):
    assert problem in " ".join(examined(tmp_path, resources).problems)


def test_a_trial_that_takes_too_long_vouches_for_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.tasks.doctor.trial.MINUTES", 0)
    assert "trial run was ended" in examined(tmp_path, history("a")).problems[0]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (status(404), "base URL"),
        (login_page, "web page"),
        (when(lambda call: "metadata" not in call.path, require_login(bool)), "login was refused"),
    ],
)
def test_a_wrong_address_or_login_is_an_error(proxy, fault, message):
    with pytest.raises(CohortError, match=message):
        examine(proxy(fault).url, study_with("[connection]\nretries = 0"))


def test_only_the_hospitals_own_number_is_offered(tmp_path):
    def typed(code):
        return {"type": concept(code, "http://terminology.hl7.org/CodeSystem/v2-0203")}

    foreign = [
        {"system": "http://hl7.org/fhir/sid/us-ssn"},
        {"system": "urn:oid:2.16.840.1.113883.4.3.25"},
        {"system": "http://fhir.de/sid/gkv/kvid-10"},
        {"system": "https://example.org/a", **typed("SS")},
    ]
    own = [{"system": "https://example.org/b"}, {"system": "https://example.org/c", **typed("MR")}]
    for number, (identifiers, expected) in enumerate(
        [(foreign, []), (foreign + own, ["https://example.org/c"])]
    ):
        resources = history("p", "C92.00")
        resources[0]["identifier"] = [each | {"value": "1"} for each in identifiers]
        findings = examined(tmp_path / str(number), resources)
        assert [each.value for each in findings.suggestions if each.key == "number_system"] == expected
        assert "us-ssn" not in site_lines(findings.suggestions)
