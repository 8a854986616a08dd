"""How often each input has no value."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pipeline.analyses.base import Results
from pipeline.analyses.samples import Row, Samples, patient_numbers
from pipeline.metrics.arrays import Flags, Indices
from pipeline.metrics.shares import NOT_INDEPENDENT, share, share_of
from pipeline.report.blocks import Block, ReportTable
from pipeline.report.wording import NONE, estimate, percent, quoted
from pipeline.study.in_words import samples_noun
from pipeline.tables.results import ALL, Figure, figure_table
from pipeline.tables.schema import TEXT, Column

TABLE = figure_table(
    "missingness",
    "The share of samples in which each input has no value, before any is filled in, and of patients if they repeat",
    Column("input", TEXT, "The input"),
    Column("among", TEXT, "`included`; or `inputs`, for every candidate in that table"),
)
_BEFORE, _INCLUDED = "inputs", "included"
_HEADINGS = {_BEFORE: "Before the criteria on inputs", _INCLUDED: "Included"}
_OF_SAMPLES, _OF_PATIENTS = "missing", "patients_missing"


def compute(samples: Samples) -> Iterator[Row]:
    tables, names = samples.tables, samples.study.described_inputs
    sources = [(_INCLUDED, samples.bootstrap.patient_of, samples.inputs(names))]
    if _BEFORE in tables:  # it still holds those who are excluded for a missing value
        parts = tables.in_parts(_BEFORE, names)
        columns = ((str(name), values) for part in parts for name, values in part.items())
        sources.insert(0, (_BEFORE, patient_numbers(tables.select(_BEFORE, ["patient_id"])), columns))
    for among, numbers, inputs in sources:
        for name, values in inputs:
            for metric, figure in _shares(values.isna().to_numpy(), numbers).items():
                yield figure.row(ALL, metric, input=name, among=among)


def _shares(is_missing: Flags, numbers: Indices) -> dict[str, Figure]:
    patients = int(numbers.max(initial=-1)) + 1
    if patients == len(numbers):
        return {_OF_SAMPLES: share_of(is_missing)}
    lacking, having = (
        int(np.count_nonzero(np.bincount(numbers[rows]))) for rows in (is_missing, ~is_missing)
    )
    figure = replace(share_of(is_missing), lower=None, upper=None, reason=NOT_INDEPENDENT)
    return {
        _OF_SAMPLES: replace(figure, fewest_patients=min(lacking, having), patients=patients),
        _OF_PATIENTS: share(lacking, patients),
    }


def _shown(results: Results, metric: str = _OF_SAMPLES) -> list[Row]:
    """The days in hospital are missing for every outpatient, which matters only to a model that reads them."""
    study = results.study
    is_read = "stay_days" in (*study.model_inputs, *study.behind_formulas)
    rows = (row for row in results.rows(TABLE) if row["metric"] == metric)
    return [row for row in rows if is_read or row["input"] != "stay_days"]


def conclusion(results: Results) -> str:
    study = results.study
    read = {*study.watched_inputs, *study.behind_formulas}
    rows = (row for row in _shown(results) if row["among"] == _INCLUDED and row["input"] in read)
    most = max(rows, key=lambda row: row["figure"].exact.count or 0, default=None)
    if most is None or not (most["figure"].count and most["figure"].is_plain):
        return ""
    title, how_often = quoted(results.title(most["input"])), estimate(most["figure"], percent)
    return f"The input that is missing most often is {title}, in {how_often} of the {results.unit}."


def blocks(results: Results) -> Iterator[Block]:
    """Where patients repeat, the shared copy counts them: its columns could differ by one patient's samples."""
    rows, unit = _shown(results), results.unit
    of_patients = _shown(results, _OF_PATIENTS) if results.disclosure.rounds else []
    counts = {(row["input"], row["among"]): row["figure"] for row in (*rows, *of_patients)}
    lines, sizes = dict[str, list[str]](), dict[str, int]()
    for (name, among), figure in counts.items():
        lines.setdefault(name, [results.title(name)]).append(results.cell(figure))
        sizes[among] = figure.n
    if not lines:
        yield "No input of the model was read from the table, so it is not known how often they were missing."
    elif any(sizes.values()):
        header = ["Input", *(_HEADINGS[among] for among in sizes)]
        is_of_candidates = results.is_run and results.study.cohort.index.take == "first_eligible"
        word = "patients" if of_patients else samples_noun(results.study.cohort) if is_of_candidates else unit
        total = [f"All {word}", *map(results.count, sizes.values())]
        denominator = (
            f"the {word} with no usable value{' at some time' if of_patients else ''}, scored or not"
        )
        if any(row["among"] == _INCLUDED for row in of_patients):
            header.append(f"Share of the included {unit}")
            total.append(NONE)
            for row in (row for row in rows if row["among"] == _INCLUDED):
                lines[row["input"]].append(estimate(row["figure"], percent))
        title = "Missing values, before any is filled in"
        yield ReportTable(TABLE.name, title, header, [total, *lines.values()], denominator=denominator)
