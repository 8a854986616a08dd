"""What several outputs say alike: their notices, and a model's ranking and calibration in a reader's words."""

from collections.abc import Sequence
from dataclasses import replace
from math import floor

from pipeline.report.blocks import IN_PERCENT, Forest, Point
from pipeline.report.wording import Form, decimal, interval, percent
from pipeline.study.base import Study
from pipeline.tables.results import Figure

COIN = "A coin toss"
WRONGLY_SPREAD = "its risks are wrongly spread"

# The faults of calibration. Each takes the names of the outcomes that have it.
TOO_HIGH, TOO_LOW = "its risks of {} are too high", "its risks of {} are too low"
TOO_SURE, TOO_UNSURE = "it is surer than it should be about {}", "it could be surer than it is about {}"
REVERSED = "its risks run the wrong way: the higher they are, the rarer is {}"

_SYNTHETIC = "The patients are synthetic."
_MADE_UP = "Their outcomes are made up, so these figures are no evidence about any model."
_STAND_IN = (
    "The model is a stand-in, trained on synthetic data: nothing here is a finding about a published model."
)


def notices(study: Study, synthetic: bool = False) -> list[str]:
    """What every output must say."""
    if study.model.stand_in:
        return [_SYNTHETIC, _STAND_IN] if synthetic else [_STAND_IN]
    return [_SYNTHETIC, _MADE_UP] if synthetic else []


def pairs_test(what: str, unit: str = "patients") -> str:
    """What an AUROC measures, with no statistics."""
    pairs = f"{unit}, of {'whom' if unit == 'patients' else 'which'} only one has the {what}"
    return f"The test takes pairs of {pairs}, and asks the model which. A coin would get 50% right."


def pairs_right(auroc: Figure) -> str:
    return f"it gets {percent(auroc.estimate)} of the pairs right (AUROC {decimal(auroc.estimate)})"


def worse_than_a_coin(auroc: Figure) -> str:
    """Nothing, unless it clearly is."""
    if auroc.exact.upper is None or auroc.exact.upper >= 0.5:
        return ""
    return "That is worse than a coin: check that the scores and the labels are the right way round."


def auroc_point(
    label: str, auroc: Figure, form: Form = decimal, strong: bool = False, bar: float | None = None
) -> Point:
    """It is drawn no more exactly than it is written."""
    values = (auroc.estimate, auroc.lower, auroc.upper)
    estimate, lower, upper = (None if value is None else round(value, 2) for value in values)
    return Point(label, interval(auroc, form), estimate, lower, upper, strong, bar)


def auroc_chart(name: str, title: str, points: Sequence[Point], note: str = "") -> Forest:
    values = (value for point in points for value in (point.estimate, point.lower, point.target))
    least = floor(10 * min([0.5, *(value for value in values if value is not None)])) / 10
    axis = "AUROC, with its 95% interval"
    return Forest(name, title, axis, points, note, (least, 1), 0.5, guide_label=COIN)


def verdict_chart(points: Sequence[Point]) -> Forest:
    """The chart of a report's answer. Its points are written in percent."""
    note = "Each line is the range that chance allows (the 95% interval)."
    if any(point.target for point in points):
        note += " The model holds where all of it passes the bar."
    chart = auroc_chart("auroc", "How well the model tells patients apart", points, note)
    return replace(chart, x_label=f"Pairs that it gets right (AUROC){IN_PERCENT}")
