"""The answer for each class, in plain sentences: what to expect at the next hospital."""

from collections.abc import Iterator
from dataclasses import replace
from math import exp

from pipeline.report import phrases
from pipeline.report.blocks import Block, Finding, Point, Tone
from pipeline.report.pooling.results import Pool, bounds, label, sites_count
from pipeline.report.wording import (
    listed,
    percent,
    sentences,
)
from pipeline.tables.results import Figure, bias_of, has_wrong_slope
from pipeline.tables.summary import MARGIN

NEXT = "The next hospital"


def blocks(pool: Pool) -> Iterator[Block]:
    first, *others = (finding(pool, name) for name in pool.classes)
    yield from (replace(first, text=f"{phrases.pairs_test('diagnosis or outcome')} {first.text}"), *others)
    points = []
    for name in (name for name in pool.classes if pool.figure(name, "auroc").estimate is not None):
        area, ahead = pool.figure(name, "auroc"), pool.figure(name, "auroc_next_site")
        points += [
            Point(label(name)),
            phrases.auroc_point("The sites so far", area, percent, bar=bar(pool, name)),
            Point(NEXT, bounds(ahead, percent), None, ahead.lower, ahead.upper, True, bar(pool, name)),
        ]
    if points:
        yield phrases.verdict_chart(points)


def bar(pool: Pool, name: str) -> float | None:
    """The least AUROC that counts as holding."""
    expected = pool.expected(name)
    return None if expected is None else expected - MARGIN


def finding(pool: Pool, name: str) -> Finding:
    area, ahead = pool.figure(name, "auroc"), pool.figure(name, "auroc_next_site")
    lacking = [site for site in pool.classes[name] if pool.figure(name, "auroc", site).estimate is None]
    left_out = f"Left out, with no usable AUROC: {listed(lacking)}." if lacking else ""
    if area.estimate is None:
        text = sentences("Fewer than two sites give an AUROC.", left_out)
        return Finding(f"{label(name)}: nothing to pool.", text, "unsure")
    headline, tone = _verdict(ahead, bar(pool, name))
    words = [
        f"Over {sites_count(area.n)} {phrases.pairs_right(area)}.",
        phrases.worse_than_a_coin(area),
    ]
    if ahead.lower is not None:
        words += [f"At the next hospital, expect {bounds(ahead, percent)}.", *_chance(pool, name)]
    if fault := _miscalibration(pool, name):
        headline = f"it ranks well, but {fault}" if tone == "good" else f"{headline}. {fault.capitalize()}"
        tone = "bad" if tone == "bad" else "unsure"
    if training := [site for site in pool.training if site in pool.classes[name] and site not in lacking]:
        unseen = pool.figure(name, "auroc_without_training").estimate
        words.append(
            f"That may be too hopeful, since the model was trained on patients of {listed(training)}."
        )
        if unseen is not None:
            words.append(f"At the other sites alone, it gets {percent(unseen)} of the pairs right.")
        if tone == "good":
            headline, tone = "the model seems to hold, but training patients are included", "unsure"
    return Finding(f"{label(name)}: {headline}.", sentences(*words, left_out), tone)


def _miscalibration(pool: Pool, name: str) -> str:
    """By the rules for one site. Older summaries give no ratio, but for a rare outcome the intercept is its log."""
    ratio, intercept = pool.figure(name, "observed_expected"), pool.figure(name, "calibration_intercept")
    size = ""
    if ratio.estimate and ratio.n >= intercept.n:
        size = f"{float(f'{max(ratio.estimate, 1 / ratio.estimate):.2g}'):,g} times "
    else:
        values = (intercept.estimate, intercept.lower, intercept.upper)
        estimate, lower, upper = (None if value is None else exp(min(value, 50)) for value in values)
        ratio = Figure(estimate, lower, upper)
    if bias := bias_of(ratio):
        return f"its risks are {size}too {bias}"
    return phrases.WRONGLY_SPREAD if has_wrong_slope(pool.figure(name, "calibration_slope")) else ""


def _verdict(ahead: Figure, least: float | None) -> tuple[str, Tone]:
    if ahead.lower is None or ahead.upper is None:
        return "two sites cannot tell what to expect at a third", "unsure"
    if least is None:
        return "no verdict, since the sites name no one AUROC to hold it to", "plain"
    if ahead.lower >= least:
        return "the model should hold at the next hospital", "good"
    if ahead.upper < least:
        return "do not expect the model to hold at the next hospital", "bad"
    return "the model may or may not hold at the next hospital", "unsure"


def _chance(pool: Pool, name: str) -> Iterator[str]:
    chance, internal = pool.figure(name, "chance_worse_at_next_site").estimate, pool.expected(name)
    if chance is not None and internal is not None:
        source = "its authors'" if pool.internal(name) else "the expected"
        yield (
            f"Against {source} {percent(internal)}, the bar to pass is {percent(internal - MARGIN)}. "
            f"The chance that it falls short there is {percent(chance)}."
        )
    elif chance is not None:
        yield f"The chance that it loses over {100 * MARGIN:g} points against its authors' test is {percent(chance)}."
