"""Random-effects meta-analysis: REML, with Knapp and Hartung's interval."""

from dataclasses import dataclass

import numpy as np

from pipeline.metrics.arrays import Numbers
from pipeline.tables.results import Z

Interval = tuple[float, float]


@dataclass(frozen=True)
class Pooled:
    estimate: float
    interval: Interval
    prediction: Interval | None
    """Where the true value of a new site lies. Two sites cannot tell."""
    tau2: float
    i2: float
    q_p_value: float
    freedom: int

    def chance_under(self, value: float) -> float | None:
        """That the true value of a new site is under this one, by the distribution behind `prediction`."""
        from scipy.special import stdtr, stdtrit

        if self.prediction is None:
            return None
        scale = (self.prediction[1] - self.estimate) / stdtrit(self.freedom, 0.975)
        return float(stdtr(self.freedom, (value - self.estimate) / scale))


def pool(estimates: Numbers, variances: Numbers) -> Pooled:
    """Of two sites or more, each with a variance above zero."""
    from scipy.special import chdtrc, stdtrit

    freedom, tau2 = len(estimates) - 1, _reml(estimates, variances)
    weights = 1 / (variances + tau2)
    mean, scatter = _mean_and_scatter(estimates, weights)
    # Sites that agree by chance would shrink Knapp and Hartung's interval to nothing, so it is never let
    # below the interval that takes tau² as known.
    quantile = float(stdtrit(freedom, 0.975))
    variance = max(scatter / freedom, (Z / quantile) ** 2) / weights.sum()
    margin, reach = quantile * variance**0.5, quantile * (variance + tau2) ** 0.5
    fixed = 1 / variances
    typical_variance = freedom * fixed.sum() / (fixed.sum() ** 2 - (fixed**2).sum())
    return Pooled(
        estimate=mean,
        interval=(mean - margin, mean + margin),
        prediction=(mean - reach, mean + reach) if freedom > 1 else None,
        tau2=tau2,
        i2=tau2 / (tau2 + typical_variance),
        q_p_value=float(chdtrc(freedom, _mean_and_scatter(estimates, fixed)[1])),
        freedom=freedom,
    )


def _mean_and_scatter(estimates: Numbers, weights: Numbers) -> tuple[float, float]:
    mean = float(np.average(estimates, weights=weights))
    return mean, float(weights @ (estimates - mean) ** 2)


def _reml(estimates: Numbers, variances: Numbers) -> float:
    """The restricted likelihood can have two peaks, so a grid finds the higher before it is refined."""
    from scipy.optimize import minimize_scalar

    def deviance(tau2: float) -> float:
        weights = 1 / (variances + tau2)
        return float(_mean_and_scatter(estimates, weights)[1] - np.log(weights).sum() + np.log(weights.sum()))

    grid = np.linspace(0, 2 * np.ptp(estimates), 400) ** 2
    best = int(np.argmin([deviance(each) for each in grid]))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    refined = minimize_scalar(deviance, bounds=bounds, method="bounded", options={"xatol": 1e-12}).x
    return min(0.0, float(refined), key=deviance)
