"""Columns described by their quartiles or shares, in groups of patients.

`participants` makes Table 1 with this. The analysis here does so for every input, beside the published patients.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analyses.base import Analysis, Results, stored_rows
from pipeline.analyses.samples import MISSING, OTHER, Rows, Samples, texts
from pipeline.metrics.arrays import Flags
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.shares import NOT_INDEPENDENT, quartiles, share_of
from pipeline.report.blocks import ReportTable, Section
from pipeline.report.disclosure import Level
from pipeline.report.wording import NONE, Form, estimate, measured
from pipeline.study.analysis import Published
from pipeline.study.base import Study
from pipeline.study.task import CENSORED, WITHOUT
from pipeline.tables.collection import Tables
from pipeline.tables.results import ALL, Figure, figure_table
from pipeline.tables.schema import COUNT, FLAG, TEXT, Column, Table

TITLE = "Who was studied"
MEDIANS = "A measurement is given as its median, with the quartiles in brackets."
SIZE, YEAR, FOLLOWED, ENDED = "(patients)", "(year)", "(days followed)", "(ended by)"
_TITLES = {
    SIZE: "Patients",
    YEAR: "Year",
    FOLLOWED: "Days followed, up to the horizon",
    ENDED: "Follow-up ended by",
}
LEVEL = Column("level", TEXT, f"A value of it, or `{MISSING}`; null for the figures of a number")
FOR_SHARING = (
    Column("names_people", FLAG, "Shared outputs give the level's rank in place of its name"),
    Column("support", COUNT, "The patients on whom it depends whether shared outputs show the level"),
)
TABLE = figure_table(
    "characteristics",
    "Each input's distribution by diagnosis or outcome, and its shift from the published patients",
    Column("input", TEXT, f"The input; `{SIZE}` for the size of each group"),
    LEVEL,
).plus(*FOR_SHARING)
_MOST_LEVELS = 30
_HEADINGS = {ALL: "All", WITHOUT: "Without the outcome", CENSORED: "Outcome not known"}
_IQR_IN_SDS, _MARKED_SHIFT = 1.349, 0.5

Line = dict[tuple[str, str], Figure]
"""The figures of one row of a table, by whom they describe and by metric."""
Lines = list[tuple[str, str, Line]]
"""Each with its column and its title."""


@dataclass(frozen=True)
class Groups:
    """Describes a column in each group. The rows that it yields have the keys `column`, `level` and `among`."""

    members: Mapping[str, Flags]
    repeats: Bootstrap | None = None
    """Where a patient can have several rows: whose each is."""

    def sizes(self) -> Rows:
        for among, chosen in self.members.items():
            size = self._by_patient(share_of(chosen[chosen]), chosen)
            yield size.row(ALL, "patients", column=SIZE, among=among)

    def of_number(self, column: str, values: "pd.Series[Any]") -> Rows:
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
        is_known = np.isfinite(numbers)
        for among, chosen in self.members.items():
            for metric, figure in quartiles(numbers[chosen]).items():
                yield self._by_patient(figure, chosen & is_known).row(ALL, metric, column=column, among=among)
        if not is_known.all():
            yield from self._shares(~is_known, column=column, level=MISSING, support=(~is_known).sum())

    def of_levels(
        self,
        column: str,
        values: "pd.Series[Any]",
        is_private: bool,
        support: Callable[[Flags], Any] = np.sum,
    ) -> Rows:
        """The rarest of many values are joined. `support` is given who has a level."""
        is_flag = pd.api.types.is_bool_dtype(values)
        is_private = is_private and not is_flag
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        names = texts(pd.Series(distinct)).replace({"True": "yes", "False": "no"} if is_flag else {})
        ranks = pd.Series(np.bincount(codes)).rank(method="first", ascending=False)
        names = names.where((ranks <= _MOST_LEVELS) | (names == MISSING), OTHER)
        for level in sorted(set(names)):
            has_level = (names == level).to_numpy()[codes]
            keys = {"column": column, "level": level, "support": support(has_level)}
            yield from self._shares(
                has_level, names_people=is_private and level not in (MISSING, OTHER), **keys
            )

    def _shares(self, has_level: Flags, **keys: object) -> Rows:
        for among, chosen in self.members.items():
            figure = self._by_patient(share_of(has_level[chosen]), has_level & chosen)
            yield figure.row(ALL, "share", among=among, **keys)

    def _by_patient(self, figure: Figure, rows: Flags) -> Figure:
        """Where patients repeat, `patients` are those with these rows. A quartile takes twice as many as a share."""
        if self.repeats is None:
            return figure
        patients, reason = self.repeats.patients_in(rows), NOT_INDEPENDENT if figure.n else figure.reason
        fewest = patients if figure.is_share else patients // 2
        return replace(
            figure, lower=None, upper=None, reason=reason, patients=patients, fewest_patients=fewest
        )


def digest(table: Table, tables: Tables) -> Rows:
    """A level is as large as it is in its largest group, so that it is named only beside a count that can be shared."""
    largest = dict[tuple[str, str], int]()
    # Table 1 names these two keys as they are here, and the table of inputs has them as `input` and `class`.
    rows = [{"column": row.get("input"), "among": row["class"]} | row for row in stored_rows(table, tables)]
    for row in (row for row in rows if row["level"] is not None):
        key = row["column"], row["level"]
        largest[key] = max(largest.get(key, 0), int(row["patients"] or row["count"]))
    for row in rows:
        key, is_private = (row["column"], row["level"]), bool(row["names_people"])
        level = Level(*key, largest[key], int(row["support"]), is_private) if key in largest else ""
        keys = {name: row[name] for name in ("column", "among", "metric")}
        yield keys | {"level": level, "is_private": is_private, "figure": Figure.of(row)}


def lines(results: Results, table: Table) -> Lines:
    """Of a digest. Levels that are too rare to share have no line, and nor has `no` beside `yes`."""
    columns: dict[str, dict[tuple[float, str], Line]] = {}
    for row in (row for row in results.rows(table) if row["level"] is not None):
        place = inf if row["level"] in (MISSING, OTHER) else results.place(row)
        level = f"rank {place} by size" if 0 < place < inf else row["level"]
        line = columns.setdefault(row["column"], {}).setdefault((place, level), {})
        line[row["among"], row["metric"]] = row["figure"]
    titles = {column: _TITLES.get(column) or results.title(column) for column in columns}
    return [
        (column, titles[column] + (level and f": {level}"), levels[place, level])
        for column, levels in columns.items()
        for place, level in sorted(levels)
        if level != "no" or (0, "yes") not in levels
    ]


def cell(results: Results, column: str, line: Line, among: str) -> str:
    """A count, or `58 (49 to 67)` with a mark where that is clearly shifted from the published one."""
    figures = {metric: figure for (group, metric), figure in line.items() if group == among}
    if share := figures.get("patients") or figures.get("share"):
        if results.counts_patients and share.patients is not None:
            return results.count(share.patients)
        return results.count(share.n) if column == SIZE else results.cell(share)
    if figures["median"].estimate is None:
        return estimate(figures["median"])
    shift, mark = figures.get("shift", Figure()).exact, ""
    if abs(shift.estimate or 0) > _MARKED_SHIFT and shift.lower is not None and shift.upper is not None:
        mark = "▲ " if shift.lower > 0 else "▼ " if shift.upper < 0 else ""
    values = [figures[metric].estimate for metric in ("lower_quartile", "median", "upper_quartile")]
    return mark + _in_quartiles(values, "{:.0f}".format if column == YEAR else measured)


def _in_quartiles(values: Sequence[float | None], form: Form = measured) -> str:
    lower, median, upper = map(form, values)
    return f"{median} ({lower} to {upper})"


# Every input of the samples.


def analyses(study: Study) -> Iterator[Analysis]:
    if study.analysis.characteristics:
        yield Analysis.of(TABLE, _compute, sections=_section, digests={TABLE.name: partial(digest, TABLE)})


def _compute(samples: Samples) -> Rows:
    published = samples.study.analysis.published_beside(samples.study.model)
    for row in _described(samples):
        name, group = row["column"], row["among"]
        yield row | {"input": name, "class": group}
        if published and row["metric"] == "median":
            lower, middle, upper = published.quartiles.get(name, {}).get(group, (0, 0, 0))
            if lower < upper:
                yield _shift(Figure.of(row), middle, upper - lower).row(group, "shift", input=name)


def _described(samples: Samples) -> Rows:
    study = samples.study
    # The outcomes come first.
    members = {
        ALL: samples.is_target,
        **dict.fromkeys(samples.task.names, samples.truth),
        **samples.categories,
    }
    groups = Groups(members, samples.bootstrap if samples.repeats_patients else None)
    yield from groups.sizes()
    for name, values in samples.inputs([*study.types, *study.columns]):
        if study.types.get(name) == "flag":  # a table may give it as a number
            values = (values > 0).astype("boolean").mask(values.isna())
        if values.dtype.kind in "fiu":
            yield from groups.of_number(name, values)
        else:
            yield from groups.of_levels(name, values, study.names_people(name))


def _shift(median: Figure, published: float, spread: float) -> Figure:
    """From the published median, in standard deviations as the published interquartile `spread` implies them."""
    values = (median.estimate, median.lower, median.upper)
    shift, lower, upper = (None if at is None else (at - published) * _IQR_IN_SDS / spread for at in values)
    return replace(median, estimate=shift, lower=lower, upper=upper)


def _section(results: Results) -> Iterator[Section]:
    """What can be set beside the published patients stands in a table of its own, and the rest is folded away."""
    study, published = results.study, results.study.analysis.published_beside(results.study.model)
    (_, _, sizes), *inputs = lines(results, TABLE)
    if not (inputs and results.has_figures):
        return
    headings = _HEADINGS | {outcome.name: f"With {outcome.words}" for outcome in results.task.outcomes}
    always = ALL, WITHOUT, *results.outcomes, *study.labels("target")
    groups = [among for (among, _), size in sizes.items() if size.n or among in always]
    left_out = *study.differentials, *([ALL] if results.has_several else [])
    groups = [group for group in groups if group not in left_out]
    header = ["Input", *(headings.get(group, f"With {group}") for group in groups)]
    unit, note = results.unit, MEDIANS
    if results.counts_patients:
        unit, note = "patients", f"{note} A patient counts under every heading and value of their {unit}."
    denominator = f"all {results.unit} of the cohort in these columns, with a score or without"

    def table(name: str, title: str, shown: Lines) -> ReportTable:
        rows = [
            [label, *(cell(results, column, line, group) for group in groups)]
            for column, label, line in ((SIZE, f"All {unit}", sizes), *shown)
        ]
        return ReportTable(name, title, header, rows, note, denominator=denominator, folded=True)

    quoted = published.quartiles if published else {}
    compared = [line for line in inputs if line[0] in quoted and (groups[0], "median") in line[2]]
    if published and compared:
        ours = table(TABLE.name, "The patients beside the published ones", compared)
        yield Section(TITLE, [_beside(ours, [column for column, _, _ in compared], groups, published)])
    # Where each patient has one sample, a column of Table 1 would read the same here.
    described = {row["column"] for row in results.rows("table_one") if results.unit == "patients"}
    if others := [line for line in inputs if line not in compared and line[0] not in described]:
        name = "other_inputs" if compared else TABLE.name
        title = "Every input" if others == inputs else "Every other input"
        yield Section(TITLE, [table(name, f"{title}, by {results.task.noun}", others)])


def _beside(table: ReportTable, inputs: list[str], groups: list[str], published: Published) -> ReportTable:
    """Each row is followed by that of the published patients."""
    theirs = [{group: f"{size:,}" for group, size in published.patients.items()}]
    for name in inputs:
        theirs.append({group: _in_quartiles(values) for group, values in published.quartiles[name].items()})
    rows = []
    for (label, *cells), by_group in zip(table.rows, theirs, strict=True):
        rows.append([label, "here", *cells])
        if by_group:
            rows.append(["", "published", *(by_group.get(group, NONE) for group in groups)])
    note = f"{table.note} ▲ ▼ Clearly higher or lower than published: by over half a standard deviation."
    header = ["Input", "Source", *table.header[1:]]
    return replace(table, header=header, rows=rows, note=note, labels=2, folded=False)
