"""The observed risk at each level of the score, beside the predicted one where the model claims any."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np

from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.participants.table_one import counted
from pipeline.analyses.samples import Row, Samples
from pipeline.metrics.ranking import rounded_alike
from pipeline.report.blocks import IN_PERCENT, Finding, Forest, Grid, Point, Section
from pipeline.report.disclosure import Disclosure
from pipeline.report.wording import estimate, exactly, interval, percent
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


def _bands(samples: Samples) -> Iterator[tuple[float, float]]:
    """Neighbouring scores share a band until it has enough cases and controls to show a risk."""
    levels, level_of = np.unique(samples.score, return_inverse=True)
    running = np.stack(
        [np.bincount(level_of, each, len(levels)) for each in (samples.truth, samples.is_control)]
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
    samples = everyone.scored
    for lowest, highest in _bands(samples):
        inside = (lowest <= samples.score) & (samples.score <= highest)
        row = samples.row("observed", samples.share(samples.truth, inside), lowest=lowest, highest=highest)
        yield row | {
            "predicted": samples.risk[inside].mean() if samples.study.gives_risk else None,
            "start": rounded_alike(Figure(lowest), samples.score).estimate,
        }


def _digest(study: Study, tables: Tables) -> Iterator[Row]:
    """The lowest and the highest score of all are single patients' values, and stay behind."""
    rows = records(tables[TABLE.name])
    edges = [None, *(exactly(row["start"]) for row in rows[1:]), None]
    cover = Disclosure(study.analysis.min_count).cover([Figure.of(row) for row in rows])
    for at, (row, start, end) in enumerate(zip(rows, edges, edges[1:], strict=False)):
        label = f"{start} to under {end}" if start and end else f"under {end}" if end else f"{start} or more"
        figure = replace(Figure.of(row), gives_away=at == cover)
        predicted = Figure(row["predicted"], fewest_patients=figure.fewest)
        yield {"band": label if start or end else "any", "figure": figure, "predicted": predicted}


def _section(results: Results) -> Iterator[Section]:
    rows, points, cells = results.rows(TABLE), [], []
    # Else the bands would be a few patients' scores.
    if all(row["figure"].upper is None and not results.is_shareable(row["figure"]) for row in rows):
        yield Section(TITLE, [Finding("Too few patients to give the risk at each score.", "", "unsure")])
        return
    for row in rows:
        figure, text = row["figure"], interval(row["figure"], percent)
        points.append(Point(row["band"], text, figure.estimate, figure.lower, figure.upper))
        predicted = [estimate(row["predicted"], percent)] * results.study.gives_risk
        cells.append([row["band"], results.count(figure.n), text, *predicted])
    header = [
        "Score",
        results.unit.capitalize(),
        "Observed risk",
        *["Predicted risk"] * results.study.gives_risk,
    ]
    note = f"The outcome is {results.outcome}. Lines and brackets hold 95% intervals."
    top = ceil(10 * (max((each.upper or 0 for each in points), default=0) or 1)) / 10
    chart = Forest(
        "risk_by_score", "Observed risk by score", f"Observed risk{IN_PERCENT}", points, note, (0, top)
    )
    grid = Grid(
        "by_score",
        "Observed risk by score, as a table",
        header,
        cells,
        note,
        whom=counted(results),
        folded=True,
    )
    yield Section(TITLE, [_conclusion(results, rows), chart, grid])


def _conclusion(results: Results, rows: Sequence[Row]) -> Finding:
    """From the lowest and the highest band that have enough patients."""
    shown = [
        row for row in rows if row["figure"].exact.upper is not None and results.is_shareable(row["figure"])
    ]
    if len(shown) < 2:
        return Finding("High scores cannot be compared with low ones.", _TWO_BANDS, "unsure")
    low, high = shown[0]["figure"], shown[-1]["figure"]
    text = (
        f"The risk was {estimate(low, percent)} with scores “{shown[0]['band']}”, and {estimate(high, percent)} with "
        f"“{shown[-1]['band']}”."
    )
    if high.exact.lower > low.exact.upper:
        return Finding("Yes: the highest scores carry a clearly higher risk than the lowest.", text)
    if high.exact.upper < low.exact.lower:
        return Finding("No: the highest scores carry a lower risk than the lowest.", text, "bad")
    return Finding(
        "It is not clear that the highest scores carry a higher risk than the lowest.", text, "unsure"
    )


def analyses(study: Study) -> Iterator[Analysis]:
    if study.target and study.has_model:
        yield Analysis.of(TABLE, _compute, sections=_section, digests={TABLE.name: partial(_digest, study)})
