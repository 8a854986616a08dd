"""Events as hospitals write them, and the studies that once gave a plausible wrong answer on them."""

import tomllib

import pytest

from pipeline.errors import CohortError
from pipeline.study.load import load_study, parse_study
from pipeline.tables.schema import records
from tests.compute import cohort_of
from tests.early_warning.histories import stay, time
from tests.fhir import concept, condition, patient, ref
from tests.prediction.hospital import ATC, LOINC, SNOMED, medication, resource
from tests.prediction.tables import drug, lab, run, study

LAB = {"resource": "Observation", "codes": ["1-1"]}
DRUG = {"resource": "MedicationRequest", "atc": ["B01AA"]}
ICU = {"resource": "Encounter", "locations": ["icu"]}
STROKE = {"resource": "Condition", "icd10": ["I63"]}
WARFARIN = concept("B01AA03", ATC)
ALL_DEATHS = {"deaths": "all", "complete_until": "2030-01-01"}


def tables(resources, events, inputs=None, index=None, outcome=None, mapping=None, stays=None):
    """Of the patient p, whose stay lasts from hour 0 to 100, at hour 24."""
    own = study(
        {"after": "24h"} | (index or {}), inputs, None, outcome, events, mapping=ALL_DEATHS | (mapping or {})
    )
    return cohort_of(own, [patient("p"), *([stay("s", of="p")] if stays is None else stays), *resources])


def x(resources, event, taken, **more):
    return records(tables(resources, {"e": event}, {"x": {"event": "e"} | taken}, **more)["samples"])[0]["x"]


def result(hour=1, id="o", **value):
    return resource(
        "Observation", id, "p", "final", code=concept("1-1", LOINC), effectiveDateTime=time(hour), **value
    )


def request(status="active", **more):
    more = {"authoredOn": time(-240), "medicationCodeableConcept": WARFARIN} | more
    return resource("MedicationRequest", "r", "p", status, **more)


def lasting(days):
    return [{"timing": {"repeat": {"boundsDuration": {"value": days, "code": "d"}}}}]


@pytest.mark.parametrize(
    ("written", "is_under_way"),
    [
        (request(), True),
        (request(dispenseRequest={"validityPeriod": {"end": time(-100)}}), False),
        (request("completed", dispenseRequest={"validityPeriod": {"end": time(100)}}), True),
        (request("completed", dosageInstruction=lasting(30)), True),
        (request(dosageInstruction=lasting(5)), False),
        (request(intent="proposal"), False),
        (request(authoredOn="2019"), True),
    ],
)
def test_whether_a_prescription_is_under_way(written, is_under_way):
    other = request(medicationCodeableConcept=concept("C10AA05", ATC)) | {"id": "other"}
    assert x([written, other], DRUG, {"take": "any", "active": True}) == is_under_way


def test_a_statement_with_no_time_of_its_own_dates_from_when_it_was_made():
    stated = resource(
        "MedicationStatement", "m", "p", "active", dateAsserted=time(2), medicationCodeableConcept=WARFARIN
    )
    assert x([stated], DRUG | {"resource": "MedicationStatement"}, {"take": "count"}) == 1


@pytest.mark.parametrize(
    ("value", "unit", "wanted", "expected"),
    [
        (100.4, "[degF]", "Cel", 38),
        (38, "°C", "Cel", 38),
        (38, "Cel", "[degF]", 100.4),
        (120, "mmHg", "mm[Hg]", 120),
    ],
)
def test_vital_signs_in_their_usual_units(value, unit, wanted, expected):
    assert (
        x([result(valueQuantity={"value": value, "unit": unit})], LAB | {"unit": wanted}, {"take": "last"})
        == expected
    )


def test_any_code_of_a_result_can_be_the_one_that_the_study_reads():
    codes = {"coding": [{"system": "local", "code": "P"}, {"system": SNOMED, "code": "260373001"}]}
    assert x([result(valueCodeableConcept=codes)], LAB, {"take": "any", "where": "value = '260373001'"})


def test_what_was_not_measured_is_no_event():
    assert not x([result(dataAbsentReason=concept("not-performed"))], LAB, {"take": "any"})


def test_an_end_with_only_its_day_is_not_before_the_start():
    period = {"start": time(10), "end": time(10)[:10]}
    done = resource("Procedure", "v", "p", "completed", code=concept("V"), performedPeriod=period)
    assert (
        x(
            [done],
            {"resource": "Procedure", "codes": ["V"]},
            {"take": "max", "of": "hours", "hindsight": True},
        )
        == 0
    )


def test_a_transfer_within_one_encounter_happens_when_the_patient_moves():
    places = [("ward", 0, 14), ("icu", 14, 20), ("icu", 20, 30)]
    visits = [
        {"location": ref("Location", name), "period": {"start": time(a), "end": time(b)}}
        for name, a, b in places
    ]
    found = tables(
        [],
        {"icu": ICU},
        {"x": {"event": "icu", "take": "any", "active": True}},
        {"after": "6h", "repeat": "6h"},
        {"events": ["icu"], "within": "6h", "follow_up": "stay"},
        stays=[stay("s", 0, 30, "p", location=visits)],
    )
    assert found["samples"][["x", "outcome"]].to_numpy().tolist() == [[False, False], [False, True]]
    assert list(found["events"]["name"]).count("icu") == 1


@pytest.mark.parametrize(
    ("key", "hour", "moments"),
    [("events", 3, []), ("events", 6, []), ("censor", 8, [6]), ("competing", 13, [6, 12])],
)
def test_a_repeat_ends_with_whatever_ends_follow_up(key, hour, moments):
    own = study({"after": "6h", "repeat": "6h"}, outcome={key: ["drug"], "follow_up": "stay"})
    assert [row["at"] for row in run(own, [drug(hour, hour)], [("p", 0, 30)])[1]] == moments


def test_a_repeat_can_be_limited_and_an_input_delayed():
    own = study({"repeat": "6h", "max_moments": 3}, {"x": {"event": "lab", "take": "last", "delay": "6h"}})
    assert [row["x"] for row in run(own, [lab(0, 1.0), lab(7, 2.0)])[1]] == [None, 1, 1]


@pytest.mark.parametrize(
    ("onset", "undated", "expected"),
    [
        (None, None, "outcome_known"),
        (time(0)[:7], None, "outcome_known"),
        (None, "counts", "event"),
        (None, "ignored", "horizon"),
        ("2019", None, "horizon"),
    ],
)
def test_a_visit_that_spans_the_moment_and_holds_the_diagnosis_makes_no_control(onset, undated, expected):
    found = tables(
        [result(), condition("c", "p", "I63.9", "s", onset, time(90))],
        {"e": LAB, "stroke": STROKE},
        index={"event": "e"},
        outcome={"events": ["stroke"]} | ({"undated": undated} if undated else {}),
        stays=[stay("s", 0, 30, "p", kind="EMER")],
    )
    assert [*found["decisions"]["excluded_at"].dropna(), *found["samples"]["ended_by"]] == [expected]


def test_nobody_is_discharged_alive_who_died_on_that_day():
    own = study({"event": "discharge"}, mapping=ALL_DEATHS)
    found = cohort_of(own, [patient("p", deceasedDateTime=time(110)), stay("s", 0, time(110)[:10], "p")])
    assert list(found["decisions"]["reason"]) == ["dead by then"]


def test_a_stay_that_was_never_closed_does_not_swallow_later_ones():
    stays = [stay("open", 0, None, "p", status="in-progress"), stay("later", 2000, 2100, "p")]
    assert list(tables([], {}, index={"event": "discharge"}, stays=stays)["samples"]["encounter_id"]) == [
        "later"
    ]


@pytest.mark.parametrize("rule", ["value >= base + 0.3", "value - base >= 0.3", "value >= limit"])
def test_a_sum_is_compared_as_it_is_written(rule):
    inputs = {"base": {"event": "lab", "take": "first"}, "limit_": {"formula": "base + 0.3"}}
    own = study(
        inputs=inputs, outcome={"events": [{"event": "lab", "where": rule.replace("limit", "limit_")}]}
    )
    assert run(own, [lab(0, 1.1), lab(5, 1.4)])[1][0]["outcome"]


def test_a_product_of_many_coefficients_has_a_value():
    (sample,) = run(study(inputs={"x": {"formula": " * ".join(["9.9938"] * 6)}}), [])[1]
    assert sample["x"] == pytest.approx(9.9938**6)


SILENT_ZEROS = {
    "no MedicationRequest in any": (
        DRUG,
        [
            request(medicationCodeableConcept=None, medicationReference=ref("Medication", "m")),
            medication("m", code=concept("11289", "rxnorm")),
        ],
    ),
    "no Encounter in any": ({"resource": "Encounter", "priorities": ["EM"]}, []),
    "comes in several units": (
        LAB,
        [
            result(1, "a", valueQuantity={"value": 1, "code": "mg/dL"}),
            result(2, "b", valueQuantity={"value": 88, "code": "umol/L"}),
        ],
    ),
}


@pytest.mark.parametrize("message", SILENT_ZEROS)
def test_what_the_source_cannot_say_stops_the_run(message):
    defined, resources = SILENT_ZEROS[message]
    with pytest.raises(CohortError, match=message):
        x(
            [{key: value for key, value in each.items() if value} for each in resources],
            defined,
            {"take": "count"},
        )


def test_an_outcome_of_admission_needs_a_source_whose_stays_are_recognised():
    settings = {
        "index": {"event": "e"},
        "outcome": {"events": ["admission"]},
        "stays": [stay("s", 50, 60, "p", kind="stat")],
    }
    with pytest.raises(CohortError, match="recognised as an inpatient stay"):
        tables([result()], {"e": LAB}, **settings)
    assert (
        len(
            tables([result()], {"e": LAB}, mapping={"events": {"admission": {"absent": True}}}, **settings)[
                "samples"
            ]
        )
        == 1
    )


def test_an_absent_part_of_an_outcome_excludes_nobody():
    found = tables(
        [], {"e": STROKE}, outcome={"events": ["death", "e"]}, mapping={"events": {"e": {"absent": True}}}
    )
    assert list(found["samples"]["ended_by"]) == ["horizon"]


def test_a_required_event_of_the_outcome_stops_the_run_when_it_vanishes():
    stays = [stay(f"s{n}", 200 * n, 200 * n + 100, "p") for n in range(45)]
    results = [result(200 * n + 30, f"o{n}", valueQuantity={"value": 1}) for n in range(45)]
    settings = {"events": {"e": LAB | {"required": True}}, "outcome": {"events": ["e"]}, "stays": stays}
    assert tables(results, **settings)["samples"]["outcome"].all()
    with pytest.raises(CohortError, match="latest admissions has a usable result for e"):
        tables(results[:24], **settings)


def test_a_site_file_extends_any_study_file_and_can_replace_its_codes(tmp_path):
    (tmp_path / "shared").mkdir()
    text = """
        name = "base"
        title = "Base"
        kind = "prediction"
        [definition]
        events.e = { resource = "Observation", codes = ["1-1"] }
        index = { event = "e", take = "first" }
        outcome = { name = "bad", events = ["death"], within = "1d", follow_up = "stay" }
    """
    (tmp_path / "shared" / "base.toml").write_text(text)
    (tmp_path / "site.toml").write_text(
        'extends = "shared/base.toml"\nmapping.events.e.codes = { replace = ["L"] }'
    )
    site = load_study(tmp_path / "site.toml")
    assert [site.cohort.events["e"].codes.matches(LOINC, code) for code in ("1-1", "L")] == [False, True]
    assert site.definition_hash == parse_study(tomllib.loads(text)).definition_hash
    (tmp_path / "site.toml").write_text('extends = "site.toml"')
    with pytest.raises(CohortError, match="extend each other"):
        load_study(tmp_path / "site.toml")


@pytest.mark.parametrize(
    "taken", [{"p_bad": {"formula": "age"}}, {"x": {"event": "lab", "take": "any", "to": "discharge+7d"}}]
)
def test_an_input_that_could_not_be_what_it_says_is_refused(taken):
    with pytest.raises(CohortError, match=r"name is taken|ends after the moment"):
        study(inputs=taken)


@pytest.mark.parametrize(
    "died", [time(100.1), time(96), time(100)[:10]], ids=["minutes after", "midnight", "date"]
)
def test_a_death_at_about_the_discharge_is_in_the_stay(died):
    own = study({"after": "60h"}, outcome={"follow_up": "stay"}, data_end=50_000)
    samples = cohort_of(own, [patient("p", deceasedDateTime=died), stay("s", of="p")])["samples"]
    assert samples[["ended_by", "days"]].values.tolist() == [["event", 40 / 24]]


def test_an_immunization_names_its_patient_in_an_element_of_its_own():
    def shot(id, hour, status="completed"):
        elements = {
            "patient": ref("Patient", "p"),
            "vaccineCode": concept("flu"),
            "occurrenceDateTime": time(hour),
        }
        return {"resourceType": "Immunization", "id": id, "status": status, **elements}

    shots = [shot("a", -900), shot("b", -30), shot("refused", -20, "not-done"), shot("later", 90)]
    assert x(shots, {"resource": "Immunization", "codes": ["flu"]}, {"take": "count"}) == 2
