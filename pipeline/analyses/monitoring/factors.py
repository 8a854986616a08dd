"""The factors that go with a better or worse score."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter

from pipeline.analyses.base import Results
from pipeline.analyses.monitoring.alarms import inline, title
from pipeline.analyses.samples import Row
from pipeline.report.blocks import Block, Finding, Forest, Point
from pipeline.report.wording import interval, listed, p_value, signed
from pipeline.study.in_words import capitalised
from pipeline.tables.monitoring import SCORE_FACTORS

_LEVEL = 0.05


def blocks(results: Results, measure: str) -> Iterator[Block]:
    """`measure` is the score as it stands in a sentence."""
    study, terms = results.study, results.rows(SCORE_FACTORS)
    tests = {row["factor"]: row["factor_p"] for row in terms if row["factor_p"].estimate is not None}
    found = [factor for factor, p in tests.items() if p.exact.estimate < _LEVEL]
    if tests:
        names = [inline(study, each) for each in found or tests]
        verdict = (
            f"differs by {listed(names)}" if found else f"does not clearly differ by {listed(names, 'or')}"
        )
        text = "That holds with the other factors kept equal. " * (len(tests) > 1)
        text += (
            "It shows what goes together, and not what causes what."
            if found
            else "A small difference may be unseen."
        )
        yield Finding(f"{capitalised(measure)} {verdict}.", text)
    points = []
    for factor, group in groupby(terms, itemgetter("factor")):
        name = title(study, factor)
        points.append(Point(f"{name} (p: {p_value(tests[factor].estimate)})" if factor in tests else name))
        points += [_point(results.level(row), row, factor in found) for row in group if row["level"]]
    note = (
        "One linear regression on all factors. Each level is set against its factor's commonest; p is the "
        "factor's F test, Holm-adjusted."
    )
    note += " Rare levels are left out." * results.disclosure.rounds
    if not results.disclosure.internal and any(row["is_private"] for row in terms):
        note += " The values of a column that the study has not cleared are numbered; the internal copy names them."
    if points:
        yield Forest(
            "score-factors",
            f"What goes with {measure}",
            f"Difference in {measure}",
            points,
            note,
            guide=0,
            guide_label="No difference",
        )


def _point(level: str, term: Row, matters: bool) -> Point:
    figure = term["figure"]
    if figure.estimate is None:
        return Point(level, figure.reason)
    is_strong = matters and (term["p"].exact.estimate or 0) < _LEVEL
    return Point(
        level,
        interval(figure, partial(signed, digits=3)),
        figure.estimate,
        figure.lower,
        figure.upper,
        is_strong,
    )
