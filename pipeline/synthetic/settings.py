"""A user's own study, as a synthetic hospital runs it."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pipeline.errors import CohortError
from pipeline.study import load
from pipeline.study.base import Study
from pipeline.study.model import ModelSpec
from pipeline.study.prediction import PredictionStudy
from pipeline.synthetic.any_study.chart import day_of
from pipeline.synthetic.any_study.period import Period
from pipeline.synthetic.any_study.repertoire import Landmarks, Repertoire

_OF_A_REAL_SITE = ("connection", "operation")
_LISTS_OF_PATIENTS = ("leave_out", "only", "group")


def settings_of(study: Study) -> dict[str, Any]:
    """What the study's files say, with the ones that they extend."""
    return study.model_dump(exclude_unset=True, by_alias=True)


def on_own_hospital(study: PredictionStudy) -> Study:
    """For the hospital that is drawn from it. Each model stays, unless it cannot score synthetic patients."""
    settings = _for_a_demo(study)
    settings["mapping"].setdefault("deaths", "all")
    period = Period(study)
    if period.ends_late and study.definition.outcome.follow_up == "data_end":
        settings["mapping"]["complete_until"] = day_of(period.end)
    if study.is_scored and period.run_in:
        settings.setdefault("monitoring", {})["baseline_from"] = day_of(period.first)
    compared = settings["model"].pop("compare", {})
    if study.has_model and not _is_at_hand(study.model):
        settings["model"] = _stand_in(study)
        settings["analysis"].pop("published", None)
    if kept := {key: each for key, each in compared.items() if _is_at_hand(study.model.compare[key])}:
        settings["model"]["compare"] = kept
    return _validated(study, settings)


def on_hospital_of(demo: Study, study: Study) -> Study:
    """For the fixed hospital of a bundled study's demo, which has only that study's diagnoses and analytes."""
    needed = [name for name, each in study.analytes.items() if each.required]
    lacking = [name for name in study.labels("target") if name not in demo.diagnoses]
    if lacking := lacking + [name for name in needed if name not in demo.analytes]:
        raise CohortError(
            f'There is no demo of {study.name}: the synthetic hospital for kind = "{study.kind}" is that of '
            f"{demo.name}, and has no {', '.join(lacking)}. Extend {demo.name}, or write the study with "
            'kind = "prediction", which gets a hospital of its own.'
        )
    settings, theirs = _for_a_demo(study), settings_of(demo)
    settings["mapping"] |= {
        key: theirs["mapping"][key] for key in ("stays", "conditions", "patients", "time_zone")
    }
    compared = settings["model"].pop("compare", {})
    if not _is_at_hand(study.model):
        settings["model"] = theirs["model"]
        settings["analysis"] = settings.get("analysis", {}) | {"expected_auroc": demo.analysis.expected_auroc}
    if kept := {key: each for key, each in compared.items() if _is_at_hand(study.model.compare[key])}:
        settings["model"]["compare"] = kept
    return _validated(study, settings)


def _for_a_demo(study: Study) -> dict[str, Any]:
    """Less what belongs to a real hospital: its name, its connection and its lists of patients."""
    settings = {key: each for key, each in settings_of(study).items() if key not in _OF_A_REAL_SITE}
    for key in _LISTS_OF_PATIENTS:
        settings["mapping"].get("patients", {}).pop(key, None)
    title = f"Demo on synthetic data: {study.title}"
    return settings | {"title": title, "site": "Synthetic Hospital"}


def _is_at_hand(model: ModelSpec) -> bool:
    """A demo downloads nothing, and a file of scores has none for synthetic patients."""
    if model.format in ("formula", "logistic"):
        return True
    return model.format not in ("scores", "none") and model.file is not None and model.file.is_file()


def _stand_in(study: PredictionStudy) -> dict[str, Any]:
    """A point for old age, for each event that the patient has had, and for each value above its middle."""
    landmarks, points = Landmarks(study), ["age >= 65"]
    for name, taken in study.definition.inputs.items():
        if study.types[name] in ("flag", "count"):
            points.append(f'"{name}"::INT > 0')
        elif taken.event and taken.of == "value" and not study.cohort.events[taken.event[0]].derivation:
            scale = Repertoire(study.cohort.events[taken.event[0]], study, landmarks).scale
            points += [f'"{name}" > {scale.middle:.3g}'] if scale else []
    return {
        "name": "Synthetic stand-in",
        "format": "formula",
        "stand_in": True,
        "score": " + ".join(f"coalesce(({each})::INT, 0)" for each in points),
        "risk": f"1 / (1 + exp(1.5 - {2 / len(points) ** 0.5:.3g} * (score - {0.4 * len(points):.3g})))",
        "max_missing": len(points),
    }


def _validated(study: Study, settings: dict[str, Any]) -> Study:
    try:
        return type(study).model_validate(settings, context={"folder": Path()})
    except ValidationError as error:
        raise CohortError(
            f"There is no demo of {study.name}: its model cannot score synthetic patients, and the stand-in does not "
            f"fit the study. Give the model's `file` under [model], or change this:\n"
            f"{load.mistakes_in_words(error, type(study))}"
        ) from None
