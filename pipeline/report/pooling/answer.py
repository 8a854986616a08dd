"""The answer for each class, in plain sentences: what to expect at the next hospital."""

from collections.abc import Iterator
from dataclasses import replace

from pipeline.report import phrases
from pipeline.report.blocks import Block, Finding, Point, Tone
from pipeline.report.pooling.results import Pool, bounds, label, sites_count
from pipeline.report.wording import (
    listed,
    percent,
    sentences,
)
from pipeline.tables.results import Figure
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
    internal = pool.internal(name)
    return None if internal is None else internal - MARGIN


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


def _verdict(ahead: Figure, least: float | None) -> tuple[str, Tone]:
    if ahead.lower is None or ahead.upper is None:
        return "two sites cannot tell what to expect at a third", "unsure"
    if least is None:
        return "no verdict, since there is no one result of its authors to hold it to", "plain"
    if ahead.lower >= least:
        return "the model should hold at the next hospital", "good"
    if ahead.upper < least:
        return "do not expect the model to hold at the next hospital", "bad"
    return "the model may or may not hold at the next hospital", "unsure"


def _chance(pool: Pool, name: str) -> Iterator[str]:
    chance, internal = pool.figure(name, "chance_worse_at_next_site").estimate, pool.internal(name)
    if chance is not None and internal is not None:
        yield (
            f"Against its authors' {percent(internal)}, the bar to pass is {percent(internal - MARGIN)}. "
            f"The chance that it falls short there is {percent(chance)}."
        )
    elif chance is not None:
        yield f"The chance that it loses over {100 * MARGIN:g} points against its authors' test is {percent(chance)}."
