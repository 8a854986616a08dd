"""Names of inputs, columns and outcomes, as a report writes them."""

from functools import partial

import pandas as pd

from pipeline.analyses import cohort
from pipeline.analyses.base import figure_rows
from pipeline.analyses.samples import Samples
from pipeline.report.disclosure import Disclosure
from pipeline.report.wording import allowing_for_chance, as_words, interval, percent, refusal_in_words
from pipeline.store.runs import remarks
from pipeline.study.in_words import reason_in_words, samples_noun, with_titles
from pipeline.study.load import bundled_names, load_study
from pipeline.tables.results import Figure


def test_a_name_becomes_its_stated_title_or_else_words():
    kfre, early = load_study("kfre"), load_study("acute-kidney-injury")
    assert [kfre.title_of(name) for name in ("kidney_failure", "last_egfr", "acr", "care_unit", "AML")] == [
        "Kidney failure",
        "eGFR, mL/min/1.73 m²",
        "Ratio of albumin to creatinine in urine",
        "Care unit",
        "AML",
    ]
    assert early.title_of("AKI") == "Acute kidney injury"
    assert early.title_of("Creatinine_mg_dL_mean") == "Creatinine, mg/dL: mean in the look-back"


def test_titles_replace_whole_names_only():
    titles = {"last_pulse": "Pulse", "floor": "Floor", "age": "Age, years"}
    assert reason_in_words("missing: last_pulse", titles) == "No value for “Pulse”"
    assert (
        with_titles("""floor(age) + "LAST_PULSE" + last_pulse_2 + floor = 'floor'""", titles)
        == "floor(age) + “Pulse” + last_pulse_2 + “Floor” = 'floor'"
    )


def test_the_methods_of_no_bundled_study_have_a_column_name():
    for study in (study for name in bundled_names() if (study := load_study(name)).cohort.outcome):
        words = " ".join([*study.methods, *study.methods.values(), study.outcome.definition])
        assert "_" not in words and "moment" not in words.lower()


def test_each_study_has_its_own_word_for_its_samples():
    nouns = [samples_noun(load_study(name).cohort) for name in ("lace", "news2", "kfre")]
    assert nouns == ["discharges", "ward rounds", "assessments"]


def test_a_narrow_interval_gets_a_decimal():
    narrow = Figure(0.0112, 0.0091, 0.0137)
    assert interval(narrow, percent) == "1.1% (0.9% to 1.4%)"
    assert allowing_for_chance(narrow, percent).endswith("between 0.9% and 1.4%.")
    assert interval(Figure(0.3, 0.25, 0.35), percent) == "30% (25% to 35%)"


def test_many_unscored_predictions_of_two_patients_are_withheld():
    patients = [*"ab" * 10, *"cdefghijkl", "m"]
    refusals = ["missing: x"] * 10 + ["missing: x; missing: y"] * 10 + ["missing: y"] * 10 + [None]
    frame = pd.DataFrame({"patient_id": patients, "refusal": refusals, "score": [None] * 30 + [1.0]})
    study = load_study("lace")
    tables = next(cohort.analyses(study)).compute(Samples(study, frame)).tables
    rows = Disclosure(5).release(figure_rows(cohort.GUARDS, tables))
    found = [(row["cause"], row["figure"].count) for row in rows]
    assert found == [("all", 30), ("missing: x", 0), ("missing: y", 20)]


def test_a_count_of_one_is_singular_and_a_users_words_stay():
    said = [
        "In 1 patients and 21 patients",
        "gave 1 false alerts",
        "0 of 1 confident diagnoses",
        "type 1 patients",
    ]
    assert as_words(said, []) == [
        "In 1 patient and 21 patients",
        "gave 1 false alert",
        "0 of 1 confident diagnosis",
        "type 1 patients",
    ]


def test_the_terminal_gives_a_refusal_in_the_reports_words():
    facts = {"predictions": {"refusals": {"missing: last_pulse": 65}}}
    assert remarks(facts, partial(refusal_in_words, load_study("news2"))) == [
        "Refused a prediction: 65 (No value for “Pulse, /min”)"
    ]
