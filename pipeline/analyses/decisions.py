"""For an outcome: the ROC curve, and the net benefit of acting on the model's risks."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from pipeline.analyses import by_score
from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.samples import Rows, Samples
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.curves import joined_by_patients
from pipeline.metrics.ranking import rounded_alike
from pipeline.report.blocks import IN_PERCENT, Block, Finding, Lines, Section, Series
from pipeline.report.wording import percent
from pipeline.study.base import Study
from pipeline.tables.results import Figure, figure_table
from pipeline.tables.schema import NUMBER, TEXT, Column

TABLE = figure_table(
    "curves",
    "Sensitivity and specificity along the score and along the risk, and the net benefit",
    Column("scale", TEXT, "`score` or `risk`"),
    Column("threshold", NUMBER, "Samples at or above it are called"),
)
_POINTS, _UNIT = 40, (0.0, 1.0)


def analyses(study: Study) -> Iterator[Analysis]:
    if study.target and study.has_model:
        yield Analysis.of(TABLE, _compute, sections=_sections)


def _compute(everyone: Samples) -> Rows:
    samples = everyone.scored
    if samples.lacking() or samples.unfollowed():
        return
    truth = samples.truth
    observed = samples.plain_shares(truth.astype(np.intp), 2, np.ones_like(truth))["in"][1]
    yield samples.row("observed", observed)
    for scale, values in {
        "score": samples.score,
        **({"risk": samples.risk} if samples.study.gives_risk else {}),
    }.items():
        thresholds = _thresholds(samples, values)
        bins, size = np.searchsorted(thresholds, values, "right"), len(thresholds) + 1
        caught = samples.plain_shares(bins, size, truth)["from"][1:]
        cleared = samples.plain_shares(bins, size, samples.is_control)["under"][1:]
        for threshold, sensitivity, specificity in zip(thresholds, caught, cleared, strict=True):
            keys = {"scale": scale, "threshold": threshold}
            yield samples.row("sensitivity", sensitivity, **keys)
            yield samples.row("specificity", specificity, **keys)
            if scale == "risk" and threshold < 1:
                shares = (each.estimate or 0 for each in (observed, sensitivity, specificity))
                benefit = _net_benefit(threshold, *shares)
                yield samples.row("net_benefit", replace(samples.counts, estimate=benefit), **keys)


def _net_benefit(threshold: float, prevalence: float, sensitivity: float, specificity: float) -> float:
    return prevalence * sensitivity - (1 - prevalence) * (1 - specificity) * threshold / (1 - threshold)


def _thresholds(samples: Samples, values: Numbers) -> list[float]:
    """Between two lie the cases of no patient or of at least `min_count`, and the same for controls."""
    rising = np.sort(values)
    shares = np.arange(_POINTS) / _POINTS
    cases, least = np.sort(values[samples.truth]), samples.study.analysis.min_count
    edges = np.unique([each[((len(each) - 1) * shares).astype(int)] for each in (rising, cases)])
    bins, sides = edges.searchsorted(values, "right") - 1, (samples.truth, samples.is_control)
    starts = edges[joined_by_patients(least, bins, len(edges), samples.bootstrap.patient_of, *sides)[1:]]
    neighbours = (rising[at - 1 : at + 1] for at in rising.searchsorted(starts))
    return [rounded_alike(Figure(float(each[1])), each).estimate or 0 for each in neighbours]


def _points(results: Results, scale: str, is_exact: bool = False) -> list[tuple[float, float, float]]:
    """Each threshold, with its sensitivity and its specificity."""
    found: dict[float, dict[str, float]] = {}
    for row in results.rows(TABLE):
        figure = row["figure"].exact if is_exact else row["figure"]
        if row["scale"] == scale and figure.estimate is not None:
            found.setdefault(row["threshold"], {})[row["metric"]] = figure.estimate
    return [
        (at, each["sensitivity"], each["specificity"])
        for at, each in found.items()
        if {"sensitivity", "specificity"} <= each.keys()
    ]


def _sections(results: Results) -> Iterator[Section]:
    if not results.study.has_episodes:  # else the section on alerts has it
        yield Section(by_score.TITLE, list(_roc(results)))
    yield Section("Would acting on it help?", list(_benefit(results)))


def _roc(results: Results) -> Iterator[Block]:
    if points := _points(results, "score"):
        x, y = [1, *(1 - each[2] for each in points), 0], [1, *(each[1] for each in points), 0]
        series = [Series(results.study.model.name, x, y), Series("A coin", _UNIT, _UNIT, "guide")]
        note = "Each point of the curve is a threshold. Nearer the top left is better."
        sides = ("Flagged, of those without the outcome", "Flagged, of those with the outcome")
        x_label, y_label = (each + IN_PERCENT for each in sides)
        yield Lines("roc", "ROC curve", x_label, y_label, series, note, _UNIT, _UNIT)


def _benefit(results: Results) -> Iterator[Block]:
    """The chart is drawn from the sensitivity and specificity as this copy may show them."""
    study = results.study
    risk = next((row["figure"] for row in results.rows(TABLE) if row["metric"] == "observed"), Figure())
    points, exact_points = (
        [point for point in _points(results, "risk", is_exact) if point[0] < 1] for is_exact in (False, True)
    )
    if not (exact_points and risk.exact.estimate and (risk.estimate or results.is_shareable(risk))):
        return
    if results.verdicts.get(study.outcome.name) == "few":
        yield Finding("Too few patients to say whether acting on it would help.", "", "unsure")
    else:
        yield _conclusion(exact_points, risk.exact.estimate)
    if points and risk.estimate:
        top = min(1, 1.1 * max(risk.estimate, points[-1][0]))
        yield net_benefit(study.outcome.name, points, risk.estimate, top, study.outcome.title)


def _conclusion(points: list[tuple[float, float, float]], prevalence: float) -> Finding:
    """It gives the widest unbroken range of risks over which the model beats both acting on everyone and on nobody."""

    def is_best(point: tuple[float, float, float]) -> bool:
        at, sensitivity, specificity = point
        return _net_benefit(at, prevalence, sensitivity, specificity) > max(0, (prevalence - at) / (1 - at))

    runs = [[point[0] for point in run] for best, run in groupby(points, is_best) if best]
    meaning = (
        "Whoever acts from a risk of 10% accepts up to nine needless actions for each one that is needed. This is an "
        "estimate with no interval, and no trial of acting on the model."
    )
    widest = max(runs, key=lambda run: run[-1] - run[0], default=[])
    if len(widest) < 2:
        return Finding(
            "No range of risks was found in which it beats acting on everyone or on nobody.",
            meaning,
            "unsure",
        )
    low, high = percent(widest[0]), percent(widest[-1])
    headline = (
        f"It beats acting on everyone or on nobody, if you would act from a risk between {low} and {high}."
    )
    return Finding(headline, meaning)


def net_benefit(
    name: str, points: list[tuple[float, float, float]], prevalence: float, top: float = 1, title: str = ""
) -> Lines:
    """`points` are thresholds of risk, each with its sensitivity and specificity."""
    benefits = [_net_benefit(at, prevalence, found, cleared) for at, found, cleared in points]
    everyone = [prevalence * step / 20 for step in range(21)]
    series = [
        Series("Act on the model", [each[0] for each in points], benefits),
        Series("Act on everyone", everyone, [(prevalence - each) / (1 - each) for each in everyone], "guide"),
    ]
    note = "The model helps where it lies above both the dashed line and zero."
    labels = (f"Risk from which one would act{IN_PERCENT}", "Net benefit")
    heights = (-prevalence / 4, prevalence * 1.05)
    return Lines(
        f"net_benefit_{name}", f"Net benefit: {title or name}", *labels, series, note, (0, top), heights
    )
