"""The calls of a model of classes, by the patients' true diagnosis: confident ones, rulings-out, and the best guess."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from pipeline.analyses.base import Figures, Results
from pipeline.analyses.samples import Rows, Samples, rows
from pipeline.metrics.arrays import Flags, Indices
from pipeline.metrics.shares import agreement, share_of
from pipeline.report.blocks import Block, Finding, ReportTable, Section
from pipeline.report.wording import interval, listed, percent, sentences
from pipeline.study.model import NO_CALL, ModelSpec
from pipeline.tables.results import ALL, Figure

ANY_DIFFERENTIAL = "any differential"
KINDS = ("confident", "excluded")
"""The calls that have cutoffs of their own. The best guess is the kind `called`."""
HEADINGS = {"confident": "Confident {}", "excluded": "{} ruled out", "called": "Guessed {}"}
_TITLES = {
    "confident": "Confident diagnoses",
    "excluded": "Diagnoses ruled out",
    "called": "Its best guess (confusion matrix)",
}
_PREDICTIVE_VALUES = {"confident": "confident_ppv", "excluded": "excluded_npv"}
_NOT_MADE = {"confident": "Not confident", "called": "No guess"}
_UNKNOWN = "The model does not know the differential diagnoses, so any confident diagnosis in them is wrong."
_DANGER = "Ruling out a patient's true diagnosis is the dangerous error."
_MEASURES = {
    "sensitivity": "Cases found (sensitivity)",
    "specificity": "Others cleared (specificity)",
    "ppv": "Right when it guesses this (PPV)",
    "npv": "Right when it does not (NPV)",
    "accuracy": "Accuracy",
    "f1": "F1",
}


def main_figures(samples: Samples) -> Rows:
    """For `metrics`. The best guess is judged on target patients alone, and the other calls on all who are scored."""
    if not samples.task.makes_calls:
        return
    if samples.study.has_model:
        others = tuple(f"called_in_{name}" for name in (*samples.study.differentials, ANY_DIFFERENTIAL))
        yield from (row for row in overall_calls(samples.targets) if not row["metric"].endswith(others))
        yield from confident_calls(samples.scored, samples.scored.is_target, samples.study.model)
    yield from coverage(samples)


def coverage(samples: Samples) -> Rows:
    """Who has a prediction."""
    yield share_of(samples.is_scored).row(ALL, "scored")
    if samples.study.differentials:
        yield share_of(~samples.is_target[samples.is_scored]).row(ALL, "differential")
    for name in samples.diagnoses:
        yield share_of(samples.is_scored[samples.has(name)]).row(ALL, f"scored_in_{name}")


def confident_calls(samples: Samples, counted: Flags, model: ModelSpec) -> Rows:
    """The table of confident calls and exclusions. Predictive values are among the `counted` patients."""
    if not model.makes_confident_calls:
        return
    calls, (right, missed) = model.calls(samples.probabilities), np.zeros((2, len(counted)), bool)
    for position, name in enumerate(model.classes):
        truth, excluded = samples.has(name), calls.excluded[:, position]
        confident = calls.confident == position
        right |= confident & truth
        missed |= excluded & truth
        values = {
            "confident_ppv": share_of(truth[confident & counted], "no confident call"),
            "excluded_npv": share_of(~truth[excluded & counted], "no exclusion"),
        }
        yield from rows(name, _by_diagnosis(samples, "confident", confident))
        yield from rows(name, _by_diagnosis(samples, "excluded", excluded) | values)
    made = calls.confident != NO_CALL
    yield share_of(made[counted]).row(ALL, "confident")
    yield share_of(right[made & counted], "no confident call").row(ALL, "confident_ppv")
    yield share_of(missed[counted]).row(ALL, "true_diagnosis_excluded")
    yield from rows(ALL, _by_diagnosis(samples, "not_confident", ~made))


def overall_calls(samples: Samples) -> Rows:
    """The confusion matrix, and each class's figures from it."""
    right = np.zeros(len(samples.frame), bool)
    for of_class in samples.by_outcome():
        called = guessed(of_class)
        right |= called & of_class.truth
        figures = of_class.as_test(called) | agreement(of_class.truth, called)
        yield from of_class.rows(figures | _by_diagnosis(samples, "called", called))
    yield from rows(ALL, _by_diagnosis(samples, "not_called", overall(samples) == NO_CALL))
    if len(samples.study.model.classes) > 1:
        yield share_of(right).row(ALL, "accuracy")


def overall(samples: Samples) -> Indices:
    """A model with no overall cutoffs calls its most probable class, or its only one from 0.5."""
    model, probabilities = samples.study.model, samples.probabilities
    if model.makes_overall_calls:
        return model.calls(probabilities).overall
    if len(model.classes) == 1:
        return np.where(probabilities[:, 0] >= 0.5, 0, NO_CALL)
    return np.asarray(probabilities.argmax(axis=1))


def guessed(samples: Samples) -> Flags:
    """Whether the best guess is the class that is taken for the outcome."""
    return np.asarray(overall(samples) == samples.position)


def _by_diagnosis(samples: Samples, kind: str, called: Flags) -> dict[str, Figure]:
    groups = {name: samples.has(name) for name in samples.diagnoses}
    if samples.study.differentials:
        groups[ANY_DIFFERENTIAL] = ~samples.is_target
    return {f"{kind}_in_{name}": share_of(called[members]) for name, members in groups.items()}


def answer(results: Results) -> Iterator[Finding]:
    if results.task.makes_calls and results.study.model.makes_confident_calls:
        yield _finding(results)


def sections(results: Results) -> Iterator[Section]:
    if not results.task.makes_calls:
        return
    main, denominator, blocks = results.main, results.denominator, list[Block]([_finding(results)])
    if results.study.model.makes_confident_calls:
        diagnoses = [*results.targets, *results.differentials]
        for kind, note in (("confident", _UNKNOWN if results.differentials else ""), ("excluded", _DANGER)):
            blocks.append(replace(call_table(results, main, kind, diagnoses, results.all_scored), note=note))
        blocks.append(
            predictive_values(results, main, "predictive_values", "How often a call is right", denominator)
        )
    blocks.append(
        replace(call_table(results, main, "called", results.targets, denominator), note=_rule(results))
    )
    lines = [
        [title, *(interval(main[name, metric], percent) for name in results.outcomes)]
        for metric, title in _MEASURES.items()
    ]
    title, header = "Accuracy of the best guess", ["Measure", *results.outcomes]
    blocks.append(ReportTable("accuracy", title, header, lines, folded=True, denominator=denominator))
    yield Section("Are its calls safe?", blocks)


def _finding(results: Results) -> Finding:
    main, count, names = results.main, results.count, results.outcomes
    among = f"That is among {results.denominator}." if results.differentials else ""
    if not results.study.model.makes_confident_calls:
        right = main[ALL if len(names) > 1 else names[0], "accuracy"]
        headline = (
            f"Its best guess missed the truth in {count(right.rest)} of {count(right.n)} {results.unit}."
        )
        return Finding(headline, sentences(among, _rule(results)))
    right, missed = main[ALL, "confident_ppv"], main[ALL, "true_diagnosis_excluded"]
    headline = (
        f"It was wrong in {count(right.rest)} of {count(right.n)} confident diagnoses, and ruled out the true "
        f"diagnosis in {count(missed.count)} of {count(missed.n)} {results.unit}."
    )
    if results.differentials:
        spared = main[ALL, f"not_confident_in_{ANY_DIFFERENTIAL}"]
        among += (
            f" Of {count(spared.n)} {results.unit} with {listed(results.differentials, 'or')}, whom it would also "
            f"see in use, {count(spared.rest)} got a confident diagnosis, which cannot be right."
        )
    return Finding(headline, among)


def _rule(results: Results) -> str:
    if results.study.model.makes_overall_calls:
        return "The best guess is made by the model's own cutoffs, whether it is confident or not."
    guess = "the most probable diagnosis" if len(results.outcomes) > 1 else "a probability of 0.5 or more"
    return f"The model has no cutoffs for a best guess, so that is taken to be {guess}."


def call_table(
    results: Results, figures: Figures, kind: str, diagnoses: Sequence[str], denominator: str
) -> ReportTable:
    """A row for each of these true diagnoses, and a column for each call of this kind."""
    names = results.outcomes
    columns = {HEADINGS[kind].format(name): (name, f"{kind}_in_") for name in names}
    if kind in _NOT_MADE:
        is_yes_or_no = kind == "called" and len(names) == 1
        columns[f"Guessed not {names[0]}" if is_yes_or_no else _NOT_MADE[kind]] = ALL, f"not_{kind}_in_"

    def row(title: str, diagnosis: str) -> list[str]:
        shares = [figures[name, metric + diagnosis] for name, metric in columns.values()]
        return [title, results.count(shares[0].n), *map(results.cell, shares)]

    lines = [row(diagnosis, diagnosis) for diagnosis in diagnoses]
    if sum(diagnosis in results.differentials for diagnosis in diagnoses) > 1:
        lines.append(row("Any differential", ANY_DIFFERENTIAL))
    header = ["True diagnosis", "Patients", *columns]
    return ReportTable(kind, _TITLES[kind], header, lines, denominator=denominator)


def predictive_values(
    results: Results, figures: Figures, key: str, title: str, denominator: str
) -> ReportTable:
    lines = []
    for name, kind in product(results.outcomes, KINDS):
        right = figures[name, _PREDICTIVE_VALUES[kind]]
        counts = map(results.count, (right.n, right.rest))
        lines.append([HEADINGS[kind].format(name), *counts, interval(right, percent)])
    header = ["Call", "Made", "Wrong", "Right (95% interval)"]
    note = "The share that is right is the PPV of a confident diagnosis, and the NPV of a ruling-out."
    return ReportTable(key, title, header, lines, note, denominator=denominator)
