"""Which factors go with a better or worse score: one least-squares fit on them all."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analyses.base import Results, stored_rows
from pipeline.analyses.monitoring.trend import measure_in_words
from pipeline.analyses.monitoring.watched import Watched, inline, title
from pipeline.analyses.samples import Row, Rows
from pipeline.cores import pieces
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.monitoring.periods import holm
from pipeline.report.blocks import Block, Finding, Forest, Point
from pipeline.report.disclosure import Level
from pipeline.report.wording import interval, listed, p_value, sentences, signed
from pipeline.study.in_words import capitalised
from pipeline.tables.collection import Tables
from pipeline.tables.monitoring import BRIER, SCORE_FACTORS
from pipeline.tables.results import Figure

MAX_LEVELS, _FEWEST = 50, 5
_OTHER, _NOT_RECORDED = "(others)", "(not recorded)"
_SIGNIFICANT, _TOLERANCE = 0.05, 1e-10


def compute(watched: Watched) -> dict[str, pd.DataFrame]:
    measure, scores = watched.trend
    terms = regression(scores, watched.factors)
    for term in terms:
        if (rows := term.pop("rows", None)) is not None and measure == BRIER:
            term["fewest_patients"] = watched.as_error(Figure(), rows).fewest
        term["names_people"] = watched.study.names_people(term["factor"])
        term["patients"] = term.get("level") and watched.people_with(term["factor"], term["level"])
    return {SCORE_FACTORS.name: SCORE_FACTORS.frame(terms)}


def regression(scores: Numbers, factors: Mapping[str, "pd.Series[Any]"]) -> list[Row]:
    """The rows of `score_factors`, each with its patients' `rows`. One who lacks the score or a number is left out."""
    numbers = [scores, *(values.to_numpy(float) for values in factors.values() if values.dtype.kind == "f")]
    kept = np.flatnonzero(np.isfinite(numbers).all(axis=0))
    if not (factors and len(kept)):
        return [{"factor": name, "n": 0, "reason": "no patients"} for name in factors]
    terms = [term for name, values in factors.items() for term in _terms(name, values.iloc[kept])]
    for term in terms:
        term["rows"] = kept[term["rows"]]
    tests = _estimate(scores[kept], [term for term in terms if "column" in term])
    adjusted = holm(tests)
    for term in terms:
        term |= {"factor_p": tests.get(term["factor"]), "factor_p_holm": adjusted.get(term["factor"])}
    return terms


def _terms(factor: str, values: "pd.Series[Any]") -> Rows:
    """Each has its `column` of the design, except for the commonest level, which is the reference."""
    if values.dtype.kind == "f":
        column = _centred(values.to_numpy(float))
        yield {"factor": factor, "level": None, "n": len(values), "rows": slice(None), "column": column}
        return
    levels = values.fillna(_NOT_RECORDED)
    common = levels.value_counts().head(MAX_LEVELS).loc[lambda counts: counts >= _FEWEST]
    levels = levels.where(levels.isin(common.index), _OTHER)
    for place, (level, n) in enumerate(levels.value_counts().items()):
        reference = {"reason": "the reference" if n < len(levels) else "it does not vary"}
        rows = (levels == level).to_numpy(bool)
        yield {"factor": factor, "level": level, "n": n, "rows": rows} | (
            {"column": rows} if place else reference
        )


def _centred(values: Numbers) -> Numbers:
    """A constant becomes exactly 0."""
    return values - float(values.mean() if np.ptp(values) else values[0])


def _estimate(scores: Numbers, terms: list[Row]) -> dict[str, float]:
    """Puts each term's estimate in place of its column, and gives each factor's F test."""
    from scipy.linalg import orth
    from statsmodels.regression.linear_model import OLS

    columns = [np.ones(len(scores)), *(term.pop("column") for term in terms), _centred(scores)]
    # R of the QR decomposition: a few rows that fit as all the rows do.
    triangle = np.empty((0, len(columns)))
    for piece in pieces(len(scores), 2**12):
        rows = np.column_stack([column[piece] for column in columns])
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, rows]), "r"))
    scales = np.linalg.norm(triangle[:, :-1], axis=0)
    design, outcome = triangle[:, :-1] / np.where(scales, scales, 1), triangle[:, -1]

    def fit(without: str | None = None) -> tuple[Any, Numbers]:
        """On the directions that the data tell apart, or one of two factors that go together would be credited."""
        kept = design[:, [True, *(term["factor"] != without for term in terms)]]
        directions = orth(kept.T, _TOLERANCE)
        model = OLS(outcome, kept @ directions, hasconst=False)
        model.df_resid = len(scores) - directions.shape[1]
        return model.fit(), directions

    full, directions = fit()
    has_no_fit = full.df_resid < _FEWEST or full.ssr <= _TOLERANCE * (outcome @ outcome)
    for term, direction, scale in zip(terms, directions[1:], scales[1:], strict=True):
        if has_no_fit:
            term["reason"] = "too few patients" if full.df_resid < _FEWEST else "the scores have no scatter"
        elif direction @ direction < 1 - _TOLERANCE:
            term["reason"] = "it cannot be told from another factor" if scale else "it does not vary"
        else:
            test = full.t_test(direction / scale)
            term["estimate"], term["p"] = test.effect.item(), test.pvalue.item()
            term["lower"], term["upper"] = test.conf_int()[0]
    others = {} if has_no_fit else {name: fit(name)[0] for name in {term["factor"] for term in terms}}
    return {name: full.compare_f_test(fit)[1] for name, fit in others.items() if fit.df_resid > full.df_resid}


def digest(tables: Tables) -> Rows:
    rows = stored_rows(SCORE_FACTORS, tables)
    for row in rows:
        factor, level, n = row["factor"], row["level"], row["n"]
        is_private = row["names_people"] and level not in (None, _OTHER, _NOT_RECORDED)
        of_factor = [term for term in rows if term["factor"] == factor]
        figure = Figure(row["estimate"], row["lower"], row["upper"], n, reason=row["reason"])
        everyone = Figure(row["factor_p_holm"], n=sum(term["n"] for term in of_factor))
        if row["fewest_patients"] is not None:  # a level is set against the first
            fewest = [int(term["fewest_patients"]) for term in (row, *of_factor)]
            figure = replace(figure, fewest_patients=min(fewest[:2]))
            everyone = replace(everyone, fewest_patients=sum(fewest[1:]))
        level = (
            "per unit" if level is None else Level(factor, level, n, int(row["patients"] or n), is_private)
        )
        yield {"factor": factor, "level": level, "is_private": is_private, "figure": figure} | {
            "p": replace(figure, estimate=row["p"], lower=None, upper=None),
            "factor_p": everyone,
        }


def blocks(results: Results) -> Iterator[Block]:
    study, terms, measure = results.study, results.rows(SCORE_FACTORS), measure_in_words(results)
    if not any(term["figure"].exact.n for term in terms):
        return
    tested = (row for row in terms if row["factor_p"].estimate is not None)
    tests = {row["factor"]: row["factor_p"] for row in tested if results.is_shareable(row["factor_p"])}
    clear = [factor for factor, p in tests.items() if p.exact.estimate < _SIGNIFICANT]
    names = [inline(study, factor) for factor in clear or tests]
    adjusted = "That holds with the other factors kept equal." if len(tests) > 1 else ""
    if clear:
        text = sentences(adjusted, "It shows what goes together, and not what causes what.")
        yield Finding(f"{capitalised(measure)} differs by {listed(names)}.", text)
    elif tests:
        text = sentences(adjusted, "A small difference may be unseen.")
        yield Finding(f"{capitalised(measure)} does not clearly differ by {listed(names, 'or')}.", text)
    points = []
    for factor, group in groupby(terms, itemgetter("factor")):
        name = title(study, factor)
        points.append(Point(f"{name} (p: {p_value(tests[factor].estimate)})" if factor in tests else name))
        points += (_point(results, term, factor in clear) for term in group if term["level"])
    note = (
        "One linear regression on all factors. Each level is set against its factor's commonest; p is the "
        "factor's F test, Holm-adjusted."
    )
    if results.disclosure.rounds:
        note += " Rare levels are left out."
    if not results.disclosure.internal and any(row["is_private"] for row in terms):
        note += " The values of a column that the study has not cleared are numbered; the internal copy names them."
    heading, axis = f"What goes with {measure}", f"Difference in {measure}"
    yield Forest("score-factors", heading, axis, points, note, guide=0, guide_label="No difference")


def _point(results: Results, term: Row, is_clear: bool) -> Point:
    figure, level = term["figure"], results.level(term)
    if figure.estimate is None:
        return Point(level, figure.reason)
    text, is_strong = interval(figure, partial(signed, digits=3)), term["p"].exact.estimate < _SIGNIFICANT
    return Point(level, text, figure.estimate, figure.lower, figure.upper, is_clear and is_strong)
