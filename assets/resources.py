"""The Dagster resource of a study, through which each step reaches the run's context."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import TypeVar

import dagster as dg

from pipeline.progress import Progress, logged, silent
from pipeline.run.context import RunContext, Settings
from pipeline.run.execute import guarded
from pipeline.study.base import Study

T = TypeVar("T")
RELOAD = (
    "The study's file has been edited, and Dagster still shows its old rules. Click “Reload definitions” in the UI, "
    "or restart the service, and then materialise all assets."
)


def group_of(study: Study) -> str:
    """The name of the study's job, of its resource, and of the group that holds its groups of assets."""
    return study.name.replace("-", "_")


def study_resource(
    settings: Settings, study: Study, progress: Progress | None = None, is_outdated: bool = False
) -> dg.ResourceDefinition:
    """With no `progress`, it writes to Dagster's log. `is_outdated` says that the UI shows an earlier study.

    Only `full` is Dagster config, so that an address with credentials is neither stored nor shown.
    """
    full = dg.Field(
        bool, settings.full, description="Read everything from the source again, not only what has changed."
    )

    @dg.resource(
        config_schema={"full": full}, description="The source, the model and the output folder of a study"
    )
    def resource(context: dg.InitResourceContext) -> Iterator[RunContext]:
        if context.instance and context.run:
            tag_run(context.instance, context.run, study, "not published")
            if context.resource_config["full"]:
                context.instance.add_run_tags(context.run.run_id, {"read": "full"})
        if is_outdated:
            raise Stopped(RELOAD)
        with ExitStack() as stack:
            report = progress or (stack.enter_context(logged(context.log.info)) if context.log else silent)
            run = RunContext(replace(settings, full=context.resource_config["full"]), study, report)
            stack.callback(run.unlock)
            stack.callback(run.close)
            yield run

    return resource


class Stopped(dg.Failure):
    """A step's failure, with the check that is at fault, if one is."""

    def __init__(self, message: str, check: str | None = None) -> None:
        super().__init__(message, {"result": "The published result has not changed."}, allow_retries=False)
        self.check = check


def in_step(
    context: dg.AssetExecutionContext | dg.OpExecutionContext,
    study: Study,
    work: Callable[[RunContext], T],
    lock: bool = True,
) -> T:
    """Does a step's work. Whatever fails reaches Dagster as a message that is fit to share, and as nothing else."""
    run: RunContext = getattr(context.resources, group_of(study))
    if lock:
        guarded(run.lock, run, Stopped)
    return guarded(lambda: work(run), run, Stopped)


def tag_run(instance: dg.DagsterInstance, run: dg.DagsterRun, study: Study, outcome: str) -> None:
    """The list of runs then says what each did to the published result. It has room only for a short tag."""
    has_several = len({key.path[0] for key in run.asset_selection or ()}) > 1
    instance.add_run_tags(run.run_id, {study.name if has_several else "result": outcome})
