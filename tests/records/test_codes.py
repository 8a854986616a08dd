"""Code lists as people have them, records that a list cannot tell anything of, and what criteria can see."""

import json

import pytest

from pipeline.errors import CohortError
from pipeline.study.codes import expanded_range
from pipeline.study.load import load_study
from tests.compute import cohort_of
from tests.fhir import ICD, concept, condition, encounter, patient, ref
from tests.prediction.tables import run, study, tables, time

SNOMED, RXNORM = "http://snomed.info/sct", "http://www.nlm.nih.gov/research/umls/rxnorm"
ATC, CM = "http://www.whocc.no/atc", "http://hl7.org/fhir/sid/icd-10-cm"
STUDY = """
name = "listed"
title = "Listed"
kind = "prediction"
definition.events.x = {{ resource = "{resource}", {keys} }}
definition.index = {{ event = "admission", take = "every" }}
definition.outcome = {{ name = "bad", events = ["x"], within = "1d", follow_up = "stay" }}
"""
VALUE_SET = {"resourceType": "ValueSet", "url": "http://example.org/ValueSet/diabetes"}
DIABETES = [{"system": SNOMED, "code": "73211009"}, {"system": SNOMED, "code": "44054006"}]
FORMS = {
    "plain.csv": f"code,system\n73211009,{SNOMED}\n44054006,{SNOMED}\n",
    "typed.csv": "Our diabetes codes\n\nTerm;System;CODE\nAny;SNOMED CT; 73211009\n;;\nType 2;snomed;44054006\n",
    "oid.tsv": "system\tcode\n2.16.840.1.113883.6.96\t73211009\n2.16.840.1.113883.6.96\t44054006\n",
    "expanded.json": VALUE_SET
    | {"expansion": {"total": 2, "contains": [DIABETES[0] | {"contains": DIABETES[1:]}]}},
    "composed.json": VALUE_SET
    | {
        "compose": {
            "include": [{"system": SNOMED, "concept": [*DIABETES, {"code": "11687002"}]}],
            "exclude": [{"system": SNOMED, "concept": [{"code": "11687002"}]}],
        }
    },
}


def loaded(folder, keys, files=(), resource="Condition"):
    for name, content in dict(files).items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    (folder / "study.toml").write_text(STUDY.format(keys=keys, resource=resource))
    return load_study(folder / "study.toml")


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_a_list_gives_the_same_codes(tmp_path, name):
    codes = loaded(tmp_path, f'lists = ["{name}"]', FORMS).cohort.events["x"].codes
    assert (
        codes
        == loaded(tmp_path, f'codes = ["{SNOMED}|73211009", "{SNOMED}|44054006"]').cohort.events["x"].codes
    )


def test_the_hash_follows_the_codes_and_not_their_file(tmp_path):
    files = FORMS | {
        "open.csv": "code,term\n44054006,b\n73211009,a\n",
        "fewer.csv": f"code,system\n73211009,{SNOMED}",
    }
    same = ('"plain.csv"', '"expanded.json"', '{ file = "open.csv", system = "snomed" }')
    hashes = {loaded(tmp_path, f"lists = [{entry}]", files).definition_hash for entry in same}
    assert len(hashes) == 1 and loaded(tmp_path, 'lists = ["fewer.csv"]').definition_hash not in hashes


def test_a_list_lies_beside_the_file_that_names_it_and_no_other_file_can_be_read(tmp_path):
    (theirs := tmp_path / "theirs").mkdir()
    own = loaded(theirs, 'lists = ["plain.csv"]', FORMS)
    (tmp_path / "ours.csv").write_text("system,code\nhttps://example.org/dx,DM\n")
    (site := tmp_path / "site.toml").write_text(
        'extends = "theirs/study.toml"\nmapping.events.x.lists = ["ours.csv"]'
    )
    extended = load_study(site)
    assert extended.definition_hash == own.definition_hash
    assert all(
        extended.cohort.events["x"].codes.matches(*token)
        for token in [(SNOMED, "44054006"), ("https://example.org/dx", "DM")]
    )
    loaded(theirs, 'lists = ["../ours.csv"]')
    with pytest.raises(CohortError, match="lists, with a file that lies outside"):
        load_study(site)


def test_an_icd_code_in_a_list_stands_for_its_children_unless_the_list_chooses_among_them(tmp_path):
    table = "system,code\nICD-10-CM,E10.-\nicd10,E116\nicd10,E11.65\nicd10,I60-I62\nops,8-854\n"
    codes = loaded(tmp_path, 'lists = ["a.csv"]', {"a.csv": table}).cohort.events["x"].codes
    found = [
        code for code in ("E10.9", "E11.6", "E11.64", "E1165", "I61.0", "I63") if codes.matches(ICD, code)
    ]
    assert found == ["E10.9", "E11.6", "E1165", "I61.0"]
    assert codes.matches("http://fhir.de/CodeSystem/bfarm/ops", "8-854.61")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("E10-E14", "E10 E11 E12 E13 E14"),
        ("i42.7 – i43", "I42.7 I42.8 I42.9 I43"),
        ("C98-D01", "C98 C99 D00 D01"),
        ("C69-C80", "C69 C70 C71 C72 C73 C74 C75 C76 C77 C78 C79 C7A C7B C80"),
        ("098-101", "098 099 100 101"),
        ("V42.8-V43.1", "V42.8 V42.9 V43.0 V43.1"),
    ],
)
def test_ranges(text, expected):
    assert expanded_range(text) == expected.split()


PAGE = VALUE_SET | {"expansion": {"total": 900, "contains": DIABETES}}
FILTERED = VALUE_SET | {"compose": {"include": [{"system": SNOMED, "filter": [{"op": "is-a"}]}]}}


@pytest.mark.parametrize(
    ("keys", "content", "message"),
    [
        ('codes = ["<<73211009"]', "", r"filter is-a.*\$expand"),
        ('codes = ["73211009 |Diabetes mellitus|"]', "", "concept with its term"),
        *(
            (f'codes = ["{code}"]', "", "is a pattern")
            for code in ("E11.*", "E11%", "E11.x", "E10-E14", f"{CM}|E11.*")
        ),
        ('codes = ["http://example.org/ValueSet/diabetes"]', "", r"\$expand"),
        ('codes = ["E10, E11"]', "", "several codes"),
        ('icd10 = ["E14-E10"]', "", "is empty"),
        ('names = ["apix*"]', "", "no wildcard"),
        ('lists = ["a.json"]', PAGE, r"one page.*\$expand\?url=http://example.org/ValueSet/diabetes"),
        ('lists = ["a.json"]', FILTERED, r"terminology server.*\$expand"),
        ('lists = ["a.json"]', {"resourceType": "OperationOutcome"}, "a server's error"),
        ('lists = ["a.json"]', "[1]", "no FHIR ValueSet"),
        ('lists = ["none.csv"]', "", "cannot be read"),
        ('lists = ["none"]', "", "no bundled list"),
        ('lists = ["a.csv"]', "code,term\n73211009,a", "no column system"),
        ('lists = ["a.csv"]', "code,system\n", "lists no code"),
        ('lists = ["a.csv"]', "code,system\n1.0861E+15,snomed", "line 2: a spreadsheet has rounded"),
        ('lists = ["a.csv"]', "code,system\n38,icd9", "leading zero"),
        ('lists = ["a.csv"]', "code,system\n1,Read", "names no code system"),
    ],
)
def test_what_would_match_nothing_is_refused_with_the_way_to_say_it(tmp_path, keys, content, message):
    with pytest.raises(CohortError, match=message):
        loaded(tmp_path, keys, {"a.json": content, "a.csv": content})


def given(of, drug, at=1, **more):
    elements = {"subject": ref("Patient", of), "status": "completed", "effectiveDateTime": time(at)}
    return {"resourceType": "MedicationAdministration", "medicationCodeableConcept": drug, **elements, **more}


def hospital(resources):
    people = {resource["subject"]["reference"].removeprefix("Patient/"): {} for resource in resources}
    return resources, [(of, 0, 100) for of in people], people


def by_patient(own, resources, *columns):
    return {
        row["patient_id"]: tuple(row[name] for name in columns) for row in run(own, *hospital(resources))[1]
    }


def drug_study(site=None, inputs=None, **event):
    events = {"x": {"resource": "MedicationAdministration", **event}}
    mapping = {"deaths": "all", "complete_until": "2021-01-01", "events": {"x": site or {}}}
    return study(
        {"after": "24h"}, inputs or {"has": {"event": "x", "take": "any"}}, events=events, mapping=mapping
    )


def test_names_match_whole_words_of_texts_displays_and_local_codes():
    own = drug_study(
        names=["ciprofloxacin"], exclude_names=["eye drops"], exclude_routes=["otic", "54485002"]
    )
    resources = [
        given("text", {"text": "CIPROFLOXACIN500mg"}),
        given("display", {"coding": [{"system": RXNORM, "code": "2551", "display": "Ciprofloxacin"}]}),
        given("code", concept("CIPROFLOXACIN_IV")),
        given(
            "reference",
            None,
            medicationReference={"reference": "Medication/lost", "display": "ciprofloxacin"},
        ),
        given("part", {"text": "desciprofloxacin"}),
        given("drops", {"text": "Ciprofloxacin Eye-Drops"}),
        given("ear", {"text": "ciprofloxacin"}, dosage={"route": {"text": "Otic"}}),
        given("eye", {"text": "ciprofloxacin"}, dosage={"route": concept("54485002", SNOMED)}),
    ]
    found = by_patient(own, resources, "has")
    assert {of for of, (has,) in found.items() if has} == {"text", "display", "code", "reference"}


def test_drugs_in_another_system_are_counted_and_many_stop_the_run():
    def patients(untold):
        coded = [given(f"a{n}", concept("C07AB02", ATC)) for n in range(20)]
        also = [
            given(f"a{n}", concept("6918", RXNORM), 2) for n in range(20)
        ]  # their stay is coded in ATC too
        by_name = [given(f"n{n}", {"text": "Apixaban 5 mg"}) for n in range(10)]
        return hospital(
            [*coded, *also, *by_name, *(given(f"r{n}", concept("1364445", RXNORM)) for n in range(untold))]
        )

    event = {"atc": ["B01AF"], "names": ["apixaban"]}
    quality = tables(drug_study(**event), *patients(3))["data_quality"].set_index("finding")["count"]
    assert (
        quality["not used: patients with records in none of the code systems of x"] == 4
    )  # with the helper's own
    with pytest.raises(
        CohortError, match=f"MedicationAdministrations in {RXNORM}.*mapping.events.x.*complete = true"
    ):
        tables(drug_study(**event), *patients(12))
    with pytest.raises(CohortError, match="cannot tell anything"):  # a name shows only presence
        tables(drug_study(names=["apixaban"]), *patients(0))
    for site, treated in (({"complete": True}, 10), ({"codes": [f"{RXNORM}|1364445"]}, 22)):
        assert tables(drug_study(site, **event), *patients(12))["samples"]["has"].sum() == treated


def test_diagnoses_in_another_system_stop_the_run_unless_their_stay_is_coded_too():
    own = study(inputs={"had": {"event": "stroke", "take": "any", "hindsight": True}})
    resources, stays, people = hospital(
        [condition(None, f"p{n}", stay=f"p{n}-0", code=concept("230690007", SNOMED)) for n in range(25)]
    )
    assert len(tables(own, resources, stays, people)["samples"]) == 26
    with pytest.raises(CohortError, match=f"Conditions in {SNOMED}"):
        tables(own, resources, stays, people, uncoded=[f"{of}-0" for of in people])


def test_a_drug_s_value_is_its_dose_or_its_rate_whichever_has_the_unit():
    inputs = {
        "has": {"event": "x", "take": "any"},
        "rate": {"event": "x", "take": "max"},
        "is_high": {"event": "x", "take": "any", "where": "value > 0.1"},
        "since": {"event": "x", "take": "last", "of": "hours_since", "where": "hours_since > 1"},
    }
    ratio = {"numerator": {"value": 6, "code": "ug/kg"}, "denominator": {"value": 2, "code": "h"}}
    dosages = {
        "rate": {"dose": {"value": 4, "code": "mg"}, "rateQuantity": {"value": 0.2, "unit": "mcg/kg/min"}},
        "ratio": {"rateRatio": ratio},
        "other-unit": {"rateQuantity": {"value": 5, "code": "mL/h"}},
        "none": None,
    }
    resources = [given(of, concept("C01CA03", ATC), dosage=dosage) for of, dosage in dosages.items()]
    assert by_patient(drug_study(inputs=inputs, atc=["C01CA03"], unit="ug/kg/min"), resources, *inputs) == {
        "rate": (True, 0.2, True, 23),
        "ratio": (True, 0.05, False, 23),
        "other-unit": (True, None, None, 23),
        "none": (True, None, None, 23),
    }


def test_cultures_as_orders_and_as_reports():
    def of(who, type, status, **elements):
        return {"resourceType": type, "subject": ref("Patient", who), "status": status, **elements} | {
            "code": concept("600-7", "http://loinc.org")
        }

    events = {"order": {"resource": "ServiceRequest"}, "report": {"resource": "DiagnosticReport"}}
    events = {name: event | {"codes": ["600-7"]} for name, event in events.items()}
    inputs = {
        "known": {"event": [*events], "take": "any"},
        "taken": {"event": [*events], "take": "any", "hindsight": True},
    }
    resources = [
        of("ordered", "ServiceRequest", "active", intent="order", authoredOn=time(2)),
        of("revoked", "ServiceRequest", "revoked", intent="order", authoredOn=time(2)),
        of("reported-later", "DiagnosticReport", "final", effectiveDateTime=time(2), issued=time(70)),
    ]
    assert by_patient(study({"after": "24h"}, inputs, events=events), resources, *inputs) == {
        "ordered": (True, True),
        "revoked": (False, False),
        "reported-later": (False, True),
    }


def test_expressions_see_the_main_diagnosis_extra_columns_and_the_date():
    failure = {"resource": "Condition", "icd10": ["I50"]}
    events = {"failure": failure, "main": failure | {"main": True}, "ranked": failure | {"main": "if ranked"}}
    inputs = {f"has_{name}": {"event": name, "take": "any", "hindsight": True} for name in events}
    inputs["has_main"]["from"] = "admission"
    inputs["when"] = {
        "formula": "date = '2020-01-01' AND year = 2020 AND month = 1 AND weekday = 3 AND hour = 10"
    }
    criteria = {"female": {"title": "Female", "keep": "registered_as = 'female'"}}
    columns = {"registered_as": {"resource": "Patient", "path": "gender"}}
    resources = []
    for of, ranks in {"first": (1, 2), "second": (2, 1), "unranked": (None, None), "male": (1, 2)}.items():
        listed = [{"condition": ref("Condition", f"{of}-{n}"), "rank": rank} for n, rank in enumerate(ranks)]
        resources += [
            patient(of, gender="male" if of == "male" else "female"),
            encounter(of, of, time(10), time(100), diagnosis=listed),
            *(condition(f"{of}-{n}", of, icd, of, "2015") for n, icd in enumerate(("I50.1", "J18.9"))),
        ]
    samples = cohort_of(study(inputs=inputs, criteria=criteria, events=events, columns=columns), resources)[
        "samples"
    ]
    assert samples.set_index("patient_id")[[*inputs]].astype(object).fillna("unknown").T.to_dict("list") == {
        "first": [True, True, True, True],
        "second": [True, False, False, True],
        "unranked": [True, "unknown", True, True],
    }
