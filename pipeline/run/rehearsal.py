"""Runs a study on patients who are being made up, so that their outcomes can follow their scores."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from pipeline.errors import CohortError
from pipeline.run import cohort
from pipeline.run.asset import Asset
from pipeline.run.context import RunContext
from pipeline.run.execute import run_all
from pipeline.run.plan import plan
from pipeline.run.results import prediction_asset
from pipeline.scoring.load import load_model
from pipeline.scoring.predict import predict_samples
from pipeline.study.base import Study
from pipeline.study.events import ADMISSION
from pipeline.study.prediction import PredictionStudy
from pipeline.synthetic import resources as synthetic
from pipeline.synthetic.any_study.chart import day_of
from pipeline.synthetic.any_study.hospital import Judged
from pipeline.synthetic.any_study.period import Period
from pipeline.synthetic.settings import settings_of
from pipeline.tables.cohort import decisions_table, probability_name
from pipeline.tasks.settings import Settings

_EPOCH, _MINUTE = pd.Timestamp(0, tz="UTC"), pd.Timedelta(minutes=1)
_DRIFT = "no_open_drift_alarm"


class Rehearsal:
    """The `Engine` that the generator of a study's hospital asks."""

    def __init__(self, study: PredictionStudy) -> None:
        self._study, self._lenient, self._model = study, _lenient(study), load_model(study)

    def judge(self, resources: Iterable[synthetic.Resource]) -> Judged:
        with _on(resources, self._lenient) as context:
            try:
                tables = run_all(_to_samples(self._lenient), context)
            except CohortError:
                if context.work.has("candidates") or not context.work.has("encounters"):
                    raise
                return Judged(
                    decisions_table(self._study).frame(), pd.DataFrame()
                )  # nobody has an index event
            decisions, samples, key = tables["decisions"], tables["samples"], ["patient_id", "at"]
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
        with _on(resources, self._study) as context:
            facts = run_all(
                [*_to_samples(self._study), prediction_asset(self._study), *watching], context
            ).facts
        return bool(facts[watching[-1].name]["drift"])


@contextmanager
def _on(resources: Iterable[synthetic.Resource], study: Study) -> Iterator[RunContext]:
    with TemporaryDirectory() as folder:
        source = Path(folder, "source")
        source.mkdir()
        synthetic.write_ndjson(resources, source)
        yield RunContext(Settings(Path(folder, "out"), str(source)), study)


def _to_samples(study: Study) -> Sequence[Asset]:
    return cohort.assets(study)[:-1]


def _lenient(study: PredictionStudy) -> PredictionStudy:
    """A part of a hospital that has no outcomes yet lacks some events, which would stop a real run."""
    settings = settings_of(study)
    mapping = settings["mapping"]
    mapping.setdefault("complete_until", day_of(Period(study).end))
    mapping.setdefault("labs", {})["latest_admissions"] = 0
    for name in (*(name for name, event in study.cohort.events.items() if event.is_declared), ADMISSION):
        mapping.setdefault("events", {}).setdefault(name, {})["absent"] = True
    return PredictionStudy.model_validate(settings, context={"folder": Path()})
