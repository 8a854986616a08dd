"""Runs a study on patients who are being made up, so that their outcomes can follow their scores."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from pipeline.errors import CohortError
from pipeline.run import cohort
from pipeline.run.context import RunContext
from pipeline.run.execute import run_all
from pipeline.scoring.load import load_model
from pipeline.scoring.predict import predict_samples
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


class Rehearsal:
    """The `Engine` that the generator of a study's hospital asks."""

    def __init__(self, study: PredictionStudy) -> None:
        self._study, self._lenient, self._model = study, _lenient(study), load_model(study)

    def judge(self, resources: Iterable[synthetic.Resource]) -> Judged:
        with TemporaryDirectory() as folder:
            synthetic.write_ndjson(resources, source := Path(folder, "source"))
            context = RunContext(Settings(Path(folder, "out"), str(source)), self._lenient)
            try:
                tables = run_all(cohort.assets(self._lenient)[:-1], context)
            except CohortError:
                if context.work.has("candidates") or not context.work.has("encounters"):
                    raise
                # Nobody has an index event.
                return Judged(decisions_table(self._study).frame(), pd.DataFrame())
            decisions, samples, key = tables["decisions"], tables["samples"], ["patient_id", "at"]
        found = pd.DataFrame(index=samples.index)
        if self._study.has_model and len(samples):
            found = predict_samples(self._study, self._model, samples)
        risk = found.get(probability_name(self._study.outcome.name), np.nan)
        samples = samples.assign(score=found.get("score", np.nan), _risk=risk)
        samples = samples.merge(decisions[[*key, "index_at", "discharged_at"]], on=key)
        minute, discharge = ((samples[name] - _EPOCH) // _MINUTE for name in ("at", "discharged_at"))
        return Judged(decisions, samples.assign(_minute=minute, _discharge=discharge))


def _lenient(study: PredictionStudy) -> PredictionStudy:
    """A part of a hospital that has no outcomes yet lacks some events, which would stop a real run."""
    settings = settings_of(study)
    mapping = settings["mapping"]
    mapping.setdefault("complete_until", day_of(Period(study).end))
    mapping.setdefault("labs", {})["latest_admissions"] = 0
    for name in (*(name for name, event in study.cohort.events.items() if event.is_declared), ADMISSION):
        mapping.setdefault("events", {}).setdefault(name, {})["absent"] = True
    return PredictionStudy.model_validate(settings, context={"folder": Path()})
