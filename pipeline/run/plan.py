"""Every asset of a study, from the source to the published run."""

from collections import Counter
from dataclasses import replace

from pipeline.errors import CohortError
from pipeline.run import cohort, publish, review, shards
from pipeline.run.asset import Asset
from pipeline.run.results import prediction_asset, result_assets
from pipeline.study.base import Study
from pipeline.tables.cohort import samples_table

_STAGES = {
    **dict.fromkeys(("drift", "score_trend", "updating"), "5_monitoring"),
    **dict.fromkeys(("site_summary", "report"), "6_report"),
}
"""The assets that are shown apart from the other analyses."""


def plan(study: Study) -> list[Asset]:
    columns = samples_table(study, study.types).names
    if unknown := [name for name in study.analysis.groupings if name not in columns]:
        raise CohortError(
            f"analysis.{'by' if study.analysis.by in unknown else 'subgroups'} names {', '.join(unknown)}, which the "
            f"cohort lacks. Define it under [columns], or choose from {', '.join(columns)}."
        )
    assets = cohort.assets(study)
    filters = [
        "candidates",
        *(name for name, defined in study.cohort.criteria.items() if defined.description),
    ]
    start, end = ([asset.name for asset in assets].index(name) for name in (filters[0], filters[-1]))
    assets = [
        *assets[:start],
        *_in("2_filters", *assets[start : end + 1]),
        *_in("3_cohort", *assets[end + 1 :]),
    ]
    assets += _in("3_cohort", review.asset(study))
    assets += _in("4_analyses", prediction_asset(study))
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
