"""Is the model doing worse than it did? Follows its results and its inputs over time."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, time
from functools import partial

import pandas as pd

from pipeline.analyses.base import Analysis, Results, stored_rows
from pipeline.analyses.monitoring import alarms, drift, factors, streams, trend, updating
from pipeline.analyses.monitoring.watched import Watched, needs
from pipeline.analyses.samples import Samples
from pipeline.report.blocks import Block, Section
from pipeline.report.page import markdown
from pipeline.report.phrases import notices
from pipeline.study.base import Study
from pipeline.tables import monitoring as tables
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult, Check, warning

__all__ = ["analyses", "needs", "since_last_change"]
_CLOSING = "To close the alarms"
_OF_DEMOS = (
    "Only the leukaemia demo plants a change. An alarm in any other demo is a false alarm, as comes now and then by "
    "chance."
)


def analyses(study: Study) -> Iterator[Analysis]:
    if not (study.monitoring.enabled and study.is_monitored):
        return
    watching = partial(Analysis, needs=needs(study), judges=False)
    yield watching(
        "drift",
        "Alarms on observed against expected, on discrimination, and on the inputs with their codes and units",
        tables.OF_DRIFT,
        _drift,
        sections=_section,
        answer=lambda results: [alarms.answer(results), *trend.last_year(results)],
        verdicts=_alarm_states,
        digests={
            tables.DRIFT.name: partial(drift.signal_digest, study, tables.DRIFT),
            tables.DRIFT_NOTES.name: partial(drift.signal_digest, study, tables.DRIFT_NOTES),
            tables.DRIFT_STREAMS.name: partial(stored_rows, tables.DRIFT_STREAMS),
            tables.INPUTS_BY_PERIOD.name: drift.median_digest,
        },
        needs=(*needs(study), "events") if study.cohort.traced else needs(study),
        checks=warning(
            no_open_drift_alarm="Nothing has drifted, or every alarm is acknowledged. A failure stops nothing"
        ),
    )
    yield watching(
        "score_trend",
        "The figures of each period and of the last 12 months, the score's moving average, and what goes with it",
        tables.OVER_TIME,
        _over_time,
        digests={
            tables.SCORE_TREND.name: partial(trend.average_digest, study),
            tables.METRICS_BY_PERIOD.name: partial(
                trend.covered, study, tables.METRICS_BY_PERIOD, "mean_score"
            ),
            tables.PERIOD_TESTS.name: trend.p_digest,
            tables.SCORE_FACTORS.name: factors.digest,
        },
    )
    if study.monitoring.update_years and study.gives_risk:
        table = tables.UPDATING
        digests = {table.name: partial(trend.covered, study, table, "brier")}
        yield watching(table.name, table.description, (table,), _backtest, digests=digests)


def since_last_change(samples: Samples) -> Samples:
    """The samples since an alarm, acknowledged or not, says that the model's results last changed; or else all.

    The analysis that asks must have been given the tables that `needs` names.
    """
    if not samples.study.monitoring.enabled or "at" not in samples.frame:
        return samples
    watched, times = Watched.of(samples), samples.frame["at"]
    signals = streams.signals(watched, list(streams.of_results(watched)))
    began = watched.patients["at"].iloc[[signal.change.began for signal in signals if not signal.is_note]]
    began = began[began <= times.max()]  # the samples may be only the earlier rows of a table
    if began.empty:
        return samples
    return samples.where(
        times >= datetime.combine(began.index.max(), time(), samples.study.mapping.time_zone)
    )


def _section(results: Results) -> Iterator[Section]:
    blocks = [*alarms.findings(results), *trend.by_period(results), *alarms.evidence(results)]
    blocks += [*trend.moving_average(results), *factors.blocks(results), *updating.blocks(results)]
    yield Section("Has anything changed over time?", blocks)


def _alarm_states(results: Results) -> Iterator[tuple[str, str]]:
    for row in results.rows(tables.DRIFT):
        yield f"alarm {row['key']}", "acknowledged" if row["is_acknowledged"] else "open"


def _drift(samples: Samples) -> AssetResult:
    study, computed = samples.study, drift.compute(Watched.of(samples), samples.tables)
    shared, notes = _noted(samples, computed, "Drift", alarms.findings, alarms.evidence)
    waiting, state = alarms.open_alarms(shared), alarms.of_the_model(shared, size_alone=True)
    lines = [f"{state.headline} {state.text}"]
    if waiting:
        keys = json.dumps([*study.monitoring.acknowledged, *waiting], ensure_ascii=False)
        notes[_CLOSING] = f"In the site file:\n\n    [monitoring]\n    acknowledged = {keys}"
        named = f'the {len(waiting)} keys in the report, or in the note "{_CLOSING}" of the asset `drift`'
        named = ", ".join(waiting) if len(waiting) <= alarms.MOST_NAMED else named
        closing = f"Once dealt with, add to `acknowledged` under [monitoring]: {named}."
        lines += [alarms.message(waiting), _OF_DEMOS if samples.origin.is_synthetic else closing]
    checks = {"no_open_drift_alarm": Check(not waiting, "\n".join(lines))}
    return AssetResult(computed, checks=checks, facts={"drift": waiting}, notes=notes)


def _over_time(samples: Samples) -> AssetResult:
    watched = Watched.of(samples)
    computed = trend.compute(watched) | factors.compute(watched)
    parts = (trend.last_year, trend.by_period, trend.moving_average, factors.blocks)
    return AssetResult(computed, notes=_noted(samples, computed, "Over time", *parts)[1])


def _backtest(samples: Samples) -> AssetResult:
    computed = updating.compute(Watched.of(samples))
    return AssetResult(computed, notes=_noted(samples, computed, "Backtest", updating.blocks)[1])


def _noted(
    samples: Samples,
    computed: Mapping[str, pd.DataFrame],
    title: str,
    *parts: Callable[[Results], Iterable[Block]],
) -> tuple[Results, dict[str, str]]:
    """The tables as they may be shared, and these parts of the report as a note for Dagster."""
    shared = Results.exact(samples.study, Tables(computed), list(analyses(samples.study))).shared()
    blocks = [block for part in parts for block in part(shared)]
    return shared, {title: markdown(blocks, notices(samples.study, samples.origin.is_synthetic))}
