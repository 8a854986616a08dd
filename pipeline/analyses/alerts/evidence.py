"""The sections on the cases caught and on the alerts: one for each way of counting."""

from collections.abc import Callable, Iterator
from functools import partial

from pipeline.analyses.alerts import answer
from pipeline.analyses.alerts.results import PER, SCORE_BANDS, AlertResults, counted
from pipeline.metrics.episodes import PER_EPISODE, PER_STEP
from pipeline.report.blocks import IN_PERCENT, Block, Finding, Grid, Lines, Section, Series
from pipeline.report.wording import (
    HIDDEN,
    NONE,
    decimal,
    estimate,
    exactly,
    measured,
    percent,
    quoted,
    sentences,
)
from pipeline.tables.results import WITHHELD

Form = Callable[[float | None], str]
_UNIT = (0.0, 1.0)
_AXES = {
    PER_STEP: {
        "true": "Sensitivity per prediction",
        "false": "Alerts, of predictions with no outcome",
        "ppv": "Alerts that are right",
    },
    PER_EPISODE: {
        "true": "Cases caught",
        "false": "Other stays with an alert",
        "ppv": "Cases, of the stays that alert",
    },
}


def _tenths(value: float | None) -> str:
    return NONE if value is None else f"{value:.1%}"


def _rows(results: AlertResults, count: str) -> Iterator[tuple[str, str, Form | None]]:
    """Each metric with its label, which no row of the other count shares. With no form, it is the metric's count."""
    per, aim = PER[count], percent(results.study.alerting.ppv)
    yield "threshold_rounded", "Alerts from a score of", exactly
    if count == PER_EPISODE:
        yield "prevalence", "Cases", None
        yield "sensitivity", "Cases caught", None
        yield "false_alerts_per_100_days", "Other stays with an alert", None
        yield "prevalence", "Share of stays that are cases", _tenths
        yield "sensitivity", f"Share of cases caught (sensitivity {per})", percent
        yield "alerted_only_too_early", "Share of cases with alerts only too early", percent
        yield "lead_time_hours", "Hours of warning, median", partial(decimal, digits=0)
        yield "specificity", f"Share of other stays with no alert (specificity {per})", percent
        yield "ppv", f"Share of cases among the stays that alert (PPV {per})", percent
        yield "false_alerts_per_100_days", "Other stays with an alert, per 100 patient-days", measured
    else:
        yield "ppv", "Right alerts", None
        yield "false_alerts_per_100_days", "False alerts", None
        yield "ppv", f"Share of alerts that are right (PPV {per})", percent
        yield "false_alerts_per_100_days", "False alerts per 100 patient-days", measured
        yield "prevalence", "Share of predictions that the outcome followed", _tenths
        yield (
            "sensitivity",
            f"Alerts, of the predictions that the outcome followed (sensitivity {per})",
            percent,
        )
        yield "specificity", f"No alert, of the other predictions (specificity {per})", percent
    yield "auroc", f"AUROC {per}", decimal
    yield "auprc", f"AUPRC {per}", decimal
    yield "threshold_for_ppv_rounded", f"Threshold for a PPV {per} of {aim}", exactly
    yield "sensitivity_at_ppv", f"Sensitivity {per} at that PPV", percent
    if count == PER_STEP and any(results.figure(model, count, "brier").n for model in results.models):
        yield "observed_expected", "Outcomes observed over predicted", decimal
        yield "calibration_slope", "Calibration slope", decimal
        yield "calibration_intercept", "Calibration intercept", decimal
        yield "brier", "Brier score", partial(decimal, digits=3)


def _figures(results: AlertResults, count: str) -> Grid:
    def cell(model: str, metric: str, form: Form | None) -> str:
        if form:
            return results.text(model, count, metric, form)
        is_lacking = estimate(results.figure(model, count, metric)) == NONE
        return NONE if is_lacking else results.part(model, count, metric)

    own = list(_rows(results, count))
    rows = [[title, *(cell(model, metric, form) for model in results.models)] for metric, title, form in own]
    found = (results.figure(model, count, metric) for model in results.models for metric, *_ in own)
    reasons = [
        str(each.reason) for each in found if each.estimate is None and each.reason not in (None, WITHHELD)
    ]
    note = (
        "Brackets hold 95% intervals."
        + f" {NONE} Not estimated: {'; '.join(dict.fromkeys(reasons))}." * bool(reasons)
    )
    size = results.base.count(results.figure(next(iter(results.models)), count, "prevalence").n)
    whom = f"the {size} {'predictions' if count == PER_STEP else 'stays'} that got a score"
    header = ["Figure", *results.models.values()]
    return Grid(count.replace(" ", "-"), f"The figures {PER[count]}", header, rows, note, whom=whom)


def _charts(results: AlertResults, count: str) -> Iterator[Block]:
    roc, precision = (_curves(results, count, *each) for each in (("false", "true"), ("true", "ppv")))
    if not roc:
        return
    name, axis = count.replace(" ", "-"), {key: title + IN_PERCENT for key, title in _AXES[count].items()}
    roc = [Series(each.label, [0, *each.x, 1], [0, *each.y, 1]) for each in roc]
    roc.append(Series("A coin", _UNIT, _UNIT, "guide"))
    note = "Each point of a curve is a threshold. Nearer the top {} is better."
    title = f"ROC curve, {PER[count]}"
    yield Lines(f"roc-{name}", title, axis["false"], axis["true"], roc, note.format("left"), _UNIT, _UNIT)
    title = f"PPV and sensitivity, {PER[count]}"
    yield Lines(
        f"precision-{name}", title, axis["true"], axis["ppv"], precision, note.format("right"), _UNIT, _UNIT
    )


def _curves(results: AlertResults, count: str, x: str, y: str) -> list[Series]:
    found, name = [], counted(results.study, count)
    for model, title in results.models.items():
        rows = (
            row for row in results.base.rows(SCORE_BANDS) if (row["model"], row["class"]) == (model, name)
        )
        usable = (row for row in rows if y != "ppv" or row[y].is_plain)
        points = [point for row in usable if None not in (point := (row[x].estimate, row[y].estimate))]
        if points and results.figure(model, count, "auroc").estimate is not None:
            found.append(Series(title, [each[0] for each in points], [each[1] for each in points]))
    return found


def sections(results: AlertResults) -> Iterator[Section]:
    of_stays = (
        "Here every stay counts once. A case is a stay in which the outcome happened. It is caught when there was an "
        f"alert in the {results.horizon} before. Here, an alert that came earlier counts neither for nor against."
    )
    of_predictions = (
        "Here every prediction counts once, so one stay can count many times. A sensitivity or a PPV per stay is "
        "another figure than one per prediction. Never pair one of each, and ask of any published figure which it is."
    )
    stays, predictions = (
        [_figures(results, each), *_charts(results, each)] for each in (PER_EPISODE, PER_STEP)
    )
    yield Section("How many cases does it catch?", [_cases(results), of_stays, *stays])
    yield Section(
        "How many of its alerts are right?",
        [_alerts(results), of_predictions, *_caveats(results), *predictions],
    )


def _cases(results: AlertResults) -> Finding:
    model, *others = results.models
    if not (caught := answer.caught(results, model)):
        text = answer.why_not(results, model) or answer.threshold_in_words(results, model)
        return Finding("The cases that it catches cannot be counted.", text, "unsure")
    alerted = results.part(model, PER_EPISODE, "false_alerts_per_100_days")
    rest = results.base.count(results.figure(model, PER_EPISODE, "specificity").n)
    compared = (
        f"{quoted(results.models[each])} caught {found}, with {false} false alerts."
        for each in others
        if (found := answer.caught(results, each)) and (false := answer.false_alerts(results, each))
    )
    text = f"Of the {rest} other stays, {alerted} had at least one alert." * (alerted != HIDDEN)
    return Finding(
        f"{results.models[model]} caught {caught} in time.",
        sentences(answer.warning(results, model), text, *compared),
    )


def _alerts(results: AlertResults) -> Finding:
    model = next(iter(results.models))
    ppv = results.figure(model, PER_STEP, "ppv")
    if ppv.upper is None:
        text = f"The reason: {ppv.reason}." if ppv.reason else answer.threshold_in_words(results, model)
        return Finding("The share of its alerts that are right cannot be given.", text, "unsure")
    headline = f"Of the alerts of {results.models[model]}, {estimate(ppv, percent)} were right."
    return Finding(headline, sentences(answer.right(results, model), answer.burden(results, model)))


def _caveats(results: AlertResults) -> Iterator[str]:
    if (cut := results.covered("cut")).count:
        yield (
            f"{answer.share_in_words(cut)} of the predictions were followed by the end of the stay, with no outcome, "
            f"within {results.horizon}. What happened after discharge does not count."
        )
    if (no_issue := results.covered("no_issue")).count:
        yield (
            f"{answer.share_in_words(no_issue)} of the results do not say when they were issued. They count from when "
            "they were taken, which is sooner than anyone knew them, and may flatter every model."
        )
