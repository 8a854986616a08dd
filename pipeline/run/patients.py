"""The cohort's assets where a candidate is a patient, who is scored once, at their first diagnosis."""

from dataclasses import replace
from functools import partial

import pandas as pd

from pipeline.cohort import earliest_labs
from pipeline.cohort.decisions import remaining
from pipeline.cohort.first_diagnosis import first_decisions
from pipeline.cohort.records import link_records
from pipeline.cohort.stops import RESULT_KINDS
from pipeline.errors import CohortError
from pipeline.run.asset import Asset, Upstream
from pipeline.run.checks import LAB_CHECKS, column_checks, lab_checks
from pipeline.run.cohort import criterion_assets, included, require_candidates
from pipeline.run.context import RunContext
from pipeline.run.event_reader import EventReader
from pipeline.run.extract import reading
from pipeline.study.base import Study
from pipeline.tables import cohort as declared
from pipeline.tables.columns import tally
from pipeline.tables.computed import AssetResult
from pipeline.tables.extracted import STAYS, labs_table


def assets(study: Study) -> list[Asset]:
    columns = declared.cohort_table(study).names
    if unknown := [name for name in study.analysis.groupings if name not in columns]:
        key = "by" if study.analysis.by in unknown else "subgroups"
        raise CohortError(
            f"analysis.{key} names {', '.join(unknown)}, which the cohort lacks. Define it under [columns], "
            f"or choose from {', '.join(columns)}."
        )
    criteria, last = criterion_assets(study, declared.DECISIONS)
    return [
        Asset(
            "candidates",
            "Everyone with a record of one of the study's diagnoses, with each record linked to its stay",
            (replace(declared.DECISIONS, name="candidates"), declared.RECORDS, STAYS),
            ("conditions", "left_out_patients", "patients", "encounters"),
            _candidates,
        ),
        *criteria,
        reading([labs_table(study)], (last, "patients"), partial(_labs, last)),
        Asset(
            "earliest_labs",
            "Takes each analyte's earliest usable result of the admission, and keeps patients with every required one",
            (declared.DECISIONS, declared.analytes_table(study), declared.lab_results_table(study)),
            (last, "labs", "patients", "encounters"),
            partial(_inputs, last),
            LAB_CHECKS,
        ),
        Asset(
            "cohort",
            "The included patients with their values, and the attrition that led to them",
            (declared.cohort_table(study), declared.ATTRITION),
            ("decisions", "analytes"),
            _cohort,
            column_checks(study),
        ),
    ]


def _candidates(context: RunContext, tables: Upstream) -> AssetResult:
    records, stays = link_records(
        tables["conditions"], tables["patients"], tables["encounters"], context.study
    )
    decisions = first_decisions(records, tables["left_out_patients"], context.study)
    require_candidates(decisions, "no Condition with one of the study's codes counts")
    return AssetResult({"candidates": decisions, "records": records, "stays": stays})


def _labs(previous: str, reader: EventReader, tables: Upstream) -> AssetResult:
    parts = reader.labs(tables["patients"], earliest_labs.search_windows(tables[previous], reader.study))
    found = pd.concat(parts, ignore_index=True)
    return reader.result(labs=earliest_labs.in_window(found, tables[previous], reader.study))


def _inputs(previous: str, context: RunContext, tables: Upstream) -> AssetResult:
    study, before = context.study, tables[previous]
    results = earliest_labs.choose(tables["labs"], before, study)
    values = earliest_labs.analytes(before, results, tables["patients"], tables["encounters"], study)
    decisions = earliest_labs.decide(before, values, study)
    found = {"decisions": decisions, "analytes": values, "lab_results": results}
    return AssetResult(
        found,
        lab_checks(tally(results, RESULT_KINDS), values, study),
    )


def _cohort(context: RunContext, tables: Upstream) -> AssetResult:
    decisions, values = tables["decisions"], tables["analytes"]
    members = values[values["patient_id"].isin(remaining(decisions)["patient_id"])]
    return included(context.study, decisions, members, {}, cohort=members)
