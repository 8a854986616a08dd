"""Whether a model ranks patients as well as it was expected to."""

from collections.abc import Iterator
from math import floor
from statistics import NormalDist

from pipeline.analyses.base import Results
from pipeline.report.blocks import IN_PERCENT, Block, Finding, Forest, Point, Tone
from pipeline.report.wording import (
    allowing_for_chance,
    decimal,
    interval,
    percent,
    sentences,
    worse_than_a_coin,
)
from pipeline.study.base import Study
from pipeline.tables.results import Figure, Z

RISKS_OFF_BY = 1.5
"""Risks count against a model when they are surely too low or too high on average, and by more than this factor."""
_TONES: dict[str, Tone] = {"unclaimed": "plain", "holds": "good", "fails": "bad"}
_HEADLINES = {
    "few": "Too few patients to judge the model",
    "unclaimed": "{name} has no stated figure to reach, so there is no verdict",
    "holds": "The model holds: it ranks patients as well as expected",
    "fails": "The model does not hold: it ranks patients worse than expected",
    "worse": "{name} ranks patients worse than expected, but may still hold",
    "open": "It is not settled yet whether the model ranks patients as well as expected",
}


def verdicts(study: Study, name: str, auroc: Figure, observed_expected: Figure) -> Iterator[tuple[str, str]]:
    """Of a class or the outcome: how it ranks, and whether its risks are too `low` or too `high`."""
    ranking, ratio = _ranking(study, name, auroc), observed_expected
    yield name, ranking
    if ranking != "few" and ratio.estimate and ratio.lower is not None and ratio.upper is not None:
        if ratio.lower > 1 and ratio.estimate > RISKS_OFF_BY:
            yield f"risks of {name}", "low"
        elif ratio.upper < 1 and ratio.estimate < 1 / RISKS_OFF_BY:
            yield f"risks of {name}", "high"


def _ranking(study: Study, name: str, auroc: Figure) -> str:
    expected, settings = study.expected_auroc(name), study.analysis
    if auroc.lower is None or auroc.upper is None or auroc.fewest < settings.min_cases:
        return "few"
    if expected is None:
        return "unclaimed"
    upper = (
        max(auroc.upper, round(auroc.upper, 2)) + 1e-9
    )  # an interval that is printed as reaching a bar reaches it
    if auroc.lower >= expected - settings.margin:
        return "holds"
    return "fails" if upper < expected - settings.margin else "worse" if upper < expected else "open"


def stands_out(difference: Figure, side: int, comparisons: int = 1) -> bool:
    """Whether it is clearly under (-1) or over (1) zero, given how many it was picked from (Bonferroni)."""
    difference = difference.exact
    nearest = difference.lower if side > 0 else difference.upper
    if difference.estimate is None or nearest is None:
        return False
    widening = NormalDist().inv_cdf(1 - 0.025 / comparisons) / Z
    return side * (difference.estimate + widening * (nearest - difference.estimate)) > 0


def risks(results: Results, name: str, observed_expected: Figure) -> str:
    """`its risks are 35 times too low`, or nothing."""
    side, ratio = results.verdicts.get(f"risks of {name}"), observed_expected.estimate
    size = f"{float(f'{max(ratio, 1 / ratio):.2g}'):,g} times " if ratio else ""
    return f"its risks are {size}too {side}" if side else ""


def tone(results: Results, name: str) -> Tone:
    found = _TONES.get(results.verdicts[name], "unsure")
    return "unsure" if f"risks of {name}" in results.verdicts and found != "bad" else found


def outcome_answer(results: Results, auroc: Figure, observed_expected: Figure) -> Iterator[Block]:
    """The verdict on a model of an outcome, and the chart of its AUROC beside the bar."""
    study, outcome = results.study, results.study.outcome.name
    if auroc.estimate is None:
        text = f"How well it ranks patients (its AUROC) cannot be given: {auroc.reason}."
        yield Finding(f"{study.model.name} cannot be judged.", text, "unsure")
        return
    found, off = results.verdicts[outcome], risks(results, outcome, observed_expected)
    headline = _HEADLINES[found].format(name=study.model.name)
    if off and found == "holds":
        headline = f"{study.model.name} ranks patients as well as expected, but {off}"
    elif off:
        headline += f". {off.capitalize()}"
    yield Finding(f"{headline}.", _ranking_in_words(results, auroc), tone(results, outcome))
    yield _chart(results, auroc)


def _ranking_in_words(results: Results, auroc: Figure) -> str:
    study = results.study
    settings, expected = study.analysis, study.expected_auroc(study.outcome.name)
    pair = (
        "patients, of whom only one went on to have the outcome"
        if results.unit == "patients"
        else "predictions, of which only one was followed by the outcome"
    )
    if results.verdicts[study.outcome.name] == "few":
        bar = f"A verdict takes at least {settings.min_cases} patients with the outcome, and as many without."
    elif expected is None:
        bar = "To get a verdict, state what is expected of it as analysis.expected_auroc."
    else:
        least = percent(expected - settings.margin)
        bar = f"It was expected to reach {percent(expected)}, and the bar to pass is {least}."
    return sentences(
        f"Take two {pair}. The model gives that one the higher score {percent(auroc.estimate)} of the time "
        f"(AUROC {decimal(auroc.estimate)}). A coin would manage 50%.",
        allowing_for_chance(auroc, percent),
        bar,
        worse_than_a_coin(auroc),
    )


def _chart(results: Results, auroc: Figure) -> Forest:
    study = results.study
    expected = study.expected_auroc(study.outcome.name)
    bar = None if expected is None else expected - study.analysis.margin
    here = Point("Found here", interval(auroc, percent), auroc.estimate, auroc.lower, auroc.upper, True, bar)
    points = [here, *[Point("Expected", percent(expected), expected, target=bar)] * (expected is not None)]
    least = min(each for each in (0.5, auroc.lower, auroc.estimate, bar) if each is not None)
    return Forest(
        "auroc",
        "How well it ranks patients",
        f"Pairs put in the right order (AUROC){IN_PERCENT}",
        points,
        "The line through the dot is the 95% interval."
        + " The model holds when all of it lies to the right of the bar." * (bar is not None),
        (floor(10 * least) / 10, 1),
        guide=0.5,
        guide_label="A coin",
        target_label=f"The bar to pass: {percent(bar)}",
    )


def risks_finding(results: Results, observed_expected: Figure) -> Finding | None:
    """Whether an outcome's risks are right on average. None where that cannot be estimated."""
    ratio, name = observed_expected, results.study.outcome.name
    lower, upper = ratio.exact.lower, ratio.exact.upper
    if ratio.lower is None or lower is None or upper is None:
        return None
    text = sentences(
        f"The outcome happened {decimal(ratio.estimate)} times as often as it predicted.",
        allowing_for_chance(ratio),
    )
    if results.verdicts.get(name) == "few":
        return Finding("Too few patients to judge its risks.", text, "unsure")
    if lower > 1 or upper < 1:
        headline = f"Its risks are too {'low' if lower > 1 else 'high'} on average."
        return Finding(headline, text, "bad" if f"risks of {name}" in results.verdicts else "unsure")
    return Finding("There is no clear sign that its risks are too high or too low on average.", text)
