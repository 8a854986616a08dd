"""The observed risk at each level of the score, beside the predicted one where the model claims any."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from math import ceil
from operator import itemgetter

import numpy as np

from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.samples import Row, Samples, has_risks, has_scores
from pipeline.metrics.ranking import rounded_alike
from pipeline.report.blocks import IN_PERCENT, Block, Finding, Forest, Point, ReportTable, Section
from pipeline.report.disclosure import Disclosure
from pipeline.report.wording import estimate, interval, percent, sentences
from pipeline.study.base import Study
from pipeline.tables.collection import Tables
from pipeline.tables.results import Figure, figure_table
from pipeline.tables.schema import NUMBER, Column, records

TITLE = "Does a higher score mean a higher risk?"
_TWO_BANDS = "That takes two bands of scores, each with enough patients with the outcome and without it."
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
    if has_scores(study):
        yield Analysis.of(TABLE, _compute, sections=_section, digests={TABLE.name: partial(_digest, study)})


def _bands(samples: Samples) -> Iterator[tuple[float, float]]:
    """Neighbouring scores share a band until it has enough cases and controls to show a risk."""
    levels, level_of = np.unique(samples.score, return_inverse=True)
    running = np.stack(
        [np.bincount(level_of, side, len(levels)) for side in (samples.truth, samples.is_control)]
    ).cumsum(axis=1)
    start, before = 0, np.zeros(2)
    while start < len(levels):
        enough = np.maximum([running[0, -1] / _MOST_BANDS, 0], _CASES_A_BAND)
        end = max(int(np.searchsorted(running[side], before[side] + enough[side])) for side in (0, 1))
        if end >= len(levels) or (running[:, -1] - running[:, end] < _CASES_A_BAND).any():
            end = len(levels) - 1
        yield float(levels[start]), float(levels[end])
        start, before = end + 1, running[:, end]


def _compute(everyone: Samples) -> Iterator[Row]:
    for samples in everyone.outcomes():
        for lowest, highest in _bands(samples):
            inside = (lowest <= samples.score) & (samples.score <= highest)
            row = samples.row(
                "observed", samples.share(samples.truth, inside), lowest=lowest, highest=highest
            )
            yield row | {
                "predicted": samples.risk[inside].mean() if has_risks(samples.study) else None,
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
            yield {
                "class": name,
                "start": start,
                "end": end,
                "is_points": is_points,
                "figure": figure,
                "predicted": predicted,
            }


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
    findings, shown = [], {}
    for name in results.outcomes:
        rows = [row | {"band": _label(results, row)} for row in results.rows(TABLE) if row["class"] == name]
        findings.append(_conclusion(results, name, rows))
        # One band shows nothing, and those of a few patients would show their scores.
        if len(rows) > 1 and any(
            row["figure"].upper is not None or results.is_shareable(row["figure"]) for row in rows
        ):
            shown[name] = rows
    note = sentences(results.outcome_note, "Lines and brackets hold 95% intervals.")
    blocks: list[Block] = [_chart(results, shown, note), _table(results, shown, note)] if shown else []
    yield Section(TITLE, [*findings, *blocks])


def _chart(results: Results, bands: Mapping[str, Sequence[Row]], note: str) -> Forest:
    points = []
    for name, rows in bands.items():
        if len(results.outcomes) > 1:
            points.append(Point(name))
        for row in rows:
            risk = row["figure"]
            points.append(Point(row["band"], interval(risk, percent), risk.estimate, risk.lower, risk.upper))
    top = ceil(10 * (max(point.upper or 0 for point in points) or 1)) / 10
    return Forest(
        "risk_by_score", "Observed risk by score", f"Observed risk{IN_PERCENT}", points, note, (0, top)
    )


def _table(results: Results, bands: Mapping[str, Sequence[Row]], note: str) -> ReportTable:
    header, lines = ["Score", results.unit.capitalize(), "Observed risk", "Predicted risk"], []
    for name, rows in bands.items():
        for row in rows:
            risks = interval(row["figure"], percent), estimate(row["predicted"], percent)
            lines.append([results.about(name, row["band"]), results.count(row["figure"].n), *risks])
    if not has_risks(results.study):
        header, *lines = (line[:-1] for line in (header, *lines))
    return ReportTable(
        TABLE.name,
        "Observed risk by score, as a table",
        header,
        lines,
        note,
        denominator=results.denominator,
        folded=True,
    )


def _conclusion(results: Results, name: str, rows: Sequence[Row]) -> Finding:
    """From the lowest and the highest band that have enough patients."""
    shown = [
        row for row in rows if row["figure"].exact.upper is not None and results.is_shareable(row["figure"])
    ]
    if len(shown) < 2:
        return Finding(
            results.about(name, "high scores cannot be compared with low ones."), _TWO_BANDS, "unsure"
        )
    low, high = shown[0]["figure"], shown[-1]["figure"]
    text = (
        f"The risk was {estimate(low, percent)} with scores “{shown[0]['band']}”, and {estimate(high, percent)} with "
        f"“{shown[-1]['band']}”."
    )
    if high.exact.lower > low.exact.upper:
        return Finding(
            results.about(name, "the highest scores carry a clearly higher risk than the lowest."), text
        )
    if high.exact.upper < low.exact.lower:
        return Finding(
            results.about(name, "the highest scores carry a lower risk than the lowest."), text, "bad"
        )
    headline = "it is not clear that the highest scores carry a higher risk than the lowest."
    return Finding(results.about(name, headline), text, "unsure")
