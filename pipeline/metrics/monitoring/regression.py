"""Which factors go with a better or worse score: one least-squares fit on them all."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.cores import pieces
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


def regression(scores: Numbers, factors: Mapping[str, "pd.Series[Any]"]) -> list[Row]:
    """The rows of `score_factors`. A patient who lacks a numeric factor is left out."""
    numeric = [series.notna().to_numpy() for series in factors.values() if series.dtype.kind == "f"]
    kept = np.logical_and.reduce([np.ones(len(scores), bool), *numeric])
    if not (factors and kept.any()):
        return [{"factor": name, "n": 0, "reason": "no patients"} for name in factors]
    coded = [_coded(name, series[kept]) for name, series in factors.items()]
    terms = [term for levels, _ in coded for term in levels[levels[0].level is not None :]]
    estimates, factor_p = _estimates(
        scores[kept] - scores[kept].mean(), terms, [columns for _, columns in coded]
    )
    tests = [factor_p.get(name) for name in factors]
    return [
        {"factor": term.factor, "level": term.level, "n": term.n, "factor_p": p, "factor_p_holm": adjusted}
        | estimates.get(term, {"reason": "the reference" if len(levels) > 1 else "it does not vary"})
        for (levels, _), p, adjusted in zip(coded, tests, holm(tests), strict=True)
        for term in levels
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
    from scipy.linalg import null_space

    triangle = _triangle(scores, columns)
    design, outcome = triangle[:, :-1], triangle[:, -1]
    full, fitted = _fit(outcome, design, len(scores))
    if full.df_resid < _FEWEST_IN_A_LEVEL:
        return {term: {"reason": "too few patients"} for term in terms}, {}
    if full.ssr <= _TOLERANCE * (scores @ scores) or not np.ptp(scores):
        return {term: {"reason": "the scores have no scatter"} for term in terms}, {}
    tests = {}
    for name in dict.fromkeys(term.factor for term in terms):
        without, _ = _fit(outcome, design[:, [True, *(term.factor != name for term in terms)]], len(scores))
        if without.df_resid > full.df_resid:
            tests[name] = float(full.compare_f_test(without)[1])
    # statsmodels would credit one of two factors that always go together.
    is_confounded = np.linalg.norm(null_space(design, _TOLERANCE), axis=1) > 1e-6
    table = dict(zip(fitted, np.c_[full.params, full.conf_int(), full.pvalues], strict=True))
    estimates: dict[_Term, Row] = {}
    for at, term in enumerate(terms, 1):
        if is_confounded[at]:
            estimates[term] = {
                "reason": "it cannot be told from another factor"
                if design[:, at].any()
                else "it does not vary"
            }
        else:
            estimate, lower, upper = table[at][:3] / term.scale
            estimates[term] = {"estimate": estimate, "lower": lower, "upper": upper, "p": table[at][3]}
    return estimates, tests


def _triangle(scores: Numbers, columns: list[Any]) -> Numbers:
    """R of the QR decomposition of the ones, the columns and the scores: a few rows that fit as all the rows do."""
    from scipy.sparse import csc_array, hstack

    rows: Any = hstack(
        [csc_array(np.ones((len(scores), 1))), *columns, csc_array(scores[:, None])], format="csr"
    )
    triangle = np.empty((0, rows.shape[1]))
    for piece in pieces(len(scores), 2**12):
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, rows[piece].toarray()]), "r"))
    return triangle


def _fit(outcome: Numbers, design: Numbers, patients: int) -> tuple[Any, list[int]]:
    """The fit on as many of the columns as can be told apart, and which those are."""
    from scipy.linalg import qr
    from statsmodels.regression.linear_model import OLS

    triangle, order = qr(design, mode="r", pivoting=True)
    sizes = np.abs(triangle.diagonal())
    kept = sorted(order[: np.count_nonzero(sizes > _TOLERANCE * sizes[0])].tolist())
    model = OLS(outcome, design[:, kept], hasconst=False)
    model.df_resid = patients - len(kept)
    return model.fit(), kept
