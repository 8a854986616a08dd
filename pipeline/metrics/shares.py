"""Shares of patients with Wilson's interval, and quantiles of a measurement."""

from dataclasses import replace

import numpy as np

from pipeline.metrics.arrays import Flags, Indices, Numbers
from pipeline.tables.results import Figure, Z, f1_of, wilson

NOT_INDEPENDENT = "patients have several samples, so there is no interval"
_QUARTILES = {"lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75}


def quartiles(values: Numbers) -> dict[str, Figure]:
    """Of the finite values, each with an interval between two ranks, which assumes no distribution."""
    ordered = np.sort(values[np.isfinite(values)])
    return {name: _quantile(ordered, share) for name, share in _QUARTILES.items()}


def _quantile(ordered: Numbers, share: float) -> Figure:
    n = len(ordered)
    if not n:
        return Figure(reason="no values")
    estimate, half = float(np.quantile(ordered, share)), Z * np.sqrt(n * share * (1 - share))
    half_of_them = n // 2  # a quartile of a few is one patient's value
    low, high = round(n * share - half) - 1, round(n * share + half)
    if low < 0 or high >= n:
        return Figure(estimate, n=n, reason="too few patients for an interval", fewest_patients=half_of_them)
    return Figure(estimate, float(ordered[low]), float(ordered[high]), n, fewest_patients=half_of_them)


def share(count: int, n: int, reason: str = "no patients") -> Figure:
    """`count` of `n` independent patients. For rows that share patients, use `Bootstrap.proportion`."""
    count, n = int(count), int(n)
    if not n:
        return Figure(count=0, reason=reason, is_share=True)
    return Figure(count / n, *wilson(count / n, n), n, count, is_share=True)


def share_of(flags: Flags, reason: str = "no patients") -> Figure:
    return share(int(flags.sum()), len(flags), reason)


def agreement(truth: Flags, called: Flags) -> dict[str, Figure]:
    """`accuracy` and `f1`."""
    return {
        "accuracy": share_of(truth == called),
        "f1": f1_of(share_of((truth & called)[truth | called], "no cases and no calls")),
    }


class Repeats:
    """Corrects figures that took each row for a patient, given how many rows each patient has."""

    def __init__(self, sizes: Indices) -> None:
        self._most_rows = np.sort(sizes)[::-1].cumsum()
        self._effect = float((sizes**2).sum() / sizes.sum())

    def _least_patients(self, rows: int) -> int:
        return int(np.searchsorted(self._most_rows, rows)) + 1

    def corrected(self, figure: Figure, metric: str) -> Figure:
        """A share's interval takes a patient's rows to agree wholly (Kish), and `fewest` is the least possible."""
        if figure.fewest and figure.patients is None and (figure.is_share or figure.count is None):
            figure = replace(figure, fewest_patients=self._least_patients(figure.fewest))
        if figure.n and figure.patients is None:
            figure = replace(figure, patients=self._least_patients(figure.n))
        if not figure.is_share or figure.lower is None or figure.upper is None:
            return figure
        wide = Figure(None, *wilson((figure.count or 0) / figure.n, max(figure.n / self._effect, 1)))
        wide = f1_of(wide) if metric == "f1" else wide
        return replace(
            figure, lower=min(figure.lower, wide.lower or 0), upper=max(figure.upper, wide.upper or 0)
        )
