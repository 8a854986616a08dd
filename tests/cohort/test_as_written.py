"""Resources as hospitals write them. What cannot be understood is counted, and never taken as valid."""

from datetime import timedelta

import pytest

from pipeline.errors import CohortError
from pipeline.fhir.references import Identifier, Reference, key_of
from pipeline.fhir.resources.elements import Quantity
from pipeline.fhir.resources.observation import Valued
from pipeline.fhir.rows.malformed import named
from pipeline.fhir.rows.values import value_of
from pipeline.study.codes import certainty_marks
from pipeline.study.load import load_study, parse_study
from tests.cohort.test_rules import CERTAINTY, decision
from tests.early_warning import histories
from tests.fhir import (
    ICD,
    concept,
    condition,
    encounter,
    history,
    panel,
    patient,
    result,
    tables_from,
    tables_of,
    write,
)
from tests.servers.hospital import FIRST, flat, hospital

CM = "http://hl7.org/fhir/sid/icd-10-cm"
MODIFIER = [{"url": "https://hospital.example.org/haemolysed", "valueBoolean": True}]
RULED_OUT = [{"url": CERTAINTY, "valueCoding": {"code": "A"}}]


@pytest.mark.parametrize(
    ("system", "code", "marks"),
    [
        (ICD, "C92.00 A", "A"),
        (ICD, "c92.00v", "V"),
        (ICD, "C92.0Z", "Z"),
        (ICD, "C50.9 GL", "G"),
        (ICD, "C50.9 R V", "V"),
        (ICD, "C50.9L", ""),
        (ICD, "C92.00† G D63.0* V", "GV"),
        (ICD, "C92.00 (A)", "A"),
        (ICD, "Z11 U99.0!", ""),
        (None, "C92.00A", "A"),
        (None, "C83.1A", ""),
        (None, "S72.001A", ""),
        (CM, "C83.1A", ""),
        (CM, "S72.001A", ""),
        (CM, "C92.00 V", "V"),
        (None, "C92.0V", "V"),
        *((ICD, f"C92.00{each}", "V") for each in ("(V)", "/V", ":V", ",V", "_V", "-V")),
        (ICD, "C92.00?", "?"),
        (ICD, "C92.00X", "X"),
        (ICD, "V.a. C92.00", "VA"),
        (ICD, "C92.0-", ""),
        (ICD, "C92.00,D63.0*", ""),
    ],
)
def test_a_mark_in_a_code(system, code, marks):
    assert "".join(mark for _, mark in certainty_marks(system, code)) == marks


def coded(**more):
    return {"coding": [{"system": ICD, "code": "C92.00", **more}]}


@pytest.mark.parametrize(
    ("written", "excluded_at"),
    [
        ({"icd": "C92.00 V"}, "no candidate"),
        ({"icd": "C92.00 G D63.0 V"}, None),
        ({"icd": "C92.00 V.a."}, "no candidate"),
        ({"code": coded() | {"extension": RULED_OUT}}, "no candidate"),
        ({"code": coded(_code={"extension": RULED_OUT})}, "no candidate"),
        ({"code": {"coding": [*coded()["coding"], {"code": "I25", "extension": RULED_OUT}]}}, "no candidate"),
        ({"modifierExtension": RULED_OUT}, "no candidate"),
        ({"modifierExtension": [{"url": CERTAINTY, "valueCode": "G"}]}, None),
        ({"extension": [{"url": CERTAINTY, "valueString": "z"}]}, "initial_diagnosis"),
        ({"extension": [{"url": CERTAINTY, "valueCode": "X"}]}, "no candidate"),
        ({"verificationStatus": concept("415684004")}, "no candidate"),
        ({"verificationStatus": concept("410605003")}, None),
        ({"verificationStatus": concept("unknown")}, None),
        ({"extension": [{"url": f"{CERTAINTY}|1.4.0", "valueCode": "A"}]}, "no candidate"),
        ({"extension": [{"url": CERTAINTY, "valueCoding": {"display": "Verdacht auf"}}]}, "no candidate"),
        ({"verificationStatus": {"coding": [{"display": "Refuted"}]}}, "no candidate"),
        ({"verificationStatus": concept("RO")}, "no candidate"),
        ({"verificationStatus": {"text": "Refuted"}}, "no candidate"),
        ({"verificationStatus": {"coding": [{"code": "local-7"}, {"code": "confirmed"}]}}, None),
        ({"modifierExtension": MODIFIER}, "no candidate"),
        ({"code": concept("C92.00", "urn:oid:2.16.840.1.113883.6.3")}, None),
    ],
    ids=str,
)
def test_a_diagnosis(written, excluded_at):
    assert decision(condition(**written))["excluded_at"] == excluded_at


@pytest.mark.parametrize(
    ("resource", "excluded_at"),
    [
        (patient(modifierExtension=MODIFIER), "adult"),
        (encounter(modifierExtension=MODIFIER), "inpatient"),
        (encounter(implicitRules="https://hospital.example.org/haemolysed"), "inpatient"),
        (encounter(diagnosis=[{"modifierExtension": MODIFIER}]), "inpatient"),
        (result("p-2532-0", "LDH_UI_L", modifierExtension=MODIFIER), "labs"),
    ],
)
def test_a_modifier_makes_a_resource_unusable_until_the_site_clears_it(resource, excluded_at):
    assert decision(resource)["excluded_at"] == excluded_at
    cleared = f'[mapping]\ncleared_modifiers = ["{MODIFIER[0]["url"]}"]'
    assert decision(resource, site=cleared)["excluded_at"] is None


@pytest.mark.parametrize(
    ("written", "excluded_at"),
    [
        ({"focus": [{"reference": "Patient/donor"}]}, "labs"),
        ({"focus": [{"reference": "Patient/p"}, {"reference": "Specimen/s"}]}, None),
        (
            {"effectiveDateTime": None, "effectiveTiming": {"event": ["2015-01-01"]}, "issued": "2019-06-10"},
            "labs",
        ),
        ({"effectiveDateTime": None, "effectiveTiming": {"event": ["2019-06-10T12:00:00+02:00"]}}, None),
    ],
    ids=str,
)
def test_whose_a_result_is_and_when_it_was_taken(written, excluded_at):
    assert decision(result("p-2532-0", "LDH_UI_L") | written)["excluded_at"] == excluded_at


def test_an_identifier_of_another_type_names_no_patient():
    number = Identifier("https://hospital.example.org/number", "1")
    assert key_of(Reference(identifier=number, type="Device"), "Patient") is None
    assert key_of(Reference(identifier=number, type="Patient"), "Patient") == f"{number.system}|1"


def test_what_is_shared_about_an_unused_result_holds_no_id_and_no_remark():
    assert (
        named("https://hospital.example.org/Patient/4711/flag")
        == "https://hospital.example.org/Patient/.../flag"
    )
    for text in ("300 Meier", "300 U/L(4711.5)"):
        assert value_of(Valued(valueString=text)).unit_text is None


def test_an_unknown_status_is_not_taken_for_a_valid_one():
    assert decision(encounter(status="storniert"))["excluded_at"] == "inpatient"
    assert decision(result("p-2532-0", "LDH_UI_L", status="X"))["excluded_at"] == "labs"


@pytest.mark.parametrize(
    ("first", "hours", "index"),
    [
        ({"end": "2019-06-10T08:00:00+02:00"}, 1, "first"),
        ({"end": "2019-06-10T07:59:00+02:00"}, 1, "e"),
        ({"end": "2019-06-10T04:00:00+02:00"}, 6, "first"),
        ({"end": "2019-06-10"}, 0, "first"),
        ({"end": "2019-06-09"}, 12, "e"),
        ({"status": "in-progress"}, 1, "first"),
        ({"status": "onleave"}, 1, "first"),
        ({"status": "in-progress", "start": "2016-01-01"}, 1, "e"),
        ({"start": "2016-01-01", "end": "9999-12-31"}, 1, "e"),
        ({"end": "2019-06-20", "status": "cancelled"}, 1, "e"),
        ({"end": "2019-06-20", "kind": "AMB"}, 1, "e"),
    ],
    ids=str,
)
def test_a_transfer_is_part_of_the_stay_before_it(first, hours, index):
    earlier = encounter("first", **{"start": "2019-06-08T09:00:00+02:00"} | first)
    assert decision(earlier, site=f"[mapping.stays]\njoin_hours = {hours}")["encounter_id"] == index


def test_early_warning_joins_a_stay_that_follows_within_the_hour(tmp_path):
    later = [histories.stay("soon", 100.5, 120, of="p"), histories.stay("apart", 122, 150, of="p")]
    stays = histories.run(tmp_path, histories.history("p") + later)["stays"]
    assert stays.set_index("encounter_id")["joined_ids"].map(list).to_dict() == {"p": ["soon"], "apart": []}


def test_an_outcome_that_cannot_be_understood_makes_no_control(tmp_path):
    onset = histories.time(30)
    resources = [each for id in "ab" for each in histories.history(id)]
    resources += [
        condition("a-c", "a", "A41.9", "a", onset),
        condition("b-c", "b", "A41.9", "b", onset, modifierExtension=MODIFIER),
    ]
    outcome = {"type": "icd", "name": "AKI", "codes": ["A41"]}
    assert (
        histories.verdicts(histories.run(tmp_path, resources, definition={"outcome": outcome}))["b"]
        == "outcome_known"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<5 /nL", (5, "<", "/nL")),
        ("12,5 G/l", (12.5, None, "G/l")),
        ("≥ 0.125mg/dL", (0.125, ">=", "mg/dL")),
        ("61 10*9/L", (61, None, "10*9/L")),
        ("78%", (78, None, "%")),
        ("1.1", (1.1, None, None)),
        *(
            (each, None)
            for each in (
                "1.234 U/L",
                "1,234",
                "5-10 /nL",
                "1:40",
                "1e3",
                "3/4",
                "see comment",
                "12 call Dr Who",
            )
        ),
    ],
)
def test_a_value_in_text(text, expected):
    value = value_of(Valued(valueString=text))
    assert (None if value.why_unused else (value.number, value.comparator, value.unit_text)) == expected


def test_a_comparator_that_is_no_bound_is_not_understood():
    assert "<>" in value_of(Valued(valueQuantity=Quantity(23, "<>"))).why_unused


@pytest.mark.parametrize(
    ("analyte", "unit", "factor"),
    [
        ("Fibrinogen_g_L", "mg/L", 0.001),
        ("Fibrinogen_g_L", "µg/mL", 0.001),
        ("Fibrinogen_g_L", "umol/L", None),
        ("Fibrinogen_g_L", "mg{FEU}/L", None),
        ("WBC_G_L", "10*6/mL", 1),
        ("WBC_G_L", "{leukocytes}/uL", 0.001),
        ("WBC_G_L", "mg/dL", None),
        ("WBC_G_L", "[IU]/L", None),
        ("WBC_G_L", "%", None),
        ("WBC_G_L", "10*999/L", None),
        ("MCHC_g_L", "umol/L", 0.01611),
        ("LDH_UI_L", "mkat/L", 60_000),
        ("LDH_UI_L", "m[IU]/mL", 1),
        ("MCV_fL", "pL", 1000),
        ("PT_percent", "%{activity}", 1),
        ("PT_percent", "1", None),
        ("PT_percent", "{INR}", None),
        ("PT_percent", "s", None),
        ("PT_percent", None, None),
    ],
)
def test_a_unit_that_is_not_listed(analyte, unit, factor):
    assert load_study().analytes[analyte].factor(unit) == factor


@pytest.mark.parametrize(("unit", "units"), [("1", {}), ("{INR}", {}), ("ratio", {"": 1})])
def test_a_result_with_no_unit(unit, units):
    defined, mapped = {"title": "INR", "unit": unit}, {"codes": ["6301-6"], "units": units}
    own = {"definition": {"analytes": {"INR": defined}}, "mapping": {"analytes": {"INR": mapped}}}
    inr = parse_study({"extends": "acute-leukaemia"} | own).analytes["INR"]
    assert (inr.factor(None, None), inr.factor("s")) == (1, None)


def test_loinc_under_its_oid_is_read():
    assert (
        decision(result("p-2532-0", "LDH_UI_L", code=concept("2532-0", "urn:oid:2.16.840.1.113883.6.1")))[
            "excluded_at"
        ]
        is None
    )


@pytest.mark.parametrize(("position", "kind"), [(0, "Patient"), (1, "Encounter"), (2, "Condition")])
def test_over_a_fifth_of_twenty_that_cannot_be_understood_stops_the_run(position, kind):
    people = hospital(20)
    for n in range(4):
        people[f"p{n}"][position]["modifierExtension"] = MODIFIER
    tables = tables_of(flat(people))
    counted = tables["data_quality"].query("finding.str.contains('haemolysed')")
    assert (len(tables["cohort"]), counted[["resource", "count"]].values.tolist()) == (16, [[kind, 4]])
    people["p4"][position]["modifierExtension"] = MODIFIER
    with pytest.raises(CohortError, match=rf"Over 20% of the {kind}s.*haemolysed.*cleared_modifiers"):
        tables_of(flat(people))


def test_so_does_a_fifth_of_one_analytes_results():
    people = hospital(20)
    for n in range(5):
        people[f"p{n}"][3] |= {"valueQuantity": None, "valueString": "see report"}
    with pytest.raises(CohortError, match="results for WBC_G_L cannot be used: the value is text"):
        tables_of(flat(people))


def _contained(resources, kind, container):
    inside = [each for each in resources if each["resourceType"] == kind]
    outside = [each for each in resources if each["resourceType"] != kind]
    return outside + [
        {"resourceType": container, "id": f"in-{each['id']}", "subject": each["subject"], "contained": [each]}
        for each in inside
    ]


OTHER_FORMS = {
    "contained results": (
        _contained(history("p"), "Observation", "DiagnosticReport"),
        "Observations.*contained",
    ),
    "contained diagnoses": (_contained(history("p"), "Condition", "Encounter"), "Conditions.*contained"),
    "STU3": (
        [patient(), encounter(), condition(stay=None, context={"reference": "Encounter/e"}), *panel()],
        "STU3",
    ),
    "R5": ([patient(), encounter(start=None, **{"class": [concept("IMP")]}), condition(), *panel()], "R5"),
}


@pytest.mark.parametrize("name", OTHER_FORMS)
def test_a_form_that_is_not_read_is_named_as_the_cause(name, tmp_path):
    with pytest.raises(CohortError, match=OTHER_FORMS[name][1]):
        tables_from(write(tmp_path / "in", OTHER_FORMS[name][0]), tmp_path / "out")


@pytest.mark.parametrize("name", OTHER_FORMS)
def test_from_a_server_too(name, mock, tmp_path):
    with pytest.raises(CohortError, match=OTHER_FORMS[name][1]):
        tables_from(mock(OTHER_FORMS[name][0]).url, tmp_path)


def _strangers(count):
    subjects = [{"reference": f"https://other.example.org/fhir/Patient/p{n}"} for n in range(count)]
    times = [(FIRST + timedelta(days=9 * n)).isoformat() for n in range(count)]
    return [
        result(f"x{n}", "LDH_UI_L", 555, at=times[n], status="corrected", subject=subjects[n])
        for n in range(count)
    ]


def test_another_servers_patient_is_not_read_as_ours():
    theirs = condition(
        "x", icd="C91.00", stay="p1-e", subject={"reference": "https://other.example.org/fhir/Patient/p1"}
    )
    tables = tables_of([*flat(hospital(4)), *_strangers(1), theirs])
    assert list(tables["cohort"]["LDH_UI_L"]) == [300, 301, 302, 303]
    assert tables["data_quality"]["finding"].str.contains("other.example.org").sum() == 2


def test_where_that_would_be_a_guess_for_several_patients_the_site_must_say():
    resources = flat(hospital(4)) + _strangers(3)
    with pytest.raises(CohortError, match=r"other\.example\.org/fhir.*own_bases"):
        tables_of(resources)
    for base, values in (("ours", [300, 301, 302, 303]), ("OTHER", [555, 555, 555, 303])):
        cohort = tables_of(resources, f'[mapping]\nown_bases = ["http://{base}.example.org/fhir/"]')["cohort"]
        assert list(cohort["LDH_UI_L"]) == values
