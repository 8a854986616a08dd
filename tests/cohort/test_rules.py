"""The rules, one small history at a time. Patient `p` is admitted on 10 June 2019 unless a case says otherwise."""

import pytest

from pipeline.errors import CohortError
from pipeline.tables.schema import records
from tests.fhir import ICD, concept, condition, encounter, history, panel, patient, ref, tables_of

ICD9 = "http://hl7.org/fhir/sid/icd-9-cm"
CERTAINTY = "http://fhir.de/StructureDefinition/icd-10-gm-diagnosesicherheit"
ASSERTED = "http://hl7.org/fhir/StructureDefinition/condition-assertedDate"
CASE = {"system": "urn:case", "value": "7"}
UNCLEAR = {"verificationStatus": concept("local-7")}
EARLIER = encounter("old", start="2019-05-25T09:00:00+02:00", kind="AMB")


def decision(*resources, site=""):
    """Resources replace those of a plain history that have the same type and id."""
    everything = [patient(), encounter(), condition(), *panel(), *history("other"), *resources]
    latest = {(each["resourceType"], each["id"]): each for each in everything}
    rows = records(tables_of(latest.values(), site)["decisions"])
    return next((row for row in rows if row["patient_id"] == "p"), {"excluded_at": "no candidate"})


def certain(letter):
    extension = [{"url": CERTAINTY, "valueCoding": {"code": letter}}]
    return {"coding": [{"system": ICD, "code": "C92.00", "extension": extension}]}


VERDICTS = {
    "lower case, marked": ([condition(icd="c92.00†")], None),
    "second of two codes in one": ([condition(icd="Z11 C92.00!")], None),
    "no system": ([condition(code=concept("C92.0"))], None),
    "another system": ([condition(code=concept("C92.0", "urn:other"))], "no candidate"),
    "second coding": ([condition(code={"coding": [{"code": "X"}, {"system": ICD, "code": "C920"}]})], None),
    "provisional": ([condition(verificationStatus=concept("provisional"))], "no candidate"),
    "an unclear earlier stay": (
        [encounter("old", start="2018-05-25", end="2018-05-30"), condition("c2", stay="old", **UNCLEAR)],
        "inpatient",
    ),
    "an unclear earlier visit": ([EARLIER, condition("c2", stay="old", **UNCLEAR)], "initial_diagnosis"),
    "an unclear second diagnosis": ([condition("c2", icd="C92.4", **UNCLEAR)], "single_diagnosis"),
    "an unclear copy of the diagnosis": ([condition("c2", **UNCLEAR)], None),
    "resolved since": ([condition(clinicalStatus=concept("resolved"))], None),
    "ruled out": ([condition(code=certain("A"))], "no candidate"),
    "state after": ([condition(code=certain("Z"))], "initial_diagnosis"),
    "history alone": ([condition(icd="Z85.6")], "no candidate"),
    "remission within the first stay": ([condition("c2", icd="C92.01")], None),
    "relapse within the first stay": ([condition("c2", icd="C92.02")], "initial_diagnosis"),
    "recorded 15 days before": ([condition("c2", stay=None, onset=None, recorded="2019-05-26")], None),
    "recorded 16 days before": ([condition("c2", stay=None, recorded="2019-05-25")], "initial_diagnosis"),
    "seen 16 days before, coded late": (
        [EARLIER, condition("c2", stay="old", recorded="2019-06-20")],
        "initial_diagnosis",
    ),
    "earlier CML history, AML now": (
        [EARLIER, condition("c2", stay="old", code=concept("205.1", ICD9))],
        None,
    ),
    "earlier CML history, CML now": (
        [EARLIER, condition(icd="C92.10"), condition("c2", stay="old", code=concept("205.10", ICD9))],
        "initial_diagnosis",
    ),
    "cancelled stay": (
        [encounter(status="cancelled", end="2019-06-30"), condition(recorded="2019-06-12")],
        "inpatient",
    ),
    "cancelled contact of a real stay": (
        [encounter("w", parent="e", status="cancelled"), condition(stay="w")],
        "inpatient",
    ),
    "inpatient contact of a clinic visit": (
        [encounter(kind="AMB"), encounter("w", parent="e"), condition(stay="w")],
        "inpatient",
    ),
    "another patient's stay": ([condition(stay="other-e")], "inpatient"),
    "stay with no subject": ([encounter(of=None)], None),
    "stay with no start": ([encounter(start=None)], "inpatient"),
    "unlinked, stay finished with no end": ([condition(stay=None, recorded="2019-06-12")], "inpatient"),
    "unlinked, stay in progress": (
        [encounter(status="in-progress"), condition(stay=None, recorded="2019-06-12")],
        None,
    ),
    "unlinked, recorded on the day of discharge": (
        [encounter(end="2019-06-12"), condition(stay=None, recorded="2019-06-12T18:00:00Z")],
        None,
    ),
    "unlinked, inside an outpatient quarter too": (
        [
            encounter(end="9999-12-31T00:00:00+01:00"),
            encounter("q", start="2019-04-01", end="2019-06-30", kind="AMB"),
            condition(stay=None, recorded="2019-06-10"),
        ],
        None,
    ),
    "asserted date": (
        [condition(onset=None, extension=[{"url": ASSERTED, "valueDateTime": "2019-06-11"}])],
        None,
    ),
    "onset in its own offset": ([condition(onset="2019-05-26T00:30:00+14:00")], None),
    "month of admission": (
        [encounter(start="2019-07-31"), condition(onset="2019-07"), *panel(at="2019-07-31")],
        None,
    ),
    "month before": ([condition(onset="2019-05")], "onset"),
    "year beside a finer onset": ([condition("c2", onset="2019")], None),
    "earlier year": ([condition("c2", onset="2018")], "onset"),
    "new year's day as written": (
        [
            encounter(start="2015-01-01T00:30:00+01:00"),
            condition(onset="2015-01-01"),
            *panel(at="2015-01-01"),
        ],
        None,
    ),
    "18 this month, maybe": ([patient(born="2001-06")], "adult"),
    "18 last month": ([patient(born="2001-05")], None),
}


@pytest.mark.parametrize("name", VERDICTS)
def test_verdict(name):
    resources, expected = VERDICTS[name]
    assert decision(*resources)["excluded_at"] == expected


SITES = {
    "snomed": (
        '[mapping.labels.AML]\ncodes = ["http://snomed.info/sct|91861009"]',
        [condition(code=concept("91861009", "http://snomed.info/sct"))],
        None,
    ),
    "class": ('[mapping.stays]\ninpatient_classes = ["SS"]', [encounter(kind="SS")], None),
    "category": (
        '[mapping.conditions]\ncategories = ["billing"]',
        [condition("other-c", "other", stay="other-e", category=[concept("billing")])],
        "no candidate",
    ),
    "discharge diagnoses": (
        '[mapping.conditions]\ndiagnosis_uses = ["DD"]',
        [
            condition("c2", icd="C91.00"),
            encounter(
                diagnosis=[
                    {"condition": ref("Condition", id), "use": concept(use)}
                    for id, use in [("c", "DD"), ("c2", "AD")]
                ]
            ),
        ],
        None,
    ),
    "onset waived": ("[definition]\nallow_missing_onset = true", [condition(onset=None)], None),
    "waiver spares no known onset": (
        "[definition]\nallow_missing_onset = true",
        [condition(onset="2018-01-01")],
        "onset",
    ),
    "end date": ("[definition]\nend = 2019-06-09", [], "study_period"),
    "window opened": ("[definition]\nlab_hours_before = 2", panel(at="2019-06-10T05:00:00Z"), None),
    "inpatient off": ("[definition.steps]\ninpatient = false", [encounter(kind="AMB")], None),
    "inpatient off, no stay": (
        "[definition.steps]\ninpatient = false",
        [condition(stay=None, recorded="2019-06-10")],
        None,
    ),
    "initial off": ("[definition.steps]\ninitial_diagnosis = false", [condition(icd="C92.02")], None),
    "single off": ("[definition.steps]\nsingle_diagnosis = false", [condition("c2", icd="C91.0")], None),
    "adult off": ("[definition.steps]\nadult = false", [patient(born=None)], None),
    "labs off": ("[definition.steps]\nlabs = false", panel(at="2020-01-01"), None),
}


@pytest.mark.parametrize("name", SITES)
def test_site_setting(name):
    site, resources, expected = SITES[name]
    assert decision(*resources, site=site)["excluded_at"] == expected


@pytest.mark.parametrize(
    ("born", "age"),
    [("1960-05-17", 21573 / 365.25), ("1960", 21527 / 365.25), ("2001-06-10", 18.0)],
)
def test_age_is_fractional_and_never_under_the_completed_years(born, age):
    assert decision(patient(born=born))["age"] == pytest.approx(age, abs=1e-12)


def contact(id, start, **more):
    return encounter(id, start=start, identifier=[CASE], partOf={"identifier": CASE}, **more)


def test_a_shared_identifier_means_the_encounter_with_no_parent():
    found = decision(encounter(identifier=[CASE]), contact("w", "2019-06-12"), condition(stay="w"))
    assert (found["encounter_id"], found["excluded_at"]) == ("e", None)


def test_contacts_whose_parent_is_missing_are_one_stay_from_their_earliest_start():
    cancelled = contact("void", "2019-01-01", status="entered-in-error")
    found = decision(
        contact("e", "2019-06-10T09:00:00+02:00"), contact("a", "2019-06-20"), cancelled, condition(stay="a")
    )
    assert (found["encounter_id"], found["excluded_at"]) == ("e", None)


def test_a_cycle_is_one_stay_and_is_counted():
    circle = [encounter(parent="b"), encounter("b", start="2019-06-11", parent="e")]
    tables = tables_of([patient(), *circle, condition(stay="b"), *panel()])
    assert tables["cohort"]["encounter_id"].tolist() == ["e"]
    assert tables["data_quality"].set_index("finding")["count"]["partOf cycle"] == 1


def test_a_very_long_chain_has_one_top():
    chain = [encounter(f"w{n}", start="2019-06-11", parent=f"w{n - 1}" if n else "e") for n in range(3000)]
    assert decision(*chain, condition(stay="w2999"))["encounter_id"] == "e"


def retired(id, survivor):
    return patient(id, born="2015-01-01", link=[{"other": ref("Patient", survivor), "type": "replaced-by"}])


def test_the_survivor_of_two_merges_inherits_everything():
    merged = [patient(), retired("a", "b"), retired("b", "p"), retired("c", "p")]
    cohort = tables_of([*merged, encounter(of="b"), condition(of="a"), *panel(of="c")])["cohort"]
    assert (cohort["patient_id"].tolist(), int(cohort["age"][0])) == (["p"], 59)


def test_the_survivor_inherits_a_history():
    old = condition("h", of="a", icd="Z85.6", stay=None, recorded="2012-01-01")
    assert decision(retired("a", "p"), old)["excluded_at"] == "initial_diagnosis"


def test_patients_are_found_by_identifier():
    by_number = {"subject": {"identifier": CASE}}
    results = [each | by_number for each in panel()]
    assert decision(patient(identifier=[CASE]), condition(**by_number), *results)["excluded_at"] is None


def test_an_identifier_of_two_patients_is_refused():
    twins = [patient(identifier=[CASE]), patient("q", identifier=[CASE])]
    with pytest.raises(CohortError, match="several Patients carry"):
        decision(*twins, condition(subject={"identifier": CASE}))


def test_a_source_without_onsets_stops_and_names_the_setting():
    with pytest.raises(CohortError, match="allow_missing_onset"):
        decision(condition(onset=None), condition("other-c", "other", stay="other-e", onset=None))


def test_listed_patients_are_a_step_of_the_attrition(tmp_path):
    (tmp_path / "out.csv").write_text("Opt-outs\n\nPatient/a\n815\nretired\n")
    number = [{"system": "urn:mrn", "value": "00815"}]
    resources = [
        *history("a"),
        *history("b")[1:],
        patient("b", identifier=number),
        *history("c"),
        *history("d"),
    ]
    tables = tables_of(
        [*resources, retired("retired", "c")], f"[mapping.patients]\nleave_out = '{tmp_path}/out.csv'"
    )
    assert tables["attrition"].set_index(["step", "group"])["excluded"]["left_out", "target"] == 3
    for name in ("cohort", "encounters", "events"):
        assert set(tables[name]["patient_id"]) == {"d"}
    assert tables["patients"]["birth_date"].count() == 1
