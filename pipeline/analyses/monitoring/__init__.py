"""Follows a model and its inputs over time."""

import json
from collections.abc import Iterator, Mapping, Sequence

from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.monitoring import drift, state, trend, updating
from pipeline.analyses.monitoring.alarms import MOST_NAMED, message, open_alarms
from pipeline.analyses.monitoring.compute import drift_tables, trend_tables, updating_tables
from pipeline.analyses.monitoring.digests import digests
from pipeline.analyses.monitoring.watched import watched
from pipeline.analyses.samples import Samples, has_classes, has_risks
from pipeline.report.blocks import Block, Section
from pipeline.report.page import markdown
from pipeline.report.provenance import notices
from pipeline.study.base import Study
from pipeline.tables import monitoring as tables
from pipeline.tables.collection import Place, Tables
from pipeline.tables.computed import AssetResult, Check, warning

_CLOSING = "To close the alarms"


def analyses(study: Study) -> Iterator[Analysis]:
    if not (study.monitoring.enabled and study.is_scored):
        return
    excluded = ("inputs", "decisions") if has_classes(study) else ()
    yield Analysis(
        "drift",
        "Alarms on the score, the discrimination, the inputs, their missingness, and their codes and units",
        (tables.DRIFT, tables.DRIFT_SIZES, tables.DRIFT_STREAMS, tables.INPUTS_BY_PERIOD),
        _drift,
        sections=lambda results: [results.once(_section)],
        answer=lambda results: [state.finding(results)],
        verdicts=_alarm_states,
        digests=digests(study),
        needs=(*excluded, "events") if study.cohort.traced else excluded,
        checks=warning(
            no_open_drift_alarm="Nothing has drifted, or every alarm is acknowledged. A failure stops nothing"
        ),
    )
    yield Analysis(
        "score_trend",
        "The score's moving average, each period's figures, and the factors that go with the score",
        (tables.SCORE_TREND, tables.METRICS_BY_PERIOD, tables.PERIOD_TESTS, tables.SCORE_FACTORS),
        _trend,
        needs=excluded,
    )
    if study.monitoring.update_years and has_risks(study):
        yield Analysis("updating", tables.UPDATING.description, (tables.UPDATING,), _updating, needs=excluded)


def _section(results: Results) -> Section:
    blocks = [*drift.blocks(results), *trend.blocks(results), *updating.blocks(results)]
    return Section("Has anything changed over time?", blocks)


def _alarm_states(results: Results) -> Iterator[tuple[str, str]]:
    for row in results.rows(tables.DRIFT):
        yield f"alarm {row['key']}", "acknowledged" if row["is_acknowledged"] else "open"


def _shared(study: Study, found: Mapping[str, Place]) -> Results:
    """For Dagster and the alerts."""
    return Results.exact(study, Tables(found), list(analyses(study))).shared()


def _drift(samples: Samples) -> AssetResult:
    study = samples.study
    found = drift_tables(watched(samples, samples.origin.read_at), samples.tables)
    shared = _shared(study, found)
    alarms, notes = open_alarms(shared), _notes(samples, "Drift", drift.blocks(shared))
    if alarms:
        keys = json.dumps([*study.monitoring.acknowledged, *alarms], ensure_ascii=False)
        notes[_CLOSING] = f"In the site file:\n\n    [monitoring]\n    acknowledged = {keys}"
    return AssetResult(
        found,
        checks={"no_open_drift_alarm": Check(not alarms, _check(shared, alarms))},
        facts={"drift": alarms},
        notes=notes,
    )


def _check(results: Results, alarms: Mapping[str, str]) -> str:
    if not alarms:
        quiet = state.finding(results)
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
    found = state.of_the_model(results, size_alone=True)
    return "\n".join([f"{found.headline} {found.text}", message(alarms), closing])


def _trend(samples: Samples) -> AssetResult:
    study, found = samples.study, trend_tables(watched(samples))
    return AssetResult(found, notes=_notes(samples, "Over time", trend.blocks(_shared(study, found))))


def _updating(samples: Samples) -> AssetResult:
    study, found = samples.study, updating_tables(watched(samples))
    return AssetResult(found, notes=_notes(samples, "Backtest", updating.blocks(_shared(study, found))))


def _notes(samples: Samples, title: str, blocks: Sequence[Block]) -> dict[str, str]:
    return {title: markdown(blocks, notices(samples.study, samples.origin.is_synthetic))}
