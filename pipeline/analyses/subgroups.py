"""The main figures within each value, or band, of the study's columns, and how each group differs from the rest."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise, product
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analyses import calls, comparators, episodes, performance
from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.samples import MISSING, OTHER, Row, Rows, Samples, texts
from pipeline.analyses.verdict import stands_out
from pipeline.metrics.intervals import difference
from pipeline.report.blocks import Block, Finding, ReportTable, Section
from pipeline.report.disclosure import Disclosure, Level
from pipeline.report.wording import decimal, estimate, interval, percent, quoted, sentences, signed
from pipeline.study.base import Study
from pipeline.study.task import Target
from pipeline.tables.collection import Tables
from pipeline.tables.results import METRICS, Figure, figure_table
from pipeline.tables.schema import FLAG, TEXT, Column, records

TABLE = figure_table(
    "subgroups",
    "The main figures within each subgroup, and their differences from everyone else",
    Column("column", TEXT, "What divides the patients"),
    Column("level", TEXT, "Its value, or band"),
).plus(Column("names_people", FLAG, "The level is numbered in shared outputs"))
_COMPARED = {
    "auroc": "AUROC",
    "observed_expected": "Observed over predicted",
    "sensitivity": "Sensitivity",
    "ppv": "PPV",
    "alert_rate": "Alert rate",
}
_SHARES = ("observed", "sensitivity", "ppv", "alert_rate")
_FAULTS = {
    ("auroc", -1): "it ranks patients less well{of}: its AUROC is {value}",
    ("observed_expected", 1): "its risks{of} run lower: observed over predicted is {value}",
    ("observed_expected", -1): "its risks{of} run higher: observed over predicted is {value}",
}
"""The words for each metric and sign of a difference that counts against the model."""
_RATIOS_APART = 1.25
"""Two groups' ratios of observed over predicted differ by a size that matters from this factor."""
_MOST_FAULTS = 5
_FEW = "\N{NO-BREAK SPACE}†"
MAX_LEVELS = 30
_RESAMPLES_OF_THE_REST = 200
"""Only a standard error is taken from them, and each level has a rest of its own."""
_METHOD = (
    "Each group is set against everyone else. The interval of a difference is made of the two groups' own "
    "intervals (Newcombe's method), which takes them to have different patients."
)


def analyses(study: Study) -> Iterator[Analysis]:
    if study.analysis.groupings:
        more = {
            "digests": {TABLE.name: partial(_digest, study)},
            "methods": {"Subgroups": _METHOD},
            "needs": (METRICS.name, comparators.SCORES),
        }
        yield Analysis.of(TABLE, _compute, sections=_section, answer=_answer, **more)


def _compute(everyone: Samples) -> Rows:
    samples, study, settings = everyone.targets, everyone.study, everyone.study.analysis
    other_models = {key: comparators.scores_of(everyone, f"compare_{key}") for key in study.model.compare}
    fewer = settings.model_copy(update={"resamples": min(settings.resamples, _RESAMPLES_OF_THE_REST)})
    quicker = replace(samples, study=study.model_copy(update={"analysis": fewer}))
    for column in (column for column in settings.groupings if column in samples.frame):
        values = samples.frame[column]
        is_measured = values.dtype.kind in "fiu" and (values.nunique() > 10 or column in settings.bands)
        is_banded = is_measured and column != everyone.origin.by
        levels = _bands(values, settings.bands.get(column)) if is_banded else _commonest(texts(values))
        names = levels.remove_unused_categories().categories
        by_level = {level: _figures(samples.where(levels == level), other_models) for level in names}
        for level, figures in by_level.items():
            others = [by_level[other] for other in by_level if other != level] or [{}]
            rest = _figures(quicker.where(levels != level), {}) if len(others) > 1 else others[0]
            is_private = not is_banded and level not in (MISSING, OTHER) and study.names_people(column)
            keys = {"column": column, "level": level, "names_people": is_private}
            yield from (figure.row(*key, **keys) for key, figure in figures.items())
            for name, metric in (key for key in rest if key[1] in (*_COMPARED, "auroc_if_right")):
                gap = difference(figures[name, metric], rest[name, metric])
                yield rest[name, metric].row(name, f"{metric}_of_the_rest", **keys)
                yield gap.row(name, f"{metric}_difference", **keys)


def _figures(group: Samples, other_models: Mapping[str, pd.DataFrame]) -> dict[tuple[str, str], Figure]:
    """By class and metric. A model is judged at its overall call, or at its first threshold."""
    by_outcome, threshold = dict[tuple[str, str], Figure](), episodes.alert_threshold(group)
    for samples in group.outcomes():
        figures = performance.figures(samples)
        if threshold is not None or (samples.task.makes_calls and samples.study.has_model):
            called = calls.guessed(samples) if threshold is None else samples.score >= threshold
            figures["sensitivity"] = samples.share(called, samples.truth)
            figures["ppv"] = samples.share(samples.truth, called)
            figures["alert_rate"] = samples.counted(called)
        for key in (key for key, scores in other_models.items() if samples.name in scores):
            score = other_models[key][samples.name].reindex(samples.frame.index).to_numpy(float)
            scored, score = samples.where(~np.isnan(score)), score[~np.isnan(score)]
            theirs = {"auroc": scored.area(score)["auroc"]}
            for first in group.study.model.compare[key].thresholds[:1]:
                theirs |= scored.as_test(score >= first)
            figures |= {f"compare_{key}_{metric}": figure for metric, figure in theirs.items()}
        by_outcome |= {(samples.name, metric): figure for metric, figure in figures.items()}
    return by_outcome


def _commonest(names: "pd.Series[str]") -> "pd.Categorical[str]":
    kept = names.value_counts().index[:MAX_LEVELS]
    return pd.Categorical(names.where(names.isin(kept), OTHER))


def _bands(values: "pd.Series[Any]", cuts: Sequence[float] | None) -> "pd.Categorical[str]":
    """The median is rounded, so as not to be one patient's value."""
    cuts = sorted(set(cuts or [float(f"{values.median():.2g}")]))
    middle = (f"{low:g} to under {high:g}" for low, high in pairwise(cuts))
    names = [f"under {cuts[0]:g}", *middle, f"{cuts[-1]:g} or more", MISSING]
    numbers = values.to_numpy(dtype=float, na_value=np.nan)
    codes = np.where(np.isnan(numbers), len(names) - 1, np.searchsorted(cuts, numbers, "right"))
    return pd.Categorical.from_codes(codes, pd.Index(names))


def _digest(study: Study, tables: Tables) -> Iterator[Row]:
    """A row a subgroup, with its figures under their class and metric."""
    for column, of_column in groupby(records(tables[TABLE.name]), itemgetter("column")):
        levels, groups = [], []
        for name, of_level in groupby(of_column, itemgetter("level")):
            rows = list(of_level)
            risks = (Figure.of(row) for row in rows if row["metric"] == "observed")
            size = max(risks, key=attrgetter("fewest"))
            levels.append(Level(column, name, size.n, size.fewest, rows[0]["names_people"]))
            groups.append(
                {f"{row['class']} {row['metric']}": Figure.of(row) for row in rows} | {"size": size}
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


def _groups(results: Results) -> list[Row]:
    """Those that this copy may name, in order."""
    columns = results.study.analysis.groupings

    def place(row: Row) -> tuple[int, bool, float]:
        return columns.index(row["column"]), row["level"] in (MISSING, OTHER), results.place(row)

    return sorted((row for row in results.rows(TABLE) if row["level"]), key=place)


def _answer(results: Results) -> Iterator[Finding]:
    titles = results.titles(dict.fromkeys(row["column"] for row in results.rows(TABLE)))
    if titles and results.study.has_model:
        finding = _conclusion(results, _groups(results))
        yield replace(finding, text=f"For fairness, patients were grouped by {titles}. {finding.text}")


def _section(results: Results) -> Iterator[Section]:
    study, rows, columns = results.study, _groups(results), {row["column"] for row in results.rows(TABLE)}
    blocks: list[Block] = [_conclusion(results, rows) if study.has_model else _risks(results, rows)]
    for outcome in results.task.outcomes if columns else ():
        blocks += [_table(results, rows, outcome), *_differences(results, rows, outcome.name)]
    absent = results.titles((name for name in study.analysis.groupings if name not in columns), "or")
    if columns and absent:
        blocks.append(f"There are no subgroups by {absent}: the table has no such column.")
    yield Section("Is it the same in every group of patients?", blocks)


def _figure(row: Row, name: str, metric: str) -> Figure:
    figure: Figure = row.get(f"{name} {metric}", Figure())
    return figure


def _sides(row: Row, name: str, metric: str) -> tuple[Figure, Figure]:
    return _figure(row, name, metric), _figure(row, name, f"{metric}_of_the_rest")


def _gap(row: Row, name: str, metric: str) -> Figure:
    """A stored difference of shares would undo their rounding, so the released shares are subtracted."""
    if metric not in _SHARES:
        return _figure(row, name, f"{metric}_difference")
    inside, rest = _sides(row, name, metric)
    shown = difference(inside, rest) if inside.is_plain and rest.is_plain else Figure()
    return replace(shown, unrounded=difference(inside.exact, rest.exact))


def _title(results: Results, row: Row) -> str:
    return f"{results.study.title_of(row['column'])}: {results.level(row)}"


def _conclusion(results: Results, rows: Sequence[Row]) -> Finding:
    """On ranking and calibration. The other figures differ wherever the outcome is commoner, even for a fair model."""
    judged = [group for group in product(rows, results.outcomes) if results.is_judged(_gap(*group, "auroc"))]
    if not judged:
        least = results.study.analysis.min_cases
        text = f"That takes {least} cases and as many other patients, both in a group and outside it."
        return Finding("Too few patients to compare the groups.", text, "unsure")
    metrics = {metric for metric, _ in _FAULTS}
    made = sum(_gap(*group, metric).exact.lower is not None for group, metric in product(judged, metrics))
    words, is_sure = [], False
    for (row, name), (metric, side) in product(judged, _FAULTS):
        if stands_out(gap := _marked_gap(results, row, name, metric), side):
            inside, rest = map(estimate, _sides(row, name, metric))
            fault = _FAULTS[metric, side].format(of=results.naming(" for ", [name]), value=inside)
            words.append(f"In {quoted(_title(results, row))}, {fault}, against {rest} in the rest.")
            is_sure |= stands_out(gap, side, made)
    if not words:
        text = "In no group that is large enough to judge does it rank or predict clearly and markedly worse."
        return Finding("No group clearly differs.", text)
    if len(words) > _MOST_FAULTS:
        words[_MOST_FAULTS:] = [f"The tables have {len(words) - _MOST_FAULTS} more such differences."]
    words.append(f"That is out of {made} comparisons, and some may stand out by chance alone.")
    headline = "The groups differ." if is_sure else "Some groups may differ, but chance could explain it."
    return Finding(headline, sentences(*words), "unsure")


def _marked_gap(results: Results, row: Row, name: str, metric: str) -> Figure:
    """The exact gap, if its size matters. What a right model would lose too in a narrow group is taken off."""
    gap = _gap(row, name, metric).exact
    if gap.estimate is None or gap.lower is None or gap.upper is None:
        return Figure()
    if metric != "auroc":
        low, high = sorted(side.exact.estimate or 0 for side in _sides(row, name, metric))
        return gap if high > _RATIOS_APART * low else Figure()
    explained = min(_figure(row, name, "auroc_if_right_difference").exact.estimate or 0, 0)
    gap = Figure(gap.estimate - explained, gap.lower - explained, gap.upper - explained)
    return gap if abs(gap.estimate or 0) > results.study.analysis.margin else Figure()


def _risks(results: Results, rows: Sequence[Row]) -> Finding:
    """With no model, only the risk can differ. That of the first outcome stands for all."""
    name = results.outcomes[0]
    risks = [(_figure(row, name, "observed"), quoted(_title(results, row))) for row in rows]
    risks = [(risk, title) for risk, title in risks if risk.exact.is_plain and results.is_shareable(risk)]
    if len(risks) < 2:
        return Finding("Too few patients to compare the groups.", "", "unsure")
    (low, lowest), *_, (high, highest) = sorted(risks, key=lambda pair: pair[0].exact.estimate or 0)
    span = f"from {estimate(low, percent)} in {lowest} to {estimate(high, percent)} in {highest}"
    headline = f"The risk{results.naming(' of ', [name])} ranges {span}."
    return Finding(headline, "The table's intervals show how much of that may be chance.")


def _table(results: Results, rows: Sequence[Row], outcome: Target) -> ReportTable:
    study, name, titles = results.study, outcome.name, {"observed": "Observed risk"}
    if study.has_model:
        titles["auroc"] = _COMPARED["auroc"]
    if study.gives_risk:
        titles["observed_expected"] = _COMPARED["observed_expected"]
    for key, spec in study.model.compare.items():
        if any(_figure(row, name, f"compare_{key}_auroc").exact.n for row in rows):
            titles[f"compare_{key}_auroc"] = f"AUROC of {spec.name}"

    def cell(row: Row, metric: str) -> str:
        figure = _figure(row, name, metric)
        is_few = metric.endswith("auroc") and figure.estimate is not None and not results.is_judged(figure)
        return interval(figure, percent if metric in _SHARES else decimal) + (_FEW if is_few else "")

    lines = []
    for row in rows:
        counts = results.count(row["size"].n), results.part(_figure(row, name, "observed"))
        figures = (cell(row, metric) for metric in titles)
        lines.append([study.title_of(row["column"]), results.level(row), *counts, *figures])
    note = ""
    if any(_FEW in text for line in lines for text in line):
        note += f" † Too few to judge: that takes {study.analysis.min_cases} patients with it, and as many without."
    if results.disclosure.rounds:
        note += " A group too small to share is left out, and figures that would give it away are withheld."
    if any(map(results.place, rows)):
        note += " Values are numbered, since the study has not cleared their column (analysis.shareable)."
    header = ["By", "Group", results.unit.capitalize(), f"With {outcome.words}", *titles.values()]
    file, title = f"subgroups{outcome.suffix}", f"By subgroup{results.naming(': ', [name])}"
    return ReportTable(file, title, header, lines, note.strip(), labels=2, denominator=results.denominator)


def _differences(results: Results, rows: Sequence[Row], name: str) -> Iterator[ReportTable]:
    """Where a column has only two groups, the second is the rest of the first, and is not given again."""
    sizes, seen, lines = Counter(row["column"] for row in results.rows(TABLE)), set(), []
    for row in rows:
        area = _gap(row, name, "auroc")
        if area.estimate is None or (sizes[row["column"]] == 2 and row["column"] in seen):
            continue
        seen.add(row["column"])
        label = _title(results, row) + ("" if results.is_judged(area) else _FEW)
        for metric in (metric for metric in _COMPARED if f"{name} {metric}" in row):
            form, gap_form = (percent, _points) if metric in _SHARES else (decimal, signed)
            sides = (estimate(side, form) for side in _sides(row, name, metric))
            gap = interval(replace(_gap(row, name, metric), reason=None), gap_form)
            lines.append([label, _COMPARED[metric], *sides, gap])
    note = "Set model.thresholds, or --threshold, to get the sensitivity, the PPV and the alert rate too."
    if any(line[1] == _COMPARED["ppv"] for line in lines):
        note = "Shares are at the model's overall call or first threshold, and differ by percentage points."
    if any(_FEW in line[0] for line in lines):
        note += " † Too few patients to judge."
    header = ["Group", "Figure", "In the group", "In the rest", "Difference (95% interval)"]
    file, title = f"fairness_{name}", f"Each group against the rest{results.naming(': ', [name])}"
    if lines:
        yield ReportTable(file, title, header, lines, note, 2, denominator=results.denominator, folded=True)


def _points(share: float | None) -> str:
    return signed(share and 100 * share, 0)
