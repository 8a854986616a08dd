"""The report on alerts: the cases that a repeated score catches, and how many of its alerts are right.

Each word has one meaning here. A case is a stay with the outcome. An alert is one prediction at or above the
threshold, and it is false when the outcome does not follow it within the horizon.
"""

from collections.abc import Callable, Iterator
from functools import partial

from pipeline.analyses import comparators, curves, episodes
from pipeline.analyses.base import Analysis, Figures, Results
from pipeline.analyses.episodes import MAIN, MODEL_METRICS, SCORE_BANDS, counted
from pipeline.metrics.episodes import PER_EPISODE, PER_STEP
from pipeline.report.blocks import Block, Finding, Lines, ReportTable, Section
from pipeline.report.wording import (
    HIDDEN,
    NONE,
    decimal,
    estimate,
    exactly,
    interval,
    listed,
    measured,
    percent,
    quoted,
    sentences,
    tenths,
)
from pipeline.study.base import Study
from pipeline.study.times import in_words
from pipeline.tables.computed import warning
from pipeline.tables.results import METRICS, WITHHELD, Figure

Form = Callable[[float | None], str]
_COVERAGE = "alert_coverage"
PER = {PER_STEP: "per prediction", PER_EPISODE: "per stay"}
"""What the report calls the two ways of counting."""
_AXES = {
    PER_STEP: {
        "sensitivity": "Sensitivity per prediction",
        "false_positives": "Alerts, of predictions with no outcome",
        "ppv": "Alerts that are right",
    },
    PER_EPISODE: {
        "sensitivity": "Cases caught",
        "false_positives": "Other stays with an alert",
        "ppv": "Cases, of the stays that alert",
    },
}


def analyses(study: Study) -> Iterator[Analysis]:
    if not study.has_episodes:
        return
    if comparators.titles(study):
        yield comparators.stored_scores(study)
    method = (
        f"Intervals come from {study.analysis.resamples:,} resamples of patients, each with all their stays "
        "and predictions; those of calibration are cluster-robust. The hours of warning run from the first alert "
        "within the horizon to the outcome. Patient-days run from admission to the end of follow-up. The result "
        "tables call a prediction a step, and a stay an episode."
    )
    yield Analysis(
        MODEL_METRICS.name,
        "Each model's figures per step and per episode, with intervals that resample patients",
        (MODEL_METRICS, SCORE_BANDS),
        episodes.compute,
        sections=lambda results: _sections(results.once(AlertResults)),
        answer=lambda results: _answer(results.once(AlertResults)),
        closing=lambda results: _closing(results.once(AlertResults)),
        verdicts=lambda results: _conclusions(results.once(AlertResults)),
        digests={SCORE_BANDS.name: episodes.curve_points, _COVERAGE: partial(episodes.coverage, study)},
        methods={"Predictions and stays": method},
        needs=(METRICS.name, comparators.SCORES),
        checks=warning(events_occur="Some stays have the event, and some do not"),
    )


class AlertResults:
    def __init__(self, results: Results) -> None:
        study = self.study = results.study
        self.base = results
        self.models = ({MAIN: study.model.name} if study.has_model else {}) | comparators.titles(study)
        """Titles by key. The first is the one that the answer is about."""
        self._figures = results.figures(MODEL_METRICS)

    def figure(self, model: str, count: str, metric: str) -> Figure:
        return self._figures.get((model,), Figures())[counted(self.study, count), metric]

    def text(self, model: str, count: str, metric: str, form: Form = decimal) -> str:
        figure = self.figure(model, count, metric)
        return NONE if estimate(figure) == NONE else interval(figure, form)

    def part(self, model: str, count: str, metric: str) -> str:
        figure = self.figure(model, count, metric)
        if figure.is_share:
            return self.base.part(figure)
        is_withheld = figure.count and figure.reason == WITHHELD
        return HIDDEN if is_withheld else self.base.count(figure.count)

    def threshold(self, model: str) -> float | None:
        return self.figure(model, PER_STEP, "threshold_rounded").estimate

    @property
    def horizon(self) -> str:
        assert self.study.cohort.outcome
        return in_words(self.study.cohort.outcome.within)

    def covered(self, name: str) -> Figure:
        share: Figure = self.base.rows(_COVERAGE)[0].get(name, Figure())
        return share


# The answer.


def _answer(results: AlertResults) -> Iterator[Block]:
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


def _closing(results: AlertResults) -> Iterator[Block]:
    forms = {"auroc": decimal, "sensitivity": percent, "ppv": percent}
    rows = [
        [PER[count], title, *(results.text(model, count, metric, form) for metric, form in forms.items())]
        for count in (PER_STEP, PER_EPISODE)
        for model, title in results.models.items()
    ]
    title = (
        "Models" if results.study.has_model else "No model was validated: the study names none. The baselines"
    )
    header = ["Counted", "Model", "AUROC (95% interval)", "Sensitivity", "PPV"]
    yield ReportTable(
        "closing", title, header, rows, labels=2, denominator="the predictions and the stays that got a score"
    )
    yield from _answer(results)


def _conclusions(results: AlertResults) -> Iterator[tuple[str, str]]:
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
            f"After {results.base.count(later.count) if later.count else 'few or none'} of the stays the patient died "
            f"later, but within {results.horizon} of a prediction. Those stays count as free of the outcome. "
            "To count such deaths, "
            'state the study with kind = "prediction" and follow_up = "data_end".'
        )
        yield Finding("Only deaths in hospital count.", text)


def _unscored(results: AlertResults) -> Iterator[Finding]:
    if results.study.has_model and (unscored := results.covered("unscored")).count:
        yield Finding(
            f"{_share_in_words(unscored)} of the predictions that were due have no score.",
            "They are left out, as are stays with no score at all. Any other case with no score in the "
            f"{results.horizon} before its outcome counts as missed.",
            "unsure",
        )


def _counts(results: AlertResults, model: str) -> Finding:
    subject = "It" if model == MAIN else quoted(results.models[model])
    rule = sentences(_when(results), _threshold_in_words(results, model))
    if not (cases := _caught(results, model)):
        return Finding("Its alerts cannot be counted.", sentences(_why_not(results, model), rule), "unsure")
    false = _false_alerts(results, model)
    headline = f"{subject} caught {cases} in time" + (f", and gave {false} false alerts" if false else "")
    meaning = "A case is a stay in which the outcome happened."
    return Finding(f"{headline}.", sentences(meaning, rule))


def _caught(results: AlertResults, model: str) -> str:
    """`166 of 194 cases`, or nothing."""
    figure = results.figure(model, PER_EPISODE, "sensitivity")
    return (
        "" if figure.upper is None else f"{results.base.part(figure)} of {results.base.count(figure.n)} cases"
    )


def _false_alerts(results: AlertResults, model: str) -> str:
    """Their number, or nothing."""
    count = results.part(model, PER_STEP, "false_alerts_per_100_days")
    return count if count != HIDDEN and results.threshold(model) is not None else ""


def _why_not(results: AlertResults, model: str) -> str:
    """Why there are no figures at the threshold, where there is one."""
    reason = results.figure(model, PER_EPISODE, "sensitivity").reason
    return f"The reason: {reason}." if reason and results.threshold(model) is not None else ""


def _lead_time(results: AlertResults, model: str) -> str:
    hours = results.figure(model, PER_EPISODE, "lead_time_hours").estimate
    return "" if hours is None else f"The first alert typically came {decimal(hours, 0)} hours ahead."


def _right(results: AlertResults, model: str) -> str:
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


def _burden(results: AlertResults, model: str) -> str:
    rate = results.figure(model, PER_STEP, "false_alerts_per_100_days").estimate
    return (
        ""
        if rate is None
        else f"For every 100 patients in hospital, that is {measured(rate)} false alerts a day."
    )


def _when(results: AlertResults) -> str:
    index = results.study.cohort.index
    if index.max_moments == 1:
        events = listed([quoted(results.study.title_of(name)) for name in index.event], "or")
        return f"It predicts once, {in_words(index.after)} after {events}."
    return f"It predicts every {in_words(str(index.repeat))}, at what this report calls {results.base.unit}."


def _threshold_in_words(results: AlertResults, model: str) -> str:
    threshold, aim = results.threshold(model), percent(results.study.alerting.ppv)
    if threshold is None:
        return f"No threshold makes {aim} of its alerts right. Try a lower alerting.ppv."
    score = results.base.score(threshold) if model == MAIN else exactly(threshold)
    rule = f"Every score of {score} or more is an alert"
    if model == MAIN and results.study.alert_threshold is not None:
        return f"{rule}, as the study sets."
    return (
        f"{rule}. That threshold was chosen on these patients to make {aim} of the alerts right, so the counts "
        "are a little optimistic."
    )


def _share_in_words(share: Figure) -> str:
    return "Some" if share.reason else estimate(share, percent)


# The sections, one for each way of counting.


def _sections(results: AlertResults) -> Iterator[Section]:
    of_stays = (
        "Here every stay counts once. A case is a stay in which the outcome happened. It is caught when there was an "
        f"alert in the {results.horizon} before. Here, an alert that came earlier counts neither for nor against. "
        "A case counts by its highest score in that time, and any other stay by its highest of all. So a useless score "
        "gets an AUROC per stay of under 0.5, which the table gives."
    )
    of_predictions = (
        "Here every prediction counts once, so one stay can count many times. A sensitivity or a PPV per stay is "
        "another figure than one per prediction. Never pair one of each, and ask of any published figure which it is."
    )
    stays: list[Block] = [_cases(results), of_stays, _figures(results, PER_EPISODE)]
    yield Section("How many cases does it catch?", [*stays, *_charts(results, PER_EPISODE)])
    predictions: list[Block] = [
        _alerts(results),
        of_predictions,
        *_caveats(results),
        _figures(results, PER_STEP),
    ]
    yield Section("How many of its alerts are right?", [*predictions, *_charts(results, PER_STEP)])


def _cases(results: AlertResults) -> Finding:
    model, *others = results.models
    if not (caught := _caught(results, model)):
        text = _why_not(results, model) or _threshold_in_words(results, model)
        return Finding("The cases that it catches cannot be counted.", text, "unsure")
    alerted = results.part(model, PER_EPISODE, "false_alerts_per_100_days")
    rest = results.base.count(results.figure(model, PER_EPISODE, "specificity").n)
    compared = (
        f"{quoted(results.models[other])} caught {cases}, with {false} false alerts."
        for other in others
        if (cases := _caught(results, other)) and (false := _false_alerts(results, other))
    )
    text = "" if alerted == HIDDEN else f"Of the {rest} other stays, {alerted} had at least one alert."
    return Finding(
        f"{results.models[model]} caught {caught} in time.",
        sentences(_lead_time(results, model), text, *compared),
    )


def _alerts(results: AlertResults) -> Finding:
    model = next(iter(results.models))
    ppv = results.figure(model, PER_STEP, "ppv")
    if ppv.upper is None:
        text = f"The reason: {ppv.reason}." if ppv.reason else _threshold_in_words(results, model)
        return Finding("The share of its alerts that are right cannot be given.", text, "unsure")
    headline = f"Of the alerts of {results.models[model]}, {estimate(ppv, percent)} were right."
    return Finding(headline, sentences(_right(results, model), _burden(results, model)))


def _caveats(results: AlertResults) -> Iterator[str]:
    if (cut := results.covered("cut")).count:
        yield (
            f"{_share_in_words(cut)} of the predictions were followed by the end of the stay, with no outcome, "
            f"within {results.horizon}. What happened after discharge does not count."
        )
    if (no_issue := results.covered("no_issue")).count:
        yield (
            f"{_share_in_words(no_issue)} of the results do not say when they were issued. They count from when "
            "they were taken, which is sooner than anyone knew them, and may flatter every model."
        )


def _rows(results: AlertResults, count: str) -> Iterator[tuple[str, str, Form | None]]:
    """Each metric with its label, which no row of the other count shares. With no form, it is the metric's count."""
    per, aim = PER[count], percent(results.study.alerting.ppv)
    yield "threshold_rounded", "Alerts from a score of", exactly
    if count == PER_EPISODE:
        yield "prevalence", "Cases", None
        yield "sensitivity", "Cases caught", None
        yield "false_alerts_per_100_days", "Other stays with an alert", None
        yield "prevalence", "Share of stays that are cases", tenths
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
        yield "prevalence", "Share of predictions that the outcome followed", tenths
        yield (
            "sensitivity",
            f"Alerts, of the predictions that the outcome followed (sensitivity {per})",
            percent,
        )
        yield "specificity", f"No alert, of the other predictions (specificity {per})", percent
    yield "auroc", f"AUROC {per}", decimal
    if count == PER_EPISODE:
        yield "auroc_by_chance", f"AUROC {per} of a score of pure noise", decimal
    yield "auprc", f"AUPRC {per}", decimal
    yield "threshold_for_ppv_rounded", f"Threshold for a PPV {per} of {aim}", exactly
    yield "sensitivity_at_ppv", f"Sensitivity {per} at that PPV", percent
    if count == PER_STEP and any(results.figure(model, count, "brier").n for model in results.models):
        yield "observed_expected", "Outcomes observed over predicted", decimal
        yield "calibration_slope", "Calibration slope", decimal
        yield "calibration_intercept", "Calibration intercept", decimal
        yield "brier", "Brier score", partial(decimal, digits=3)


def _figures(results: AlertResults, count: str) -> ReportTable:
    def cell(model: str, metric: str, form: Form | None) -> str:
        if form:
            return results.text(model, count, metric, form)
        is_lacking = estimate(results.figure(model, count, metric)) == NONE
        return NONE if is_lacking else results.part(model, count, metric)

    lines = list(_rows(results, count))
    rows = [
        [title, *(cell(model, metric, form) for model in results.models)] for metric, title, form in lines
    ]
    figures = (results.figure(model, count, metric) for model in results.models for metric, *_ in lines)
    reasons = [
        figure.reason
        for figure in figures
        if figure.estimate is None and figure.reason and figure.reason != WITHHELD
    ]
    note = "Brackets hold 95% intervals."
    if reasons:
        note += f" {NONE} Not estimated: {'; '.join(dict.fromkeys(reasons))}."
    size = results.base.count(results.figure(next(iter(results.models)), count, "prevalence").n)
    denominator = f"the {size} {'predictions' if count == PER_STEP else 'stays'} that got a score"
    header = ["Figure", *results.models.values()]
    return ReportTable(
        count.replace(" ", "-"), f"The figures {PER[count]}", header, rows, note, denominator=denominator
    )


def _charts(results: AlertResults, count: str) -> Iterator[Lines]:
    drawn, name = {}, counted(results.study, count)
    for model, title in results.models.items():
        if results.figure(model, count, "auroc").estimate is not None:
            bands = reversed(results.base.rows(SCORE_BANDS))
            drawn[title] = [row for row in bands if (row["model"], row["class"]) == (model, name)]
    return curves.charts(drawn, PER[count], _AXES[count], has_coin=count == PER_STEP)
