"""A value can be a range, or not understood. Neither is taken for normal, or filled in."""

import pytest

from pipeline.scoring.load import load_model
from pipeline.scoring.predict import predict_samples
from pipeline.study.expressions import parse
from pipeline.study.load import load_study
from tests.fhir import concept
from tests.prediction.tables import EVENTS, lab, run, study, tables

STAY = (0, 100)
AT_24_HOURS = {"after": "24h"}


def result(written, at=1):
    """A number, a text such as "<60", a pair of ends, or None for a number in an unknown unit."""
    usual = lab(at, written)
    if isinstance(written, str):
        return usual | {"valueQuantity": None, "valueString": written}
    if isinstance(written, tuple):
        ends = {end: {"value": value} for end, value in zip(("low", "high"), written, strict=True)}
        return usual | {"valueQuantity": None, "valueRange": ends}
    return usual | ({"valueQuantity": {"value": 5, "code": "cups"}} if written is None else {})


def hospital(histories):
    resources = [
        resource | {"subject": {"reference": f"Patient/{of}"}}
        for of in histories
        for resource in histories[of]
    ]
    return resources, [(of, *STAY) for of in histories], {of: {} for of in histories}


def lenient(own):
    labs = own.mapping.labs.model_copy(update={"max_unconvertible_share": 1})
    return own.model_copy(update={"mapping": own.mapping.model_copy(update={"labs": labs})})


def by_patient(own, histories, *columns):
    decisions, samples = run(lenient(own), *hospital(histories))
    return {row["patient_id"]: row["reason"] for row in decisions} | {
        row["patient_id"]: tuple(row[column] for column in columns) for row in samples
    }


def test_a_condition_is_true_or_false_only_across_the_whole_range():
    conditions = {
        "reduced": "x < 60",
        "at_most": "x <= 60",
        "band": "x BETWEEN 70 AND 80",
        "converted": "x * 2 + 1 < 121",
        "filled": "coalesce(x, 0) = 0",
        "with_another": "x < y",
    }
    inputs = {"x": {"event": "lab", "take": "last"}, "y": {"formula": "x + 1000"}}
    inputs |= {name: {"formula": text} for name, text in conditions.items()}
    written = {
        "a": 40,
        "b": "<60",
        "c": "<=60",
        "d": ">59",
        "e": ">90",
        "f": (30, 45),
        "g": (50, 75),
        "h": None,
    }
    found = by_patient(
        study(AT_24_HOURS, inputs),
        {of: [result(value)] for of, value in written.items()},
        "x",
        *list(conditions)[:5],
    )
    assert found == {
        "a": (40, True, True, False, True, False),
        "b": (60, True, True, False, True, None),
        "c": (60, None, True, False, None, None),
        "d": (59, None, None, None, None, False),
        "e": (90, False, False, False, False, False),
        "f": (37.5, True, True, False, True, False),
        "g": (62.5, None, None, None, None, False),
        "h": (None, None, None, None, None, None),
    }


def test_a_criterion_says_when_a_range_cannot_tell():
    inputs = {"x": {"event": "lab", "take": "min"}, "twice": {"formula": "2 * x"}}
    own = study(AT_24_HOURS, inputs, {"low": {"title": "Low", "keep": "twice < 120"}})
    histories = {"below": ["<60"], "above": [">59"], "and-lower": [">59", 40], "high": [">=60"], "none": []}
    histories = {
        of: [result(value, at) for at, value in enumerate(values)] for of, values in histories.items()
    }
    assert by_patient(own, histories, "twice") == {
        "below": (pytest.approx(120),),
        "above": "a range, or not understood: twice",
        "and-lower": (80,),
        "high": "not met: Low",
        "none": "missing: twice",
    }


def test_inputs_never_take_what_is_not_understood_for_normal():
    inputs = {
        "latest": {"event": "lab", "take": "last"},
        "earliest": {"event": "lab", "take": "first"},
        "any_high": {"event": "lab", "take": "any", "where": "value > 10"},
        "usual": {"formula": "coalesce(latest, 0)"},
    }
    histories = {
        "none": [],
        "only": [result(None)],
        "newer": [result(1), result(None, 2)],
        "older": [result(None), result(20, 2)],
        "in-two-units": [result(1), result(None)],
        "range": [result(">5")],
    }
    assert by_patient(study(AT_24_HOURS, inputs), histories, *inputs) == {
        "none": (None, None, False, 0),
        "only": (None, None, None, None),
        "newer": (None, 1, None, None),
        "older": (20, 20, True, 20),
        "in-two-units": (1, 1, False, 1),
        "range": (5, 5, None, pytest.approx(5)),
    }


@pytest.mark.parametrize("events", [[{"event": "lab", "where": "value < 100"}], ["low"]])
def test_a_result_that_may_be_the_outcome_makes_no_control(events):
    derived = EVENTS | {"low": {"at": "lab", "where": "value < 100"}}
    histories = {"normal": [">150"], "low": ["<100"], "range": ["<150"], "unit": [None], "later": [None, 50]}
    histories = {
        of: [result(value, at) for at, value in enumerate(values, 30)] for of, values in histories.items()
    }
    expected = {"normal": ("horizon",), "low": ("event",), "later": ("event",)}
    own = study(AT_24_HOURS, outcome={"events": events}, events=derived)
    assert by_patient(own, histories, "ended_by") == expected | dict.fromkeys(
        ("range", "unit"), ("censored",)
    )
    own = study(AT_24_HOURS, outcome={"events": events, "follow_up": "stay"}, events=derived)
    unknown = "a value that would decide it is a range, or is not understood"
    assert by_patient(own, histories, "ended_by") == expected | dict.fromkeys(("range", "unit"), unknown)


def test_a_score_takes_a_bound_and_fills_in_only_what_is_missing():
    model = {"name": "Points", "format": "formula", "score": "x + 100 * (x < 20)::INT", "fill": {"x": 50}}
    own = lenient(study(AT_24_HOURS, {"x": {"event": "lab", "take": "last"}}, model=model))
    written = tables(own, *hospital({"a": [result("<20")], "b": [result(None)], "c": [], "d": [result(20)]}))
    predictions = predict_samples(own, load_model(own), written["samples"])
    assert predictions["score"].fillna(-1).tolist()[:4] == pytest.approx([120, -1, 50, 20])
    assert predictions["refusal"][1] == "not understood: x"
    counted = written["data_quality"].query("analyte == 'x'").set_index("finding")["count"].to_dict()
    assert counted == {
        "samples in which an input is a range, such as <60, and a score takes its bound": 1,
        "samples in which an input is not understood, and so is not filled in": 1,
    }


def test_news2_reads_oxygen_in_each_form():
    def observed(code, **value):
        system = "http://loinc.org" if "-" in code else "http://snomed.info/sct"
        return lab(1, 0) | {"code": concept(code, system), "valueQuantity": None, **value}

    def amount(code, value, unit):
        return observed(code, valueQuantity={"value": value, "unit": unit})

    air, oxygen = "722742002", "371825009"
    examples = {
        "air": ([observed(air)], 0),
        "air-yes": ([observed(air, valueBoolean=True)], 0),
        "air-no": ([observed(air, valueBoolean=False)], None),
        "oxygen": ([observed(oxygen)], 1),
        "oxygen-no": ([observed(oxygen, valueBoolean=False)], 0),
        "not-asked": ([observed(oxygen, dataAbsentReason=concept("unknown"))], None),
        "lpm": ([amount("3151-8", 6, "LPM")], 6),
        "fio2": ([amount("3150-0", 40, "%")], 1),
        "fraction": ([amount("3150-0", 0.4, "1")], 1),
        "fio2-of-air": ([amount("3150-0", 21, "%")], 0),
        "no-flow-and-fio2": ([amount("3151-8", 0, "L/min"), amount("3150-0", 40, "%")], 1),
        "flow-and-default-fio2": ([amount("3151-8", 2, "L/min"), amount("3150-0", 21, "%")], 2),
    }
    news2 = load_study("news2").model_dump(exclude_defaults=True, by_alias=True)
    events = {
        name: news2["definition"]["events"][name] for name in ("oxygen", "inspired_oxygen", "enriched_air")
    }
    mapping = {"deaths": "all", "complete_until": "2021-01-01"}
    mapping["events"] = {name: news2["mapping"]["events"][name] for name in ("oxygen", "inspired_oxygen")}
    inputs = {"x": news2["definition"]["inputs"]["last_oxygen"]}
    own = study({"after": "4h"}, inputs, events=events, mapping=mapping)
    found = by_patient(own, {of: history for of, (history, _) in examples.items()}, "x")
    assert found == {of: (expected,) for of, (_, expected) in examples.items()}


@pytest.mark.parametrize(
    ("event", "unit", "factor"),
    [
        *(
            ("egfr", f"mL/min/{area}", 1)
            for area in ("1.73", "1,73", "1.73 m2", "1.73m^2", "(1.73 m²)", "{1.73_m2}")
        ),
        ("egfr", "mL/s/1.73", 60),
        ("egfr", "mL/min/1.5", None),
        *(
            ("acr", unit, 1)
            for unit in ("mg/g creat", "mg/g Cr", "mcg/mg", "mcg/mg creat.", "mg/g Kreatinin")
        ),
        ("acr", "mg/mmol creat", 8.84),
    ],
)
def test_units_as_hospitals_write_them(event, unit, factor):
    assert load_study("kfre").cohort.events[event].measured.factor(unit) == factor


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        *(
            (text, r"-\(x\^2\) in a paper, and \(-x\)\^2")
            for text in ("-x^2", "exp(-(x)^2 / 2)", "1 + -2 ** x")
        ),
        ("a^b^c", r"a\^\(b\^c\)"),
        ("2 * LOG(x)", r"ln\(x\) or log10\(x\)"),
        ("x^-1.154", r"x\^\(-2\)"),
    ],
)
def test_what_a_paper_and_sql_read_differently_is_refused(text, remedy):
    with pytest.raises(ValueError, match=remedy):
        parse(text)


@pytest.mark.parametrize(
    "text", ["(-x)^2", "-(x^2)", "1 - 0.9^x", "-0.2 * x^2", "(x^2)^3", "log(2, x)", "x ^ -1"]
)
def test_what_has_one_meaning_passes(text):
    assert parse(text).names == ("x",)
