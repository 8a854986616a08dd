"""The cohort's assets where a candidate is a stay, which is scored at every step until its event."""

from dataclasses import replace
from functools import partial

import pandas as pd

from pipeline.cohort import needs, stay_events, stay_labs, steps
from pipeline.cohort.admissions import first_decisions
from pipeline.cohort.decisions import exclude, remaining
from pipeline.cohort.records import link_records
from pipeline.cohort.stops import RESULT_KINDS
from pipeline.cohort.values import with_columns
from pipeline.run.asset import Asset, Upstream
from pipeline.run.checks import LAB_CHECKS, column_checks, lab_checks
from pipeline.run.cohort import included, require_candidates
from pipeline.run.context import RunContext
from pipeline.run.event_reader import EventReader
from pipeline.run.extract import reading
from pipeline.run.reader import refuse_malformed_conditions, taking_part
from pipeline.store.parquet import Stored
from pipeline.store.parts import set_aside
from pipeline.study.codes import LabelCodes
from pipeline.study.early_warning import EarlyWarningStudy
from pipeline.tables import early_warning as declared
from pipeline.tables.cohort import ATTRITION, RECORDS, lab_results_table
from pipeline.tables.columns import tally
from pipeline.tables.computed import AssetResult, Frames, blocking, fails_with, warning
from pipeline.tables.extracted import CONDITIONS, STAYS, labs_table
from pipeline.tables.prediction import UNTELLING

_NO_ISSUE = "A result with no `issued` counts from when it was taken, which is sooner than anyone knew it."


def assets(study: EarlyWarningStudy) -> list[Asset]:
    rules, coded = (
        study.definition,
        [reading([CONDITIONS, UNTELLING], ("patients", "encounters"), _conditions)] * bool(study.label_codes),
    )
    return [
        *coded,
        Asset(
            "candidates",
            "Keeps adults' finished inpatient stays in the study period, and joins those that overlap",
            (replace(declared.DECISIONS, name="candidates"), RECORDS, STAYS),
            ("patients", "encounters", *(each.name for each in coded)),
            partial(_candidates, study),
        ),
        reading([labs_table(study)], ("candidates", "patients"), partial(_labs, study)),
        Asset(
            "lab_results",
            "Every result in or shortly before a stay, converted, with its verdict",
            (lab_results_table(study),),
            ("candidates", "labs"),
            partial(_results, study),
            LAB_CHECKS
            | warning(
                results_have_issue_times="At least nine in ten usable results say when they were issued"
            ),
        ),
        Asset(
            "cohort",
            f"Finds each stay's event ({rules.outcome.label}), and keeps the stays with a step before it",
            (declared.cohort_table(study), declared.DECISIONS, ATTRITION, declared.MOMENTS),
            (
                "candidates",
                "lab_results",
                "records",
                "patients",
                "encounters",
                *[UNTELLING.name] * len(coded),
            ),
            partial(_cohort, study),
            blocking(events_dated="At most half of the events have no time") | column_checks(study),
        ),
        Asset(
            "steps",
            f"Cuts stays into steps of {rules.step_hours:g} hours, with {rules.lookback_hours:g} hours of look-back "
            f"and a horizon of {rules.horizon_hours:g}",
            (declared.steps_table(study),),
            ("cohort", "moments", "lab_results", "patients"),
            partial(_steps, study),
        ),
    ]


def _conditions(reader: EventReader, tables: Upstream) -> AssetResult:
    """All of each patient's are read, since a stay with none in the outcome's systems cannot tell."""
    study, patients = reader.study, tables["patients"]
    labels = {needs.CODED + name: LabelCodes(each.any.systems) for name, each in study.label_codes.items()}
    found = reader.conditions(study.label_codes | labels, taking_part(patients))
    own = found[found["label"].isin(list(study.label_codes))]
    refuse_malformed_conditions(own, patients)
    linked, stays = link_records(found, patients, tables["encounters"], study, join=False)
    return reader.result(
        conditions=own, **{UNTELLING.name: needs.untelling(stays, linked, study.label_codes)}
    )


def _candidates(study: EarlyWarningStudy, context: RunContext, tables: Upstream) -> AssetResult:
    found = tables.get("conditions", CONDITIONS.frame())
    records, stays = link_records(found, tables["patients"], tables["encounters"], study, join=False)
    decisions = first_decisions(stays, tables["patients"], study)
    require_candidates(decisions, "no inpatient stay, by mapping.stays.inpatient_classes")
    return AssetResult({"candidates": decisions, "records": records, "stays": stays})


def _labs(study: EarlyWarningStudy, reader: EventReader, tables: Upstream) -> AssetResult:
    windows = stay_labs.search_windows(remaining(tables["candidates"]), study)
    return reader.result(
        labs=reader.context.spilled(labs_table(study), reader.labs(tables["patients"], windows))
    )


def _results(study: EarlyWarningStudy, context: RunContext, tables: Upstream) -> AssetResult:
    tallies, latest = list[pd.DataFrame](), list[pd.DataFrame]()

    def judged(part: Frames) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        stays = remaining(part["candidates"])
        results = stay_labs.considered(part["labs"], stays, study)
        kinds = tally(results.assign(is_issued=results["issued_at"].notna()), [*RESULT_KINDS, "is_issued"])
        good = results.loc[results["is_usable"], ["patient_id", "analyte", "taken_at", "value"]]
        return results, kinds, stay_labs.latest_values(stays, good, study)

    parts = context.parts(tables["candidates"]).add_from(tables, "candidates", "labs")
    found = context.spilled(
        lab_results_table(study), set_aside(parts.map("Converting results", judged), tallies, latest)
    )
    kinds = pd.concat(tallies, ignore_index=True)
    checks, good = lab_checks(kinds, pd.concat(latest, ignore_index=True), study), kinds[kinds["is_usable"]]
    lacks_issue = 10 * good.loc[~good["is_issued"], "count"].sum() > good["count"].sum()
    checks["results_have_issue_times"] = fails_with(_NO_ISSUE if lacks_issue else None)
    return AssetResult(Stored({"lab_results": found}), checks)


def _events(study: EarlyWarningStudy, tables: Frames) -> pd.DataFrame:
    decisions, stays = tables["candidates"], remaining(tables["candidates"])
    if study.definition.outcome.type == "kdigo":
        results = tables["lab_results"][
            tables["lab_results"]["analyte"] == study.definition.outcome.creatinine
        ]
        return stay_events.kidney_injuries(stays, stay_labs.usable(results, study), study)
    if study.definition.outcome.type == "death":
        return stay_events.deaths(stays, decisions, tables["patients"], study)
    return stay_events.diagnoses(stays, decisions, tables["records"], tables[UNTELLING.name], study)


def _followed(study: EarlyWarningStudy, tables: Frames) -> tuple[pd.DataFrame, ...]:
    """The steps, the decisions, the included stays, and whether each stay's event is known."""
    events = _events(study, tables)
    decisions = exclude(tables["candidates"], "outcome_known", events["unknown"])
    moments = steps.followed(events[events["unknown"].isna()], study)
    stays = steps.summed_up(events, moments)
    if study.definition.outcome.type == "death":
        stays["died_after_discharge"] = stay_events.later_deaths(stays, moments, tables["patients"], study)
    decisions = exclude(decisions, "at_risk", steps.not_at_risk(stays))
    return moments, decisions, stays.loc[remaining(decisions).index], events[["unknown", "has_event"]]


def _cohort(study: EarlyWarningStudy, context: RunContext, tables: Upstream) -> AssetResult:
    parts = context.parts(tables["candidates"]).add_from(tables, "lab_results", columns=stay_labs.READ)
    parts.add_from(tables, *tables.keys() - {"lab_results", "encounters"})
    found: tuple[list[pd.DataFrame], ...] = [], [], []
    moments = context.spilled(
        declared.MOMENTS, set_aside(parts.map("Finding events", partial(_followed, study)), *found)
    )
    decisions, stays, events = (pd.concat(each, ignore_index=True) for each in found)
    members = with_columns(stays, tables["patients"], tables["encounters"], study)
    checks = {"events_dated": fails_with(stay_events.undated_events(events))}
    return included(study, decisions, members, checks, cohort=members, moments=moments)


def _steps(study: EarlyWarningStudy, context: RunContext, tables: Upstream) -> AssetResult:
    stays, sexes = tables["cohort"], tables["patients"].set_index("patient_id")["administrative_gender"]
    stays = stays if "sex" in stays else stays.assign(sex=stays["patient_id"].map(sexes))
    parts = context.parts(stays).add_from({"stays": stays}, "stays").add_from(tables, "moments")
    found = parts.add_from(tables, "lab_results", columns=stay_labs.READ).map(
        "Making steps",
        lambda part: steps.with_features(
            part["moments"], part["stays"], stay_labs.usable(part["lab_results"], study), study
        ),
    )
    return AssetResult(Stored({"steps": context.spilled(declared.steps_table(study), found)}))
