"""Every asset of a study, from the source to the published run."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pipeline.errors import CohortError
from pipeline.run import moments, patients, publish, review, shards, stays
from pipeline.run.asset import Asset
from pipeline.run.cohort import quality_asset
from pipeline.run.extract import first_assets
from pipeline.run.results import prediction_assets, result_assets
from pipeline.study.base import Study

_BY_CANDIDATE: dict[str, Callable[[Any], list[Asset]]] = {
    "patient": patients.assets,
    "stay": stays.assets,
    "moment": moments.assets,
}
"""All three call the same engine. They differ in the tables that they publish, which are part of the stored format."""
_STAGES = {
    **dict.fromkeys(("drift", "score_trend", "updating"), "5_monitoring"),
    **dict.fromkeys(("site_summary", "report"), "6_report"),
}
"""The assets that are shown apart from the other analyses."""


def cohort_plan(study: Study) -> list[Asset]:
    """The assets up to the samples, which need no model."""
    assets = plan(study)
    return assets[: [each.name for each in assets].index("data_quality") + 1]


def plan(study: Study) -> list[Asset]:
    own = _BY_CANDIDATE[study.cohort.candidate](study)
    filters = ["candidates", *(name for name, each in study.cohort.criteria.items() if each.description)]
    end = [each.name for each in own].index(filters[-1]) + 1
    assets = [*first_assets(study), *_in("2_filters", *own[:end]), *_in("3_cohort", *own[end:])]
    assets += _in("3_cohort", quality_asset(study, assets), review.asset(study))
    assets += _in("4_analyses", *prediction_assets(study))
    assets += _in("4_analyses", *result_assets(study, assets))
    assets += _in("6_report", publish.asset(assets))
    names = [shards.ASSET.name, publish.HELD, *(each.name for each in assets)]
    names += {table.name for each in assets for table in each.tables}.difference(names)
    for name, count in Counter(each.lower() for each in names).items():
        if count > 1:
            raise CohortError(
                f"definition.criteria.{name}: that name is taken. Choose another, such as my_{name}."
            )
    return assets


def _in(stage: str, *assets: Asset) -> list[Asset]:
    return [replace(each, stage=_STAGES.get(each.name, stage)) for each in assets]
