"""A mistake is refused when the study loads, with its key. An expression can read nothing but its row."""

import re
from functools import reduce

import pandas as pd
import pytest

from pipeline.errors import CohortError
from pipeline.run.plan import plan
from pipeline.scoring.predict import formula_outputs
from pipeline.study.load import parse_study
from tests.prediction.tables import EVENTS, study

LAST = {"event": "lab", "take": "last"}


@pytest.mark.parametrize(
    "text",
    [
        "(SELECT 1) = 1",
        "age IN (FROM read_csv('data.csv'))",
        "true FROM read_text('data.csv')",
        "true; SELECT 1",
        "true) OR (true",
        "true, false",
        "true UNION SELECT true",
        "random() < 0.5",
        "year(now()) > 2000",
        "current_date IS NULL",
        "getenv('HOME') = ''",
        "current_setting('threads') > 1",
        "getvariable('x') = 1",
        "$x = 1",
        "avg(age) > 1",
        "avg(age) OVER () > 1",
        "m.age > 1",
        "COLUMNS(*) IS NULL",
        "_row > 1",
        "length(repeat('x', 1000000000)) > 1",
        "'today'::DATE IS NULL",
        "[1][1] = 1",
        "true" + " AND true" * 2000,
        "(" * 3000 + "true" + ")" * 3000 + " AND " + "NOT " * 900 + "true",
    ],
    ids=lambda text: text[:40],
)
def test_an_expression_that_reaches_beyond_its_row_is_refused(text):
    with pytest.raises(CohortError, match=r"definition\.criteria\.own\.keep"):
        study(criteria={"own": {"title": "Own", "keep": text}})


def test_a_comment_and_any_letter_case_are_fine():
    assert study(criteria={"own": {"title": "Own", "keep": "AGE >= 18 and Sex = 'female' -- adults"}})


def nested(template, depth):
    return reduce(lambda inner, _: template.format(inner), range(depth), "age")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (nested("nullif({},1)", 20), "too much time and memory.*10,000 parts.*formula input"),
        ("(age)" + '."NULLIF"(1)' * 20, "10,000 parts"),
        (nested("CASE {} WHEN 1 THEN 2 WHEN 2 THEN 3 WHEN 3 THEN 1 END", 20), "10,000 parts"),
        (f"CASE least({'1,' * 2000}age)" + " WHEN 1 THEN 2" * 400 + " END", "10,000 parts"),
        (f"(sex LIKE '%{'a_' * 1000}b%')::INT", "over 200 characters.*Shorten it"),
        *(("+".join(["age"] * terms), "over 200 deep.*formula inputs") for terms in (201, 500, 2400)),
    ],
    ids=lambda text: text[:20],
)
def test_an_expression_that_would_take_too_much_time_or_memory_is_refused(text, cause):
    with pytest.raises(CohortError, match=rf"definition\.inputs\.costly\.formula: .*{cause}"):
        study(inputs={"costly": {"formula": text}})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" + ".join(f"0.25 * coalesce((age > {n})::INT, 0)" for n in range(90)), 12.5),
        (" - ".join(["age"] * 200), -9900),
        (nested("1 - ({})", 101), -49),
        ("CASE age " + " ".join(f"WHEN {n} THEN {2 * n}" for n in range(400)) + " END", 100),
        (nested("100 / nullif({}, 0)", 5), 2),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_long_ordinary_expression_gives_its_value(text, expected):
    long = study(inputs={"long": {"formula": text}}, model=MODEL | {"score": text})
    assert formula_outputs(long.model, pd.DataFrame({"age": [50.0]}))[0].tolist() == [expected]


MODEL = {"name": "Points", "format": "formula", "score": "age"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"criteria": {"c": {"title": "C", "keep": "aeg > 1"}}},
            "criteria.c.keep: it names aeg, which is not defined here. Did you mean age?",
        ),
        ({"criteria": {"c": {"title": "C", "keep": "age"}}}, "criteria.c.keep must be true or false"),
        (
            {"criteria": {"c": {"title": "C", "keep": "age = 'old'"}}},
            "compares age, which is no text, with text",
        ),
        ({"criteria": {"samples": {"title": "C", "keep": "true"}}}, "criteria.samples: that name is taken"),
        ({"inputs": {"x": LAST | {"form": "-1h"}}}, "inputs.x.form: no such key. Did you mean from?"),
        ({"inputs": {"x": LAST | {"from": "3 days ago"}}}, 'from = "admission-180d"'),
        ({"inputs": {"x": LAST | {"from": "72h"}}}, "the window is empty"),
        ({"inputs": {"x": LAST | {"to": "24h"}}}, "without hindsight = true"),
        ({"inputs": {"x": LAST | {"event": "labs"}}}, "inputs.x.event names 'labs'"),
        ({"inputs": {"x": LAST | {"event": "drug"}}}, "drug has no value to take the last of"),
        ({"inputs": {"x": LAST | {"active": True}}}, "active applies to what lasts"),
        ({"inputs": {"Age": LAST}}, "that name is taken"),
        ({"inputs": {"a": {"formula": "b"}, "b": LAST}}, "inputs.a.formula: it names b"),
        ({"index": {"event": "death"}}, "nobody is a sample once dead"),
        ({"outcome": {"within": "30"}}, 'within = "30d"'),
        ({"outcome": {"where": "value < 1"}}, 'where = "..." }): it names value'),
        ({"outcome": {"undated": "counts"}}, "undated applies only to an outcome that is a Condition"),
        (
            {"events": EVENTS | {"e": {"resource": "Condition", "unit": "g"}}},
            "unit does not apply to Condition",
        ),
        ({"events": EVENTS | {"e": {"resource": "Procedure"}}}, "events.e selects nothing"),
        ({"model": MODEL | {"score": "2 * (age > 1)"}}, "::INT"),
        ({"model": MODEL | {"fill": {"stay_days": 1}}}, "model.fill names 'stay_days'"),
        ({"model": MODEL | {"min_age": 18}}, "`min_age` does not apply to a formula"),
        (
            {"model": {"name": "V", "format": "scores", "file": "s.csv"}},
            "join_on must tie each score to one sample",
        ),
        ({"mapping": {"events": {"labs": {"codes": ["x"]}}}}, "mapping.events names 'labs'"),
        ({"mapping": {"events": {"drug": {"units": {"g": 1}}}}}, "mapping.events.drug.units needs a unit"),
        ({"analysis": {"local_models": True}}, "analysis.local_models does not apply"),
        ({"analysis": {"expected_auroc": 0.8}}, "analysis.expected_auroc does not apply"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_mistake(settings, message):
    with pytest.raises(CohortError, match=re.escape(message)):
        plan(study(**settings))


@pytest.mark.parametrize("own", [{"mapping": {"deaths": "all"}}, {"model": {"thresholds": [0.5]}}])
def test_the_other_kinds_refuse_what_only_this_one_reads(own):
    with pytest.raises(CohortError, match="does not apply to this study"):
        parse_study({"extends": "acute-leukaemia"} | own)


def test_a_site_file_can_replace_a_list_as_well_as_add_to_it():
    def classes(value):
        return parse_study(
            {"extends": "acute-leukaemia", "mapping": {"stays": {"inpatient_classes": value}}}
        ).mapping.stays.inpatient_classes

    assert (classes(["SS"]), classes({"replace": ["SS"]})) == (("IMP", "ACUTE", "NONAC", "SS"), ("SS",))
