"""The inputs of the samples by diagnosis, or by how their follow-up ended, beside those of the published patients."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analyses import participants
from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.described import in_quartiles, median_cell
from pipeline.analyses.samples import Row, Rows, Samples, has_classes, rows
from pipeline.metrics.arrays import Flags, Numbers
from pipeline.metrics.shares import NOT_INDEPENDENT, quartiles, share
from pipeline.report.blocks import ReportTable, Section
from pipeline.report.disclosure import Level, Tally
from pipeline.report.wording import NONE
from pipeline.study.analysis import Published
from pipeline.study.base import Study
from pipeline.tables.collection import Tables
from pipeline.tables.results import ALL, Figure, figure_table
from pipeline.tables.schema import TEXT, Column, records

TABLE = figure_table(
    "characteristics",
    "Each input's distribution by diagnosis or outcome, and its shift from the published patients",
    Column("input", TEXT, "The input; `samples` for how many there are"),
    Column("level", TEXT, "A value of it, or `missing`; null for the quartiles of a number"),
)
_SIZE, _WITHOUT, _CENSORED = "samples", "no outcome", "censored"
_HEADINGS = {ALL: "All", _WITHOUT: "Without the outcome", _CENSORED: "Outcome not known"}
_MOST_LEVELS = 12
_IQR_IN_SDS, _MARKED_SHIFT = 1.349, 0.5

Line = dict[tuple[str, str], Row]
"""By whom they describe, and by metric."""
Lines = dict[tuple[str, str], Line]
"""By input and level. The level of a number's quartiles is empty."""


def analyses(study: Study) -> Iterator[Analysis]:
    if study.analysis.characteristics:
        yield Analysis.of(TABLE, _compute, sections=_section, digests={TABLE.name: partial(_digest, study)})


def _compute(samples: Samples) -> Rows:
    study, groups = samples.study, _groups(samples)
    published = study.analysis.published_beside(study.model)
    yield from _shares(samples, groups, _SIZE, ALL, np.ones(len(samples.frame), bool))
    for name, values in samples.inputs([*study.types, *study.columns]):
        if study.types.get(name) == "flag" or pd.api.types.is_bool_dtype(values):
            levels = _flag_levels(values.to_numpy(float, na_value=np.nan))
        elif pd.api.types.is_numeric_dtype(values):
            numbers, theirs = (
                values.to_numpy(float, na_value=np.nan),
                published.quartiles.get(name, {}) if published else {},
            )
            for group, members in groups.items():
                yield from rows(group, _quartiles(samples, numbers, members, theirs.get(group)), input=name)
            levels = {"missing": np.isnan(numbers)} if np.isnan(numbers).any() else {}
        else:
            levels = _levels(values)
        for level, has_level in levels.items():
            yield from _shares(samples, groups, name, level, has_level)


def _groups(samples: Samples) -> dict[str, Flags]:
    """The columns of the table."""
    if has_classes(samples.study):
        return {name: samples.has(name) for name in samples.diagnoses}
    is_censored = ~(samples.truth | samples.is_control)
    groups = {ALL: np.ones_like(is_censored), samples.name: samples.truth, _WITHOUT: samples.is_control}
    return groups | ({_CENSORED: is_censored} if is_censored.any() else {})


def _flag_levels(flags: Numbers) -> dict[str, Flags]:
    levels = {"missing": np.isnan(flags), "no": flags <= 0, "yes": flags > 0}
    return {level: has_level for level, has_level in levels.items() if has_level.any()}


def _levels(values: "pd.Series[Any]") -> dict[str, Flags]:
    """Who has each code. The rarest of many are `other`."""
    common = values.value_counts().index[:_MOST_LEVELS]
    words = values.where(values.isin(common) | values.isna(), "other").astype("str").fillna("missing")
    codes, names = pd.factorize(words, sort=True)
    return {name: codes == code for code, name in enumerate(names)}


def _shares(samples: Samples, groups: Mapping[str, Flags], name: str, level: str, has_level: Flags) -> Rows:
    """Where patients repeat, `patients` are those with the level."""
    for group, members in groups.items():
        figure = share(int(np.count_nonzero(members & has_level)), int(np.count_nonzero(members)))
        if samples.repeats_patients:
            patients = samples.bootstrap.patients_in(members & has_level)
            figure = replace(_without_interval(figure), patients=patients, fewest_patients=patients)
        yield figure.row(group, "share", input=name, level=level)


def _quartiles(
    samples: Samples, numbers: Numbers, members: Flags, published: tuple[float, float, float] | None
) -> dict[str, Figure]:
    figures = quartiles(numbers[members])
    if samples.repeats_patients:
        patients = samples.bootstrap.patients_in(members & np.isfinite(numbers))
        figures = {
            metric: replace(_without_interval(figure), patients=patients, fewest_patients=patients // 2)
            for metric, figure in figures.items()
        }
    if published and published[0] < published[2]:
        figures["shift"] = _shift(figures["median"], *published)
    return figures


def _without_interval(figure: Figure) -> Figure:
    return replace(
        figure, lower=None, upper=None, reason=figure.reason if figure.estimate is None else NOT_INDEPENDENT
    )


def _shift(median: Figure, lower: float, middle: float, upper: float) -> Figure:
    """From the published median, in standard deviations as the published IQR implies them."""
    values = (median.estimate, median.lower, median.upper)
    estimate, low, high = (
        None if value is None else (value - middle) * _IQR_IN_SDS / (upper - lower) for value in values
    )
    return replace(median, estimate=estimate, lower=low, upper=high)


def _digest(study: Study, tables: Tables) -> Iterator[Row]:
    """A level is as large as it is in its largest group, so that it is named only beside a count that can be shared."""
    stored, largest = records(tables[TABLE.name]), dict[tuple[str, str], int]()
    for row in stored:
        row["patients"] = int(row["count"] or 0) if row["patients"] is None else int(row["patients"])
        if row["metric"] == "share" and row["input"] != _SIZE and row["class"] not in study.differentials:
            key = row["input"], row["level"]
            largest[key] = max(largest.get(key, 0), row["patients"])
    for row in stored:
        name, level = key = row["input"], row["level"]
        keys = {column: row[column] for column in ("class", "metric", "input")}
        if level is None:
            yield keys | {"level": "", "is_private": False, "figure": Figure.of(row | {"patients": None})}
            continue
        is_private = key in largest and level not in ("missing", "yes", "no") and study.names_people(name)
        shown = Level(name, level, largest[key], largest[key], is_private) if key in largest else level
        counts = {"samples": Tally(int(row["count"]), row["patients"]), "patients": row["patients"]}
        yield keys | {"level": shown, "is_private": is_private} | counts


def _section(results: Results) -> Iterator[Section]:
    """What can be set beside the published patients stands in a table of its own, and the rest is folded away."""
    lines, published = _lines(results), results.study.analysis.published_beside(results.study.model)
    if len(lines) < 2 or not results.has_figures:
        return
    size, quoted = {(_SIZE, ALL): lines.pop((_SIZE, ALL))}, published.quartiles if published else {}
    compared = {(name, level): line for (name, level), line in lines.items() if name in quoted and not level}
    tables = [_beside(results, size | compared, published)] if published and compared else []
    if others := {key: line for key, line in lines.items() if key not in compared}:
        name, title = ("other_inputs", "Every other input") if tables else (TABLE.name, "Every input")
        tables.append(
            replace(_table(results, size | others, name, f"{title}, by {results.noun}"), folded=True)
        )
    yield Section(participants.TITLE, tables)


def _columns(results: Results, lines: Lines) -> list[str]:
    counted = "patients" if results.counts_patients else "samples"
    sizes = {group: row[counted] for (group, _), row in lines[_SIZE, ALL].items()}
    return results.targets or [group for group, size in sizes.items() if size or group != _CENSORED]


def _table(results: Results, lines: Lines, name: str, title: str) -> ReportTable:
    study, groups, rows = results.study, _columns(results, lines), []
    unit, counted = ("patients", "patients") if results.counts_patients else (results.unit, "samples")
    for (column, level), line in lines.items():
        label = study.measurements.get(column) or study.title_of(column)
        if level:
            label = (
                f"All {unit}" if column == _SIZE else f"{label}: {results.level(next(iter(line.values())))}"
            )
            rows.append([label, *(results.count(line[group, "share"][counted]) for group in groups)])
        else:
            rows.append([label, *(_median(line, group) for group in groups)])
    note = "A measurement is given as its median, with the quartiles in brackets. Everything else is a count."
    if results.counts_patients:
        note += f" It is of patients, who stand under every heading and value that one of their {results.unit} has."
    header = ["Input", *(_HEADINGS.get(group) or f"With {results.named(group)}" for group in groups)]
    denominator = f"all {results.unit} of the cohort in these columns, with a score or without"
    return ReportTable(name, title, header, rows, note, denominator=denominator)


def _beside(results: Results, lines: Lines, published: Published) -> ReportTable:
    """Each row is followed by that of the published patients."""
    table, rows = _table(results, lines, TABLE.name, "The patients beside the published ones"), []
    for (column, _), (label, *cells) in zip(lines, table.rows, strict=True):
        if column == _SIZE:
            theirs = {group: f"{size:,}" for group, size in published.patients.items()}
        else:
            theirs = {group: in_quartiles(*values) for group, values in published.quartiles[column].items()}
        rows.append([label, "here", *cells])
        if theirs:
            rows.append(["", "published", *(theirs.get(group, NONE) for group in _columns(results, lines))])
    note = f"{table.note} ▲ ▼ Clearly higher or lower than published: by over half a standard deviation."
    return replace(table, header=["Input", "Source", *table.header[1:]], rows=rows, note=note, labels=2)


def _lines(results: Results) -> Lines:
    """Levels that are too rare to share have no line, and nor has `no` beside `yes`."""
    by_input: dict[str, dict[str, Line]] = {}
    for row in sorted((row for row in results.rows(TABLE) if row["level"] is not None), key=results.place):
        by_input.setdefault(row["input"], {}).setdefault(row["level"], {})[row["class"], row["metric"]] = row
    return {
        (name, level): line
        for name in dict.fromkeys(row["input"] for row in results.rows(TABLE))
        for level, line in by_input.get(name, {}).items()
        if level != "no" or "yes" not in by_input[name]
    }


def _median(line: Line, group: str) -> str:
    """With a mark where it is clearly shifted from the published one."""
    figures = {metric: row["figure"] for (among, metric), row in line.items() if among == group}
    shift, mark = figures.get("shift", Figure()).exact, ""
    is_shifted = figures["median"].estimate is not None and abs(shift.estimate or 0) > _MARKED_SHIFT
    if is_shifted and shift.lower is not None and shift.upper is not None:
        mark = "▲ " if shift.lower > 0 else "▼ " if shift.upper < 0 else ""
    return mark + median_cell(figures)
