"""The observed risk at each level of the score, beside the predicted one where the model claims any."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from math import ceil
from operator import itemgetter

import numpy as np

from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.samples import Row, Samples
from pipeline.metrics.ranking import rounded_alike
from pipeline.report.blocks import IN_PERCENT, Block, Finding, Forest, Point, ReportTable, Section
from pipeline.report.disclosure import Disclosure
from pipeline.report.wording import estimate, interval, percent
from pipeline.study.base import Study
from pipeline.tables.collection import Tables
from pipeline.tables.results import Figure, figure_table
from pipeline.tables.schema import NUMBER, Column, records

TABLE = figure_table(
    "by_score",
    "The observed risk by score",
    Column("lowest", NUMBER, "The lowest score of the band"),
    Column("highest", NUMBER, "The highest score of the band"),
).plus(
    Column("predicted", NUMBER, "The mean predicted risk"),
    Column("start", NUMBER, "`lowest`, rounded as far as leaves every sample in its band"),
)
_MOST_BANDS, _CASES_A_BAND = 10, 10


def analyses(study: Study) -> Iterator[Analysis]:
    if study.has_model:
        yield Analysis.of(TABLE, _compute, sections=_section, digests={TABLE.name: partial(_digest, study)})


def _bands(samples: Samples) -> Iterator[tuple[float, float]]:
    """Neighbouring scores share a band until it has enough cases and controls to show a risk."""
    levels, level_of = np.unique(samples.score, return_inverse=True)
    sides = samples.truth, samples.is_control
    running = np.cumsum([np.bincount(level_of, side, len(levels)) for side in sides], axis=1)
    enough = max(samples.truth.sum() / _MOST_BANDS, _CASES_A_BAND), _CASES_A_BAND
    start, before = 0, [0, 0]
    while start < len(levels):
        end = max(int(np.searchsorted(running[side], before[side] + enough[side])) for side in (0, 1))
        if end >= len(levels) or (running[:, -1] - running[:, end] < _CASES_A_BAND).any():
            end = len(levels) - 1
        yield float(levels[start]), float(levels[end])
        start, before = end + 1, running[:, end].tolist()


def _compute(everyone: Samples) -> Iterator[Row]:
    for samples in everyone.outcomes():
        for lowest, highest in _bands(samples):
            inside = (lowest <= samples.score) & (samples.score <= highest)
            risk = samples.share(samples.truth, inside)
            yield samples.row("observed", risk, lowest=lowest, highest=highest) | {
                "predicted": samples.risk[inside].mean() if samples.study.gives_risk else None,
                "start": rounded_alike(Figure(lowest), samples.score).estimate,
            }


def _digest(study: Study, tables: Tables) -> Iterator[Row]:
    """The lowest and the highest score of all are single patients' values, and stay behind."""
    for name, of_outcome in groupby(records(tables[TABLE.name]), itemgetter("class")):
        rows = list(of_outcome)
        edges = [None, *(float(row["start"]) for row in rows[1:]), None]
        is_points = all(row[edge] % 1 == 0 for row in rows for edge in ("lowest", "highest"))
        cover = Disclosure(study.analysis.min_count).cover([Figure.of(row) for row in rows])
        for at, (row, start, end) in enumerate(zip(rows, edges, edges[1:], strict=False)):
            figure = replace(Figure.of(row), gives_away=at == cover)
            predicted = Figure(row["predicted"], fewest_patients=figure.fewest)
            band = {"class": name, "start": start, "end": end, "is_points": is_points}
            yield band | {"figure": figure, "predicted": predicted}


def _label(results: Results, band: Row) -> str:
    start, end, score = band["start"], band["end"], results.score
    if start is None:
        return "any" if end is None else f"under {score(end)}"
    if end is None:
        return f"{score(start)} or more"
    if band["is_points"]:
        return " to ".join(map(score, sorted({ceil(start), ceil(end) - 1})))
    return f"{score(start)} to under {score(end)}"


def _section(results: Results) -> Iterator[Section]:
    if not results.has_figures:
        return
    blocks, points, lines = list[Block](), [], []
    header = ["Score", results.unit.capitalize(), "Observed risk"]
    if results.study.gives_risk:
        header.append("Predicted risk")
    for name in results.outcomes:
        bands = [row for row in results.rows(TABLE) if row["class"] == name]
        blocks.append(_conclusion(results, name, bands))
        risks = [band["figure"] for band in bands]
        # One band shows nothing, and those of a few patients would show their scores.
        if len(bands) < 2 or not any(risk.upper is not None or results.is_shareable(risk) for risk in risks):
            continue
        if len(results.outcomes) > 1:
            points.append(Point(name))
        for band, risk in zip(bands, risks, strict=True):
            label, observed = _label(results, band), interval(risk, percent)
            points.append(Point(label, observed, risk.estimate, risk.lower, risk.upper))
            line = [results.about(name, label), results.count(risk.n), observed]
            lines.append([*line, estimate(band["predicted"], percent)][: len(header)])
    if points:
        title, axis = "Observed risk by score", f"Observed risk, with its 95% interval{IN_PERCENT}"
        top = ceil(10 * (max(point.upper or 0 for point in points) or 1)) / 10
        blocks.append(Forest("risk_by_score", title, axis, points, x_range=(0, top)))
        title, denominator = f"{title}, as a table", results.denominator
        blocks.append(ReportTable(TABLE.name, title, header, lines, denominator=denominator, folded=True))
    yield Section("Does a higher score mean a higher risk?", blocks)


def _conclusion(results: Results, name: str, bands: Sequence[Row]) -> Finding:
    """From the lowest and the highest band that have enough patients. Its text gives only risks that are shown."""
    high = "the highest" if bands and results.is_shareable(bands[-1]["figure"]) else "higher"
    bands = [band for band in bands if results.is_shareable(band["figure"])]
    if len(risks := [band["figure"].exact for band in bands if band["figure"].exact.upper is not None]) < 2:
        text = "That takes two bands of scores, each with enough patients with the outcome and without it."
        return results.finding(name, "high scores cannot be compared with low ones.", text, "unsure")
    shown = [
        f"{estimate(band['figure'], percent)} with scores “{_label(results, band)}”"
        for band in bands
        if band["figure"].upper is not None
    ]
    text = f"The risk was {shown[0]}, and {shown[-1]}." if len(shown) > 1 else ""
    if risks[-1].lower > risks[0].upper:
        return results.finding(name, f"{high} scores carry a clearly higher risk.", text)
    if risks[-1].upper < risks[0].lower:
        return results.finding(name, f"{high} scores carry a lower risk than the lowest.", text, "bad")
    return results.finding(name, "it is not clear that high scores carry a higher risk.", text, "unsure")
