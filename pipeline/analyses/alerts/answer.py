"""The answer at the top, in plain sentences.

Each word has one meaning here. A case is a stay with the outcome. An alert is one prediction at or above the
threshold, and it is false when the outcome does not follow it within the horizon.
"""

from collections.abc import Iterator

from pipeline.analyses.alerts.results import MAIN, PER, AlertResults
from pipeline.metrics.episodes import PER_EPISODE, PER_STEP
from pipeline.report.blocks import Block, Chart, Finding, Grid
from pipeline.report.wording import (
    HIDDEN,
    decimal,
    estimate,
    exactly,
    listed,
    measured,
    percent,
    quoted,
    sentences,
)
from pipeline.study.times import in_words
from pipeline.tables.results import Figure


def share_in_words(share: Figure) -> str:
    return "Some" if share.reason else estimate(share, percent)


def answer(results: AlertResults) -> Iterator[Block]:
    model, title = next(iter(results.models.items()))
    if not results.study.has_model:
        yield Finding(
            "No model was validated.",
            "The study names none, so this report shows only what two baselines, fitted on this hospital's own "
            "patients, achieve. Name a model or a file of scores under [model] in a site file.",
            "unsure",
        )
    yield from _caution(results)
    area = results.figure(model, PER_EPISODE, "auroc")
    if area.estimate is None:
        yield Finding(f"The alerts of {title} cannot be judged.", f"The reason: {area.reason}.", "unsure")
    else:
        yield _counts(results, model)
    yield from (*_unscored(results), *_later_deaths(results))


def closing(results: AlertResults) -> Iterator[Block]:
    forms = {"auroc": decimal, "sensitivity": percent, "ppv": percent}
    rows = [
        [PER[count], title, *(results.text(model, count, *each) for each in forms.items())]
        for count in (PER_STEP, PER_EPISODE)
        for model, title in results.models.items()
    ]
    title = (
        "Models" if results.study.has_model else "No model was validated: the study names none. The baselines"
    )
    header = ["Counted", "Model", "AUROC (95% interval)", "Sensitivity", "PPV"]
    yield Grid(
        "closing", title, header, rows, labels=2, whom="the predictions and the stays that got a score"
    )
    yield from (block for block in answer(results) if not isinstance(block, Chart))


def conclusions(results: AlertResults) -> Iterator[tuple[str, str]]:
    """On a model, the main analysis gives the verdict."""
    study, model = results.study, next(iter(results.models))
    if not study.has_model:
        is_judged = results.base.is_judged(results.figure(model, PER_EPISODE, "auroc"))
        yield "baselines", "judged" if is_judged else "few"


def _caution(results: AlertResults) -> Iterator[Finding]:
    if results.base.verdicts.get("baselines") == "few":
        least = results.study.analysis.min_cases
        text = f"It takes at least {least} patients with the outcome, and as many without. Read the figures as hints."
        yield Finding("Too few stays to judge.", text, "unsure")


def _later_deaths(results: AlertResults) -> Iterator[Finding]:
    if (later := results.covered("later_deaths")).count is not None:
        text = (
            f"After {results.base.count(later.count)} of the stays the patient died later, but within "
            f"{results.horizon} of a prediction. Those stays count as free of the outcome. To count such deaths, "
            'state the study with kind = "prediction" and follow_up = "data_end".'
        )
        yield Finding("Only deaths in hospital count.", text)


def _unscored(results: AlertResults) -> Iterator[Finding]:
    if results.study.has_model and (unscored := results.covered("unscored")).count:
        yield Finding(
            f"{share_in_words(unscored)} of the predictions that were due have no score.",
            "They are left out for every model, and so are stays with no score at all. A case with no score in the "
            f"{results.horizon} before its outcome counts as missed.",
            "unsure",
        )


def _counts(results: AlertResults, model: str) -> Finding:
    subject = "It" if model == MAIN else quoted(results.models[model])
    rule = sentences(_when(results), threshold_in_words(results, model))
    if not (found := caught(results, model)):
        return Finding("Its alerts cannot be counted.", sentences(why_not(results, model), rule), "unsure")
    false = false_alerts(results, model)
    headline = f"{subject} caught {found} in time" + f", and gave {false} false alerts" * bool(false)
    meaning = "A case is a stay in which the outcome happened."
    return Finding(f"{headline}.", sentences(meaning, warning(results, model), right(results, model), rule))


def caught(results: AlertResults, model: str) -> str:
    """`166 of 194 cases`, or nothing."""
    figure = results.figure(model, PER_EPISODE, "sensitivity")
    return (
        "" if figure.upper is None else f"{results.base.part(figure)} of {results.base.count(figure.n)} cases"
    )


def false_alerts(results: AlertResults, model: str) -> str:
    """Their number, or nothing."""
    found = results.part(model, PER_STEP, "false_alerts_per_100_days")
    return found * (found != HIDDEN and results.threshold(model) is not None)


def why_not(results: AlertResults, model: str) -> str:
    """Why there are no figures at the threshold, where there is one."""
    reason = results.figure(model, PER_EPISODE, "sensitivity").reason
    return f"The reason: {reason}." if reason and results.threshold(model) is not None else ""


def warning(results: AlertResults, model: str) -> str:
    hours = results.figure(model, PER_EPISODE, "lead_time_hours").estimate
    return "" if hours is None else f"The first alert typically came {decimal(hours, 0)} hours ahead."


def right(results: AlertResults, model: str) -> str:
    """How many of the alerts were right."""
    ppv = results.figure(model, PER_STEP, "ppv")
    if ppv.upper is None:
        return ""
    if not ppv.is_plain:  # the alerts may be those of a few patients
        return f"The outcome followed {estimate(ppv, percent)} of its alerts within {results.horizon}."
    return (
        f"Of its {results.base.count(ppv.n)} alerts, {results.base.part(ppv)} ({estimate(ppv, percent)}) were "
        f"followed by the outcome within {results.horizon}, and the rest were false."
    )


def burden(results: AlertResults, model: str) -> str:
    rate = results.figure(model, PER_STEP, "false_alerts_per_100_days").estimate
    return (
        ""
        if rate is None
        else f"For every 100 patients in hospital, that is {measured(rate)} false alerts a day."
    )


def _when(results: AlertResults) -> str:
    index = results.study.cohort.index
    if index.max_moments == 1:
        events = listed([quoted(results.study.title_of(each)) for each in index.event], "or")
        return f"It predicts once, {in_words(index.after)} after {events}."
    return f"It predicts every {in_words(str(index.repeat))}."


def threshold_in_words(results: AlertResults, model: str) -> str:
    threshold, aim = results.threshold(model), percent(results.study.alerting.ppv)
    if threshold is None:
        return f"No threshold makes {aim} of its alerts right. Try a lower alerting.ppv."
    rule = f"Every score of {exactly(threshold)} or more is an alert"
    if model == MAIN and results.study.alert_threshold is not None:
        return f"{rule}, as the study sets."
    return (
        f"{rule}. That threshold was chosen on these patients to make {aim} of the alerts right, so the counts "
        "are a little optimistic."
    )
