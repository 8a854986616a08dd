"""What was pooled, and the answer for each class in plain sentences: what to expect at the next hospital."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import exp
from typing import Any

import pandas as pd

from pipeline.report import phrases
from pipeline.report.blocks import Block, Finding, Point, Tone
from pipeline.report.wording import Form, decimal, interval, listed, percent, rough, sentences
from pipeline.study.in_words import capitalised
from pipeline.tables.results import Figure, bias_of, has_wrong_slope
from pipeline.tables.schema import records
from pipeline.tables.summary import MARGIN, POOLED, Summary

NEXT = "The next hospital"
_PER_STAY = (
    "Per stay, chance is not 50%, since a long stay has more predictions. Each site's report gives its own."
)


def label(name: str) -> str:
    """Of a class. The names in a summary are fixed, since they must agree from version to version."""
    for stored, plain in (("_", " "), (" per step", " per prediction"), (" per episode", " per stay")):
        name = name.replace(stored, plain)
    return capitalised(name)


def sites_count(count: int) -> str:
    return "1 site" if count == 1 else f"{count} sites"


def bounds(figure: Figure, form: Form = decimal) -> str:
    return interval(figure) if figure.lower is None else f"{form(figure.lower)} to {form(figure.upper)}"


@dataclass(frozen=True)
class Pool:
    summaries: Mapping[str, Summary]
    """By the name of their site."""
    sites: pd.DataFrame
    metrics: pd.DataFrame

    @property
    def is_synthetic(self) -> bool:
        return any(summary.synthetic for summary in self.summaries.values())

    @property
    def notices(self) -> list[str]:
        notice = "Synthetic data or a stand-in model: no evidence about any real model."
        return [notice] if self.is_synthetic else []

    @cached_property
    def classes(self) -> dict[str, list[str]]:
        """The sites of each."""
        return {str(name): [*sites] for name, sites in self.sites.groupby("class", sort=False)["site"]}

    @cached_property
    def by_site(self) -> dict[str, dict[str, Any]]:
        """One of each site's rows, for what does not depend on the class."""
        return {row["site"]: row for row in records(self.sites)}

    @cached_property
    def training(self) -> list[str]:
        """The sites that include training patients."""
        return list(dict.fromkeys(row["site"] for row in records(self.sites) if row["includes_training"]))

    def marked(self, site: str) -> str:
        return f"{site} (includes training patients)" if site in self.training else site

    def internal(self, name: str) -> float | None:
        """The AUROC of the authors' own test, where the sites agree on it."""
        areas = self.sites.loc[self.sites["class"] == name, "internal_auroc"].dropna().unique().tolist()
        return areas[0] if len(areas) == 1 else None

    def expected(self, name: str) -> float | None:
        """The AUROC that the model is held to: its authors', or else the one that all sites' studies state."""
        sites = self.sites[self.sites["class"] == name]
        areas = sites["internal_auroc"].fillna(sites["expected_auroc"]).dropna().unique().tolist()
        return areas[0] if len(areas) == 1 else None

    def figure(self, name: str, metric: str, group: str = POOLED) -> Figure:
        return self._figures.get((group, name, metric), Figure())

    @cached_property
    def _figures(self) -> dict[tuple[str, str, str], Figure]:
        return {(row["group"], row["class"], row["metric"]): Figure.of(row) for row in records(self.metrics)}


def answer(pool: Pool) -> Iterator[Block]:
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
    is_per_stay = name.endswith(" per episode")
    words = [f"Over {sites_count(area.n)} {phrases.pairs_right(area)}."]
    words.append(_PER_STAY if is_per_stay else phrases.worse_than_a_coin(area))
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
        size = f"{rough(max(ratio.estimate, 1 / ratio.estimate))} times "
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
