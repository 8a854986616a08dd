"""The figures of one way of counting, with intervals that resample patients."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pipeline.metrics.arrays import Flags, Numbers
from pipeline.metrics.bootstrap import Bootstrap, percentile, thinned
from pipeline.metrics.curves import joined_by_patients
from pipeline.metrics.estimators import Weights
from pipeline.metrics.ranking import Ranking, areas, auprc, operating_point, rounded_alike
from pipeline.tables.results import Figure

_BANDS = 60
AT_THRESHOLD = ("sensitivity", "specificity", "ppv", "false_alerts_per_100_days")


@dataclass(frozen=True)
class Count:
    """What one way of counting counts: steps, or episodes."""

    truth: Flags
    score: Numbers
    days: Numbers
    bootstrap: Bootstrap

    def ranked(self, ppv: float) -> dict[str, Figure]:
        """The figures that need no threshold, and the threshold that reaches a PPV."""
        truth, score, bootstrap = self.truth, self.score, self.bootstrap
        ranking = Ranking.of(truth, score)
        threshold, sensitivity = operating_point(ranking, bootstrap, "ppv", ppv)
        return {
            "prevalence": self.share(truth, np.ones_like(truth)),
            **areas(ranking, bootstrap),
            **auprc(ranking, bootstrap),
            "threshold_for_ppv": threshold,
            "threshold_for_ppv_rounded": rounded_alike(threshold, score),
            "sensitivity_at_ppv": self._as_share(sensitivity, threshold),
        }

    def _as_share(self, sensitivity: Figure, threshold: Figure) -> Figure:
        if sensitivity.estimate is None:
            return sensitivity
        found = self.truth & (self.score >= (np.inf if threshold.estimate is None else threshold.estimate))
        return self._of_rows(sensitivity, found, self.truth)

    def _of_rows(self, figure: Figure, found: Flags, among: Flags) -> Figure:
        figure = replace(
            figure, n=int(among.sum()), count=int((found & among).sum()), is_share=True, fewest_patients=None
        )
        return self.bootstrap.of_patients(figure, among & found, among & ~found)

    def alerting(self, threshold: float) -> dict[str, Figure]:
        truth, alerts = self.truth, self.score >= threshold
        false = alerts & ~truth
        rate = self.bootstrap.rate(false, self.days / 100, truth)
        rate = replace(rate, n=round(self.days.sum()), count=int(false.sum()))
        rate = replace(self.bootstrap.of_patients(rate, false), patients=rate.patients)
        figures = self.share(alerts, truth), self.share(~alerts, ~truth), self.share(truth, alerts), rate
        return dict(zip(AT_THRESHOLD, figures, strict=True))

    def share(self, found: Flags, among: Flags) -> Figure:
        if not among.any():
            return Figure(count=0, reason="nothing to divide by", is_share=True)
        return self.bootstrap.share(found, among)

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
        if self.truth.any():
            edges = np.unique(
                np.quantile(-self.score[self.truth], np.linspace(0, 1, _BANDS)[1:], method="lower")
            )
            band = np.searchsorted(edges, -self.score)
            size, patient_of = len(edges) + 1, self.bootstrap.patient_of
            if self.bootstrap.patients < len(band):
                starts = joined_by_patients(least, band, size, patient_of, self.truth, ~self.truth)
                band, size = np.searchsorted(starts, band, "right") - 1, len(starts)
            cases, controls = (np.bincount(band[rows], minlength=size) for rows in (self.truth, ~self.truth))
            for number, pair in enumerate(zip(cases.tolist(), controls.tolist(), strict=True)):
                yield {"band": number, "cases": pair[0], "controls": pair[1]}
