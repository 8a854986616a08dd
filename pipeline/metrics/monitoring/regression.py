"""Which factors go with a better or worse score: one least-squares fit on them all.

By hand, on sparse columns: statsmodels takes long to import, and credits factors that cannot be told apart.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.metrics.arrays import Numbers
from pipeline.metrics.monitoring.periods import Row, holm
from pipeline.tables.monitoring import NOT_RECORDED, OTHER

MAX_LEVELS = 50
_FEWEST_IN_A_LEVEL = 5
_TOLERANCE = 1e-10


class _Term(NamedTuple):
    factor: str
    level: str | None
    n: int
    scale: float = 1


class _Fit(NamedTuple):
    coefficients: Numbers
    inverse: Numbers
    explained: float
    rank: int


def regression(scores: Numbers, factors: Mapping[str, "pd.Series[Any]"]) -> list[Row]:
    """The rows of `score_factors`. A patient who lacks a numeric factor is left out."""
    numeric = [series.notna().to_numpy() for series in factors.values() if series.dtype.kind == "f"]
    kept = np.logical_and.reduce([np.ones(len(scores), bool), *numeric])
    if not (factors and kept.any()):
        return [{"factor": name, "n": 0, "reason": "no patients"} for name in factors]
    coded = [_coded(name, series[kept]) for name, series in factors.items()]
    terms = [term for each, _ in coded for term in each[each[0].level is not None :]]
    estimates, factor_p = _estimates(scores[kept] - scores[kept].mean(), terms, [each for _, each in coded])
    tests = [factor_p.get(name) for name in factors]
    return [
        {"factor": term.factor, "level": term.level, "n": term.n, "factor_p": p, "factor_p_holm": adjusted}
        | estimates.get(term, {"reason": "the reference" if len(each) > 1 else "it does not vary"})
        for (each, _), p, adjusted in zip(coded, tests, holm(tests), strict=True)
        for term in each
    ]


def _coded(name: str, series: "pd.Series[Any]") -> tuple[list[_Term], Any]:
    """A factor's terms and its columns. The commonest level is the reference, and has no column."""
    from scipy.sparse import csc_array

    if series.dtype.kind == "f":
        values = series.to_numpy(float)
        scale = float(values.std()) if np.ptp(values) else np.inf
        return [_Term(name, None, len(values), scale)], csc_array((values - values.mean())[:, None] / scale)
    levels = series.fillna(NOT_RECORDED)
    common = levels.value_counts().head(MAX_LEVELS).loc[lambda counts: counts >= _FEWEST_IN_A_LEVEL]
    levels = levels.where(levels.isin(common.index), OTHER)
    counts, rows = levels.value_counts(), np.arange(len(levels))
    columns = csc_array((np.ones(len(rows)), (rows, counts.index.get_indexer(pd.Index(levels)))))
    return [_Term(name, str(level), int(n)) for level, n in counts.items()], columns[:, 1:]


def _estimates(
    scores: Numbers, terms: list[_Term], columns: list[Any]
) -> tuple[dict[_Term, Row], dict[str, float]]:
    """Each term's estimate, and each factor's F test."""
    from scipy.sparse import csc_array, hstack
    from scipy.special import fdtrc

    design: Any = hstack([csc_array(np.ones((len(scores), 1))), *columns], format="csc")
    gram, moments = (design.T @ design).toarray(), design.T @ scores
    full = _fit(gram, moments)
    freedom, residual = len(scores) - full.rank, float(scores @ scores) - full.explained
    if freedom < _FEWEST_IN_A_LEVEL or residual <= _TOLERANCE * (scores @ scores) or not np.ptp(scores):
        reason = "too few patients" if freedom < _FEWEST_IN_A_LEVEL else "the scores have no scatter"
        return {term: {"reason": reason} for term in terms}, {}
    variance, tests = residual / freedom, {}
    for name in dict.fromkeys(term.factor for term in terms):
        others = np.array([True, *(term.factor != name for term in terms)])
        without = _fit(gram[others][:, others], moments[others])
        if lost := full.rank - without.rank:
            tests[name] = float(
                fdtrc(lost, freedom, max(full.explained - without.explained, 0) / lost / variance)
            )
    return dict(zip(terms, _terms(terms, full, gram, variance, freedom), strict=True)), tests


def _terms(terms: list[_Term], fit: _Fit, gram: Numbers, variance: float, freedom: int) -> Iterator[Row]:
    from scipy.special import stdtr, stdtrit

    is_estimable = np.isclose(np.diag(fit.inverse @ gram), 1)
    for at, term in enumerate(terms, 1):
        if not is_estimable[at]:
            yield {"reason": "it cannot be told from another factor" if gram[at, at] else "it does not vary"}
            continue
        estimate = fit.coefficients[at] / term.scale
        error = np.sqrt(variance * fit.inverse[at, at]) / term.scale
        half, p = stdtrit(freedom, 0.975) * error, 2 * stdtr(freedom, -abs(estimate / error))
        yield {"estimate": estimate, "lower": estimate - half, "upper": estimate + half, "p": p}


def _fit(gram: Numbers, moments: Numbers) -> _Fit:
    inverse = np.linalg.pinv(gram, _TOLERANCE, hermitian=True).astype(float)
    coefficients = inverse @ moments
    return _Fit(coefficients, inverse, float(coefficients @ moments), round(np.trace(inverse @ gram)))
