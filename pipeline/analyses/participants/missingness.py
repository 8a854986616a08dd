"""How often each input has no value."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pipeline.analyses.base import Results
from pipeline.analyses.participants.described import counted
from pipeline.analyses.participants.people import patient_numbers
from pipeline.analyses.samples import Row, Samples
from pipeline.metrics.arrays import Flags, Indices
from pipeline.metrics.shares import share_of
from pipeline.report.blocks import Block, Grid
from pipeline.report.wording import percent, quoted
from pipeline.study.base import Study
from pipeline.tables.results import ALL, Figure, figure_table
from pipeline.tables.schema import TEXT, Column

TABLE = figure_table(
    "missingness",
    "The share of samples in which each input has no value, before any is filled in",
    Column("input", TEXT, "The input"),
    Column("among", TEXT, "`included`; or `analytes` or `inputs`, for the rows of that table"),
)
BEFORE_CRITERIA = {"analytes": "Before the laboratory step", "inputs": "Before the criteria"}
"""The tables that still hold those who are excluded for a missing value, with their headings."""
_INCLUDED = "included"


def _inputs(study: Study) -> list[str]:
    """Where every analyte gives many statistics, only those that the model reads."""
    if not (study.target or study.analytes or study.model.inputs):  # its age need be no input of the model
        return []
    own = study.watched_inputs if study.cohort.candidate == "stay" else [*study.types, *study.model_inputs]
    return list(dict.fromkeys(own))


def compute(samples: Samples) -> Iterator[Row]:
    frames = {name: samples.tables[name] for name in BEFORE_CRITERIA if name in samples.tables}
    for among, frame in (frames | {_INCLUDED: samples.frame}).items():
        numbers, names = patient_numbers(frame), _inputs(samples.study)
        own = ((name, frame[name]) for name in names if name in frame)
        for name, values in samples.inputs(names) if among == _INCLUDED else own:
            yield _share(values.isna().to_numpy(), numbers).row(ALL, "missing", input=name, among=among)


def _share(is_missing: Flags, numbers: Indices) -> Figure:
    if numbers.max(initial=-1) + 1 == len(numbers):
        return share_of(is_missing)
    fewest = min(int(np.count_nonzero(np.bincount(numbers[each]))) for each in (is_missing, ~is_missing))
    reason = "patients have several samples, so there is no interval"
    return replace(share_of(is_missing), lower=None, upper=None, reason=reason, fewest_patients=fewest)


def _shown(results: Results) -> list[Row]:
    """The days in hospital are missing for every outpatient, which matters only to a model that reads them."""
    study = results.study
    is_read = "stay_days" in (*study.model_inputs, *study.behind_formulas)
    return [row for row in results.rows(TABLE) if is_read or row["input"] != "stay_days"]


def _title(study: Study, name: str) -> str:
    return study.measurements.get(name) or study.title_of(name)


def conclusion(results: Results) -> str:
    study = results.study
    read = {*study.watched_inputs, *study.behind_formulas}
    rows = [
        row
        for row in _shown(results)
        if row["among"] == _INCLUDED and row["input"] in read and row["figure"].count
    ]
    if not (rows := [row for row in rows if row["figure"].is_plain]):
        return ""
    most = max(rows, key=lambda row: row["figure"].estimate)
    title, share = quoted(_title(study, most["input"])), percent(most["figure"].estimate)
    return f"The input that is missing most often is {title}, in {share} of the {results.unit}."


def blocks(results: Results) -> Iterator[Block]:
    lines, sizes = dict[str, list[str]](), dict[str, int]()
    for row in _shown(results):
        lines.setdefault(row["input"], [_title(results.study, row["input"])]).append(
            counted(results, row["figure"])
        )
        sizes[row["among"]] = row["figure"].n
    if not lines:
        yield "No input of the model was read from the table, so it is not known how often they were missing."
    elif any(sizes.values()):
        header = ["Input", *(BEFORE_CRITERIA.get(among, "Included") for among in sizes)]
        unit = "moments" if "inputs" in sizes and results.unit == "patients" else results.unit
        total = [f"All {unit}", *map(results.count, sizes.values())]
        whom = f"the {unit} with no usable value, before any is filled in, whether or not they got a score"
        yield Grid(TABLE.name, "Missing values, by input", header, [total, *lines.values()], whom=whom)
