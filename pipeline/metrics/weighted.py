"""The figures of a binary outcome. Censored samples are weighted for, and intervals resample patients."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pipeline.metrics.arrays import Flags, Indices, Numbers, lacking, null, numbered, onward
from pipeline.metrics.bootstrap import Bootstrap, percentile
from pipeline.metrics.calibration import calibration
from pipeline.metrics.censoring import Censoring, score_bands
from pipeline.metrics.estimators import Estimator, Total, mean_of
from pipeline.metrics.intervals import Interval, middle, of_area, of_ratio
from pipeline.metrics.ranking import Auroc, Ranking
from pipeline.metrics.shares import NOT_INDEPENDENT, share, share_of
from pipeline.tables.results import Figure

_RISKS_APART, _AREAS_APART = 0.02, 0.01
"""Weights within bands of the score are used where they move the risk by this share, or the AUROC by this much."""


class Weighted:
    """What can be estimated of some rows. One that is neither a case nor a control was censored, after `days`."""

    if TYPE_CHECKING:  # a subclass gives these, as fields or as properties

        @property
        def bootstrap(self) -> Bootstrap: ...
        @property
        def truth(self) -> Flags: ...
        @property
        def is_control(self) -> Flags: ...
        @property
        def days(self) -> Numbers: ...
        @property
        def score(self) -> Numbers: ...
        @property
        def risk(self) -> Numbers: ...

    @property
    def repeats_patients(self) -> bool:
        return self.bootstrap.repeats_patients

    @property
    def are_independent(self) -> bool:
        """Each row is another patient, whose outcome is known. Textbook intervals then apply."""
        return not self._censoring and not self.repeats_patients

    @cached_property
    def counts(self) -> Figure:
        """A figure with no estimate yet: the samples, their cases, and the fewer of cases and controls in patients."""
        return self.bootstrap.of_patients(null(self.truth), self.truth, self.is_control)

    @cached_property
    def weights(self) -> Numbers:
        """Each sample's, which is 1 where none is censored."""
        return self._censoring.weights if self._censoring else np.ones(len(self.truth))

    def weighted(self, estimator: Estimator) -> Estimator:
        """For one of something that depends on the outcome."""
        return self._censoring.weighted(estimator) if self._censoring else estimator

    def share(self, part: Flags, among: Flags | None = None) -> Figure:
        """Of something that depends on the outcome, over all samples or some."""
        among = np.ones(len(self.truth), bool) if among is None else among
        if not among.any():
            return Figure(count=0, reason="no samples")
        if self.are_independent:
            return share_of(part[among])
        if missing := self.unfollowed():
            missing = Figure(n=int(among.sum()), count=int((part & among).sum()), reason=missing.reason)
            return self.bootstrap.of_patients(missing, part & among, ~part & among)
        estimator = self.weighted(Total(part & among) / Total(among))
        known = among & (self.truth | self.is_control)
        figure = self.bootstrap.proportion(estimator, known & part, known & ~part)
        patients = figure.patients and self.bootstrap.patients_in(among)
        figure = replace(figure, fewest_patients=figure.fewest, patients=patients)
        return replace(figure, n=int(among.sum()), is_share=not self._censoring)

    def counted(self, part: Flags) -> Figure:
        """The share of all samples with something that is known of the censored ones too."""
        return self.bootstrap.share(part, np.ones_like(part)) if self.repeats_patients else share_of(part)

    def tallied(self, part: Flags) -> Figure:
        """Like `counted`, for a figure of which only the count is shown. It is shared if enough patients have it."""
        if not self.repeats_patients:
            return share_of(part)
        figure = replace(share_of(part), lower=None, upper=None, reason=NOT_INDEPENDENT)
        return self.bootstrap.of_patients(figure, part)

    def as_test(self, called: Flags) -> dict[str, Figure]:
        """`sensitivity`, `specificity`, `ppv` and `npv`, where the `called` samples are positive."""
        case, control = self.truth, self.is_control
        shares = {
            "sensitivity": (called, case, "no cases"),
            "specificity": (~called, control, "no controls"),
            "ppv": (case, called, "nobody is called"),
            "npv": (control, ~called, "everybody is called" if len(called) else "no patients"),
        }
        return {
            metric: self.share(part, whole) if whole.any() else share(0, 0, reason)
            for metric, (part, whole, reason) in shares.items()
        }

    def plain_shares(self, bins: Indices, size: int, among: Flags) -> dict[str, list[Figure]]:
        """For the many points of a curve, and with no interval: of the samples `among`, the share `in` each bin, the
        share that is `from` it upwards, and the share `under` it.
        """
        known = among & (self.truth | self.is_control)
        bins, patient_of, patients = bins[known], self.bootstrap.patient_of[known], self.bootstrap.patients
        lowest, highest = np.full(patients, size), np.full(patients, -1)
        np.minimum.at(lowest, patient_of, bins)
        np.maximum.at(highest, patient_of, bins)
        lowest, highest = lowest[highest >= 0], highest[highest >= 0]

        def tally(bins: Indices, weights: Numbers | None = None) -> Numbers:
            return np.bincount(bins, weights, size).astype(float)

        def under(counts: Numbers) -> Numbers:
            return np.asarray(np.r_[0, counts.cumsum()[:-1]])

        def shares(adding: Callable[[Numbers], Numbers], fewest: Numbers) -> list[Figure]:
            points = zip(adding(weights) / weights.sum(), adding(rows), fewest, strict=True)
            common: dict[str, Any] = {"n": len(bins), "is_share": not self._censoring}
            common["patients"] = len(lowest) if len(lowest) < len(bins) else None
            return [
                Figure(min(float(value), 1), count=int(n), fewest_patients=int(least), **common)
                for value, n, least in points
            ]

        weights, rows = tally(bins, self.weights[known]), tally(bins)
        inside = tally(pd.unique(patient_of * size + bins) % size)
        elsewhere = len(lowest) - tally(lowest[lowest == highest])
        either_side = np.minimum(onward(tally(highest)), under(tally(lowest)))
        return {
            "in": shares(np.asarray, np.minimum(inside, elsewhere)),
            "from": shares(onward, either_side),
            "under": shares(under, either_side),
        }

    def mean(self, values: Numbers, interval: Interval = of_ratio) -> Figure:
        """Of something that depends on the outcome. The usual interval is for what is never negative."""
        return self.estimated(self.weighted(mean_of(values)), interval)

    def observed_expected(self, risk: Numbers | None = None) -> Figure:
        """Of the model's risks, or of others. With no case it is 0, and has no interval."""
        risk = self.risk if risk is None else risk
        if len(risk) and not risk.any():
            return replace(self.counts, reason="nothing to divide by")
        figure = self.estimated(self.weighted(Total(self.truth)) / Total(risk), of_ratio)
        return replace(figure, lower=None, upper=None, reason="no cases") if figure.estimate == 0 else figure

    def calibration_line(self, risk: Numbers | None = None) -> dict[str, Figure]:
        """`calibration_slope` and `calibration_intercept`, of the model's risks or of others."""
        if missing := self.lacking() or self.unfollowed():
            return {"calibration_slope": missing, "calibration_intercept": missing}
        line = calibration(self.truth, self.risk if risk is None else risk, self.bootstrap, self.weights)
        return {name: self.of_patients(figure) for name, figure in line.items()}

    def of_patients(self, figure: Figure) -> Figure:
        """Of all the samples, with the patients behind it."""
        return replace(figure, fewest_patients=self.counts.fewest, patients=self.counts.patients)

    def area(self, score: Numbers) -> dict[str, Figure]:
        """`auroc`, whose `n` is of cases and controls, and `auroc_bootstrap_variance`, which is for pooling."""
        if missing := self.lacking() or self.unfollowed():
            return {"auroc": missing, "auroc_bootstrap_variance": missing}
        area, draws = self._resampled(self.ranking(score), of_area)
        area = replace(area, n=int(np.count_nonzero(self.truth | self.is_control)))
        spread = None if area.lower is None else float(np.nanvar(draws, ddof=1))
        variance = replace(area, estimate=spread, lower=None, upper=None)
        return {"auroc": area, "auroc_bootstrap_variance": variance}

    def area_if_right(self) -> Figure:
        """The score's AUROC if the model's risks were true (model-based concordance, van Klaveren et al. 2016)."""
        if not (self.risk.any() and (self.risk < 1).any()):
            return self.lacking() or replace(self.counts, reason="the risks are all 0, or all 1")
        level = numbered(self.score)  # each row is a case by its risk, and a control by the rest
        cases, controls = np.bincount(level, self.risk), np.bincount(level, 1 - self.risk)
        area = cases @ (controls.cumsum() - controls / 2) / (cases.sum() * controls.sum())
        return replace(self.counts, estimate=float(area))

    def ranking(self, score: Numbers) -> Estimator:
        """The AUROC of any score."""
        return self.weighted(Auroc(Ranking.of(self.truth, score)))

    def lacking(self) -> Figure | None:
        """The null figure, with its reason, unless there are both cases and controls."""
        missing = lacking(self.truth[self.truth | self.is_control])
        return missing and replace(missing, patients=self.counts.patients)

    def unfollowed(self) -> Figure | None:
        """The null figure where the longest follow-up was censored: no weight stands for what came after."""
        is_lost = self._censoring and self._censoring.ends_censored
        return replace(self.counts, reason="nobody was followed to the horizon") if is_lost else None

    def estimated(self, estimator: Estimator, interval: Interval = middle) -> Figure:
        if not len(self.truth):
            return Figure(count=0, reason="no patients")
        return self.unfollowed() or self._resampled(estimator, interval)[0]

    def _resampled(self, estimator: Estimator, interval: Interval) -> tuple[Figure, Numbers]:
        estimate, draws = self.bootstrap.distribution(estimator, self.counts.fewest)
        patients = self.counts.fewest or self.bootstrap.patients
        return self.of_patients(percentile(float(estimate), draws, self.truth, interval, patients)), draws

    @cached_property
    def _censoring(self) -> Censoring | None:
        is_censored = ~(self.truth | self.is_control)
        if not is_censored.any():
            return None
        overall = Censoring(self.days, is_censored)
        if overall.ends_censored or (bands := score_bands(self.days, is_censored, self.score)) is None:
            return overall
        banded = Censoring(self.days, is_censored, bands)
        return banded if self._differ(overall.weights, banded.weights) else overall

    def _differ(self, one: Numbers, other: Numbers) -> bool:
        """Whether two sets of weights give figures that differ by a size that matters."""
        if self.lacking():
            return False
        ranking = Auroc(Ranking.of(self.truth, self.score))
        risks_apart = abs((self.truth @ other) / (self.truth @ one) - 1)
        areas_apart = abs(ranking.influence(other)[0] - ranking.influence(one)[0])
        return bool(risks_apart > _RISKS_APART or areas_apart > _AREAS_APART)
