"""The answer, in a few plain sentences."""

from collections.abc import Iterator
from math import ceil, floor, log10

from pipeline.analyses.classes.metrics import needed
from pipeline.analyses.classes.report import calls, probabilities
from pipeline.analyses.classes.report.discrimination import TEST, brief_forest
from pipeline.analyses.classes.report.results import ClassResults
from pipeline.analyses.verdict import risks, tone, verdicts
from pipeline.report.blocks import Block, Finding, Grid, Tone
from pipeline.report.wording import decimal, interval, listed, percent, worse_than_a_coin
from pipeline.tables.results import ALL, WITHHELD, Figure

_WORDS = {
    "few": "too few patients to judge",
    "unclaimed": "no verdict, as no figure was claimed",
    "holds": "the model holds",
    "fails": "the model does not hold",
    "worse": "worse than expected",
    "open": "not settled yet",
}
_OVERALL: dict[str, tuple[str, Tone]] = {
    "fails": ("The model does not hold here for {}.", "bad"),
    "worse": ("The model does worse here than expected for {}.", "unsure"),
    "biased": ("The model ranks patients well, but its probabilities of {} are far off.", "unsure"),
    "open": ("It is not settled yet whether the model holds here for {}.", "unsure"),
    "holds": ("The model holds here for {}.", "good"),
    "unclaimed": (
        "There is no verdict, since the study names no figure that the model should reach.",
        "plain",
    ),
    "few": ("There are too few patients for a verdict.", "unsure"),
}


def conclusions(results: ClassResults) -> Iterator[tuple[str, str]]:
    for name in results.classes:
        yield from verdicts(
            results.study, name, results.main[name, "auroc"], results.main[name, "observed_expected"]
        )


def answer(results: ClassResults) -> Iterator[Block]:
    if not results.total:
        why = "No target patient has a prediction"
        why = (
            "Too few target patients have a prediction to share any figure"
            if results.disclosure.rounds
            else why
        )
        yield Finding("Nothing can be judged.", f"{why}: see the cohort, below.", "unsure")
        return
    yield _overall(results)
    yield from (_finding(results, name) for name in results.classes)
    if results.study.model.makes_confident_calls:
        yield calls.finding(results)
    if results.judged:
        yield probabilities.finding(results)
    yield from _refusals(results)
    if any(results.main[name, "auroc"].estimate is not None for name in results.classes):
        yield brief_forest(results)


def closing(results: ClassResults) -> Iterator[Block]:
    study = results.study
    rows = [
        [
            name,
            f"{results.count(results.main[name, 'prevalence'].count)} of {results.count(results.total)}",
            interval(results.main[name, "auroc"]),
            decimal(study.expected_auroc(name)),
            _judgement(results, name),
        ]
        for name in results.classes
    ]
    header = ["Diagnosis", "Patients", "AUROC (95% interval)", "Expected", "Verdict"]
    yield Grid(
        "closing", f"{study.model.name}: each diagnosis against the rest", header, rows, whom=results.whom
    )


def _overall(results: ClassResults) -> Finding:
    """The worst that was found for any class."""
    found = results.base.verdicts
    states = {
        name: "biased" if found[name] == "holds" and f"risks of {name}" in found else found[name]
        for name in results.classes
    }
    worst = next(each for each in _OVERALL if each in states.values())
    headline, colour = _OVERALL[worst]
    names = listed([name for name, state in states.items() if state == worst])
    return Finding(headline.format(names), f"It was tried on {results.whom}. {TEST}", colour)


def _judgement(results: ClassResults, name: str) -> str:
    found = results.base.verdicts[name]
    if off := risks(results.base, name, results.main[name, "observed_expected"]):
        return f"it ranks well, but {off}" if found == "holds" else f"{_WORDS[found]}. {off.capitalize()}"
    return _WORDS[found]


def _finding(results: ClassResults, name: str) -> Finding:
    figure, found = results.main[name, "auroc"], results.base.verdicts[name]
    if figure.reason == WITHHELD:
        sentences = [f"Too few patients have {name}, or too few lack it, to share a figure."]
    elif figure.estimate is None:
        sentences = [f"{'Every' if figure.count else 'No'} scored patient has {name}, so there is no AUROC."]
    else:
        among = f"{results.count(figure.count)} patients with {name} and {results.count(figure.rest)} without"
        within = f", or {percent(figure.lower)} to {percent(figure.upper)} allowing for chance"
        sentences = [
            f"In {among}, it gets {percent(figure.estimate)} of the pairs right (AUROC {decimal(figure.estimate)})"
            f"{within * (figure.lower is not None)}.",
            _against_bar(results, name, figure),
            worse_than_a_coin(figure),
        ]
    if found in ("few", "worse", "open"):
        sentences.append(_needed(results, name))
    text = " ".join(filter(None, sentences))
    return Finding(
        f"{results.study.title_of(name)}: {_judgement(results, name)}.", text, tone(results.base, name)
    )


def _against_bar(results: ClassResults, name: str, figure: Figure) -> str:
    expected, found = results.study.expected_auroc(name), results.base.verdicts[name]
    unreliable = "With so few, that is only a rough guide."
    if expected is None:
        return unreliable if found == "few" else "To hold it to a figure, set analysis.expected_auroc."
    source = "published" if results.settings.claimed_auroc(results.study.model, name) else "expected"
    least, claim = expected - results.settings.margin, f"the {source} {percent(expected)}"
    rule = f"Against {claim}, the bar to pass is {percent(least)}"
    is_lower = figure.exact.upper is not None and figure.exact.upper < least
    return {
        "few": f"{rule}, and it seems to fall short: a warning." if is_lower else unreliable,
        "fails": f"{rule}, and it clearly falls short.",
        "holds": f"{rule}, and it clearly passes.",
        "worse": f"That is clearly under {claim}, but it may still pass the bar of {percent(least)}.",
        "open": f"{rule}, and these patients cannot tell whether it passes.",
    }[found]


def _needed(results: ClassResults, name: str) -> str:
    """From the prevalence as this copy shows it, since the two sizes together give the prevalence away."""
    expected, prevalence = results.study.expected_auroc(name), results.main[name, "prevalence"]
    if expected is None or not prevalence.is_plain or prevalence.estimate in (0, 1):
        least = results.settings.min_cases
        return f"A verdict takes at least {least} patients with {name} and {least} without."
    cases, patients = needed(results.study, expected, prevalence.estimate or 0)
    size = f"{_roughly(cases)} patients with {name}, or {_roughly(patients)} in all"
    return f"A firm estimate takes about {size}." if cases > (prevalence.count or 0) else ""


def _roughly(number: float) -> str:
    step = 10 ** max(floor(log10(number)) - 1, 0)
    return f"{ceil(number / step) * step:,}"


def _refusals(results: ClassResults) -> Iterator[Finding]:
    if refused := results.main[ALL, "scored"].rest:
        headline = f"The model gave no prediction for {results.count(refused)} of the included patients."
        yield Finding(headline, "They are left out of these figures.")
