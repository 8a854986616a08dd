"""Runs a study in memory on patients who are being made up, so that their outcomes can follow their scores."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import pandas as pd

from pipeline.errors import CohortError
from pipeline.fhir.elements import elements_from
from pipeline.fhir.matching import Criteria, elements_of, matcher
from pipeline.fhir.source import Answer, Request, Resource
from pipeline.run.asset import Asset
from pipeline.run.context import FolderlessContext
from pipeline.run.memory import InMemory
from pipeline.run.plan import plan
from pipeline.run.results import prediction_assets
from pipeline.scoring.load import load_model
from pipeline.scoring.samples import predict_samples
from pipeline.study.events import ADMISSION
from pipeline.study.prediction import PredictionStudy
from pipeline.synthetic import resources as synthetic
from pipeline.synthetic.any_study.chart import day_of
from pipeline.synthetic.any_study.engine import Judged
from pipeline.synthetic.any_study.period import Period
from pipeline.synthetic.settings import settings_of
from pipeline.tables.prediction import CANDIDATES
from pipeline.tables.predictions import probability_name

_EPOCH, _MINUTE = pd.Timestamp(0, tz="UTC"), pd.Timedelta(minutes=1)
_DRIFT = "no_open_drift_alarm"


class Held:
    """A source whose resources are in memory."""

    description = "synthetic patients"

    def __init__(self, resources: Iterable[synthetic.Resource]) -> None:
        self._state = TemporaryDirectory()
        self._by_type: dict[str, list[Resource]] = defaultdict(list)
        for each in resources:
            self._by_type[each["resourceType"]].append(
                Resource(each["id"], msgspec.json.encode(each), "memory")
            )

    def read(self, request: Request) -> Answer:
        matches, held = matcher(Criteria.of(request)), self._by_type[request.type]
        resources = (each for each in held if matches(elements_of(each.json, request.type)))
        return Answer(elements_from(resources, request, Path(self._state.name)))

    def sample(self, type: str, size: int) -> list[Resource]:
        return self._by_type[type][:size]

    def version(self) -> None:
        """It keeps nothing between runs, so it needs no version."""

    def finish(self, patients: Collection[str]) -> None:
        """It has no state to tidy."""

    def close(self) -> None:
        self._by_type.clear()
        self._state.cleanup()


class Rehearsal:
    """The `Engine` that the generator of a study's hospital asks."""

    def __init__(self, study: PredictionStudy) -> None:
        self._study, self._lenient, self._model = study, _lenient(study), load_model(study)

    def judge(self, resources: Iterable[synthetic.Resource]) -> Judged:
        memory, assets = InMemory(), _up_to("samples", self._lenient)
        try:
            memory.compute(assets, FolderlessContext(self._lenient, Held(resources)))
        except CohortError:
            if assets[len(memory.results)].name != "candidates":
                raise
            return Judged(CANDIDATES.frame(), pd.DataFrame())  # nobody has an index event
        decisions, samples, key = memory.tables["decisions"], memory.tables["samples"], ["patient_id", "at"]
        found = pd.DataFrame(index=samples.index)
        if self._study.has_model and len(samples):
            found = predict_samples(self._study, self._model, samples)
        risk = found.get(probability_name(self._study.outcome.name), np.nan)
        samples = samples.assign(score=found.get("score", np.nan), _risk=risk)
        samples = samples.merge(decisions[[*key, "index_at", "discharged_at"]], on=key)
        minute, discharge = ((samples[name] - _EPOCH) // _MINUTE for name in ("at", "discharged_at"))
        return Judged(decisions, samples.assign(_minute=minute, _discharge=discharge))

    def raises_alarm(self, resources: Iterable[synthetic.Resource]) -> bool:
        assets = plan(self._study)
        watching = [each for each in assets if _DRIFT in each.checks]
        if not watching:
            return False
        assets = [*_up_to("samples", self._study), *prediction_assets(self._study), *watching]
        memory = InMemory().compute(assets, FolderlessContext(self._study, Held(resources)))
        return not memory.results[-1][1].checks[_DRIFT].passed


def _up_to(name: str, study: PredictionStudy) -> list[Asset]:
    assets = plan(study)
    return assets[: [each.name for each in assets].index(name) + 1]


def _lenient(study: PredictionStudy) -> PredictionStudy:
    """A part of a hospital that has no outcomes yet lacks some events, which would stop a real run."""
    settings = settings_of(study)
    mapping = settings["mapping"]
    mapping.setdefault("complete_until", day_of(Period(study).end))
    mapping.setdefault("labs", {})["latest_admissions"] = 0
    for name in (*study.definition.events, ADMISSION):
        mapping.setdefault("events", {}).setdefault(name, {})["absent"] = True
    return PredictionStudy.model_validate(settings, context={"folder": Path()})
