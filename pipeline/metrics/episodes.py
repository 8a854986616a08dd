"""A score that is given again and again, judged per step and per episode. Intervals resample patients.

An episode is a stay. One with an event is judged by its highest score within the horizon before the event,
and any other by its highest score of all.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pipeline.metrics.arrays import Flags, Indices, Numbers, null
from pipeline.metrics.bootstrap import Bootstrap, percentile, thinned
from pipeline.metrics.curves import joined_by_patients
from pipeline.metrics.estimators import Total, Weights
from pipeline.metrics.intervals import of_ratio
from pipeline.metrics.ranking import Ranking, auprc, operating_point, rounded_alike
from pipeline.metrics.weighted import Weighted
from pipeline.study.analysis import Alerting, Analysis
from pipeline.tables.results import Figure

_BANDS = 60
AT_THRESHOLD = ("sensitivity", "specificity", "ppv", "false_alerts_per_100_days")


@dataclass(frozen=True)
class Count(Weighted):
    """What one way of counting counts: steps, or episodes. None is censored."""

    truth: Flags
    score: Numbers
    days: Numbers
    bootstrap: Bootstrap

    @cached_property
    def is_control(self) -> Flags:
        return ~self.truth

    def ranked(self, ppv: float) -> dict[str, Figure]:
        """The figures that need no threshold, and the threshold that reaches a PPV."""
        truth, score, bootstrap = self.truth, self.score, self.bootstrap
        ranking = Ranking.of(truth, score)
        threshold, sensitivity = operating_point(ranking, bootstrap, "ppv", ppv)
        return {
            "prevalence": self.share(truth),
            **self.area(score),
            **auprc(ranking, bootstrap),
            "threshold_for_ppv": threshold,
            "threshold_for_ppv_rounded": rounded_alike(threshold, score),
            "sensitivity_at_ppv": self._as_share(sensitivity, threshold),
        }

    def _as_share(self, sensitivity: Figure, threshold: Figure) -> Figure:
        if sensitivity.estimate is None:
            return sensitivity
        caught = self.truth & (self.score >= (np.inf if threshold.estimate is None else threshold.estimate))
        cases = int(self.truth.sum())
        share = replace(sensitivity, n=cases, count=int(caught.sum()), is_share=True, fewest_patients=None)
        return self.bootstrap.of_patients(share, caught, self.truth & ~caught)

    def alerting(self, threshold: float) -> dict[str, Figure]:
        truth, alerts = self.truth, self.score >= threshold
        false = alerts & ~truth
        rate = self.estimated(Total(false) / Total(self.days / 100), of_ratio)
        rate = replace(rate, n=round(self.days.sum()), count=int(false.sum()), fewest_patients=None)
        rate = replace(self.bootstrap.of_patients(rate, false), patients=rate.patients)
        figures = self.share(alerts, truth), self.share(~alerts, ~truth), self.share(truth, alerts), rate
        return dict(zip(AT_THRESHOLD, figures, strict=True))

    def share(self, part: Flags, among: Flags | None = None) -> Figure:
        """It is resampled even where each patient has one row, so that both counts have one kind of interval."""
        among = np.ones_like(part) if among is None else among
        if not among.any():
            return Figure(count=0, reason="nothing to divide by", is_share=True)
        return self.bootstrap.share(part, among)

    def median(self, values: Numbers) -> Figure:
        """Of the rows that have a value."""
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        if not len(order):
            return Figure(count=0, reason="no event of known time was caught")

        units, rising = self.bootstrap.units, values[order]
        starts = thinned(len(order), len(order) // 2) if units.is_large else np.arange(len(order))
        summing = units.summing(starts.searchsorted(np.arange(len(order)), "right") - 1, len(starts), order)

        def middle(drawn: Weights) -> Numbers:
            below = (summing @ drawn).cumsum(axis=0)
            middles = (2 * below >= below[-1]).argmax(axis=0), (2 * below > below[-1]).argmax(axis=0)
            return np.where(below[-1] > 0, rising[starts][np.stack(middles)].mean(axis=0), np.nan)

        figure = percentile(float(np.median(rising)), self.bootstrap.draws(middle), ~np.isnan(values))
        return self.bootstrap.of_patients(replace(figure, n=len(order), count=len(order)), ~np.isnan(values))

    def bands(self, least: int) -> Iterator[dict[str, int]]:
        """Cases and controls in bands of falling score, with about as many cases in each.

        Where patients repeat, a band has the cases of no patient or of at least `least`, and likewise the controls.
        """
        if not self.truth.any():
            return
        edges = np.unique(np.quantile(-self.score[self.truth], np.linspace(0, 1, _BANDS)[1:], method="lower"))
        band, size = np.searchsorted(edges, -self.score), len(edges) + 1
        if self.repeats_patients:
            starts = joined_by_patients(least, band, size, self.bootstrap.patient_of, self.truth, ~self.truth)
            band, size = np.searchsorted(starts, band, "right") - 1, len(starts)
        cases, controls = (np.bincount(band[rows], minlength=size) for rows in (self.truth, ~self.truth))
        for number in range(size):
            yield {"band": number, "cases": int(cases[number]), "controls": int(controls[number])}


PER_STEP, PER_EPISODE = "per step", "per episode"


@dataclass(frozen=True)
class Course:
    """The steps of all stays, in the order of stay and time."""

    stay: Indices
    """Each step's stay, as its position among the stays."""
    outcome: Flags
    lead_hours: Numbers
    """From each step to its stay's event; NaN without one, or without its time."""
    patient: Indices
    """Each stay's."""
    days: Numbers
    """How long each stay was followed."""

    @classmethod
    def of(cls, steps: pd.DataFrame) -> "Course":
        """From samples in the order of stay and time."""
        stay, outcome = pd.factorize(steps["encounter_id"])[0], steps["outcome"].to_numpy(bool)
        is_dated = ~steps["is_undated"].to_numpy(bool) if "is_undated" in steps else True
        lead = np.where(outcome & is_dated, (24 * steps["days"]).round(9), np.nan)
        last = steps.iloc[len(stay) - 1 - np.unique(stay[::-1], return_index=True)[1]]
        days = (last["stay_days"] + last["days"]).to_numpy(float)
        return cls(stay, outcome, lead, pd.factorize(last["patient_id"])[0], days)

    def highest(self, values: Numbers, among: Flags | bool = True) -> Numbers:
        """Each stay's, or NaN."""
        highest = np.full(len(self.days), np.nan)
        np.fmax.at(highest, self.stay, np.where(among, values, np.nan))
        return highest


@dataclass(frozen=True)
class Judged:
    """One model's scores, NaN where it gave none. Stays that it never scored are left out."""

    course: Course
    score: Numbers
    analysis: Analysis

    @cached_property
    def counts(self) -> dict[str, Count]:
        course, scored, kept = self.course, ~np.isnan(self.score), self._kept
        stay = course.stay[scored]
        days = course.days[stay] / np.bincount(stay)[stay]
        has_event = course.highest(course.outcome.astype(float)) > 0
        # A case with no score while an alert would count ranks last.
        in_time = np.nan_to_num(course.highest(self.score, course.outcome), nan=-np.inf)
        highest = np.where(has_event, in_time, course.highest(self.score))
        return {
            PER_STEP: Count(course.outcome[scored], self.score[scored], days, self._resampling(stay)),
            PER_EPISODE: Count(has_event[kept], highest[kept], course.days[kept], self._resampling(kept)),
        }

    def figures(self, alerting: Alerting, is_risk: bool = True) -> dict[str, dict[str, Figure]]:
        """By count and metric. Both counts share one threshold: the given one, else the one chosen per step."""
        by_count = {name: count.ranked(alerting.ppv) for name, count in self.counts.items()}
        steps, per_step, per_episode = self.counts[PER_STEP], by_count[PER_STEP], by_count[PER_EPISODE]
        per_episode["auroc_by_chance"] = self._by_chance(per_episode["auroc"])
        if is_risk:
            per_step |= steps.calibration_line(steps.score)
            per_step["brier"] = steps.mean((steps.score - steps.truth) ** 2)
            per_step["observed_expected"] = steps.observed_expected(steps.score)
        threshold = printed = alerting.threshold
        chosen = per_step["threshold_for_ppv"]
        if threshold is None:
            threshold, printed = chosen.estimate, per_step["threshold_for_ppv_rounded"].estimate
        for name, count in self.counts.items():
            counts = null(count.truth, chosen.reason if threshold is None else None)
            figures = dict.fromkeys(AT_THRESHOLD, counts) if threshold is None else count.alerting(threshold)
            by_count[name]["threshold"] = replace(counts, estimate=threshold)
            by_count[name] |= {"threshold_rounded": replace(counts, estimate=printed), **figures}
        if threshold is not None:
            per_episode |= self.timing(threshold)
        return by_count

    def _by_chance(self, auroc: Figure) -> Figure:
        """The AUROC per episode of a score of pure noise. It is not 0.5, since a control has more steps to score high.

        Of a case with m steps in time and a control with n steps, the highest is the case's with a chance of m/(m+n).
        """
        if auroc.estimate is None:
            return auroc
        course, is_scored, is_case = self.course, ~np.isnan(self.score), self.counts[PER_EPISODE].truth
        in_time = np.bincount(course.stay[is_scored & course.outcome], minlength=len(course.days))[self._kept]
        in_all = np.bincount(course.stay[is_scored])[self._kept]
        m, cases = np.unique(in_time[is_case], return_counts=True)
        n, controls = np.unique(in_all[~is_case], return_counts=True)
        chance = cases @ (m[:, None] / (m[:, None] + n)) @ controls / (cases.sum() * controls.sum())
        return replace(auroc, estimate=float(chance), lower=None, upper=None, reason=None)

    def timing(self, threshold: float) -> dict[str, Figure]:
        course, episodes, kept = self.course, self.counts[PER_EPISODE], self._kept
        lead = course.highest(course.lead_hours, course.outcome & (self.score >= threshold))[kept]
        too_early = (course.highest(self.score)[kept] >= threshold) & (episodes.score < threshold)
        return {
            "lead_time_hours": episodes.median(lead),
            "alerted_only_too_early": episodes.share(too_early, episodes.truth),
        }

    @cached_property
    def _kept(self) -> Indices:
        return np.flatnonzero(~np.isnan(self.course.highest(self.score)))

    def _resampling(self, stays: Indices) -> Bootstrap:
        return Bootstrap(len(stays), self.analysis.resamples, self.analysis.seed, self.course.patient[stays])
