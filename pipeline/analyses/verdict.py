"""The verdict: whether a model ranks patients as well as it was expected to, and how the answer says so."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

from pipeline.analyses import missingness
from pipeline.analyses.base import Results
from pipeline.metrics import sample_size
from pipeline.report import phrases
from pipeline.report.blocks import Block, Finding, Forest, ReportTable, Tone
from pipeline.report.wording import decimal, interval, listed, measured, percent, quoted, rough, sentences
from pipeline.study.base import Study
from pipeline.tables.results import RISKS_OFF_BY, SOUND_SLOPES, WITHHELD, Figure, Z, bias_of, has_wrong_slope

_EXPLAINED_WITHIN, _MOST_MISSING = 0.02, 0.2


class _Wording(NamedTuple):
    brief: str
    headline: str
    """Of the whole answer. It takes the names of the classes, if there are any."""
    tone: Tone


_WORDING = {
    "hangs": _Wording("the verdict is not firm", "The verdict{} is not firm.", "unsure"),
    "fails": _Wording("the model does not hold", "The model does not hold here{}.", "bad"),
    "worse": _Wording("worse than expected", "The model does worse here than expected{}.", "unsure"),
    "miscalibrated": _Wording(
        "it ranks well",
        "The model ranks patients well, but it does not hold: its risks{} are wrongly spread.",
        "unsure",
    ),
    "biased": _Wording(
        "it ranks well", "The model ranks patients well, but its risks{} are far off.", "unsure"
    ),
    "alike": _Wording(
        "these patients are too alike to reach the bar",
        "The model seems right{}, but these patients are more alike than those on whom the bar was set.",
        "unsure",
    ),
    "open": _Wording("not settled yet", "It is not settled yet whether the model holds here{}.", "unsure"),
    "holds": _Wording("the model holds", "The model holds here{}.", "good"),
    "unclaimed": _Wording(
        "no verdict, as no figure was claimed",
        "There is no verdict, since the study names no figure that the model should reach.",
        "plain",
    ),
    "few": _Wording("too few patients to judge", "Too few patients to judge the model.", "unsure"),
}
"""By verdict. The first that any outcome has opens the answer.

`biased` is `holds` with risks that are far off, and `hangs` is `open` because an alternative disagrees.
"""
ROUGH_GUIDE = Finding(
    "There are too few patients to tell.", "The figures below are only a rough guide.", "unsure"
)
"""Opens a section that can reach no conclusion."""


def method(study: Study) -> str:
    return (
        f"The model holds when the whole interval of its AUROC is no more than {study.analysis.margin:g} under the "
        "expected one, and does not hold when the whole interval is further under it. The expected AUROC is that of "
        "the authors' own test, or else the one that the study states. With neither, or with under "
        f"{study.analysis.min_cases} cases or controls, there is no verdict. Nor does a model hold whose risks add up "
        f"to clearly too few or too many cases, by a factor of over {RISKS_OFF_BY:g}. "
        "A model whose calibration slope is surely outside "
        f"{SOUND_SLOPES[0]:g} to {SOUND_SLOPES[1]:g} never holds. One that falls short is not said to fail where its "
        "calibration and its inputs are sound, and its AUROC is the one that true risks would give on these patients "
        "(the model-based concordance). Where the study sets bars for sensitivity, PPV or alert rate, the model holds "
        "only if each whole interval clears its bar, and does not hold if one misses it."
    )


def verdicts(results: Results) -> Iterator[tuple[str, str]]:
    """Of each outcome: how the model ranks, and whether its risks are too `low` or too `high`."""
    for name in results.outcomes:
        ranking = _ranking(results.study, name, results.main[name, "auroc"])
        bias = bias_of(results.main[name, "observed_expected"]) if ranking != "few" else None
        if ranking == "holds" and has_wrong_slope(results.main[name, "calibration_slope"]):
            ranking = "miscalibrated"
        elif ranking in ("fails", "worse") and not bias and _are_alike(results, name):
            ranking = "alike"
        yield name, ranking
        if bias:
            yield f"risks of {name}", bias


def _are_alike(results: Results, name: str) -> bool:
    """Whether a right model would fall as short on these patients, and this one seems right.

    A broken input narrows the risks too, and leaves them calibrated. So no input may be missing often.
    """
    study, main = results.study, results.main
    auroc, if_right, slope = (
        main[name, metric] for metric in ("auroc", "auroc_if_right", "calibration_slope")
    )
    if if_right.estimate is None or slope.estimate is None or auroc.estimate is None:
        return False
    read = {*study.model_inputs, *study.behind_formulas}
    missing = (
        row["figure"].estimate or 0
        for row in results.rows(missingness.TABLE)
        if (row["metric"], row["among"]) == ("missing", "included") and row["input"] in read
    )
    return (
        if_right.estimate < (study.expected_auroc(name) or 0)
        and auroc.estimate >= if_right.estimate - _EXPLAINED_WITHIN
        and SOUND_SLOPES[0] <= slope.estimate <= SOUND_SLOPES[1]
        and max(missing, default=0) <= _MOST_MISSING
    )


def bar_of(study: Study, name: str) -> float | None:
    """The AUROC that a model must surely reach to hold."""
    expected = study.expected_auroc(name)
    return expected and expected - study.analysis.margin


def _ranking(study: Study, name: str, auroc: Figure) -> str:
    expected, settings = study.expected_auroc(name), study.analysis
    if auroc.lower is None or auroc.upper is None or auroc.fewest < settings.min_cases:
        return "few"
    if expected is None:
        return "unclaimed"
    if auroc.lower >= expected - settings.margin:
        return "holds"
    # An interval that is printed as reaching a bar reaches it.
    upper = max(auroc.upper, round(auroc.upper, 2)) + 1e-9
    return "fails" if upper < expected - settings.margin else "worse" if upper < expected else "open"


def stands_out(difference: Figure, side: int, comparisons: int = 1) -> bool:
    """Whether it is clearly under (-1) or over (1) zero, given how many it was picked from (Bonferroni)."""
    difference = difference.exact
    nearest = difference.lower if side > 0 else difference.upper
    if difference.estimate is None or nearest is None:
        return False
    widening = NormalDist().inv_cdf(1 - 0.025 / comparisons) / Z
    return side * (difference.estimate + widening * (nearest - difference.estimate)) > 0


def answer(results: Results) -> Iterator[Block]:
    """One headline for all outcomes, the verdict on each, and the chart of their AUROCs."""
    states = {name: _state(results, name) for name in results.outcomes}
    worst = next(state for state in _WORDING if state in states.values())
    names = [name for name, state in states.items() if state == worst]
    headline = _WORDING[worst].headline.format(results.naming(" for ", names))
    if worst == "hangs":
        headline = f"{headline[:-1]}: it hangs on {_choices(results, names)}."
    test = f"It was tried on {results.denominator}. {phrases.pairs_test(results.task.noun, results.unit)}"
    if results.has_several:
        yield Finding(headline, test, _WORDING[worst].tone)
        yield from (_finding(results, name) for name in results.outcomes)
    else:
        only, bias = _finding(results, names[0]), _bias(results, names[0])
        yield replace(
            only, headline=sentences(headline, bias and f"{bias.capitalize()}."), text=f"{test} {only.text}"
        )
    if results.study.analysis.departures and results.is_run:  # a table's patients were chosen elsewhere
        yield results.study.analysis.departures
    if any(results.main[name, "auroc"].estimate is not None for name in results.outcomes):
        yield _chart(results)


def table(results: Results) -> ReportTable:
    """The verdicts on several outcomes, for a terminal."""
    rows = [
        [
            name,
            f"{results.count(results.risk(name).count)} of {results.count(results.risk(name).n)}",
            interval(results.main[name, "auroc"]),
            decimal(results.study.expected_auroc(name)),
            _in_brief(results, name),
        ]
        for name in results.outcomes
    ]
    header = ["Diagnosis", "Patients", "AUROC (95% interval)", "Expected", "Verdict"]
    title = f"{results.study.model.name}: each diagnosis against the rest"
    return ReportTable("closing", title, header, rows, denominator=results.denominator)


def _state(results: Results, name: str) -> str:
    verdict = "hangs" if f"{name} hangs on" in results.verdicts else results.verdicts[name]
    return "biased" if verdict == "holds" and _bias(results, name) else verdict


def _choices(results: Results, names: list[str]) -> str:
    """The alternatives on which the verdicts on these outcomes hang."""
    keys = dict.fromkeys(key for name in names for key in results.verdicts[f"{name} hangs on"].split(", "))
    titles = [quoted(results.study.alternatives[key].title) for key in keys]
    return f"the choice{'s' if len(titles) > 1 else ''} {listed(titles)}"


def _bias(results: Results, name: str) -> str:
    """`its risks are 35 times too low`, or nothing."""
    side, ratio = results.verdicts.get(f"risks of {name}"), results.main[name, "observed_expected"].estimate
    size = f"{rough(max(ratio, 1 / ratio))} times " if ratio else ""
    return f"its risks are {size}too {side}" if side and results.risk_is_firm(name) else ""


def _of_ranking(results: Results, name: str) -> str:
    """The verdict as it would be without the study's bars at a threshold, and its alternatives."""
    return results.verdicts.get(f"ranking of {name}", of_main_analysis(results, name))


def of_main_analysis(results: Results, name: str) -> str:
    """The verdict as it would be without the alternatives."""
    return results.verdicts.get(f"main analysis of {name}", results.verdicts.get(name, "few"))


def _in_brief(results: Results, name: str) -> str:
    state, bias = _state(results, name), _bias(results, name)
    words = _WORDING[state].brief
    if state == "hangs":
        words += f": it hangs on {_choices(results, [name])}"
    if state in ("biased", "miscalibrated"):
        return f"{words}, but {bias or phrases.WRONGLY_SPREAD}"
    return f"{words}. {bias.capitalize()}" if bias else words


def _finding(results: Results, name: str) -> Finding:
    verdict, tone = _of_ranking(results, name), _WORDING[_state(results, name)].tone
    needed = _needed(results, name) if verdict in ("few", "worse", "open") else ""
    is_by_bars = verdict != of_main_analysis(results, name)
    bars = "The verdict follows from the study's bars, below." if is_by_bars else ""
    return Finding(
        results.about(name, f"{_in_brief(results, name)}."),
        sentences(_auroc_in_words(results, name), needed, bars),
        "unsure" if tone == "plain" and _bias(results, name) else tone,
    )


def _auroc_in_words(results: Results, name: str) -> str:
    auroc, named = results.main[name, "auroc"], results.named(name)
    if auroc.reason == WITHHELD:
        return f"Too few patients have {named}, or too few lack it, to share a figure."
    if auroc.reason in ("no cases", "no controls"):
        return f"{'Every' if auroc.count else 'No'} scored patient has {named}, so there is no AUROC."
    if auroc.estimate is None:
        return f"There is no AUROC: {auroc.reason}."
    words = phrases.pairs_right(auroc)
    if auroc.lower is not None:
        words += f", or {percent(auroc.lower)} to {percent(auroc.upper)} allowing for chance"
    if results.unit == "patients":
        cases, controls = results.count(auroc.count), results.count(auroc.rest)
        words = f"In {cases} patients with {named} and {controls} without, {words}"
    else:  # counts of predictions would differ from those of other tables by the censored ones, who can be few
        words = words[0].upper() + words[1:]
    return sentences(f"{words}.", _against_the_bar(results, name, auroc), phrases.worse_than_a_coin(auroc))


def _against_the_bar(results: Results, name: str, auroc: Figure) -> str:
    study, verdict = results.study, _of_ranking(results, name)
    unreliable = "With so few patients, that is only a rough guide."
    if (expected := study.expected_auroc(name)) is None:
        return unreliable if verdict == "few" else "To hold it to a figure, set analysis.expected_auroc."
    source = "published" if study.analysis.claimed_auroc(study.model, name) else "expected"
    bar, claim = expected - study.analysis.margin, f"the {source} {percent(expected)}"
    rule = f"Against {claim}, the bar to pass is {percent(bar)}"
    is_under = auroc.exact.upper is not None and auroc.exact.upper < bar
    if_right, slope = (results.main[name, metric] for metric in ("auroc_if_right", "calibration_slope"))
    return {
        "miscalibrated": f"{rule}, and it passes. But its calibration slope is {interval(slope)}, and should be 1.",
        "alike": f"That is under {claim}, but a model with true risks would get {percent(if_right.estimate)} here.",
        "few": f"{rule}, and it seems to fall short: a warning." if is_under else unreliable,
        "fails": f"{rule}, and it clearly falls short.",
        "holds": f"{rule}, and it clearly passes.",
        "worse": f"That is clearly under {claim}, but it may still pass the bar of {percent(bar)}.",
        "open": f"{rule}, and these patients cannot tell whether it passes.",
    }[verdict]


def _needed(results: Results, name: str) -> str:
    """From the prevalence as this copy shows it, since the size would give the exact one away.

    The formula is for independent patients. Where they repeat, the section on the sample size says more.
    """
    expected, risk, named = results.study.expected_auroc(name), results.risk(name), results.named(name)
    is_estimable = results.unit == "patients" and risk.is_plain and 0 < (risk.estimate or 0) < 1
    if is_estimable and expected and 0.5 < expected < 1:
        size = sample_size.for_auroc(risk.estimate or 0, expected)
        if size > risk.n:
            return f"A firm estimate takes about {measured(size)} patients in all."
    least = results.study.analysis.min_cases
    is_few = results.verdicts[name] == "few"
    return f"A verdict takes at least {least} patients with {named} and {least} without." if is_few else ""


def _chart(results: Results) -> Forest:
    """Each outcome against its bar, and beside the published result that the bar comes from."""
    study, published, points = results.study, results.study.analysis.published, []
    for name in results.outcomes:
        expected, bar = study.expected_auroc(name), bar_of(study, name)
        label = f"{name}, {{}}" if results.has_several else "The model, {}"
        points.append(
            phrases.auroc_point(label.format("here"), results.main[name, "auroc"], percent, True, bar)
        )
        if published and study.analysis.claimed_auroc(study.model, name):
            theirs = Figure(*published.cohorts[published.internal].auroc[name])
            points.append(phrases.auroc_point(label.format("as published"), theirs, percent))
        elif expected and not results.has_several:
            points.append(phrases.auroc_point(label.format("as expected"), Figure(expected), percent))
    return phrases.verdict_chart(points)
