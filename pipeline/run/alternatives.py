"""The cohort under each alternative. It goes through the main study's assets, and skips those that it does not change.

An asset is skipped when it reads the same settings and the same tables as it did for the main study.
"""

import filecmp
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from pipeline.analyses.alternatives import COHORTS, samples_under
from pipeline.analyses.samples import sample_frame
from pipeline.cohort.spans import find_spans, margins, new_events
from pipeline.disk import discard, private_folder
from pipeline.errors import CohortError
from pipeline.run import cohort
from pipeline.run.asset import Asset
from pipeline.run.context import RunContext
from pipeline.run.execute import guarded
from pipeline.scoring.predict import predict_samples, read_by
from pipeline.store.parquet import write_table
from pipeline.study.base import Study
from pipeline.study.events import DERIVED, Event
from pipeline.tables.collection import Place, Tables
from pipeline.tables.computed import AssetResult, fails_with, warning

_CHECK = "alternatives_computed"
_DOES_NOT_FIT = (
    "It does not fit the definition as the site file changes it. To learn why, write enabled = true under "
    "[alternatives.{}]; or switch it off."
)


def assets(study: Study) -> Iterator[Asset]:
    if study.variants:
        main = cohort.to_the_samples(study)
        titles = "; ".join(study.alternatives[name].title for name in study.variants)
        yield Asset(
            COHORTS,
            f"The scored samples under each alternative: {titles}",
            tuple(samples_under(name, study) for name in study.variants),
            tuple(table.name for asset in main for table in asset.tables),
            partial(_compute, {asset.name: asset for asset in main}),
            warning(**{_CHECK: "Each alternative could be worked out"}),
            reads_source=True,
        )


def _compute(main: dict[str, Asset], context: RunContext, upstream: Tables) -> AssetResult:
    """Whatever goes wrong with an alternative is told, and never stops the run."""
    study, scratch = context.study, context.work.scratch()
    tables, problems = dict[str, Place](), dict[str, str]()
    for name, variant in study.variants.items():
        table, folder = samples_under(name, study), private_folder(scratch / "alternative")
        try:
            if not isinstance(variant, Study):
                raise CohortError(_DOES_NOT_FIT.format(name))
            work = partial(_scored_samples, context.of_variant(name, variant), study, main, upstream, folder)
            samples = guarded(work, context, lambda message, _: CohortError(message))
        except CohortError as error:
            samples, problems[name] = table.frame(), str(error)
        tables[table.name] = write_table(scratch, table, samples, context.notice)
        discard(folder)
    finding = " ".join(
        f"alternatives.{name} could not be worked out. {why}" for name, why in problems.items()
    )
    facts = {
        name: {
            "title": study.alternatives[name].title,
            "definition_hash": variant.definition_hash if isinstance(variant, Study) else None,
            "problem": problems.get(name),
        }
        for name, variant in study.variants.items()
    }
    return AssetResult(tables, {_CHECK: fails_with(finding or None)}, {"alternatives": facts})


def _scored_samples(
    context: RunContext, study: Study, main: dict[str, Asset], of_main: Tables, folder: Path
) -> pd.DataFrame:
    variant, places, facts = context.study, dict(of_main.places), dict(of_main.facts)
    changed = set[str]()
    for asset in cohort.to_the_samples(variant):
        upstream = Tables({name: places[name] for name in asset.needs if name in places}, facts)
        if (usual := main.get(asset.name)) and _is_unchanged(
            asset, usual, changed, context, study, upstream, of_main
        ):
            continue
        result = asset.compute(context, upstream)
        for name, check in result.checks.items():
            if asset.checks[name].is_blocking and not check.passed:
                raise CohortError(check.finding)
        facts[asset.name] = result.facts
        for name, table in {table.name: table for table in (*asset.tables, *result.schemas)}.items():
            places[name] = path = write_table(folder, table, result.tables[name], context.notice)
            earlier = of_main.places.get(name)
            if not (isinstance(earlier, Path) and filecmp.cmp(earlier, path, shallow=False)):
                changed.add(name)
    samples = sample_frame(variant, Tables({"samples": places["samples"]}), read_by(variant, variant.model))
    predictions = predict_samples(variant, context.model, samples)
    return pd.concat(
        [samples.drop(columns=predictions.columns, errors="ignore"), predictions], axis="columns"
    )


def _is_unchanged(
    asset: Asset,
    usual: Asset,
    changed: set[str],
    context: RunContext,
    study: Study,
    tables: Tables,
    of_main: Tables,
) -> bool:
    """Whether the tables that an asset wrote for the main `study` serve the variant too."""
    variant, needs = context.study, set(asset.needs)
    settings = _settings(asset.name, variant)
    if settings is None or settings != _settings(asset.name, study):
        return False
    if not any(event.derivation for event in variant.cohort.used.values()):
        # Before follow-up, only a derived event reads more of them than `patients` has.
        needs.discard("people")
    if not asset.name.endswith("_events"):
        return asset.needs == usual.needs and changed.isdisjoint(needs)
    # Events are read for whoever remains, so those of more patients and more time serve too.
    (verdicts, *_), stage = asset.needs, asset.name.removesuffix("_events")
    if not changed.isdisjoint(needs - {verdicts}):
        return False
    with context.database(
        Tables({"own": tables.places[verdicts], "usual": of_main.places[usual.needs[0]]})
    ) as db:
        find_spans(db, "(FROM usual WHERE excluded_at IS NULL)", stage, study)
        db.table("usual_spans", "FROM spans")
        find_spans(db, "(FROM own WHERE excluded_at IS NULL)", stage, variant)
        is_cut = any(
            event.resource in ("Observation", DERIVED) for event in new_events(variant.cohort, stage)
        )
        return not db.value(
            f"""SELECT count(*) FROM spans s ANTI JOIN usual_spans u ON s.patient_id = u.patient_id
            AND (NOT {is_cut} OR u.span_start <= s.span_start AND s.span_end <= u.span_end)"""
        )


def _settings(asset: str, study: Study) -> object:
    """All that an asset reads of what an alternative can change. None for one that is always computed."""
    cohort, rules, values = study.cohort, study.definition, study.typed().values
    index, outcome = cohort.index, cohort.outcome
    follow_up = outcome and outcome.follow_up

    def meaning(events: Sequence[Event]) -> object:
        """A RiskAssessment is chosen by the horizon, and a result's value by the words in the expressions."""
        return {
            event.name: (
                event
                if event.resource == "Observation" and event.type != "number"
                else replace(event, words=frozenset()),
                values.get(event.name),
                event.resource == "RiskAssessment" and study.task.horizon,
            )
            for event in events
        }

    encounters = meaning([event for event in cohort.events.values() if event.resource == "Encounter"])
    start = meaning(cohort.stages["index"]), index.event, cohort.groups, follow_up
    if asset == "patients":
        return start, outcome and outcome.counts_later_deaths
    if asset == "encounters":
        return (
            encounters,
            study.needs_encounters,
            {name for name in cohort.used if cohort.used[name].resource == "Encounter"},
        )
    if asset == "candidates":
        moments = index.model_dump() | {"take": index.take.replace("first_eligible", "every")}
        return start, encounters, moments, rules.start, rules.end, study.learns_of_outcome, study.stay_facts
    if asset.endswith("_events"):
        events = new_events(cohort, asset.removesuffix("_events"))
        outcomes = [one.event for one in cohort.endings.get("event", ()) if asset == "outcome_events"]
        diagnoses = [cohort.events[name] for name in outcomes if name in study.diagnoses]
        return meaning(events), meaning(diagnoses), [margins(cohort)[event.name] for event in events]
    if asset == cohort.name_of("inputs"):
        return meaning(cohort.stages["input"]), [*cohort.inputs.items()], study.types, study.applies("labs")
    if criterion := cohort.criteria.get(asset):
        # A named rule may read any key of the definition, but for the window of the inputs.
        return (
            criterion if criterion.keep else rules.model_dump(exclude={"lab_hours_before", "lab_hours_after"})
        )
    return None
