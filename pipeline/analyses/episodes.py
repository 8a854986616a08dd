"""A score that is given again and again during a stay: the cases that it catches, and how many of its alerts are right.

Each word has one meaning here. A case is a stay (an episode) with the outcome. An alert is one prediction (a step) at
or above the threshold, and it is false when the outcome does not follow it within the horizon.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pipeline import progress
from pipeline.analyses import comparators, curves
from pipeline.analyses.base import Analysis, Results, stored_figures
from pipeline.analyses.comparators import MAIN
from pipeline.analyses.samples import Row, Rows, Samples, patient_numbers
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.episodes import PER_EPISODE, PER_STEP, Course, Judged
from pipeline.metrics.shares import share, share_of
from pipeline.report.blocks import Block, Finding, Lines, ReportTable, Section
from pipeline.report.wording import (
    HIDDEN,
    NONE,
    Form,
    decimal,
    estimate,
    interval,
    measured,
    percent,
    sentences,
)
from pipeline.study.base import Study
from pipeline.study.definition import in_words
from pipeline.study.events import DEATH
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult, fails_with, warning
from pipeline.tables.results import ALL, METRICS, WITHHELD, Figure, figure_table
from pipeline.tables.schema import COUNT, TEXT, Column, Table, records

MODEL_METRICS = figure_table(
    "model_metrics", "Each model's figures, per step and per episode", comparators.MODEL
)
SCORE_BANDS = Table(
    "score_bands",
    "Each model's steps and episodes in bands of falling score, from which curves are drawn",
    (
        comparators.MODEL,
        Column("class", TEXT, "The outcome, per step or per episode"),
        Column("band", COUNT, "From 0, the highest scores"),
        Column("cases", COUNT, "Steps or episodes with the outcome"),
        Column("controls", COUNT, "Those without"),
    ),
    key=("model", "class", "band"),
)
_NO_EVENTS = "No stay has the event, or all do. Check definition.outcome against the source."
_COVERAGE, _FALSE = "alert_coverage", "false_alerts_per_100_days"
_FILES = {PER_STEP: "-per-prediction", PER_EPISODE: "-per-stay"}
_CAVEATS = {
    "cut": "{share} of the {unit} were followed by the end of the stay, with no outcome, within {horizon}. What "
    "happened after discharge does not count.",
    "no_issue": "{share} of the results do not say when they were issued. They count from when they were taken, which "
    "is sooner than anyone knew them, and may flatter every model.",
}
_METHOD = (
    "Each patient is resampled with all their stays, and the intervals of calibration are cluster-robust. The "
    "warning runs from the first alert within the horizon to the outcome. Patient-days run from admission to the "
    "end of follow-up. The result tables call a prediction a step, and a stay an episode."
)


def analyses(study: Study) -> Iterator[Analysis]:
    if study.has_episodes:
        yield Analysis.writing(
            [MODEL_METRICS, SCORE_BANDS],
            _compute,
            sections=lambda results: _Alerts(results).sections(),
            answer=lambda results: _Alerts(results).answer(),
            closing=lambda results: _Alerts(results).closing(),
            verdicts=lambda results: _Alerts(results).verdicts(),
            digests={SCORE_BANDS.name: _curve_points, _COVERAGE: partial(_coverage, study)},
            methods={"Alerts": _METHOD},
            needs=(METRICS.name, comparators.SCORES),
            checks=warning(events_occur="Some stays have the event, and some do not"),
        )


def counted(study: Study, count: str) -> str:
    """A figure's `class`, such as `AKI per step`. It names the count, so no figure can travel without it."""
    return f"{study.outcome.name} {count}"


def main_figures(samples: Samples) -> Rows:
    """For `metrics`: the main model's, of everyone and then of each group at everyone's threshold."""
    study, threshold = samples.study, samples.study.alert_threshold
    for group, members in samples.groups():
        judged = Judged(Course.of(members.frame), members.score, study.analysis)
        rows: list[Row] = [row | {"group": group} for row in _figures(study, judged, MAIN, threshold)]
        yield from rows
        if group == ALL:
            threshold = next(row["estimate"] for row in rows if row["metric"] == "threshold")


def _figures(study: Study, judged: Judged, key: str, threshold: float | None) -> Rows:
    """With no threshold, one is chosen to reach the PPV."""
    model, reason = comparators.entrants(study)[key], "it gave no score"
    if model.spec is None:
        reason = "too few patients with and without the event to fit it"
    elif key == MAIN and not study.has_model:
        reason = "the study names no model"
    alerting = study.alerting.model_copy(update={"threshold": threshold})
    for count, figures in judged.figures(alerting, model.is_risk).items():
        if np.isnan(judged.score).all() and len(judged.score):
            figures = dict.fromkeys(figures, Figure(count=0, reason=reason))
        for metric, figure in figures.items():
            yield figure.row(counted(study, count), metric, model=key)


def _compute(samples: Samples) -> AssetResult:
    """The other models are judged on the steps that the main one scored, if it scored any."""
    study, course, bands = samples.study, Course.of(samples.frame), []
    names, main = [counted(study, count) for count in (PER_STEP, PER_EPISODE)], samples.tables[METRICS.name]
    rows = records(main[(main["group"] == ALL) & main["class"].isin(names)].assign(model=MAIN))
    is_compared, models = samples.is_scored | ~samples.is_scored.any(), comparators.entrants(study)
    for key in progress.counted(samples.origin.progress, "Resampling patients", [*models], "models"):
        score = samples.score if key == MAIN else comparators.stored(samples, key)
        judged = Judged(course, np.where(is_compared, score, np.nan), study.analysis)
        if key != MAIN:
            rows += _figures(study, judged, key, next(iter(models[key].thresholds), None))
        for name, count in judged.counts.items():
            keys = {"model": key, "class": counted(study, name)}
            bands += [band | keys for band in count.bands(study.analysis.min_count)]
    has_event = course.highest(course.outcome.astype(float))
    return AssetResult(
        {MODEL_METRICS.name: MODEL_METRICS.frame(rows), SCORE_BANDS.name: SCORE_BANDS.frame(bands)},
        {"events_occur": fails_with(None if len(set(has_event)) == 2 else _NO_EVENTS)},
    )


def alert_threshold(samples: Samples, metric: str = "threshold") -> float | None:
    """The main model's: as the study states it, or else as it was chosen for `metrics`, which it needs."""
    study = samples.study
    if study.alert_threshold is not None or not (study.has_episodes and study.has_model):
        return study.alert_threshold
    return stored_figures(METRICS, samples.tables)[()][counted(study, PER_STEP), metric].estimate


def _curve_points(tables: Tables) -> Iterator[Row]:
    """The digest of the bands: a point at the lower edge of each."""
    for (model, count), bands in tables[SCORE_BANDS.name].groupby(["model", "class"], sort=False):
        caught, alarms = (bands[name].cumsum().tolist() for name in ("cases", "controls"))
        for true, false in zip(caught, alarms, strict=True):
            point = {"sensitivity": share(true, caught[-1]), "ppv": share(true, true + false)}
            point["specificity"] = share(alarms[-1] - false, alarms[-1])
            yield {"model": model, "class": count} | point


def _coverage(study: Study, tables: Tables) -> Iterator[Row]:
    """One row of the shares that the report's caveats give."""

    def of(rows: pd.DataFrame, **flags: "pd.Series[bool]") -> dict[str, Figure]:
        patients = Bootstrap(len(rows), 0, 0, patient_numbers(rows))
        sides = {name: values.to_numpy(bool) for name, values in flags.items()}
        return {name: patients.of_patients(share_of(side), side, ~side) for name, side in sides.items()}

    steps = tables.select("samples", ["patient_id", "encounter_id", "at", "ended_by"])
    is_unscored = tables.select("predictions", ["score"])["score"].isna()
    shares = of(steps, unscored=is_unscored, cut=steps["ended_by"].isin(["discharge", "competing"]))
    is_used, name = pc.field("fault").is_null(), pc.field("name")
    if study.live_analytes:
        results = tables.where(
            "events", is_used & name.isin(study.live_analytes), ["patient_id", "is_issued"]
        )
        shares |= of(results, no_issue=~results["is_issued"].astype(bool))
    if DEATH in (selected.event for selected in study.cohort.endings["event"]):
        deaths = tables.where("events", is_used & (name == DEATH), ["patient_id", "happened_at"])
        stays = steps.drop_duplicates("encounter_id", keep="last").merge(deaths, how="left")
        is_soon = stays["happened_at"] <= stays["at"] + study.task.horizon
        shares |= of(stays, later_deaths=is_soon & (stays["ended_by"] == "discharge"))
    yield shares


class _Alerts:
    """The findings are about the first model, which is the main one if the study has any."""

    def __init__(self, results: Results) -> None:
        study = self.study = results.study
        assert study.cohort.outcome
        self.results, self.horizon = results, in_words(study.cohort.outcome.within)
        self.models = comparators.entrants(study) if study.has_model else comparators.others(study)
        self.first = next(iter(self.models))
        self.per = {PER_STEP: f"per {results.unit.removesuffix('s')}", PER_EPISODE: "per stay"}
        if self.per[PER_STEP] == self.per[PER_EPISODE]:
            self.per[PER_STEP] = "per prediction"
        self._figures = results.figures(MODEL_METRICS)

    def figure(self, count: str, metric: str, model: str = "") -> Figure:
        return self._figures[model or self.first,][counted(self.study, count), metric]

    def verdicts(self) -> Iterator[tuple[str, str]]:
        """On a model, the main analysis gives the verdict."""
        if not self.study.has_model:
            is_judged = self.results.is_judged(self.figure(PER_EPISODE, "auroc"))
            yield "baselines", "judged" if is_judged else "few"

    def answer(self) -> Iterator[Block]:
        results, area = self.results, self.figure(PER_EPISODE, "auroc")
        if not self.study.has_model:
            text = (
                "The study names none, so this report shows only what two baselines, fitted on this hospital's own "
                "patients, achieve. Name a model or a file of scores under [model] in a site file."
            )
            yield Finding("No model was validated.", text, "unsure")
        if results.verdicts.get("baselines") == "few":
            text = f"It takes {self.study.analysis.min_cases} patients with the outcome, and as many without."
            yield Finding("Too few stays to judge.", f"{text} Read the figures as hints.", "unsure")
        if area.estimate is None:
            headline = f"The alerts of {self.models[self.first].title} cannot be judged."
            yield Finding(headline, f"The reason: {area.reason}.", "unsure")
        else:  # `thresholds` says what a main model catches
            yield from (self._right(),) if self.study.has_model else (self._catch(), self._right())
        if self.study.has_model and (unscored := self._share_with("unscored")):
            text = (
                "They are left out, as are stays with no score at all. Any other case with no score in the "
                f"{self.horizon} before its outcome counts as missed."
            )
            yield Finding(f"{unscored} of the {results.unit} have no score.", text, "unsure")
        if later := results.rows(_COVERAGE)[0].get("later_deaths", Figure()).count:
            text = (
                f"After {results.count(later)} of the stays the patient died later, but within {self.horizon} of a "
                'score. To count such deaths, write the study with kind = "prediction" and follow_up = "data_end".'
            )
            yield Finding("Only deaths in hospital count.", text)

    def closing(self) -> Iterator[Block]:
        forms = {"auroc": decimal, "sensitivity": percent, "ppv": percent}
        rows = []
        for (count, per), (key, model) in product(self.per.items(), self.models.items()):
            cells = (_cell(self.figure(count, metric, key), form) for metric, form in forms.items())
            rows.append([per, model.title, *cells])
        header = ["Counted", "Model", "AUROC (95% interval)", "Sensitivity", "PPV"]
        yield ReportTable("closing", "Models", header, rows, labels=2, denominator=None)
        yield from self.answer()

    def sections(self) -> Iterator[Section]:
        unit = self.results.unit
        of_stays = (
            f"A case is a stay with the outcome, and is caught by an alert in the {self.horizon} before it. An earlier "
            "alert counts neither for nor against. A case counts by its highest score in that time, and any other stay "
            "by its highest of all, so a useless score gets an AUROC per stay of under 0.5."
        )
        of_steps = (
            f"Here one stay can count many times. Never pair a sensitivity or a PPV {self.per[PER_STEP]} with one per "
            "stay, and ask of any published figure which it is."
        )
        for name, caveat in _CAVEATS.items():
            if share := self._share_with(name):
                of_steps += " " + caveat.format(share=share, unit=unit, horizon=self.horizon)
        yield Section("How many cases does it catch?", [self._catch(), of_stays, *self._shown(PER_EPISODE)])
        yield Section("How many of its alerts are right?", [self._right(), of_steps, *self._shown(PER_STEP)])

    def _share_with(self, caveat: str) -> str:
        """`9%`, or nothing where it is none or too few."""
        share = self.results.rows(_COVERAGE)[0].get(caveat, Figure())
        return "" if not share.count else "Some" if share.reason == WITHHELD else estimate(share, percent)

    def _count(self, figure: Figure) -> str:
        """A share's numerator, or the false alerts of a rate."""
        if estimate(figure) in (NONE, HIDDEN):
            return estimate(figure)
        return self.results.part(figure) if figure.is_share else self.results.count(figure.count)

    def _catch(self) -> Finding:
        """Of each model, as in "caught 166 of 194 cases in time, and gave 550 false alerts"."""
        if (cases := self.figure(PER_EPISODE, "sensitivity")).upper is None:
            return self._unknown("The cases that it catches", cases)
        words = []
        for key, model in self.models.items():
            cases = self.figure(PER_EPISODE, "sensitivity", key)
            false = self._count(self.figure(PER_STEP, _FALSE, key))
            caught = f"caught {self.results.part(cases)} of {self.results.count(cases.n)} cases in time"
            if cases.upper is not None:
                alerts = "" if false in (NONE, HIDDEN) else f", and gave {false} false alerts"
                words.append(f"{model.title} {caught}{alerts}.")
        return Finding(words[0], sentences(*words[1:]))

    def _right(self) -> Finding:
        ppv, rate = self.figure(PER_STEP, "ppv"), self.figure(PER_STEP, _FALSE).estimate
        if ppv.upper is None:
            return self._unknown("The alerts that are right", ppv)
        # Beside a bound, the number of alerts could be that of a few patients.
        right = (
            self.results.out_of(ppv, "alerts") if ppv.is_plain else f"{estimate(ppv, percent)} of the alerts"
        )
        burden = "" if rate is None else f"There are {measured(rate)} false alerts a day for 100 patients."
        headline = f"The outcome followed {right} within {self.horizon}."
        return Finding(headline, sentences(self._rule(), burden))

    def _unknown(self, what: str, figure: Figure) -> Finding:
        why = f"The reason: {figure.reason}." if figure.reason else ""
        return Finding(f"{what} cannot be counted.", sentences(why, self._rule()), "unsure")

    def _rule(self) -> str:
        threshold, aim = self.figure(PER_STEP, "threshold_rounded"), percent(self.study.alerting.ppv)
        if threshold.exact.estimate is None:
            return f"No threshold makes {aim} of its alerts right. Try a lower alerting.ppv."
        score = estimate(threshold, self.models[self.first].written)
        index = self.study.cohort.index
        when = "once in a stay" if index.max_moments == 1 else f"every {in_words(str(index.repeat))}"
        rule = f"It predicts {when}, and every score of {score} or more is an alert."
        if self.models[self.first].thresholds:
            return rule
        return (
            f"{rule} That threshold was chosen on these patients to make {aim} of the alerts right, so the counts are "
            "a little optimistic."
        )

    def _rows(self, count: str, model: str) -> Iterator[tuple[str, str, Form | None]]:
        """Each metric with its label, which no row of the other count shares. With no form, its count is shown."""
        per, unit, threshold = self.per[count], self.results.unit, self.models[model].written
        yield "threshold_rounded", "Alerts from a score of", threshold
        if count == PER_EPISODE:
            yield "prevalence", "Cases", None
            yield "sensitivity", "Cases caught", None
            yield _FALSE, "Other stays with an alert", None
            yield _FALSE, "The same, per 100 patient-days", measured
            yield "alerted_only_too_early", "Cases with alerts only too early", percent
            yield "lead_time_hours", "Hours of warning, median", partial(decimal, digits=0)
            yield "auroc_by_chance", f"AUROC {per} of pure noise", decimal
        else:
            yield "prevalence", f"{unit.capitalize()} that the outcome followed", None
            yield "ppv", "Right alerts", None
            yield _FALSE, "False alerts", None
            yield _FALSE, "False alerts per 100 patient-days", measured
        yield "auroc", f"AUROC {per}", decimal
        yield "auprc", f"AUPRC {per}", decimal
        yield "sensitivity", f"Sensitivity {per}", percent
        yield "specificity", f"Specificity {per}", percent
        yield "ppv", f"PPV {per}", percent
        aim = percent(self.study.alerting.ppv)
        yield "threshold_for_ppv_rounded", f"Threshold for a PPV {per} of {aim}", threshold
        yield "sensitivity_at_ppv", f"Sensitivity {per} at that PPV", percent
        if any(self.figure(count, "brier", other).n for other in self.models if other != MAIN):
            yield "observed_expected", "Outcomes observed over predicted", decimal
            yield "calibration_slope", "Calibration slope", decimal
            yield "calibration_intercept", "Calibration intercept", decimal
            yield "brier", "Brier score", partial(decimal, digits=3)

    def _shown(self, count: str) -> Iterator[ReportTable | Lines]:
        """The table of one way of counting, and its curves."""
        rows, reasons, drawn = dict[str, list[str]](), dict[str, None](), {}
        bands, name = self.results.rows(SCORE_BANDS)[::-1], counted(self.study, count)
        for model, (title, *_) in self.models.items():
            for metric, label, form in self._rows(count, model):
                figure = self.figure(count, metric, model)
                rows.setdefault(label, [label]).append(_cell(figure, form) if form else self._count(figure))
                if estimate(figure) == NONE and figure.reason:
                    reasons[figure.reason] = None
            if self.figure(count, "auroc", model).estimate is not None:
                drawn[title] = [row for row in bands if (row["model"], row["class"]) == (model, name)]
        note = "Brackets hold 95% intervals."
        if reasons:
            note += f" {NONE} Not estimated: {'; '.join(reasons)}."
        size, per = self.results.count(self.figure(count, "prevalence").n), self.per[count]
        denominator = f"the {size} {per.removeprefix('per ')}s that got a score"
        header, file = ["Figure", *(model.title for model in self.models.values())], count.replace(" ", "-")
        yield ReportTable(file, f"The figures {per}", header, [*rows.values()], note, denominator=denominator)
        # The diagonal is not what a coin would get per stay.
        yield from curves.charts(drawn, per, _FILES[count], has_coin=count == PER_STEP)


def _cell(figure: Figure, form: Form) -> str:
    """The table's note gives the reasons."""
    return NONE if estimate(figure) == NONE else interval(figure, form)
