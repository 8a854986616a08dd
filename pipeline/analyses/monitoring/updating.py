"""A backtest: had the model been updated every few years, on earlier patients only, would it have done better?"""

from collections.abc import Iterator, Sequence
from datetime import date
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from pipeline.analyses.base import Results
from pipeline.analyses.calibration import MISSED, UNSETTLED
from pipeline.analyses.monitoring.trend import dots, judged, precise
from pipeline.analyses.monitoring.watched import Watched
from pipeline.analyses.samples import Row, Rows, is_live
from pipeline.analyses.verdict import stands_out
from pipeline.metrics.arrays import Flags, Numbers
from pipeline.metrics.calibration import logistic_fit, logit
from pipeline.metrics.fits import logistic
from pipeline.metrics.monitoring.periods import brier_scores, mean, months, span
from pipeline.metrics.ranking import delong
from pipeline.report.blocks import DATE, Block, Finding, Lines, ReportTable
from pipeline.report.wording import NONE, estimate, interval, signed
from pipeline.scoring.model import as_numbers
from pipeline.tables.monitoring import BRIER, UPDATING
from pipeline.tables.results import ALL, Figure

_FEWEST_PATIENTS, _FEWEST_CASES = 30, 5
"""For a fit. Nor does a period with fewer patients, which has only just begun, decide the verdict."""
_UNCHANGED, _NO_FIT = "unchanged", "the earlier patients allow no fit"


def compute(watched: Watched) -> dict[str, pd.DataFrame]:
    return {UPDATING.name: UPDATING.frame(_backtest(watched))}


def _backtest(watched: Watched) -> Rows:
    """Updates fall on 1 January, and `recent` patients are those since the last one.

    Acting on a model changes its results, so nothing is learnt or judged from the day on which it went live.
    """
    years, year = watched.study.monitoring.update_years, months(watched.patients.index) // 12
    is_judged = watched.has_error & ~is_live(watched.study, watched.patients)
    start = year[is_judged].min(initial=date.max.year)
    term = (year - start) // years
    for number in np.unique(term[is_judged]):
        later = is_judged & (term == number)
        period, middle = span(12 * (start + number * years), 12 * year[later].max(), 12)
        predictions: dict[str, Numbers | str] = {_UNCHANGED: watched.scores[later]}
        windows = {"all": is_judged & (term < number), "recent": is_judged & (term == number - 1)}
        for (window, earlier), update in product(windows.items(), (recalibrated, refitted)) if number else ():
            predictions[f"{update.__name__} on {window}"] = (
                update(watched, earlier, later)
                if earlier.sum() >= _FEWEST_PATIENTS
                else f"fewer than {_FEWEST_PATIENTS} patients to learn from"
            )
        for strategy, updated in predictions.items():
            yield from _figures(watched, later, updated, strategy=strategy, period=period, middle=middle)


def recalibrated(watched: Watched, earlier: Flags, later: Flags) -> Numbers | str:
    """The `later` patients' probabilities, or why there are none. A class with too few cases keeps its own."""
    updated, is_changed = watched.scores[later], False
    for column, truth in enumerate(watched.truth[earlier].T):
        is_enough = min(truth.sum(), (~truth).sum()) >= _FEWEST_CASES
        if is_enough and (fit := logistic_fit(truth, logit(watched.scores[earlier, column]))):
            updated[:, column], is_changed = fit.risks(logit(updated[:, column])), True
    if not is_changed:
        return _NO_FIT
    is_exhaustive = np.allclose(watched.scores[watched.has_error].sum(axis=1), 1, atol=0.02)
    return updated / updated.sum(axis=1, keepdims=True) if is_exhaustive else updated


def refitted(watched: Watched, earlier: Flags, later: Flags) -> Numbers | str:
    """A new logistic model on the same inputs. A class that it never saw gets no probability."""
    study, truth = watched.study, watched.truth[earlier]
    if not (study.model_inputs and set(study.model_inputs) <= set(watched.patients)):
        return "the model's inputs are not known"
    labels = np.where(truth.any(axis=1), truth.argmax(axis=1), len(watched.classes))
    if np.sum(np.bincount(labels) >= _FEWEST_CASES) < 2:
        return _NO_FIT
    inputs = as_numbers(watched.patients, study.model_inputs, study.texts)
    updated = np.zeros((later.sum(), len(watched.classes) + 1))
    updated[:, np.unique(labels)] = logistic(inputs[earlier], labels, 0)(inputs[later])
    return updated[:, :-1]


def _figures(watched: Watched, later: Flags, updated: Numbers | str, **keys: object) -> Rows:
    truth = watched.truth[later]
    if isinstance(updated, str):
        yield from (
            Figure(n=len(truth), reason=updated).row(ALL, name, **keys) for name in ("brier", "brier_change")
        )
        return
    errors, rows = brier_scores(truth, updated), np.flatnonzero(later)
    changes = errors - brier_scores(truth, watched.scores[later])
    for metric, values in (("brier", errors), ("brier_change", changes)):
        yield watched.as_error(mean(values), rows).row(ALL, metric, **keys)
    for name, cases, risks in zip(watched.classes, truth.T, updated.T, strict=True):
        yield delong(cases, risks)["auroc_delong"].row(name, "auroc_delong", **keys)


def blocks(results: Results) -> Iterator[Block]:
    if not (scores := [row for row in results.rows(UPDATING) if row["metric"] == "brier"]):
        return
    fitted = (row for row in scores if row["figure"].exact.estimate is not None)
    shown = [
        row for row in fitted if results.is_shareable(row["figure"]) and not row["figure"].exact.gives_away
    ]
    if not (updated := [row for row in shown if row["strategy"] != _UNCHANGED]):
        reasons = [row["figure"].exact.reason for row in scores if row["figure"].exact.estimate is None]
        why = reasons[-1] if reasons else "too few cases or controls follow the first update"
        yield f"Whether updating the model would have helped cannot be told yet: {why}."
        return
    latest = ([row for row in updated if row["figure"].exact.n >= _FEWEST_PATIENTS] or updated)[-1]
    yield _finding(results, shown, latest["period"])
    titles = {row["strategy"]: _title(row["strategy"]) for row in scores}
    series = [
        dots(title, [row for row in shown if row["strategy"] == strategy], with_intervals=False)
        for strategy, title in titles.items()
    ]
    yield Lines("updating-chart", "The model's error, had it been updated", DATE, BRIER, series, wide=True)
    cells = {(row["period"], row["strategy"]): estimate(row["figure"], precise) for row in scores}
    rows = [
        [period, *(cells.get((period, strategy), NONE) for strategy in titles)]
        for period in dict.fromkeys(row["period"] for row in scores)
    ]
    note = (
        "Each period is predicted by a model that saw earlier patients only: all of them, or the recent ones of "
        "the period before. Recalibrating gives each class a new intercept and slope. Refitting is a new logistic "
        f"model on the same inputs. {NONE} No update was possible."
    )
    heading, header = "Brier score with and without updates", ["Period", *titles.values()]
    yield ReportTable("updating", heading, header, rows, note, folded=True, denominator=judged(results))


def _title(strategy: str) -> str:
    words = strategy.replace("all", "all earlier").capitalize()
    return words if strategy == _UNCHANGED else f"{words} patients"


def _finding(results: Results, scores: Sequence[Row], period: str) -> Finding:
    """The best strategy's gain must survive a correction for having been picked."""
    changes = {
        row["strategy"]: row["figure"]
        for row in results.rows(UPDATING)
        if (row["period"], row["metric"]) == (period, "brier_change")
        and row["strategy"] != _UNCHANGED
        and row["figure"].estimate is not None
    }
    chosen, best = min(changes.items(), key=lambda item: item[1].exact.estimate)
    unchanged = {row["period"]: row["figure"] for row in scores if row["strategy"] == _UNCHANGED}
    (start, first), now = next(iter(unchanged.items())), unchanged[period]
    text = (
        f"The model's error (the Brier score) was {precise(first.estimate)} in {start} and {precise(now.estimate)} "
        f"in {period}. With the best update, {_title(chosen).lower()}, it would have been "
        f"{precise(now.estimate + best.estimate)}: a change of {interval(best, partial(signed, digits=3))}."
    )
    if not stands_out(best, -1, len(changes)):
        return Finding("Updating would not clearly have helped.", text)
    is_withheld = any(
        results.verdicts.get(f"recalibration of {name}") == "withheld" for name in results.outcomes
    )
    if is_withheld or not all(map(results.risk_is_firm, results.outcomes)):
        why = MISSED if is_withheld else UNSETTLED
        return Finding("Updating would have fitted these records better.", f"{text} {why}", "unsure")
    first, now = first.exact, now.exact
    if first.upper is None or now.estimate <= first.upper:
        return Finding("Updating would have helped.", text, "good")
    if now.estimate + best.exact.estimate <= first.upper:
        return Finding("Updating would have restored performance.", text, "good")
    return Finding("Updating would have restored part of the loss.", text, "unsure")
