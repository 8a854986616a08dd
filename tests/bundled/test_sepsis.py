"""Sepsis-3, qSOFA and SIRS, with a worked patient on each side of every boundary."""

import re
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from pipeline.scoring.predict import formula_outputs
from pipeline.study.load import load_study, parse_study
from tests.bundled.patients import (
    ATC,
    DAY,
    LOINC,
    RXNORM,
    SNOMED,
    Results,
    by_patient,
    numbered,
    observed,
    resource,
    site,
)
from tests.early_warning.histories import ZERO, stay, time
from tests.fhir import concept, patient

DOCS = Path(__file__).parents[2] / "docs"
MEASURED = {
    "respiration": ("9279-1", "/min"),
    "pulse": ("8867-4", "/min"),
    "temperature": ("8310-5", "Cel"),
    "systolic": ("8480-6", "mm[Hg]"),
    "diastolic": ("8462-4", "mm[Hg]"),
    "mean": ("8478-0", "mm[Hg]"),
    "coma": ("9269-2", "{score}"),
    "avpu": ("67775-7", None),
    "pao2": ("2703-7", "mm[Hg]"),
    "paco2": ("2019-8", "mm[Hg]"),
    "fio2": ("3150-0", "%"),
    "white_cells": ("6690-2", "10*3/uL"),
    "bands": ("764-1", "%"),
    "platelets": ("777-3", "10*3/uL"),
    "bilirubin": ("1975-2", "mg/dL"),
    "creatinine": ("2160-0", "mg/dL"),
}
NORMAL = {"respiration": 16, "pulse": 70, "temperature": 37, "systolic": 120, "coma": 15, "white_cells": 8}
CEFTRIAXONE, BLOOD_CULTURE, PER_KG = concept("J01DD04", ATC), concept("600-7", LOINC), "ug/kg/min"
PRESSORS = {
    "noradrenaline": "C01CA03",
    "adrenaline": "C01CA24",
    "dopamine": "C01CA04",
    "dobutamine": "C01CA07",
}


def cultured(id, hour, kind, code):
    """Its result comes five days later."""
    if kind == "ServiceRequest":
        return resource(kind, id, "completed", intent="order", code=code, authoredOn=time(hour))
    times = {"effectiveDateTime": time(hour), "issued": time(hour + 5 * DAY)}
    if kind == "DiagnosticReport":
        return resource(kind, id, "final", code=code, **times)
    value = {"valueString": "No growth"} if kind == "Observation" else {}
    return resource("Observation", id, "final", code=code, **times, **value)


def given(id, hour, drug, **dosage):
    elements = {"medicationCodeableConcept": drug, "effectiveDateTime": time(hour)}
    return resource("MedicationAdministration", id, "completed", **elements, dosage=dosage or {"text": "1"})


def history(
    id,
    culture=100,
    doses=(101,),
    results=(("creatinine", 102, 2),),
    pressor=None,
    kind="Observation",
    code=BLOOD_CULTURE,
    drug=CEFTRIAXONE,
    route=None,
    icu=None,
    born="1960-01-01",
    **signs,
):
    """By default, sepsis at hour 100. `results` are names, hours and values; `signs` replace those of hour 3."""
    results = [*results, *((name, 3, value) for name, value in (NORMAL | signs).items() if value is not None)]
    resources = [
        patient(id, born),
        stay(id, 0, 200),
        *(observed(id, MEASURED[name][0], hour, value, MEASURED[name][1]) for name, hour, value in results),
        *(given(id, hour, drug, **({"route": route} if route else {})) for hour in doses),
    ]
    if culture is not None:
        resources.append(cultured(id, culture, kind, code))
    if pressor:
        name, rate, unit = pressor
        amount = {"rateQuantity": {"value": rate, "code": unit}} if unit else {}
        resources.append(given(id, 110, concept(PRESSORS[name], ATC), **amount))
    if icu:
        resources.append(stay(f"{id}-icu", *icu, id, parent=id, serviceType=concept("309904001", SNOMED)))
    return resources


def course(name, values):
    return {"results": [(name, hour, value) for hour, value in values.items()]}


# Each expects the hour of the onset, or None.
ONSETS = [
    ({}, 100),
    ({"culture": None}, None),
    ({"doses": ()}, None),
    ({"doses": [100]}, 100),
    ({"doses": [172]}, 100),
    ({"doses": [172.1]}, None),
    ({"doses": [100], "culture": 124}, 100),
    ({"doses": [100], "culture": 124.1}, None),
    ({"doses": range(20, 150, 8)}, 100),  # a course that was under way gives no earlier onset
    ({"doses": [51, 99]}, None),
    ({"doses": [50.9, 99]}, 99),
    *(
        ({"kind": kind}, 100)
        for kind in ("DiagnosticReport", "ServiceRequest", "an Observation with no value")
    ),
    ({"kind": "DiagnosticReport", "code": {"text": "Culture, blood"}}, 100),
    ({"kind": "ServiceRequest", "code": {"text": "MRSA screening culture"}}, None),
    ({"drug": concept("2193", RXNORM)}, 100),
    ({"drug": concept("1659149", RXNORM)}, 100),  # piperacillin with tazobactam
    ({"drug": {"text": "Cefuroxim 1,5 g"}, "route": {"text": "per os"}}, 100),
    ({"drug": concept("N02BE01", ATC)}, None),
    ({"drug": {"text": "Ciprofloxacin eye drops"}}, None),
    ({"drug": {"text": "erythromycin"}, "route": concept("54485002", SNOMED)}, None),
    # The window for SOFA.
    (course("creatinine", {124: 2}), 100),
    (course("creatinine", {124.1: 2}), None),
    (course("creatinine", {10: 1, 52: 2}), 100),
    (course("creatinine", {10: 1, 51.9: 2, 102: 2}), None),
    # The baseline.
    ({"results": []}, None),
    (course("creatinine", {-300 * DAY: 2.5, 102: 2.5}), None),
    (course("creatinine", {-400 * DAY: 2.5, 102: 2.5}), 100),
    (course("creatinine", {10: 2.5, 102: 3.5}), None),
    (course("creatinine", {10: 2.5, 102: 5}), 100),
    (course("creatinine", {10: 2.5, 60: 1, 102: 2.5}), 100),
    (course("creatinine", {75.9: 2.5, 102: 2.5}), None),
    (course("creatinine", {76: 2.5, 102: 2.5}), 100),
    (course("coma", {30: 12, 50: 15, 102: 12}), None),
    (course("coma", {27: 12, 102: 12}), 100),
    ({"results": [("creatinine", 102, 1.2)]}, None),
    ({"results": [("creatinine", 102, 1.2), ("platelets", 90, 149)]}, 100),
    ({"results": [("creatinine", 102, 2), ("bilirubin", 10, 13)]}, 100),
]
ORGANS = ("lungs", "clotting", "liver", "kidneys", "brain", "circulation")
BANDS = {
    "creatinine": {1.19: 0, 1.2: 1, 1.9: 1, 2: 2, 3.4: 2, 3.5: 3, 4.9: 3, 5: 4},
    "bilirubin": {1.1: 0, 1.2: 1, 1.9: 1, 2: 2, 5.9: 2, 6: 3, 11.9: 3, 12: 4},
    "platelets": {150: 0, 149: 1, 100: 1, 99: 2, 50: 2, 49: 3, 20: 3, 19: 4},
    "coma": {15: 0, 14: 1, 13: 1, 12: 2, 10: 2, 9: 3, 6: 3, 5: 4},
    "avpu": {"LA9340-6": 0, "LA17108-4": 1},
    "mean": {70: 0, 69: 1},
    "pao2": {84: 0, 83: 1, 63: 1, 62: 2},  # on air
}
RATES = {
    "noradrenaline": {0.1: 3, 0.11: 4},
    "adrenaline": {0.1: 3, 0.11: 4},
    "dopamine": {5: 2, 5.1: 3, 15: 3, 15.1: 4},
    "dobutamine": {2: 2},
}
MEASUREMENTS = [
    *(([(name, 110, value)], None, n) for name, bands in BANDS.items() for value, n in bands.items()),
    *(([], (name, rate, PER_KG), n) for name, rates in RATES.items() for rate, n in rates.items()),
    ([("systolic", 110, 100), ("diastolic", 110, 55)], None, 0),
    ([("systolic", 110, 100), ("diastolic", 110, 54)], None, 1),
    ([("fio2", 106, 50), ("pao2", 110, 200)], None, 0),
    ([("fio2", 106, 50), ("pao2", 110, 149)], None, 2),
    ([("fio2", 106, 0.5), ("pao2", 110, 150)], None, 1),
    ([("fio2", 105.9, 50), ("pao2", 110, 149)], None, 0),
]
POINTS = [({"results": results, "pressor": pressor}, points) for results, pressor, points in MEASUREMENTS]
UNWEIGHED = [
    ({"results": [("mean", 30, 65)], "pressor": ("noradrenaline", 8, unit)}, 100)
    for unit in ("ug/min", "mL/h", None)
]
ONSETS += UNWEIGHED

QSOFA = {"respiration": {21: 0, 22: 1}, "systolic": {101: 0, 100: 1}, "coma": {15: 0, 14: 1}}
SCORES = [
    *(({name: value}, points) for name, bands in QSOFA.items() for value, points in bands.items()),
    *(({name: None}, None) for name in QSOFA),
    ({"coma": None, "avpu": "LA9340-6"}, 0),
    ({"coma": None, "avpu": "LA6560-2"}, 1),
    ({"respiration": 30, "systolic": 80, "coma": 8}, 3),
]
SIRS = {
    "temperature": {35.9: 1, 36: 0, 38: 0, 38.1: 1, None: None},
    "pulse": {90: 0, 91: 1, None: None},
    "respiration": {20: 0, 21: 1, None: None},
    "paco2": {32: 0, 31: 1},
    "white_cells": {3.9: 1, 4: 0, 12: 0, 12.1: 1, None: None},
    "bands": {10: 0, 11: 1},
}
SIRS_SCORES = [({name: value}, points) for name, bands in SIRS.items() for value, points in bands.items()]
FATES = [
    ({}, "horizon"),
    ({"born": "2007-01-01"}, "adult"),
    ({"icu": (0, 10)}, "on_a_ward"),
    ({"culture": -3, "doses": [2], **course("creatinine", {-3: 2})}, "not_on_arrival"),
    ({"culture": 2, "doses": [2], **course("creatinine", {2: 2})}, "before_outcome"),
    ({"culture": 16, "doses": [80], **course("creatinine", {30: 2})}, "event"),
    ({"culture": 16.1, "doses": [80], **course("creatinine", {30: 2})}, "horizon"),
    ({"culture": 14, "doses": [15], "icu": (10, 90), **course("creatinine", {30: 2})}, "event"),
]
GROUPS = {"scores": SCORES, "fates": FATES, "onsets": ONSETS, "points": POINTS, "sirs": SIRS_SCORES}
EXAMPLES = [example for group in GROUPS.values() for example in group]


def cases(group):
    start = sum(len(GROUPS[name]) for name in list(GROUPS)[: list(GROUPS).index(group)])
    return pytest.mark.parametrize(
        ("id", "example", "expected"), by_patient(EXAMPLES)[start : start + len(GROUPS[group])], ids=str
    )


def onset_of(results, id):
    """As the samples have it."""
    samples = results.samples[results.samples["patient_id"] == id]
    assert len(samples) and samples["outcome"].notna().all()
    ends = samples[samples["outcome"].astype(bool)]
    hours = (ends["at"] - ZERO) / pd.Timedelta(hours=1) + 24 * ends["days"]
    return round(hours.min(), 3) if len(ends) else None


@pytest.fixture(scope="module")
def results():
    return Results(site("sepsis"), numbered(EXAMPLES, history))


@cases("onsets")
def test_the_onset(results, id, example, expected):
    assert onset_of(results, id) == expected


@cases("points")
def test_the_points_of_each_organ(results, id, example, expected):
    events = results.events[(results.events["patient_id"] == id) & results.events["name"].isin(ORGANS)]
    assert list(events[events["happened_at"] == time(110)]["value"]) == [expected]
    assert onset_of(results, id) == (100 if expected >= 2 else None)


@cases("scores")
def test_qsofa(results, id, example, expected):
    assert results.score(id) == expected


@cases("sirs")
def test_sirs(results, id, example, expected):
    (score,), _ = formula_outputs(site("sepsis").model.compare["sirs"], results.first.loc[[id]])
    assert (None if pd.isna(score) else score) == expected


@cases("fates")
def test_who_takes_part_and_how_follow_up_ends(results, id, example, expected):
    assert results.fate(id) == expected


def test_predictions_end_at_the_onset_although_it_is_known_days_later(results):
    id = next(id for id, example, _ in by_patient(EXAMPLES) if example == {"doses": [172]})
    samples = results.samples[results.samples["patient_id"] == id]
    hours = (samples["at"] - ZERO) / pd.Timedelta(hours=1)
    assert dict(zip(hours, samples["outcome"], strict=True)) == {
        hour: hour >= 88 for hour in range(4, 100, 4)
    }


def test_a_hospital_with_only_reports_of_cultures_and_rates_in_millilitres():
    absent = {name: {"absent": True} for name in ("culture_order", "intensive_care")}
    study = parse_study({"extends": "sepsis", "mapping": {"events": absent, "complete_until": "2030-01-01"}})
    example = {"kind": "DiagnosticReport", "results": [], "pressor": ("noradrenaline", 5, "mL/h")}
    results = Results(study, numbered([(example, 100)] * 25, history))
    assert {onset_of(results, f"p{n}") for n in range(25)} == {100}


def test_the_docs_site_that_has_prescriptions_in_place_of_doses():
    page = (DOCS / "studies.md").read_text(encoding="utf-8")
    study = parse_study(tomllib.loads(re.findall(r'(?s)toml\n(extends = "sepsis".*?)```', page)[0]))
    order = {"intent": "order", "medicationCodeableConcept": CEFTRIAXONE, "authoredOn": time(101)}
    ill = history("p", doses=(), kind="DiagnosticReport", icu=(150, 160))
    assert (
        onset_of(Results(study, [ill, [resource("MedicationRequest", "p", "completed", **order)]]), "p")
        == 100
    )


def test_the_docs_add_a_vendors_score():
    def assessed(hour, risk):
        model = {
            "code": concept("sepsis", "https://vendor.example.org/models"),
            "occurrenceDateTime": time(hour),
        }
        return resource("RiskAssessment", "p", "final", prediction=[{"probabilityDecimal": risk}], **model)

    study = load_study(DOCS / "examples" / "vendor-sepsis.toml")
    ill = history("p", culture=18, doses=[19], icu=(30, 40), **course("creatinine", {20: 2}))
    other_cultures = [
        cultured("p", 18, kind, BLOOD_CULTURE) for kind in ("DiagnosticReport", "ServiceRequest")
    ]
    samples = Results(study, [ill, other_cultures, [assessed(3, 0.1), assessed(5, 0.6)]]).samples
    _, risks = formula_outputs(study.model.compare["vendor"], samples)
    assert list(risks) == pytest.approx([0.1, 0.6, 0.6, float("nan")], nan_ok=True)
    assert list(samples["outcome"]) == [False, True, True, True]
