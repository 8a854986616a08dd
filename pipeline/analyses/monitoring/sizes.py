"""How large a change in the model is, in patients."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pipeline.analyses.base import Results
from pipeline.analyses.calls import overall
from pipeline.analyses.monitoring.watched import Watched
from pipeline.analyses.samples import Row, Rows, Samples, has_classes
from pipeline.metrics.arrays import Flags
from pipeline.metrics.monitoring.periods import mean
from pipeline.metrics.shares import share_of
from pipeline.report.wording import decimal, estimate, measured, percent
from pipeline.study.model import NO_CALL
from pipeline.tables.monitoring import BRIER, DRIFT_SIZES, OF_THE_MODEL, SIDES
from pipeline.tables.results import ALL, Figure

_CONFIDENT, _BEST_GUESS = "wrong_confident_calls", "wrong_overall_calls"
_MISSED, _FALSE, _OBSERVED, _PREDICTED = "missed_outcomes", "false_positives", "observed", "predicted"


def size_rows(watched: Watched, alarms: Sequence[Row]) -> Rows:
    alarms = [row for row in alarms if row["kind"] in OF_THE_MODEL]
    if not (alarms and watched.classes):
        return
    times, shares = watched.patients.index, list(_shares(watched))
    for alarm in alarms:
        for side, (first, last) in zip(SIDES, alarm["sides"], strict=True):
            own, keys = np.asarray((times >= first) & (times <= last)), {"key": alarm["key"], "side": side}
            for metric, found, among in shares:
                rows = own & among
                fewest = min(watched.people(rows & found), watched.people(rows & ~found))
                figure = replace(share_of(found[rows]), fewest_patients=fewest, patients=watched.people(rows))
                yield figure.row(ALL, metric, **keys)
                if metric == _OBSERVED and rows.any():
                    risk = replace(mean(watched.probabilities[rows, 0]), fewest_patients=watched.people(rows))
                    yield risk.row(ALL, _PREDICTED, **keys)


def _shares(watched: Watched) -> Iterator[tuple[str, Flags, Flags]]:
    """Each metric, the patients whom it counts, and those among whom it counts them."""
    study, (known, truth) = watched.study, watched.known_classes
    if has_classes(study):
        if watched.classes == list(study.model.classes):
            confident = study.model.calls(watched.probabilities).confident
            true_class = np.where(truth.any(axis=1), truth.argmax(axis=1), NO_CALL)
            yield _CONFIDENT, confident != true_class, known & (confident != NO_CALL)
            yield _BEST_GUESS, overall(Samples(study, watched.patients)) != true_class, known
        return
    if study.alert_threshold is not None and "score" in watched.patients:
        is_positive = watched.numbers(["score"])[:, 0] >= study.alert_threshold
        yield _MISSED, ~is_positive, known & truth[:, 0]
        yield _FALSE, is_positive, known & ~truth[:, 0]
    if study.gives_risk:
        yield _OBSERVED, watched.truth[:, 0], watched.is_judged


def in_words(results: Results, alarm: Row) -> str:
    """In patients where they tell it, and else in the terms of what raised the alarm."""
    is_error = alarm["subject"] == BRIER
    counted = list(_counted(results, alarm)) if is_error or alarm["kind"] == "discrimination" else []
    if alarm["kind"] == "discrimination":
        before, after = (estimate(alarm[side], percent) for side in SIDES)
        counted.append(
            f"Of pairs in which only one patient has the {results.noun}, it put {before} in the right order before, "
            f"and {after} since."
        )
    elif not counted:
        before, after = (estimate(alarm[side], decimal if is_error else measured) for side in SIDES)
        name = "Its mean error (the Brier score)" if is_error else "The mean"
        counted.append(f"{name} went from {before} to {after}.")
    return " ".join(counted)


def _counted(results: Results, alarm: Row) -> Iterator[str]:
    rows = (row for row in results.rows(DRIFT_SIZES) if row["key"] == alarm["key"])
    figures = {(row["metric"], row["side"]): row["figure"] for row in rows}

    def went(metric: str) -> str:
        """Empty where a side has nobody to count, or too few to share."""
        sides = [figures.get((metric, side), Figure()) for side in SIDES]
        counts = (f"{results.count(each.count)} of {results.count(each.n)}" for each in sides)
        return "went from {} to {}".format(*counts) if all(each.n for each in sides) else ""

    if change := went(_CONFIDENT):
        yield f"Wrong confident diagnoses {change}."
    elif change := went(_BEST_GUESS):
        yield f"Wrong best guesses {change}."
    if (missed := went(_MISSED)) and (false := went(_FALSE)):
        yield f"At its threshold, missed outcomes {missed}. Among those with no outcome, the flagged {false}."
    if went(_OBSERVED) and alarm["subject"] == BRIER:
        (risk_before, risk_after), (before, after) = (
            [estimate(figures[metric, side], percent) for side in SIDES] for metric in (_PREDICTED, _OBSERVED)
        )
        yield (
            f"Before, it predicted the outcome for {risk_before} of patients, and {before} had it. Since then it "
            f"predicted it for {risk_after}, and {after} had it. Its mean error (the Brier score) went from "
            f"{estimate(alarm['before'])} to {estimate(alarm['after'])}."
        )
