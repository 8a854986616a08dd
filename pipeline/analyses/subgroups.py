"""The main figures within each value, or band, of the study's columns, and how each group differs from the rest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise, product
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analyses import calls, comparators, episodes, performance
from pipeline.analyses.base import Analysis, Figures, Results
from pipeline.analyses.samples import MISSING, Row, Rows, Samples, has_risks, has_scores, texts
from pipeline.analyses.verdict import stands_out
from pipeline.metrics.arrays import Flags
from pipeline.metrics.intervals import difference
from pipeline.report.blocks import Block, Finding, ReportTable, Section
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
from pipeline.tables.results import METRICS, Figure, figure_table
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
_OTHER = "(other)"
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
    samples, settings = everyone.targets, everyone.study.analysis
    other_models = comparators.named_scores(everyone)
    fewer = settings.model_copy(update={"resamples": min(settings.resamples, _RESAMPLES_OF_THE_REST)})
    quicker = replace(samples, study=samples.study.model_copy(update={"analysis": fewer}))
    for column in (column for column in settings.groupings if column in samples.frame):
        values = samples.frame[column]
        is_measured = values.dtype.kind in "fiu" and (values.nunique() > 10 or column in settings.bands)
        is_banded = is_measured and column != everyone.origin.by
        levels = _bands(values, settings.bands.get(column)) if is_banded else _commonest(texts(values))
        by_level = {}
        for level in levels.remove_unused_categories().categories:
            group = samples.where(levels == level)
            by_level[level] = Figures(_figures(group) | _of_other_models(group, other_models))
        for level, figures in by_level.items():
            others = [by_level[other] for other in by_level if other != level]
            rest = (
                _figures(quicker.where(levels != level)) if len(others) > 1 else next(iter(others), Figures())
            )
            is_private = (
                not is_banded and level not in (MISSING, _OTHER) and samples.study.names_people(column)
            )
            for (name, metric), figure in (figures | _against(figures, rest)).items():
                yield figure.row(name, metric, column=column, level=level, names_people=is_private)


def _against(group: Figures, rest: Figures) -> Figures:
    compared = Figures()
    for name, metric in (key for key in rest if key[1] in (*COMPARED, "auroc_if_right") and key in group):
        compared[name, f"{metric}_of_the_rest"] = rest[name, metric]
        compared[name, f"{metric}_difference"] = difference(group[name, metric], rest[name, metric])
    return compared


def _figures(group: Samples) -> Figures:
    by_outcome = Figures()
    for samples in group.outcomes():
        figures = performance.figures(samples)
        if (called := _called(samples)) is not None:
            figures["sensitivity"] = samples.share(called, samples.truth)
            figures["ppv"] = samples.share(samples.truth, called)
            figures["alert_rate"] = samples.counted(called)
        by_outcome.update({(samples.name, metric): figure for metric, figure in figures.items()})
    return by_outcome


def _of_other_models(group: Samples, scores: Mapping[str, Mapping[str, "pd.Series[float]"]]) -> Figures:
    """Each metric has the model's key before it. A model with thresholds is judged at its first."""
    by_outcome = Figures()
    for outcome, (key, by_name) in product(group.outcomes(), scores.items()):
        if outcome.name not in by_name:
            continue
        score = np.asarray(by_name[outcome.name].reindex(outcome.frame.index), np.float64)
        samples, score = outcome.where(~np.isnan(score)), score[~np.isnan(score)]
        figures = {"auroc": samples.area(score)["auroc"]}
        for threshold in group.study.model.compare[key].thresholds[:1]:
            figures |= samples.as_test(score >= threshold)
        by_outcome.update(
            {(samples.name, f"compare_{key}_{metric}"): figure for metric, figure in figures.items()}
        )
    return by_outcome


def _called(samples: Samples) -> Flags | None:
    """By the overall call, or at the threshold from which the model alerts."""
    study = samples.study
    if samples.positive:
        return np.asarray(calls.overall(samples) == study.model.classes.index(samples.positive))
    threshold = episodes.alert_threshold(samples)
    return None if threshold is None else samples.score >= threshold


def _commonest(names: "pd.Series[str]") -> "pd.Categorical[str]":
    kept = names.value_counts().index[:MAX_LEVELS]
    return pd.Categorical(names.where(names.isin(kept), _OTHER))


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


def _in_order(results: Results) -> tuple[list[str], list[Row]]:
    """The columns, and the groups that this copy may name."""
    columns = list(dict.fromkeys(row["column"] for row in results.rows(TABLE)))
    rows = [row for row in results.rows(TABLE) if row["level"]]
    rows.sort(
        key=lambda row: (columns.index(row["column"]), row["level"] in (MISSING, _OTHER), results.place(row))
    )
    return columns, rows


def _answer(results: Results) -> Iterator[Finding]:
    columns, rows = _in_order(results)
    if columns and has_scores(results.study):
        finding, titles = (
            _conclusion(results, rows),
            [quoted(results.study.title_of(name)) for name in columns],
        )
        yield replace(
            finding, text=f"For fairness, patients were grouped by {listed(titles)}. {finding.text}"
        )


def _section(results: Results) -> Iterator[Section]:
    study, (columns, rows) = results.study, _in_order(results)
    blocks: list[Block] = [_conclusion(results, rows) if has_scores(study) else _risks(results, rows)]
    for name in results.outcomes if columns else ():
        blocks += [_table(results, rows, name), *_differences(results, rows, name)]
    if columns and (absent := [column for column in study.analysis.groupings if column not in columns]):
        titles = listed([quoted(study.title_of(column)) for column in absent], "or")
        blocks.append(f"There are no subgroups by {titles}: the table has no such column.")
    yield Section("Is it the same in every group of patients?", blocks)


def _figure(row: Row, name: str, metric: str) -> Figure:
    figure: Figure = row.get(f"{name} {metric}", Figure())
    return figure


def _gap(row: Row, name: str, metric: str) -> Figure:
    """A stored difference of shares would undo their rounding, so the released shares are subtracted."""
    inside, rest = _figure(row, name, metric), _figure(row, name, f"{metric}_of_the_rest")
    if metric not in _SHARES:
        return _figure(row, name, f"{metric}_difference")
    shown = difference(inside, rest) if inside.is_plain and rest.is_plain else Figure()
    return replace(shown, unrounded=difference(inside.exact, rest.exact))


def _title(results: Results, row: Row) -> str:
    return f"{results.study.title_of(row['column'])}: {results.level(row)}"


def _conclusion(results: Results, rows: Sequence[Row]) -> Finding:
    """On ranking and calibration. The other figures differ wherever the outcome is commoner, even for a fair model."""
    judged = [
        (row, name)
        for row in rows
        for name in results.outcomes
        if results.is_judged(_gap(row, name, "auroc"))
    ]
    if not judged:
        least = results.study.analysis.min_cases
        text = (
            f"That takes at least {least} cases and as many other patients, both in a group and outside it."
        )
        return Finding("Too few patients to compare the groups.", text, "unsure")
    faults = [
        (row, name, metric, side)
        for (row, name), (metric, side) in product(judged, _FAULTS)
        if _matters(results, row, name, metric) and stands_out(_unexplained(row, name, metric), side)
    ]
    if not faults:
        text = "In no group that is large enough to judge does it rank or predict clearly and markedly worse."
        return Finding("No group clearly differs.", text)
    metrics = dict.fromkeys(metric for metric, _ in _FAULTS)
    made = sum(
        _gap(row, name, metric).exact.lower is not None for (row, name), metric in product(judged, metrics)
    )
    is_sure = any(
        stands_out(_unexplained(row, name, metric), side, made) for row, name, metric, side in faults
    )
    words = [_in_words(results, *fault) for fault in faults[:_MOST_FAULTS]]
    if len(faults) > _MOST_FAULTS:
        words.append(f"The tables have {len(faults) - _MOST_FAULTS} more such differences.")
    words.append(f"That is out of {made} comparisons, and some may stand out by chance alone.")
    headline = "The groups differ." if is_sure else "Some groups may differ, but chance could explain it."
    return Finding(headline, sentences(*words), "unsure")


def _unexplained(row: Row, name: str, metric: str) -> Figure:
    """The exact gap. A group whose patients are alike has a lower AUROC under a right model too, which is taken off."""
    gap = _gap(row, name, metric).exact
    explained = _figure(row, name, "auroc_if_right_difference").exact.estimate if metric == "auroc" else None
    if explained is None or gap.estimate is None or gap.lower is None or gap.upper is None:
        return gap
    shift = min(explained, 0)
    return replace(gap, estimate=gap.estimate - shift, lower=gap.lower - shift, upper=gap.upper - shift)


def _matters(results: Results, row: Row, name: str, metric: str) -> bool:
    if metric == "auroc":
        return abs(_unexplained(row, name, metric).estimate or 0) > results.study.analysis.margin
    ratios = [_figure(row, name, metric + part).exact.estimate or 0 for part in ("", "_of_the_rest")]
    return max(ratios) > _RATIOS_APART * min(ratios)


def _in_words(results: Results, row: Row, name: str, metric: str, side: int) -> str:
    inside, rest = (estimate(_figure(row, name, metric + part)) for part in ("", "_of_the_rest"))
    fault = _FAULTS[metric, side].format(of=results.naming(" for ", [name]), value=inside)
    return f"In {quoted(_title(results, row))}, {fault}, against {rest} in the rest."


def _risks(results: Results, rows: Sequence[Row]) -> Finding:
    """With no model, only the outcome's risk can differ."""
    name = results.outcomes[0]
    risks = [(_figure(row, name, "observed"), quoted(_title(results, row))) for row in rows]
    risks = [(risk, title) for risk, title in risks if risk.exact.is_plain and results.is_shareable(risk)]
    if len(risks) < 2:
        return Finding("Too few patients to compare the groups.", "", "unsure")
    (low, lowest), *_, (high, highest) = sorted(risks, key=lambda pair: pair[0].exact.estimate or 0)
    headline = f"The risk ranges from {estimate(low, percent)} in {lowest} to {estimate(high, percent)} in {highest}."
    return Finding(headline, "The table's intervals show how much of that may be chance.")


def _table(results: Results, rows: Sequence[Row], name: str) -> ReportTable:
    study, titles = results.study, {"observed": "Observed risk"}
    if has_scores(study):
        titles["auroc"] = COMPARED["auroc"]
    if has_risks(study):
        titles["observed_expected"] = COMPARED["observed_expected"]
    for key, spec in study.model.compare.items():
        if any(_figure(row, name, f"compare_{key}_auroc").exact.n for row in rows):
            titles[f"compare_{key}_auroc"] = f"AUROC of {spec.name}"

    def cell(row: Row, metric: str) -> str:
        figure = _figure(row, name, metric)
        is_few = metric.endswith("auroc") and figure.estimate is not None and not results.is_judged(figure)
        return interval(figure, percent if metric in _SHARES else decimal) + (_FEW if is_few else "")

    lines = [
        [
            study.title_of(row["column"]),
            results.level(row),
            results.count(row["size"].n),
            results.part(_figure(row, name, "observed")),
            *(cell(row, metric) for metric in titles),
        ]
        for row in rows
    ]
    notes = [results.outcome_note]
    if any(_FEW in text for line in lines for text in line):
        notes.append(
            f"† Too few to judge: that takes {study.analysis.min_cases} patients with it, and as many without."
        )
    if results.disclosure.rounds:
        notes.append(
            "A group with too few patients to share is left out, and figures that would give it away are withheld."
        )
    if any(map(results.place, rows)):
        notes.append(
            "Values are numbered, since the study has not cleared their column (analysis.shareable)."
        )
    header = ["By", "Group", results.unit.capitalize(), f"With {results.named(name)}", *titles.values()]
    file, title = f"subgroups{results.naming('_', [name])}", f"By subgroup{results.naming(': ', [name])}"
    return ReportTable(
        file, title, header, lines, sentences(*notes), labels=2, denominator=results.denominator
    )


def _differences(results: Results, everyone: Sequence[Row], name: str) -> Iterator[ReportTable]:
    rows = [row for row in everyone if _gap(row, name, "auroc").estimate is not None]
    metrics = [metric for metric in COMPARED if rows and f"{name} {metric}" in rows[0]]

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

    lines: list[list[str]] = []
    for row in rows:
        mark = "" if results.is_judged(_gap(row, name, "auroc")) else _FEW
        lines += ([_title(results, row) + mark, *cells(row, metric)] for metric in metrics)
    if "ppv" in metrics:
        note = "Shares are at the model's overall call or first threshold, and differ by percentage points."
    else:
        note = "Set model.thresholds, or --threshold, to get the sensitivity, the PPV and the alert rate too."
    if any(_FEW in line[0] for line in lines):
        note += " † Too few patients to judge."
    if lines:
        header = ["Group", "Figure", "In the group", "In the rest", "Difference (95% interval)"]
        title = f"Each group against the rest{results.naming(': ', [name])}"
        yield ReportTable(
            f"fairness_{name}",
            title,
            header,
            lines,
            note,
            labels=2,
            denominator=results.denominator,
            folded=True,
        )
