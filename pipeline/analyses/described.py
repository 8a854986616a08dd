"""A column of patients as quartiles or shares, and those as the lines of a table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import inf
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analyses.base import Results
from pipeline.analyses.samples import MISSING, Row, texts
from pipeline.metrics.arrays import Flags
from pipeline.metrics.shares import quartiles, share, share_of
from pipeline.report.disclosure import Level
from pipeline.report.wording import NONE, estimate, measured
from pipeline.tables.collection import Tables
from pipeline.tables.results import ALL, Figure, figure_table
from pipeline.tables.schema import COUNT, FLAG, TEXT, Column, Table, records

PATIENTS, YEAR, FOLLOWED, ENDED = "(patients)", "(year)", "(days followed)", "(ended by)"
_TITLES = {
    PATIENTS: "Patients",
    YEAR: "Year",
    FOLLOWED: "Days followed, up to the horizon",
    ENDED: "Follow-up ended by",
}
MAX_LEVELS = 30
_OTHER = "(other)"
Groups = Mapping[str, Flags]


def table(name: str, description: str) -> Table:
    return figure_table(
        name,
        description,
        Column("column", TEXT, f"What is described; `{PATIENTS}` for how many there are"),
        Column("level", TEXT, f"A value of it, or `{MISSING}`; null for the figures of a number"),
        Column("among", TEXT, "The patients whom the row describes"),
    ).plus(
        Column("names_people", FLAG, "Shared outputs give the level's rank in place of its name"),
        Column("support", COUNT, "The patients on whom it depends whether shared outputs show the level"),
    )


def sizes(groups: Groups) -> Iterator[Row]:
    for among, chosen in groups.items():
        size = int(chosen.sum())
        yield share(size, size).row(ALL, "patients", column=PATIENTS, among=among)


def of_number(column: str, values: "pd.Series[Any]", groups: Groups) -> Iterator[Row]:
    numbers = values.to_numpy(dtype=float, na_value=np.nan)
    for among, chosen in groups.items():
        for metric, figure in quartiles(numbers[chosen]).items():
            yield figure.row(ALL, metric, column=column, among=among)
    is_missing = ~np.isfinite(numbers)
    for among, chosen in groups.items() if is_missing.any() else ():
        keys = {"column": column, "level": MISSING, "among": among, "support": int(is_missing.sum())}
        yield share_of(is_missing[chosen]).row(ALL, "share", **keys)


def of_levels(
    column: str,
    values: "pd.Series[Any]",
    groups: Groups,
    is_private: bool,
    support: Callable[[Flags], int] | None = None,
) -> Iterator[Row]:
    """`support` is given who has a level. By default it is their number."""
    is_flag = pd.api.types.is_bool_dtype(values)
    names = texts(values).replace({"True": "yes", "False": "no"} if is_flag else {})
    kept = [*names.value_counts().index[:MAX_LEVELS], MISSING]
    codes, levels = pd.factorize(names.where(names.isin(kept), _OTHER), sort=True)
    counts = {among: np.bincount(codes[chosen], minlength=len(levels)) for among, chosen in groups.items()}
    for code, level in enumerate(levels):
        keys = {
            "column": column,
            "level": level,
            "names_people": is_private and not is_flag and level not in (MISSING, _OTHER),
            "support": support(codes == code) if support else int((codes == code).sum()),
        }
        for among, by_level in counts.items():
            yield share(by_level[code], by_level.sum()).row(ALL, "share", among=among, **keys)


def digest(table: Table, tables: Tables) -> Iterator[Row]:
    """A level is as large as it is in its largest group, so that it is named only beside a count that can be shared."""
    rows, largest = records(tables[table.name]), dict[tuple[str, str], int]()
    for row in (row for row in rows if row["level"] is not None):
        key = row["column"], row["level"]
        largest[key] = max(largest.get(key, 0), int(row["count"]))
    for row in rows:
        key, is_private = (row["column"], row["level"]), bool(row["names_people"])
        level = Level(*key, largest[key], int(row["support"]), is_private) if key in largest else ""
        keys = {name: row[name] for name in ("column", "among", "metric")}
        yield keys | {"level": level, "is_private": is_private, "figure": Figure.of(row)}


Line = dict[tuple[str, str], Figure]
"""By whom they describe, and by metric."""


def lines(results: Results, rows: Sequence[Row]) -> Iterator[tuple[str, str, Line]]:
    """The column, the title and the figures of each line. Levels that are too rare to share have none."""
    columns: dict[str, dict[tuple[float, str], Line]] = {}
    for row in (row for row in rows if row["level"] is not None):
        level = row["level"]
        place = inf if level in (MISSING, _OTHER) else results.place(row)
        if 0 < place < inf:
            level = f"rank {place} by size"
        line = columns.setdefault(row["column"], {}).setdefault((place, level), {})
        line[row["among"], row["metric"]] = row["figure"]
    for column, levels in columns.items():
        title = _TITLES.get(column) or results.study.title_of(column)
        for (_, level), line in sorted(levels.items(), key=lambda item: item[0]):
            yield column, f"{title}: {level}" if level else title, line


def cell(results: Results, column: str, line: Line, among: str) -> str:
    if column == PATIENTS:
        return results.count(line[among, "patients"].n)
    if (among, "share") in line:
        return results.cell(line[among, "share"])
    figures = {metric: figure for (group, metric), figure in line.items() if group == among}
    return median_cell(figures, _year if column == YEAR else measured)


def median_cell(figures: Mapping[str, Figure], form: Callable[[float | None], str] = measured) -> str:
    """`58 (49 to 67)`, of the `quartiles` by their metric."""
    if figures["median"].estimate is None:
        return estimate(figures["median"])
    values = (figures[metric].estimate for metric in ("lower_quartile", "median", "upper_quartile"))
    return in_quartiles(*values, form=form)


def in_quartiles(*values: float | None, form: Callable[[float | None], str] = measured) -> str:
    lower, median, upper = map(form, values)
    return f"{median} ({lower} to {upper})"


def _year(value: float | None) -> str:
    return NONE if value is None else f"{value:.0f}"
