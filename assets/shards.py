"""Past one machine: the shards of an export as Dagster steps, and the Celery executor that spreads them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec

import dagster as dg

from assets.graph import Graph, build_assets
from pipeline.errors import CohortError
from pipeline.run import shards
from pipeline.run.execute import execute

BROKER = "FHIR_COHORT_CELERY_BROKER"


@dataclass(frozen=True)
class Cluster:
    part_megabytes: int
    """A step costs a few seconds, so it should have more than that to read."""
    redeliver_seconds: int
    """After this, a step that has not ended is taken for lost and is given to another worker."""

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "Cluster | None":
        def number(name: str, default: int) -> int:
            text = environment.get(name, "").strip() or str(default)
            if not (text.isdecimal() and int(text)):
                raise CohortError(f"Set {name} to a whole number above 0, such as {default}.")
            return int(text)

        if not environment.get(BROKER):
            return None
        if not find_spec("dagster_celery"):
            raise CohortError(f"{BROKER} is set, but Celery is missing. Install fhir-cohort[celery].")
        return cls(
            number("FHIR_COHORT_CELERY_PART_MEGABYTES", 8000),
            number("FHIR_COHORT_CELERY_REDELIVER_SECONDS", 3600),
        )

    @property
    def celery_settings(self) -> dict[str, object]:
        """A step leaves the queue only once it has ended, so that a killed worker loses none."""
        return {
            "task_acks_late": True,
            "task_reject_on_worker_lost": True,
            "worker_prefetch_multiplier": 1,
            "broker_transport_options": {"visibility_timeout": self.redeliver_seconds, "max_retries": 3},
        }

    def executor(self) -> dg.ExecutorDefinition:
        from dagster_celery import celery_executor

        address = {"env": BROKER}  # by name, since the URL can hold a password
        config = {"broker": address, "backend": address, "config_source": self.celery_settings}
        executor: dg.ExecutorDefinition = celery_executor.configured(config)
        return executor

    def assets(self, graph: Graph) -> list[dg.AssetsDefinition]:
        """The steps pass only the numbers of shards. Their tables go to the output folder, which all workers see."""
        graph, group = replace(graph, assets=shards.before(graph.assets)), graph.group

        @dg.op(name=f"divide_{group}", required_resource_keys={group}, out=dg.DynamicOut(list[int]))
        def divide(context: dg.OpExecutionContext) -> Iterator[dg.DynamicOutput[list[int]]]:
            graph.step(context, lambda run: execute(shards.ASSET, graph.assets, run))
            parts = graph.step(context, lambda run: shards.parts(run, self.part_megabytes * 10**6))
            for number, part in enumerate(parts):
                yield dg.DynamicOutput(list(part), str(number))

        @dg.op(name=f"scan_{group}", required_resource_keys={group})
        def scan(context: dg.OpExecutionContext, part: list[int]) -> int:
            graph.step(context, lambda run: shards.scan_part(run, *part), lock=False)
            return len(range(*part))

        @dg.op(name=f"gather_{group}")
        def gather(counts: list[int]) -> dg.Output[None]:
            return dg.Output(None, metadata={"shards": sum(counts), "parts": len(counts)})

        @dg.graph_asset(
            key=graph.key(shards.ASSET.name),
            description=f"{shards.ASSET.description}.",
            group_name=f"{group}/{shards.ASSET.stage}",
        )
        def asset() -> object:
            return gather(divide().map(scan).collect())

        return [asset, *build_assets(graph)[1:]]
