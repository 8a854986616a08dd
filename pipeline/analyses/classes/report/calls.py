"""What the model calls patients, by their true diagnosis."""

from collections.abc import Iterator, Sequence
from itertools import product

from pipeline.analyses.classes.calls import ANY_DIFFERENTIAL
from pipeline.analyses.classes.report.results import ClassResults, View
from pipeline.analyses.classes.tables import KINDS
from pipeline.report.blocks import Finding, Grid, Section
from pipeline.report.wording import interval, listed, percent
from pipeline.tables.results import ALL

HEADINGS = {"confident": "Confident {}", "excluded": "{} ruled out", "called": "Guessed {}"}
VALUES = {"confident": "confident_ppv", "excluded": "excluded_npv"}
_TITLES = {
    "confident": "Confident diagnoses",
    "excluded": "Diagnoses ruled out",
    "called": "Its best guess (confusion matrix)",
}
_REST = {"confident": ["Not confident"], "excluded": [], "called": ["No guess"]}


def call_table(
    results: ClassResults,
    view: View,
    kind: str,
    diagnoses: Sequence[str],
    whom: str,
    suffix: str = "",
    aside: str = "",
    note: str = "",
) -> Grid:
    def row(title: str, diagnosis: str) -> list[str]:
        shares = [view[name, f"{kind}_in_{diagnosis}"] for name in results.classes]
        shares += [view[ALL, f"not_{kind}_in_{diagnosis}"]] * len(_REST[kind])
        return [title, results.count(shares[0].n), *map(results.cell, shares)]

    is_yes_or_no = kind == "called" and len(results.classes) == 1
    rest = [f"Guessed not {results.classes[0]}"] if is_yes_or_no else _REST[kind]
    header = ["True diagnosis", "Patients", *map(HEADINGS[kind].format, results.classes), *rest]
    rows = [row(each, each) for each in diagnoses]
    if sum(each in results.differentials for each in diagnoses) > 1:
        rows.append(row("Any differential", ANY_DIFFERENTIAL))
    return Grid(kind + suffix, _TITLES[kind] + aside, header, rows, note, whom=whom)


def predictive_values(results: ClassResults, view: View, key: str, title: str, whom: str) -> Grid:
    rows = []
    for name, kind in product(results.classes, KINDS):
        right = view[name, VALUES[kind]]
        counts = map(results.count, (right.n, right.rest))
        rows.append([HEADINGS[kind].format(name), *counts, interval(right, percent)])
    header = ["Call", "Made", "Wrong", "Right (95% interval)"]
    note = "The share that is right is the PPV of a confident diagnosis, and the NPV of a ruling-out."
    return Grid(key, title, header, rows, note, whom=whom)


_UNKNOWN = "The model does not know the differential diagnoses, so any confident diagnosis in them is wrong."
_MEASURES = {
    "sensitivity": "Cases found (sensitivity)",
    "specificity": "Others cleared (specificity)",
    "ppv": "Right when it guesses this (PPV)",
    "npv": "Right when it does not (NPV)",
    "accuracy": "Accuracy",
    "f1": "F1",
}


def section(results: ClassResults) -> Section:
    confident = _confident(results) if results.study.model.makes_confident_calls else ()
    confusion = call_table(
        results, results.main, "called", results.targets, results.whom, note=_rule(results)
    )
    return Section("Are its calls safe?", [finding(results), *confident, confusion, _accuracy(results)])


def finding(results: ClassResults) -> Finding:
    main, count, among = results.main, results.count, f"That is among {results.whom}."
    if not results.study.model.makes_confident_calls:
        right = main[ALL if len(results.classes) > 1 else results.classes[0], "accuracy"]
        headline = f"Its best guess missed the truth in {count(right.rest)} of {count(right.n)} patients."
        return Finding(headline, f"{among} " * bool(results.differentials) + _rule(results))
    right, missed = main[ALL, "confident_ppv"], main[ALL, "true_diagnosis_excluded"]
    headline = (
        f"It was wrong in {count(right.rest)} of {count(right.n)} confident diagnoses, and ruled out the true "
        f"diagnosis in {count(missed.count)} of {count(missed.n)} patients."
    )
    if results.differentials:
        spared = main[ALL, f"not_confident_in_{ANY_DIFFERENTIAL}"]
        among += (
            f" Of {count(spared.n)} patients with {listed(results.differentials, 'or')}, whom it would also see in "
            f"use, {count(spared.rest)} got a confident diagnosis, which cannot be right."
        )
    return Finding(headline, among if results.differentials else "")


def _confident(results: ClassResults) -> Iterator[Grid]:
    diagnoses, main, whom = [*results.targets, *results.differentials], results.main, results.everyone
    yield call_table(results, main, "confident", diagnoses, whom, note=_UNKNOWN * bool(results.differentials))
    note = "Ruling out a patient's true diagnosis is the dangerous error."
    yield call_table(results, main, "excluded", diagnoses, whom, note=note)
    yield predictive_values(results, main, "predictive_values", "How often a call is right", results.whom)


def _rule(results: ClassResults) -> str:
    if results.study.model.makes_overall_calls:
        return "The best guess is made by the model's own cutoffs, whether it is confident or not."
    guess = "the most probable diagnosis" if len(results.classes) > 1 else "a probability of 0.5 or more"
    return f"The model has no cutoffs for a best guess, so that is taken to be {guess}."


def _accuracy(results: ClassResults) -> Grid:
    rows = [
        [title, *(interval(results.main[name, metric], percent) for name in results.classes)]
        for metric, title in _MEASURES.items()
    ]
    return Grid(
        "accuracy",
        "Accuracy of the best guess",
        ["Measure", *results.classes],
        rows,
        folded=True,
        whom=results.whom,
    )
