"""The tables of drift: each alarm and note with its size, and what the report reads of them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analyses.base import stored_rows
from pipeline.analyses.calls import overall
from pipeline.analyses.monitoring.alarms import already_seen, key_of
from pipeline.analyses.monitoring.streams import Signal, Stream, of_coding, of_inputs, of_results, signals
from pipeline.analyses.monitoring.watched import Watched
from pipeline.analyses.samples import Row, Rows, Samples
from pipeline.metrics.arrays import Flags, Indices, Numbers
from pipeline.metrics.monitoring.changes import class_numbers, fall, in_minority, pooled_auroc
from pipeline.metrics.monitoring.cusum import excess
from pipeline.metrics.monitoring.periods import mean
from pipeline.metrics.shares import share, share_of
from pipeline.report.disclosure import Level
from pipeline.report.wording import measured
from pipeline.study.base import Study
from pipeline.study.model import NO_CALL
from pipeline.tables import monitoring as declared
from pipeline.tables.collection import Tables
from pipeline.tables.monitoring import AUROC, MISSING, OF_THE_MODEL, RATIO, SIDES
from pipeline.tables.results import ALL, Figure, Z
from pipeline.tables.schema import Table


def compute(watched: Watched, tables: Tables) -> dict[str, pd.DataFrame]:
    followed = [*of_results(watched), *of_inputs(watched), *of_coding(watched, tables)]
    changes = signals(watched, followed)
    moved = [signal.change.began for signal in changes if signal.stream.kind == "calibration"]
    expected = watched.expected(min(moved))[0] if moved else watched.scores
    alarms, notes, sizes = list[Row](), list[Row](), list[Row]()
    for signal, sides in sorted(_with_sides(changes), key=lambda pair: pair[0].change.raised):
        row = _described(watched, signal) | _size(watched, signal, sides, expected)
        (notes if signal.is_note else alarms).append(row)
        if signal.stream.kind in OF_THE_MODEL and watched.classes and not signal.is_note:
            sizes += _errors(watched, row, [signal.stream.rows[side] for side in sides], expected)
    began = {row["key"]: row["changed_on"] for row in alarms}
    closed = already_seen(watched.study.monitoring.acknowledged, began)
    for row in (*alarms, *notes):
        row["is_acknowledged"] = row["key"] in closed
    rows = {
        declared.DRIFT: alarms,
        declared.DRIFT_NOTES: notes,
        declared.DRIFT_SIZES: sizes,
        declared.DRIFT_STREAMS: _states(watched, followed, alarms),
        declared.INPUTS_BY_PERIOD: list(_medians(watched, followed)),
    }
    return {table.name: table.frame(of_table) for table, of_table in rows.items()}


def _states(watched: Watched, followed: Sequence[Stream], alarms: Sequence[Row]) -> list[Row]:
    """Of a stream that started anew when the model went live, the patients since then."""
    raised = Counter((row["kind"], row["subject"]) for row in alarms)
    return [
        {"kind": kind, "subject": subject, "patients": len(stream.rows), "alarms": raised[kind, subject]}
        | {"reason": None if raised[kind, subject] else stream.blind_spot(watched)}
        for (kind, subject), stream in {(stream.kind, stream.subject): stream for stream in followed}.items()
    ]


def _with_sides(changes: Sequence[Signal]) -> Iterator[tuple[Signal, Sequence[slice]]]:
    """The parts of its stream before and after each, as far as the next change."""
    for stream, group in groupby(changes, lambda signal: signal.stream):
        of_stream = list(group)
        edges = np.searchsorted(stream.rows, [0, *(signal.change.began for signal in of_stream), np.inf])
        yield from zip(of_stream, pairwise(slice(*ends) for ends in pairwise(edges.tolist())), strict=True)


def _described(watched: Watched, signal: Signal) -> Row:
    (stream, change, _, factor), times = signal, watched.patients.index
    row = {
        "key": key_of(stream.kind, stream.subject, times[change.raised]),
        "kind": stream.kind,
        "subject": stream.subject,
        "change": change.direction,
        "level": change.level,
        "changed_on": times[change.began].date(),
        "raised_on": times[change.raised].date(),
        "names_people": bool(factor and watched.study.names_people(factor.stream.subject)),
    }
    # A stream counts stays, but a value is named in shared outputs only if enough people have it.
    if stream.kind == "input" and change.level:
        row["level_patients"] = watched.people_with(stream.subject, change.level)
    if factor:
        name, level = factor.stream.subject, factor.change.level
        having = factor.stream.rows[factor.stream.values == level] if level else factor.stream.rows
        row |= {"factor": name, "factor_level": level, "factor_patients": watched.count_people(having)}
        row["factor_changed_on"] = times[min(factor.change.began, change.began)].date()
    return row


def _size(watched: Watched, signal: Signal, sides: Sequence[slice], expected: Numbers) -> Row:
    stream, change = signal.stream, signal.change
    rows, values = [stream.rows[side] for side in sides], [stream.values[side] for side in sides]
    row: Row = {f"n_{side}": len(part) for side, part in zip(SIDES, rows, strict=True)}
    sizes: Sequence[float | None]
    # An alarm stands, but a change that the patients since then do not bear out is neither better nor worse.
    if stream.kind == "calibration":
        risks = [expected[part, watched.classes.index(stream.subject)] for part in rows]
        sizes = [
            cases.sum() / risk.sum() if risk.any() else None
            for cases, risk in zip(values, risks, strict=True)
        ]
        measure, is_clear = RATIO, abs(excess([cases.sum() for cases in values], risks)) > Z
        before, after = (min(ratio, 1 / ratio) if ratio else 0 for ratio in sizes)
        row["is_worse"] = after < before if is_clear else None
    elif stream.kind == "discrimination":
        measure, sizes = AUROC, [pooled_auroc(watched.truth[part], watched.scores[part]) for part in rows]
        row["is_worse"] = (not signal.is_note and fall(watched.truth, watched.scores, *rows) > Z) or None
    elif change.level is not None:
        state = "no value" if change.level == MISSING else "a value"
        measure = f"share with {state}" if stream.kind == "missingness" else "share of patients"
        sizes = [np.mean(part == change.level) for part in values]
    else:
        measure, sizes = _of_numbers(stream, change.direction, values)
        is_good = watched.study.monitoring.higher_is_better
        if stream.kind == "score" and is_good is not None and change.direction in ("higher", "lower"):
            row["is_worse"] = (change.direction == "higher") != is_good
    if stream.values.ndim == 2:
        for side, part, truth in zip(SIDES, rows, values, strict=True):
            row[f"minority_{side}"] = watched.in_people(Figure(), part, in_minority(truth)).fewest
    return row | {"measure": measure, **dict(zip(SIDES, sizes, strict=True))}


def _of_numbers(stream: Stream, direction: str, sides: Sequence[Numbers]) -> tuple[str, list[float]]:
    """The usual measure of a change, unless it reads the same on both sides, as the median of a count can."""
    usual: Callable[[Numbers], Any]
    if direction in ("wider", "narrower"):
        measure, usual = "interquartile range", lambda values: np.ptp(np.quantile(values, [0.25, 0.75]))
    else:
        measure, usual = ("mean", np.mean) if stream.kind == "score" else ("median", np.median)
    before, after = (float(usual(values)) for values in sides)
    if measured(before) != measured(after):
        return measure, [before, after]
    median = np.median(sides[0])
    shares = {
        f"share {word} the earlier median": [float(compare(values, median).mean()) for values in sides]
        for word, compare in (("above", np.greater), ("below", np.less))
    }
    return max(shares.items(), key=lambda item: np.ptp(item[1]))


def _errors(watched: Watched, alarm: Row, sides: Sequence[Indices], expected: Numbers) -> Rows:
    """The rows of `drift_sizes`: how large a change in the model is, in patients."""
    for side, rows in zip(SIDES, sides, strict=True):
        keys = {"key": alarm["key"], "side": side}
        for metric, counted, among in _mistakes(watched):
            part = rows[(among & (watched.followed == 1))[rows]]
            yield watched.in_people(share_of(counted[part]), part, counted[part]).row(ALL, metric, **keys)
        if alarm["kind"] == "calibration":
            column = watched.classes.index(alarm["subject"])
            cases = watched.truth[rows, column]
            yield watched.in_people(share_of(cases), rows, cases).row(ALL, "observed", **keys)
            risk = replace(mean(expected[rows, column]), fewest_patients=watched.count_people(rows))
            yield risk.row(ALL, "predicted", **keys)


def _mistakes(watched: Watched) -> Iterator[tuple[str, Flags, Flags]]:
    """Each metric, the patients whom it counts, and those among whom it counts them."""
    study, truth = watched.study, watched.truth
    if watched.task.makes_calls:
        confident, true_class = study.model.calls(watched.scores).confident, class_numbers(truth)
        yield "wrong_confident_calls", confident != true_class, confident != NO_CALL
        yield "wrong_overall_calls", overall(Samples(study, watched.patients)) != true_class, watched.is_due
    elif study.alert_threshold is not None:
        is_positive = watched.numbers("score") >= study.alert_threshold
        yield "missed_outcomes", ~is_positive, truth[:, 0]
        yield "false_positives", is_positive, ~truth[:, 0]


def _medians(watched: Watched, followed: Sequence[Stream]) -> Rows:
    for stream in followed:
        if stream.kind == "input" and stream.values.dtype.kind == "f":
            for period, middle, part in watched.periods(stream.rows):
                values = stream.values[part]
                keys = {"input": stream.subject, "period": period, "middle": middle}
                yield keys | {"n": len(values), "median": np.median(values)}


def signal_digest(study: Study, table: Table, tables: Tables) -> Rows:
    for row in stored_rows(table, tables):
        for side in SIDES:
            value, n, minority = row[side], row.pop(f"n_{side}"), row.pop(f"minority_{side}")
            figure = Figure(value, n=n, count=None if minority is None else int(minority))
            row[side] = share(round(value * n), n) if row["measure"].startswith("share") else figure
        people, having = row.pop("level_patients"), int(row.pop("factor_patients") or 0)
        if row["level"] is not None and row["kind"] != "missingness":
            is_private = row["kind"] == "input" and study.names_people(row["subject"])
            size = row["after"].count or 0
            row["level"] = Level(row["subject"], row["level"], size, int(people or size), is_private)
        if row["factor_level"]:
            row["factor_level"] = Level(
                row["factor"], row["factor_level"], having, having, row["names_people"]
            )
        yield row | {"metric": "auroc" if row["measure"] == AUROC else ""}  # the boundary rounds by it


def median_digest(tables: Tables) -> Rows:
    for row in stored_rows(declared.INPUTS_BY_PERIOD, tables):
        yield {"input": row["input"], "middle": row["middle"], "figure": Figure(row["median"], n=row["n"])}
