"""Table 1: the patients' age, sex and every subgroup column, by diagnosis or outcome."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from pipeline.analyses.base import Results
from pipeline.analyses.participants import described
from pipeline.analyses.participants.people import AMONG, CENSORED, DIFFERENTIALS, OTHERS, WITH, WITHOUT
from pipeline.analyses.samples import Row, Samples
from pipeline.metrics.arrays import Flags
from pipeline.report.blocks import Grid
from pipeline.report.wording import sentences
from pipeline.study.in_words import capitalised
from pipeline.tables.results import Figure

TABLE = described.table("table_one", "The scored patients' age, sex and subgroups, by diagnosis or outcome")
_EVERYONE = "all patients"
_MOST_CODES = 10
"""A number with no more values than this is taken for a code, as it is in the subgroups."""


def compute(samples: Samples, people: pd.DataFrame) -> Iterator[Row]:
    study, by = samples.study, samples.origin.by
    kinds = (WITH, WITHOUT, CENSORED) if study.target else (*study.model.classes, OTHERS, DIFFERENTIALS)
    groups = {name: (people[AMONG] == name).to_numpy(bool) for name in kinds}
    groups = {_EVERYONE: (people[AMONG] != DIFFERENTIALS).to_numpy(bool)} | groups
    yield from described.sizes(groups)
    for column in (
        name for name in dict.fromkeys(["age", "sex", *study.analysis.subgroups]) if name in people
    ):
        values = people[column]
        is_measured = column in ("age", *study.analysis.bands) or values.nunique() > _MOST_CODES
        if values.dtype.kind in "fiu" and is_measured and column != by:
            yield from described.of_number(column, values, groups)
        else:
            judged = [groups[name] for name in ([WITH] if study.target else study.model.classes)]
            support = partial(_support, judged, groups[_EVERYONE] & ~groups.get(CENSORED, np.False_))
            yield from described.of_levels(
                column, values, groups, study.names_people(column), support if column == by else None
            )


def _support(classes: list[Flags], everyone: Flags, has_level: Flags) -> int:
    """A group of `--by` is named only where some class has enough cases and enough controls in it."""
    return max(int(min((each & has_level).sum(), (everyone & ~each & has_level).sum())) for each in classes)


def everyone(results: Results) -> Figure:
    """Its `n` are the patients of the main analysis."""
    return next((row["figure"] for row in results.rows(TABLE) if row["among"] == _EVERYONE), Figure())


def patients(results: Results) -> int:
    return everyone(results).n


def whom(results: Results) -> str:
    study = results.study
    who = f"the {results.count(patients(results))} patients" if results.rows(TABLE) else "the patients"
    if study.target:
        return f"{who} {'who got a score' if study.has_model else 'of the cohort'}"
    return f"{who} {'with a target diagnosis ' * bool(study.differentials)}who got a prediction"


def conclusion(results: Results) -> tuple[str, str]:
    """A headline, and how many had the outcome."""
    found = {(row["column"], row["among"], row["metric"]): row["figure"] for row in results.rows(TABLE)}
    age = found.get(("age", _EVERYONE, "median"), Figure()).estimate
    headline = f"The figures rest on {whom(results).removeprefix('the ')}."
    cases = found.get((described.PATIENTS, WITH, "patients"))
    return headline, sentences(
        "" if age is None else f"Their median age was {age:.0f}.",
        f"Of them, {results.count(cases.n)} had the outcome." if cases else "",
    )


def blocks(results: Results) -> Iterator[Grid]:
    if not patients(results):
        return
    study, rows = results.study, results.rows(TABLE)
    shown = [
        row["among"]
        for row in rows
        if row["column"] == described.PATIENTS
        and (row["figure"].n or row["among"] not in (OTHERS, DIFFERENTIALS, CENSORED))
    ]
    lines = [
        [title, *(described.cell(results, column, line, among) for among in shown)]
        for column, title, line in described.lines(results, rows)
    ]
    titles = {_EVERYONE: "All target patients"} if DIFFERENTIALS in shown else {}
    header = [titles.get(name) or capitalised(name.replace("_", " ")) for name in shown]
    is_ranked = not results.disclosure.internal and any(row["is_private"] and row["level"] for row in rows)
    note = (
        f"Each patient is described as they were at their first {'prediction' if study.is_scored else 'moment'}, and "
        "has the outcome if it followed any. "
        * bool(study.target and results.unit != "patients")
        + "A measurement is given as its median, with the quartiles in brackets."
        + " A value that too few patients have is left out." * results.disclosure.rounds
        + " Values are given by their rank in this table, since their column is not cleared (analysis.shareable)."
        * is_ranked
    )
    everyone = whom(results) + ", and those with a differential diagnosis" * (DIFFERENTIALS in shown)
    yield Grid(
        TABLE.name,
        "Table 1: the patients",
        ["Characteristic", *header],
        lines,
        note,
        whom=f"{everyone}, each once",
    )


def counted(results: Results) -> str:
    """For a table of the main analysis, as in "the 835 patients who got a score"."""
    study, patients = results.study, whom(results)
    if results.unit == "patients":
        return patients
    if results.unit == "moments":
        return f"all moments of {patients}"
    return f"all scored {results.unit} {'for' if study.target else 'of'} {patients}"


def with_the_outcome(results: Results) -> str:
    if results.unit == "patients":
        return "patients who went on to have the outcome"
    return f"{results.unit} that the outcome followed"
