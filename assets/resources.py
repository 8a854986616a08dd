"""The Dagster resource behind a study's assets: its source, its model, and the lock on its folder."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import dagster as dg
from pydantic import Field

from assets import publication
from pipeline.errors import CohortError
from pipeline.progress import Progress, logged, silent
from pipeline.run.context import RunContext
from pipeline.run.failures import CheckFailed, guarded
from pipeline.study.base import Study
from pipeline.tasks.settings import Settings

T = TypeVar("T")


@dataclass(frozen=True)
class Deployed:
    """It is no Dagster config, so that an address with credentials is neither stored nor shown."""

    settings: Settings
    study: Study
    progress: Progress | None = None
    """None writes to Dagster's log."""


class Stopped(dg.Failure):
    """A step's failure, with the check that is at fault, if one is."""

    def __init__(self, message: str, check: str | None = None) -> None:
        super().__init__(message, {"result": "The published result has not changed."}, allow_retries=False)
        self.check = check


class StudyRun:
    """What the assets are given. It lasts as long as a run does in one process."""

    def __init__(self, context: RunContext, held: ExitStack) -> None:
        self._context, self._held = context, held

    def do(self, work: Callable[[RunContext], T], lock: bool = True) -> T:
        """Whatever fails reaches Dagster as a message that is fit to share, and as nothing else."""
        try:
            return guarded(
                lambda: work(self._locked if lock else self._context), lambda: self._context.output
            )
        except CohortError as error:
            message, check = str(error), error.check if isinstance(error, CheckFailed) else None
        raise Stopped(message, check)

    @cached_property
    def _locked(self) -> RunContext:
        self._held.enter_context(self._context.output.locked(self._context.progress))
        return self._context


class StudyResource(dg.ConfigurableResource[StudyRun]):
    """The source, the model and the output folder of one study."""

    deployed: dg.ResourceDependency[Deployed]
    full: bool = Field(False, description="Read everything from the source again, not only what has changed.")

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[StudyRun]:
        own = self.deployed
        if context.instance and context.run:
            publication.tag_run(context.instance, context.run, own.study, "not published")
        with ExitStack() as held:
            progress = own.progress or (
                held.enter_context(logged(context.log.info)) if context.log else silent
            )
            run = RunContext(replace(own.settings, full=self.full), own.study, progress)
            held.callback(run.close)
            yield StudyRun(run, held)


def study_resource(settings: Settings, study: Study, progress: Progress | None = None) -> StudyResource:
    return StudyResource(deployed=Deployed(settings, study, progress), full=settings.full)
