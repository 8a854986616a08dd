"""Stops the run of a study that was edited or broken after the UI loaded it, and no other study of that run.

A run loads the studies again, but names its steps as the UI knew them, and Dagster refuses a whole run that names a
step which no longer exists. So such a study is replaced by steps of the old names that fail and say why.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import dagster as dg

from assets.graph import Stopped, group_of, tag_run
from assets.metadata import WITH_FIGURES
from assets.published import PUBLISHED_CHECK
from assets.shards import shards_asset
from pipeline.run import shards
from pipeline.study.base import Study, digest

RELOAD = (
    "The study's file has been edited, and Dagster still shows its old rules. Click “Reload definitions” in the UI, "
    "or restart the service, and then materialise all assets."
)


def outline(study: Study, assets: Sequence[dg.AssetsDefinition]) -> dict[str, Any]:
    """What the UI shows of a study before any run, as JSON: the assets, with their rules and checks."""
    return {
        "study": study.name,
        "group": group_of(study),
        "rules": digest([spec.description for asset in assets for spec in asset.specs]),
        "assets": {
            asset.key.path[-1]: {
                "deps": sorted(key.path[-1] for key in asset.dependency_keys),
                "checks": sorted(key.name for key in asset.check_keys),
            }
            for asset in assets
        },
    }


def stand_in(shown: Mapping[str, Any], message: str) -> dg.Definitions:
    """The steps of the study whose `outline` is on show. Each fails with the message."""
    group = shown["group"]

    def fail(context: Any, *_: object) -> NoReturn:
        tag_run(context.instance, context.run, shown["study"], "not published")
        raise Stopped(message)

    def step(context):  # type: ignore[no-untyped-def]  # Dagster would take annotations for its types
        fail(context)

    def asset(name: str, deps: list[str], checks: list[str]) -> dg.AssetsDefinition:
        if name == shards.ASSET.name:
            return shards_asset(group, fail, fail)
        return dg.asset(
            key=[group, name],
            deps=[[group, other] for other in deps],
            check_specs=[dg.AssetCheckSpec(check, asset=[group, name]) for check in checks],
            required_resource_keys={group},
        )(step)

    @dg.job(name=f"accept_{group}")
    def accept() -> None:
        dg.op(name=f"accept_{group}_run", required_resource_keys={group})(step)()

    assets = [asset(name, **links) for name, links in shown["assets"].items()]
    specs = [dg.AssetCheckSpec(PUBLISHED_CHECK, asset=[group, name]) for name in WITH_FIGURES]
    return dg.Definitions(
        assets=assets,
        asset_checks=[
            dg.multi_asset_check(name=f"{group}_figures_published", specs=specs, can_subset=True)(step)
        ],
        jobs=[dg.define_asset_job(group, dg.AssetSelection.key_prefixes([group])), accept],
        resources={group: dg.ResourceDefinition.none_resource()},
    )
