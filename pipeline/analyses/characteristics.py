"""The inputs of the samples, by how their follow-up ended."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.participants import TITLE
from pipeline.analyses.samples import Row, Samples
from pipeline.metrics.arrays import Flags
from pipeline.report.blocks import Grid, Section
from pipeline.report.disclosure import Level, Tally
from pipeline.report.wording import estimate, measured
from pipeline.study.base import Study
from pipeline.tables.collection import Tables
from pipeline.tables.results import Figure
from pipeline.tables.schema import COUNT, NUMBER, TEXT, Column, Table, records

TABLE = Table(
    "characteristics",
    "Each input's distribution, among all samples and by outcome",
    (
        Column("input", TEXT, "The input"),
        Column("level", TEXT, "A value of it, or `missing`; null for the quartiles of a number"),
        Column("among", TEXT, "`all`, `outcome`, `no outcome` or `censored`"),
        Column("samples", COUNT, "Those that the row describes"),
        Column("patients", COUNT, "Their patients"),
        Column("lower_quartile", NUMBER, "Of a number"),
        Column("median", NUMBER, "Of a number"),
        Column("upper_quartile", NUMBER, "Of a number"),
    ),
    key=("input", "level", "among"),
)
_QUARTILES = {"lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75}
_MOST_LEVELS = 12
_HEADINGS = {
    "all": "All",
    "outcome": "With the outcome",
    "no outcome": "Without the outcome",
    "censored": "Outcome not known",
}


def categories(values: "pd.Series[float]") -> "pd.Series[str]":
    """A flag or a code as words. The rarest of many codes are `other`."""
    if pd.api.types.is_bool_dtype(values):
        codes = np.asarray(values.to_numpy(np.intp, na_value=2), np.intp)
        return pd.Series(pd.Index(["no", "yes", "missing"])[codes], values.index)
    common = values.value_counts().index[:_MOST_LEVELS]
    return values.where(values.isin(common) | values.isna(), "other").astype("str").fillna("missing")


def _compute(samples: Samples) -> Iterator[Row]:
    is_censored = ~(samples.truth | samples.is_control)
    groups = {"all": np.ones_like(is_censored), "outcome": samples.truth, "no outcome": samples.is_control}
    groups |= {"censored": is_censored} if is_censored.any() else {}

    def described(name: str, level: str | None, among: str, rows: Flags) -> Row:
        counts = {"samples": int(np.count_nonzero(rows)), "patients": samples.bootstrap.patients_in(rows)}
        return {"input": name, "level": level, "among": among} | counts

    yield from (described("samples", "all", among, rows) for among, rows in groups.items())
    for name, values in samples.inputs([*samples.study.types, *samples.study.columns]):
        if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
            numbers = values.to_numpy(float, na_value=np.nan)
            is_known = ~np.isnan(numbers)
            for among, rows in groups.items():
                own = numbers[rows & is_known]
                found = (
                    zip(_QUARTILES, np.quantile(own, [*_QUARTILES.values()]), strict=True) if len(own) else ()
                )
                yield described(name, None, among, rows & is_known) | dict(found)
            levels = {} if is_known.all() else {"missing": ~is_known}
        else:
            codes, words = pd.factorize(categories(values), sort=True)
            levels = {word: codes == code for code, word in enumerate(words)}
        for level, has_level in levels.items():
            yield from (described(name, level, among, rows & has_level) for among, rows in groups.items())


def _digest(study: Study, tables: Tables) -> Iterator[Row]:
    levels = {}
    for row in records(tables[TABLE.name]):
        name, level, patients = row["input"], row["level"], row["patients"]
        if row["among"] == "all" and name != "samples" and level is not None:
            is_private = level not in ("missing", "yes", "no") and study.names_people(name)
            levels[name, level] = Level(name, level, patients, patients, is_private)
        values = {key: Figure(row[key], fewest_patients=patients // 2) for key in _QUARTILES}
        own = {
            "is_number": level is None,
            "level": levels.get((name, level), level),
            "is_private": (name, level) in levels and levels[name, level].is_private,
            "samples": Tally(row["samples"], patients),
            "patients": patients,
        }
        yield {"input": name, "among": row["among"]} | own | values


def _section(results: Results) -> Iterator[Section]:
    rows, lines = results.rows(TABLE), dict[tuple[str, str | None], list[str]]()
    unit, counted = ("patients", "patients") if results.counts_patients else (results.unit, "samples")
    has_censored = any(row[counted] for row in rows if row["among"] == "censored")
    rows = [row for row in rows if has_censored or row["among"] != "censored"]
    places = {name: place for place, name in enumerate(dict.fromkeys(row["input"] for row in rows))}

    def place(row: Row) -> tuple[int, int]:
        """Numbered values stand in the order of their numbers, since the alphabetical one would hint at the names."""
        is_numbered = row["is_private"] and not results.disclosure.internal
        return places[row["input"]], int(row["level"].split()[-1]) if is_numbered else 0

    for row in sorted((row for row in rows if row["is_number"] or row["level"]), key=place):
        name, level, text = row["input"], row["level"], results.count(row[counted])
        if row["is_number"]:
            median, lower, upper = (
                estimate(row[key], measured) for key in ("median", "lower_quartile", "upper_quartile")
            )
            text = median if row["median"].estimate is None else f"{median} ({lower} to {upper})"
        title = results.study.title_of(name) + f": {results.level(row)}" * bool(level)
        title = f"All {unit}" if name == "samples" else title
        lines.setdefault((name, level), [title]).append(text)
    header = ["Input", *(_HEADINGS[among] for among in dict.fromkeys(row["among"] for row in rows))]
    shown = [line for (name, level), line in lines.items() if level != "no" or (name, "yes") not in lines]
    note = "A measurement is given as its median, with the quartiles in brackets. Everything else is a count."
    if results.counts_patients:
        note += f" It is of patients, who stand under every heading and value that one of their {results.unit} has."
    whom = f"all {results.unit} of the cohort, whether or not they got a score"
    grid = Grid("characteristics", "Every input, by outcome", header, shown, note, whom=whom, folded=True)
    yield Section(TITLE, [grid])


def analyses(study: Study) -> Iterator[Analysis]:
    if study.target and study.analysis.characteristics:
        yield Analysis.of(TABLE, _compute, sections=_section, digests={TABLE.name: partial(_digest, study)})
