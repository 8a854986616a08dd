"""The factors that go with a better or worse score."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np
import pandas as pd

from pipeline.analyses.base import Results, stored_rows
from pipeline.analyses.monitoring.alarms import inline, title
from pipeline.analyses.monitoring.trend import measure_in_words
from pipeline.analyses.monitoring.watched import Watched
from pipeline.analyses.samples import Rows
from pipeline.metrics.monitoring.regression import regression
from pipeline.report.blocks import Block, Finding, Forest, Point
from pipeline.report.disclosure import Level
from pipeline.report.wording import interval, listed, p_value, sentences, signed
from pipeline.study.in_words import capitalised
from pipeline.tables.collection import Tables
from pipeline.tables.monitoring import NOT_RECORDED, OTHER, SCORE_FACTORS
from pipeline.tables.results import Figure

_LEVEL = 0.05


def compute(watched: Watched) -> dict[str, pd.DataFrame]:
    _, scores = watched.trend
    rows = np.isfinite(scores)
    terms = regression(scores[rows], {name: column[rows] for name, column in watched.factors.items()})
    for term in terms:
        term["names_people"] = watched.study.names_people(term["factor"])
        term["patients"] = term.get("level") and watched.people_with(term["factor"], term["level"])
    return {SCORE_FACTORS.name: SCORE_FACTORS.frame(terms)}


def digest(tables: Tables) -> Rows:
    rows = stored_rows(SCORE_FACTORS, tables)
    for row in rows:
        factor, level, n = row["factor"], row["level"], row["n"]
        is_private = row["names_people"] and level not in (None, OTHER, NOT_RECORDED)
        figure = Figure(row["estimate"], row["lower"], row["upper"], n, reason=row["reason"])
        yield {
            "factor": factor,
            "level": "per unit"
            if level is None
            else Level(factor, level, n, int(row["patients"] or n), is_private),
            "is_private": is_private,
            "figure": figure,
            "p": replace(figure, estimate=row["p"], lower=None, upper=None),
            "factor_p": Figure(
                row["factor_p_holm"], n=sum(term["n"] for term in rows if term["factor"] == factor)
            ),
        }


def blocks(results: Results) -> Iterator[Block]:
    study, terms, measure = results.study, results.rows(SCORE_FACTORS), measure_in_words(results)
    if not any(term["figure"].exact.n for term in terms):
        return
    tests = {row["factor"]: row["factor_p"] for row in terms if row["factor_p"].estimate is not None}
    clear = [factor for factor, p in tests.items() if p.exact.estimate < _LEVEL]
    if tests:
        names = [inline(study, factor) for factor in clear or tests]
        verdict = (
            f"differs by {listed(names)}" if clear else f"does not clearly differ by {listed(names, 'or')}"
        )
        text = sentences(
            "That holds with the other factors kept equal." if len(tests) > 1 else "",
            "It shows what goes together, and not what causes what."
            if clear
            else "A small difference may be unseen.",
        )
        yield Finding(f"{capitalised(measure)} {verdict}.", text)
    points = []
    for factor, group in groupby(terms, itemgetter("factor")):
        name = title(study, factor)
        points.append(Point(f"{name} (p: {p_value(tests[factor].estimate)})" if factor in tests else name))
        for term in (term for term in group if term["level"]):
            figure, is_strong = term["figure"], factor in clear and (term["p"].exact.estimate or 0) < _LEVEL
            text = figure.reason if figure.estimate is None else interval(figure, partial(signed, digits=3))
            is_strong &= figure.estimate is not None
            points.append(
                Point(results.level(term), text, figure.estimate, figure.lower, figure.upper, is_strong)
            )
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
