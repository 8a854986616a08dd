"""The table of subgroups, and its section of the report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from math import inf
from operator import attrgetter, itemgetter

from pipeline.analyses.base import Results
from pipeline.analyses.participants.table_one import counted, with_the_outcome
from pipeline.analyses.samples import Row
from pipeline.analyses.verdict import stands_out
from pipeline.metrics.intervals import difference
from pipeline.report.blocks import Block, Finding, Grid, Section
from pipeline.report.disclosure import Disclosure, Level
from pipeline.report.wording import (
    NONE,
    decimal,
    estimate,
    interval,
    listed,
    percent,
    quoted,
    sentences,
    signed,
)
from pipeline.study.base import Study
from pipeline.tables.collection import Tables
from pipeline.tables.results import Figure, figure_table
from pipeline.tables.schema import FLAG, TEXT, Column, records

TABLE = figure_table(
    "subgroups",
    "The main figures within each subgroup, and their differences from everyone else",
    Column("column", TEXT, "What divides the patients"),
    Column("level", TEXT, "Its value, or band"),
).plus(Column("names_people", FLAG, "The level is numbered in shared outputs"))
COMPARED = {
    "auroc": "AUROC",
    "observed_expected": "Observed over predicted",
    "sensitivity": "Sensitivity",
    "ppv": "PPV",
    "alert_rate": "Alert rate",
}
_SHARES = ("observed", "sensitivity", "ppv", "alert_rate")
_FAULTS = {
    "auroc": (-1, "it ranks patients less well{of}: its AUROC is {own}"),
    "observed_expected": (1, "its risks{of} run lower: observed over predicted is {own}"),
    "sensitivity": (-1, "it flags fewer of the {cases}{of}: {own}"),
}
"""By metric, the sign of a difference that counts against the model, and its words."""
_MOST_FAULTS = 5
_FEW = "\N{NO-BREAK SPACE}†"
Columns = Mapping[str, Sequence[Row]]


def digest(study: Study, tables: Tables) -> Iterator[Row]:
    """A row a subgroup, with its figures under their class and metric."""
    for column, of_column in groupby(records(tables[TABLE.name]), itemgetter("column")):
        levels, groups = [], []
        for name, of_level in groupby(of_column, itemgetter("level")):
            rows = list(of_level)
            main = max(
                (Figure.of(row) for row in rows if row["metric"] == "observed"), key=attrgetter("fewest")
            )
            levels.append(Level(column, name, main.n, main.fewest, rows[0]["names_people"]))
            groups.append(
                {f"{row['class']} {row['metric']}": Figure.of(row) for row in rows} | {"size": main}
            )
        exposing = set(_exposing(Disclosure(study.analysis.min_count), groups))
        for at, (level, figures) in enumerate(zip(levels, groups, strict=True)):
            yield {"column": column, "level": level, "is_private": level.is_private} | {
                key: replace(figure, gives_away=(at, _compared_in(key)) in exposing)
                for key, figure in figures.items()
            }


def _compared_in(key: str) -> str:
    """A group's figure, that of its rest and their difference follow from each other, so they are withheld together."""
    return key.removesuffix("_of_the_rest").removesuffix("_difference")


def _exposing(shared: Disclosure, groups: Sequence[Mapping[str, Figure]]) -> Iterator[tuple[int, str]]:
    """The position and key of each figure of one column that would give away what a few patients have."""
    covering_group = shared.cover([figures["size"] for figures in groups])
    for key in {_compared_in(key) for figures in groups for key in figures}:
        parts = [figures.get(key, Figure()) for figures in groups]
        thin = [at for at, part in enumerate(parts) if shared.repeats(part) and shared.are_few(part.fewest)]
        covers = covering_group, shared.cover(parts) if thin else None
        yield from ((at, key) for at in (*thin, *covers) if at is not None)


def section(results: Results) -> Iterator[Section]:
    study, columns = results.study, dict[str, list[Row]]()
    for row in results.rows(TABLE):
        columns.setdefault(row["column"], []).extend([row] * bool(row["level"]))
    if not results.disclosure.internal:  # the alphabetical order would hint at the names
        for rows in columns.values():
            rows.sort(key=lambda row: int(row["level"].split()[-1]) if row["is_private"] else inf)
    names = [study.outcome.name] if study.target else study.model.classes
    everyone = [row for rows in columns.values() for row in rows]
    blocks: list[Block] = [_conclusion(results, everyone, names)]
    blocks += _of_outcome(results, everyone) if study.target else _of_classes(results, columns)
    blocks += (grid for name in names for grid in _differences(results, everyone, name))
    if columns and (absent := [column for column in study.analysis.groupings if column not in columns]):
        titles = listed([quoted(study.title_of(each)) for each in absent], "or")
        blocks.append(f"There are no subgroups by {titles}: the table has no such column.")
    yield Section("Is it the same in every group of patients?", blocks)


def _figure(row: Row, name: str, metric: str) -> Figure:
    found: Figure = row.get(f"{name} {metric}", Figure())
    return found


def _gap(row: Row, name: str, metric: str) -> Figure:
    """A stored difference of shares would undo their rounding, so the released shares are subtracted."""
    own, rest = _figure(row, name, metric), _figure(row, name, f"{metric}_of_the_rest")
    if metric not in _SHARES:
        return _figure(row, name, f"{metric}_difference")
    shown = difference(own, rest) if own.is_plain and rest.is_plain else Figure()
    return replace(shown, unrounded=difference(own.exact, rest.exact))


def _title(results: Results, row: Row) -> str:
    return f"{results.study.title_of(row['column'])}: {results.level(row)}"


def _conclusion(results: Results, rows: Sequence[Row], names: Sequence[str]) -> Finding:
    """On ranking, calibration and the cases caught. The other figures differ wherever the outcome is commoner."""
    if not (results.study.has_model or not results.study.target):
        return _risks(results, rows)
    judged = [(row, name) for row in rows for name in names if results.is_judged(_gap(row, name, "auroc"))]
    if not judged:
        least = results.study.analysis.min_cases
        text = (
            f"That takes at least {least} cases and as many other patients, both in a group and outside it."
        )
        return Finding("Too few patients to compare the groups.", text, "unsure")
    faults = [fault for row, name in judged for fault in _faults(results, row, name, len(names) > 1)]
    if not faults:
        text = "In no group that is large enough to judge does it clearly do worse than in the rest."
        return Finding("No group clearly differs.", text)
    more = f"The tables have {len(faults) - _MOST_FAULTS} more such differences." * (
        len(faults) > _MOST_FAULTS
    )
    gaps = [(_gap(row, name, metric), side) for row, name in judged for metric, (side, _) in _FAULTS.items()]
    made = sum(gap.exact.lower is not None for gap, _ in gaps)
    if any(stands_out(gap, side, made) for gap, side in gaps):
        headline = "The groups differ."
    else:
        headline = "Some groups may differ, but chance could explain it."
    caution = f"That is out of {made} comparisons, and some may stand out by chance alone."
    return Finding(headline, sentences(*faults[:_MOST_FAULTS], more, caution), "unsure")


def _faults(results: Results, row: Row, name: str, is_named: bool) -> Iterator[str]:
    of = f" for {results.study.title_of(name)}" * is_named
    for metric, (side, words) in _FAULTS.items():
        gap, form = _gap(row, name, metric), percent if metric in _SHARES else decimal
        if stands_out(gap, side):
            own, rest = (estimate(_figure(row, name, metric + part), form) for part in ("", "_of_the_rest"))
            found = words.format(
                of=of, own=own, cases=with_the_outcome(results) if results.study.target else "cases"
            )
            yield f"In {quoted(_title(results, row))}, {found}, against {rest} in the rest."


def _risks(results: Results, rows: Sequence[Row]) -> Finding:
    """With no model, only the outcome's risk can differ."""
    name = results.study.outcome.name
    risks = [(_figure(row, name, "observed"), quoted(_title(results, row))) for row in rows]
    risks = [(risk, title) for risk, title in risks if risk.exact.is_plain and results.is_shareable(risk)]
    if len(risks) < 2:
        return Finding("Too few patients to compare the groups.", "", "unsure")
    (low, lowest), *_, (high, highest) = sorted(risks, key=lambda pair: pair[0].exact.estimate or 0)
    headline = f"The risk ranges from {estimate(low, percent)} in {lowest} to {estimate(high, percent)} in {highest}."
    return Finding(headline, "The table's intervals show how much of that may be chance.")


def _note(results: Results, rows: Sequence[Row]) -> str:
    is_numbered = not results.disclosure.internal and any(row["is_private"] for row in rows)
    return (
        " A group with too few patients to share is left out, and figures that would give it away are withheld."
        * results.disclosure.rounds
        + " Values are numbered, since the study has not cleared their column (analysis.shareable)."
        * is_numbered
    )


def _of_classes(results: Results, columns: Columns) -> Iterator[Grid]:
    classes, least = results.study.model.classes, results.study.analysis.min_cases

    def cells(figure: Figure) -> tuple[str, str]:
        is_few = figure.estimate is not None and not results.is_judged(figure)
        return results.count(figure.count), interval(figure) + _FEW * is_few

    header = [
        "Subgroup",
        "Patients",
        *(
            each
            for name in map(results.study.title_of, classes)
            for each in (f"With {name}", f"AUROC {name}")
        ),
    ]
    for number, (column, rows) in enumerate(columns.items(), 1):
        lines = [
            [
                results.level(row),
                results.count(row["size"].n),
                *(each for name in classes for each in cells(row[f"{name} auroc"])),
            ]
            for row in rows
        ]
        few = f"† Too few to judge: that takes {least} patients with it, and as many without."
        note = few * any(_FEW in cell for line in lines for cell in line) + _note(results, rows)
        title, file = f"AUROC by group: {results.study.title_of(column)}", f"subgroups_{number}_{column[:40]}"
        yield Grid(file, title, header, lines, note.strip(), whom=counted(results))


def _of_outcome(results: Results, rows: Sequence[Row]) -> Iterator[Grid]:
    study = results.study
    titles = dict(
        [("observed", "Observed risk"), *COMPARED.items()][: 1 + study.has_model + study.gives_risk]
    )
    lines = [
        [
            study.title_of(row["column"]),
            results.level(row),
            results.count(row["size"].n),
            *(
                interval(_figure(row, study.outcome.name, each), percent if each in _SHARES else decimal)
                for each in titles
            ),
        ]
        for row in rows
    ]
    header = ["By", "Group", results.unit.capitalize(), *titles.values()]
    note = f"The outcome is {results.outcome}.{_note(results, rows)}"
    yield Grid("subgroups", "By subgroup", header, lines, note, labels=2, whom=counted(results))


def _differences(results: Results, everyone: Sequence[Row], name: str) -> Iterator[Grid]:
    rows = [row for row in everyone if _gap(row, name, "auroc").estimate is not None]
    metrics = [each for each in COMPARED if rows and f"{name} {each}" in rows[0]]

    def cells(row: Row, metric: str) -> list[str]:
        form, (scale, digits) = (percent, (100, 0)) if metric in _SHARES else (decimal, (1, 2))
        both = (estimate(_figure(row, name, metric + part), form) for part in ("", "_of_the_rest"))
        gap = _gap(row, name, metric)
        return [
            COMPARED[metric],
            *both,
            NONE
            if gap.estimate is None
            else interval(gap, lambda value: signed(value and scale * value, digits)),
        ]

    lines = [
        [_title(results, row) + _FEW * (not results.is_judged(_gap(row, name, "auroc"))), *cells(row, each)]
        for row in rows
        for each in metrics
    ]
    if "ppv" in metrics:
        note = "Shares are at the model's overall call or first threshold, and differ by percentage points."
    else:
        note = "Set model.thresholds, or --threshold, to get the sensitivity, the PPV and the alert rate too."
    note += " † Too few patients to judge." * any(_FEW in line[0] for line in lines)
    if lines:
        header = ["Group", "Figure", "In the group", "In the rest", "Difference (95% interval)"]
        title = "Each group against the rest" + f": {results.study.title_of(name)}" * (
            not results.study.target
        )
        yield Grid(
            f"fairness_{name}", title, header, lines, note, labels=2, whom=counted(results), folded=True
        )
