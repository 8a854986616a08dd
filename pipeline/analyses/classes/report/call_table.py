"""Patients by the kind of call, the class called and their true diagnosis."""

from collections.abc import Sequence
from itertools import product

from pipeline.analyses.classes.calls import ANY_DIFFERENTIAL
from pipeline.analyses.classes.report.results import ClassResults, View
from pipeline.analyses.classes.tables import KINDS
from pipeline.report.blocks import Grid
from pipeline.report.wording import interval, percent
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
