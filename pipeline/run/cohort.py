"""The assets that every cohort has: one for each criterion, the last one's result, and the data's quality."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pipeline.cohort import criteria, findings
from pipeline.cohort.decisions import attrition, remaining
from pipeline.errors import CohortError
from pipeline.run.asset import Asset, Upstream
from pipeline.run.checks import columns_filled
from pipeline.run.context import RunContext
from pipeline.store.parquet import Stored
from pipeline.study.base import Study
from pipeline.tables.cohort import DATA_QUALITY, RULE_EFFECTS
from pipeline.tables.computed import AssetResult, Check, CheckSpec, fails_with
from pipeline.tables.schema import Table


def require_candidates(decisions: pd.DataFrame, lacking: str) -> None:
    if decisions.empty:
        raise CohortError(
            f"The source has no candidate: {lacking}. Check --source, then run `fhir-cohort doctor`, which lists the "
            "code systems, spellings and Encounter classes that the source has, and the lines to add to a site file."
        )


def criterion_assets(study: Study, decisions: Table) -> tuple[list[Asset], str]:
    """An asset for each criterion that has one, and the name of the table that holds the verdicts after them."""
    assets, previous = [], "candidates"
    for name in (name for name, each in study.cohort.criteria.items() if each.description):
        description = "A row a candidate, with the verdict so far"
        table = replace(decisions, name=f"after_{name}", description=description, is_published=False)
        assets.append(_criterion_asset(study, name, table, previous))
        previous = table.name
    return assets, previous


def _criterion_asset(study: Study, name: str, table: Table, previous: str) -> Asset:
    defined = study.cohort.criteria[name]
    criterion = criteria.criterion(name, defined)

    def compute(context: RunContext, upstream: Upstream) -> AssetResult:
        after = criterion.apply(upstream[previous], upstream, study)
        checks = {check: fails_with(stop(after)) for check, (_, stop) in criterion.stops.items()}
        return AssetResult({table.name: after}, checks)

    checks = {check: CheckSpec(text, is_blocking=True) for check, (text, _) in criterion.stops.items()}
    return Asset(name, defined.description, (table,), (previous, *criterion.needs), compute, checks)


def included(
    study: Study,
    decisions: pd.DataFrame,
    members: pd.DataFrame,
    checks: Mapping[str, Check],
    **tables: pd.DataFrame | Path,
) -> AssetResult:
    """The result of the asset that settles who is in. `members` has a row for each."""
    return AssetResult(
        Stored({"decisions": decisions, "attrition": attrition(decisions, study), **tables}),
        {**checks, **columns_filled(members, study)},
        {"counts": {"candidates": len(decisions), "included": len(remaining(decisions))}},
    )


def quality_asset(study: Study, before: list[Asset]) -> Asset:
    """It is given what each read could not use, and those of its tables that the cohort has."""
    has_rules = study.cohort.candidate == "patient"

    def compute(context: RunContext, upstream: Upstream) -> AssetResult:
        copies = [each["duplicates"][name] for name, each in upstream.facts.items() if "duplicates" in each]
        found = {
            "data_quality": findings.data_quality(
                upstream, copies, upstream.gathered("not_understood"), study
            )
        }
        return AssetResult(
            found | ({"rule_effects": findings.rule_effects(upstream, study)} if has_rules else {})
        )

    tables = [table.name for each in before for table in each.tables if table.name in findings.TABLES]
    return Asset(
        "data_quality",
        "Unusable results, dangling references, duplicates and missing dates"
        + "; and how often each rule mattered" * has_rules,
        (DATA_QUALITY, *[RULE_EFFECTS] * has_rules),
        (*tables, *(each.name for each in before if each.reads_source)),
        compute,
    )
