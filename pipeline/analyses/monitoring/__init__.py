"""Is the model doing worse than it did? Follows its results and its inputs over time."""

import json
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time
from functools import partial

import pandas as pd

from pipeline.analyses.base import Analysis, Results, stored_rows
from pipeline.analyses.monitoring import drift, factors, findings, streams, trend, updating
from pipeline.analyses.monitoring.alarms import MOST_NAMED, message, open_alarms
from pipeline.analyses.monitoring.watched import Watched, needs
from pipeline.analyses.samples import Samples, has_risks
from pipeline.report.blocks import Block, Section
from pipeline.report.page import markdown
from pipeline.report.provenance import notices
from pipeline.study.base import Study
from pipeline.tables import monitoring as tables
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult, Check, warning

__all__ = ["analyses", "last_change", "needs", "since_last_change"]
_CLOSING = "To close the alarms"


def analyses(study: Study) -> Iterator[Analysis]:
    if not (study.monitoring.enabled and study.is_scored):
        return
    yield Analysis(
        "drift",
        "Alarms on observed against expected, on discrimination, and on the inputs with their codes and units",
        tables.OF_DRIFT,
        _drift,
        sections=lambda results: [results.once(_section)],
        answer=lambda results: [findings.answer(results), *trend.last_year(results)],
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
    yield Analysis(
        "score_trend",
        "The figures of each period and of the last 12 months, the score's moving average, and what goes with it",
        tables.OVER_TIME,
        _over_time,
        digests={
            tables.SCORE_TREND.name: partial(trend.average_digest, study),
            tables.PERIOD_TESTS.name: trend.p_digest,
            tables.SCORE_FACTORS.name: factors.digest,
        },
        needs=needs(study),
    )
    if study.monitoring.update_years and has_risks(study):
        table = tables.UPDATING
        yield Analysis(table.name, table.description, (table,), _backtest, needs=needs(study))


def last_change(samples: Samples) -> date | None:
    """When the model's results last changed, if an alarm says that they did, acknowledged or not.

    The analysis that asks must have been given the tables that `needs` names.
    """
    if not samples.study.monitoring.enabled or "at" not in samples.frame:
        return None
    watched = Watched.of(samples)
    signals = streams.signals(watched, list(streams.of_results(watched)))
    began = watched.patients["at"].iloc[[signal.change.began for signal in signals if not signal.is_note]]
    began = began[began <= samples.frame["at"].max()]  # the samples may be only the earlier rows of a table
    return max((moment.date() for moment in began.index), default=None)


def since_last_change(samples: Samples) -> Samples:
    """All of them, where there was none."""
    if (day := last_change(samples)) is None:
        return samples
    return samples.where(
        samples.frame["at"] >= datetime.combine(day, time(), samples.study.mapping.time_zone)
    )


def _section(results: Results) -> Section:
    blocks = [*findings.findings(results), *trend.by_period(results), *findings.evidence(results)]
    blocks += [*trend.moving_average(results), *factors.blocks(results), *updating.blocks(results)]
    return Section("Has anything changed over time?", blocks)


def _alarm_states(results: Results) -> Iterator[tuple[str, str]]:
    for row in results.rows(tables.DRIFT):
        yield f"alarm {row['key']}", "acknowledged" if row["is_acknowledged"] else "open"


def _drift(samples: Samples) -> AssetResult:
    study, computed = samples.study, drift.compute(Watched.of(samples), samples.tables)
    shared = _shared(study, computed)
    alarms = open_alarms(shared)
    notes = {"Drift": _note(samples, [*findings.findings(shared), *findings.evidence(shared)])}
    if alarms:
        keys = json.dumps([*study.monitoring.acknowledged, *alarms], ensure_ascii=False)
        notes[_CLOSING] = f"In the site file:\n\n    [monitoring]\n    acknowledged = {keys}"
    checks = {"no_open_drift_alarm": Check(not alarms, _check(shared, alarms))}
    return AssetResult(computed, checks=checks, facts={"drift": alarms}, notes=notes)


def _check(results: Results, alarms: Mapping[str, str]) -> str:
    if not alarms:
        quiet = findings.answer(results)
        return f"{quiet.headline} {quiet.text}"
    if results.study.model.stand_in:
        closing = "The demo plants this change."
    elif len(alarms) <= MOST_NAMED:
        closing = f"Once dealt with, add to `acknowledged` under [monitoring]: {', '.join(alarms)}."
    else:
        closing = (
            f"Once dealt with, add the {len(alarms)} keys to `acknowledged` under [monitoring]. They are in the "
            f'report, and in the note "{_CLOSING}" of the asset `drift`.'
        )
    state = findings.of_the_model(results, size_alone=True)
    return "\n".join([f"{state.headline} {state.text}", message(alarms), closing])


def _over_time(samples: Samples) -> AssetResult:
    watched = Watched.of(samples)
    computed = trend.compute(watched) | factors.compute(watched)
    shared = _shared(samples.study, computed)
    parts = (trend.last_year, trend.by_period, trend.moving_average, factors.blocks)
    blocks = [block for part in parts for block in part(shared)]
    return AssetResult(computed, notes={"Over time": _note(samples, blocks)})


def _backtest(samples: Samples) -> AssetResult:
    computed = updating.compute(Watched.of(samples))
    blocks = updating.blocks(_shared(samples.study, computed))
    return AssetResult(computed, notes={"Backtest": _note(samples, blocks)})


def _shared(study: Study, computed: Mapping[str, pd.DataFrame]) -> Results:
    return Results.exact(study, Tables(computed), list(analyses(study))).shared()


def _note(samples: Samples, blocks: list[Block]) -> str:
    return markdown(blocks, notices(samples.study, samples.origin.is_synthetic))
