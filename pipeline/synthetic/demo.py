"""The demo of a study: the settings with which a synthetic hospital runs it, and that hospital's files.

A study with an outcome gets a hospital that is drawn from its definition. One with classes gets the leukaemia hospital.
"""

import hashlib
import shutil
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from scipy.special import logit

from pipeline.disk import edition
from pipeline.errors import CohortError
from pipeline.study.base import Study
from pipeline.study.load import DEFAULT, load_study, mistakes_in_words, parse_study
from pipeline.study.model import INTERCEPT, ModelSpec
from pipeline.synthetic.any_study import hospital as any_study
from pipeline.synthetic.any_study.profiles import USUAL_AUROC
from pipeline.synthetic.any_study.records import time_of
from pipeline.synthetic.any_study.values import STANDARD_SERVICES, Constants, EventValues
from pipeline.synthetic.leukaemia.hospital import cases
from pipeline.synthetic.resources import write_ndjson

_PACKAGE = Path(__file__).parent
Sections = dict[str, Any]
"""What a study's files say, by table."""
_OF_THE_REAL_SITE: Sections = {
    "connection": True,
    "operation": True,
    "mapping": {"patients": {"leave_out", "only", "group"}},
}


def demo_study(name: str | None = None) -> Study:
    """A bundled study or a study file, as its synthetic hospital runs it."""
    if name is None or name == DEFAULT:
        return parse_study(tomllib.loads((_PACKAGE / "leukaemia" / "demo.toml").read_text(encoding="utf-8")))
    study = load_study(name)
    sections = study.model_dump(exclude_unset=True, by_alias=True, exclude=_OF_THE_REAL_SITE)
    sections |= {"title": f"Demo on synthetic data: {study.title}", "site": "Synthetic Hospital"}
    compared = sections["model"].pop("compare", {})
    if study.cohort.outcome:
        _adapt_to_own_hospital(sections, study)
    else:
        _adapt_to_leukaemia_hospital(sections, study)
    if at_hand := {key: model for key, model in compared.items() if _is_at_hand(study.model.compare[key])}:
        sections["model"]["compare"] = at_hand
    try:
        return type(study).model_validate(sections, context={"folder": Path()})
    except ValidationError as error:
        raise CohortError(
            f"There is no demo of {study.name}: its model cannot score synthetic patients, and the stand-in does not "
            f"fit the study. Give the model's `file` under [model], or change this:\n"
            f"{mistakes_in_words(error, type(study))}"
        ) from None


def hospital(study: Study, folder: Path) -> Path:
    """A folder of NDJSON inside `folder`, written once for each version of the study and of the generator."""
    target = folder / f"hospital-{study.name}-{_version(study)}"
    if not target.exists():
        of_leukaemia = (resource for case in cases() for resource in case.resources)
        resources = any_study.resources(study) if study.cohort.outcome else of_leukaemia
        folder.mkdir(parents=True, exist_ok=True)
        for outdated in folder.glob(f"hospital-{study.name}-*"):
            shutil.rmtree(outdated)
        staged = Path(tempfile.mkdtemp(prefix=f"{target.name}-partial-", dir=folder))
        write_ndjson(resources, staged)
        staged.rename(target)
    return target


def _version(study: Study) -> str:
    return hashlib.sha256(f"{edition(_PACKAGE)} {study.hash}".encode()).hexdigest()[:12]


def _adapt_to_own_hospital(sections: Sections, study: Study) -> None:
    period, outcome = any_study.Period(study), study.cohort.outcome
    assert outcome
    if outcome.follow_up != "stay":
        sections["mapping"].setdefault("deaths", "all")
    if outcome.follow_up == "data_end":
        sections["mapping"]["complete_until"] = time_of(period.end).date()
    for services in (selection.facts.service for selection in study.encounter_selections.values()):
        if services and STANDARD_SERVICES.keys().isdisjoint(services):
            sections["mapping"].setdefault("stays", {}).setdefault("service", {})[services[0]] = services[0]
    if study.is_scored and period.run_in:
        sections.setdefault("monitoring", {})["baseline_from"] = time_of(period.first).date()
    if study.is_scored and not _is_at_hand(study.model):
        sections["model"] = _stand_in(study)
        sections["analysis"].pop("published", None)
        sections["analysis"]["expected_auroc"] = USUAL_AUROC


def _adapt_to_leukaemia_hospital(sections: Sections, study: Study) -> None:
    demo = demo_study()
    required = [name for name, analyte in study.analytes.items() if analyte.required]
    lacking = [name for name in study.labels("target") if name not in demo.diagnoses]
    if lacking := lacking + [name for name in required if name not in demo.analytes]:
        raise CohortError(
            f"There is no demo of {study.name}: the one synthetic hospital for a model of diagnoses is that of "
            f"{demo.name}, and has no {', '.join(lacking)}. Extend {demo.name}, or write the study with "
            'kind = "prediction", which gets a hospital of its own.'
        )
    of_demo = demo.model_dump(exclude_unset=True, by_alias=True)
    sections["mapping"] |= {
        key: of_demo["mapping"][key] for key in ("stays", "conditions", "patients", "time_zone")
    }
    if not _is_at_hand(study.model):
        sections["model"] = of_demo["model"]
        sections.setdefault("analysis", {})["expected_auroc"] = demo.analysis.expected_auroc


def _is_at_hand(model: ModelSpec) -> bool:
    """A demo downloads nothing, and a file of scores has none for synthetic patients."""
    if model.format in ("formula", "logistic"):
        return True
    return model.format not in ("scores", "none") and model.file is not None and model.file.is_file()


def _stand_in(study: Study) -> dict[str, Any]:
    """A logistic model in which age, each event and each measured value raise the risk about equally."""
    constants, usual = Constants(study), {"age": (64.0, 14.0)}  # each input's middle and standard deviation
    for name, taken in study.cohort.inputs.items():
        if name not in study.watched_inputs or name not in study.numbers or not taken.event:
            continue
        event = study.cohort.events[taken.event[0]]
        is_measured = taken.of == "value" and not event.derivation
        if not taken.needs_value:
            usual[name] = 0.0, 0.5 if taken.take == "any" else 1.5
        elif is_measured and (scale := EventValues(event, study, constants).scale):
            usual[name] = scale.middle, scale.spread * (scale.middle if scale.middle > 0 else 1)
    weights = {name: float(f"{1.6 / len(usual) ** 0.5 / spread:.3g}") for name, (_, spread) in usual.items()}
    usual_risk = 0.01 if study.cohort.index.repeat else 0.08
    intercept = logit(usual_risk) - sum(weights[name] * middle for name, (middle, _) in usual.items())
    return {
        "name": "Synthetic stand-in",
        "format": "logistic",
        "stand_in": True,
        "classes": [study.outcome.name],
        "inputs": list(usual),
        "coefficients": {study.outcome.name: {INTERCEPT: round(float(intercept), 2), **weights}},
        "fill": {name: float(f"{middle:.3g}") for name, (middle, _) in usual.items()},
    }
