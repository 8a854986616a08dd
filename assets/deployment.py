"""The Dagster definitions of the studies of a deployment.

A run loads the studies again, but names its steps as the UI knew them, and Dagster refuses a whole run that names a
step which no longer exists. So a study that was edited or broken after the UI loaded it is replaced by steps of the
old names, which fail and say why. The other studies of that run go on.
"""

import json
from collections.abc import MutableMapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from assets import automation, published
from assets.factory import load
from assets.graph import Graph, build_assets, study_resource
from assets.shards import Cluster
from pipeline.run.asset import Asset
from pipeline.run.context import Settings
from pipeline.store.output import Output
from pipeline.study.base import digest
from pipeline.tables.computed import AssetResult, warning

_SHOWN = "FHIR_COHORT_STUDIES_SHOWN"
_RELOAD = (
    "The study's file has been edited, and Dagster still shows its old rules. Click “Reload definitions” in the UI, "
    "or restart the service, and then materialise all assets."
)


def build_definitions(
    deployment: Sequence[Settings],
    cluster: Cluster | None = None,
    environment: MutableMapping[str, str] | None = None,
) -> dg.Definitions:
    """The first load notes what it shows in the `environment`, which the process of a run inherits."""
    environment = {} if environment is None else environment
    shown = json.loads(environment.get(_SHOWN, "{}"))
    studies, mistakes = load(deployment, needs_any=not shown)
    by_file, outlines = {}, {}
    for settings, study in studies:
        graph, file = Graph.of(settings, study), str(settings.study)
        outlines[file] = _outline(graph)
        by_file[file] = _definitions(
            graph,
            cluster,
            study_resource(settings, study),
            schedules=[automation.nightly(graph, study)],
            sensors=[published.publication_sensor(graph, study), automation.freshness_sensor(graph, study)],
        )
    environment.setdefault(_SHOWN, json.dumps(outlines))
    for file in (file for file in shown if shown[file] != outlines.get(file)):
        graph = _stand_in(shown[file], mistakes.get(file, _RELOAD))
        by_file[file] = _definitions(graph, cluster, dg.ResourceDefinition.none_resource())
    shared = dg.Definitions(
        schedules=[automation.nightly_reminder(file, mistake) for file, mistake in mistakes.items()],
        sensors=[automation.failure_sensor([study.name for _, study in studies])],
        executor=cluster.executor() if cluster else dg.in_process_executor,
    )
    return dg.Definitions.merge(*by_file.values(), shared)


def _definitions(
    graph: Graph, cluster: Cluster | None, resource: dg.ResourceDefinition, **automated: Any
) -> dg.Definitions:
    job = dg.define_asset_job(
        graph.group,
        dg.AssetSelection.key_prefixes([graph.group]),
        description=f"{graph.title}: from the source to the published run. {graph.report_link}",
    )
    return dg.Definitions(
        assets=cluster.assets(graph) if cluster else build_assets(graph),
        asset_checks=[published.published_check(graph)],
        jobs=[job, published.accept_job(graph)],
        resources={graph.group: resource},
        **automated,
    )


def _outline(graph: Graph) -> dict[str, Any]:
    """What the UI shows of a study before any run, as JSON: the assets, with their rules and checks."""
    deps = graph.dependencies()
    return {
        "study": graph.output.study,
        "rules": digest([graph.notice, *(asset.description for asset in graph.assets)]),
        "assets": [[asset.name, deps[asset.name], sorted(asset.checks)] for asset in graph.assets],
    }


def _stand_in(outline: dict[str, Any], why: str) -> Graph:
    assets = [
        Asset(name, "", (), tuple(deps), lambda *_: AssetResult({}), warning(**dict.fromkeys(checks, "")))
        for name, deps, checks in outline["assets"]
    ]
    return Graph(Output(Path(), outline["study"], "real"), assets, outdated=why)
