"""Every asset of a study, from the source to the published run."""

from collections import Counter
from dataclasses import replace

from pipeline.errors import CohortError
from pipeline.run import alternatives, cohort, publish, review, shards
from pipeline.run.asset import Asset
from pipeline.run.results import prediction_asset, result_assets
from pipeline.study.base import Study
from pipeline.tables.cohort import samples_table

_STAGES = {
    "rivals": "3_cohort",  # the other models' scores, beside the predictions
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
    filters = [name for name, criterion in study.cohort.criteria.items() if criterion.description]
    names = [asset.name for asset in assets]
    start, end = names.index("candidates"), names.index(filters[-1] if filters else "candidates") + 1
    assets = [*assets[:start], *_in("2_filters", *assets[start:end]), *_in("3_cohort", *assets[end:])]
    assets += _in("3_cohort", *alternatives.assets(study))
    assets += _in("3_cohort", review.asset(study), prediction_asset(study))
    assets += _in("4_analyses", *result_assets(study, assets))
    assets += _in("6_report", publish.asset(assets))
    _require_distinct_names(assets)
    return assets


def _in(stage: str, *assets: Asset) -> list[Asset]:
    return [replace(asset, stage=_STAGES.get(asset.name, stage)) for asset in assets]


def _require_distinct_names(assets: list[Asset]) -> None:
    """A criterion is an asset of its name, and so a folder, on a disk that may not tell capitals apart."""
    names = [shards.ASSET.name, publish.HELD, *(asset.name for asset in assets)]
    names += {table.name for asset in assets for table in asset.tables}.difference(names)
    for name, count in Counter(map(str.lower, names)).items():
        if count > 1:
            raise CohortError(
                f"definition.criteria.{name}: that name is taken. Choose another, such as my_{name}."
            )
