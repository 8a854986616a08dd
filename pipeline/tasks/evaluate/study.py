"""The study that a table is evaluated as: the one named, the bundled one if it fits, or one of its own."""

import re
from dataclasses import replace
from typing import Any

from pipeline.errors import CohortError
from pipeline.scoring.table import OTHER, PatientTable, groups, label_key
from pipeline.study.analysis import Monitoring
from pipeline.study.base import Study
from pipeline.study.load import load_study, parse_study
from pipeline.study.model import ModelSettings
from pipeline.tables.cohort import probability_name
from pipeline.tasks.evaluate.outcomes import outcome_study
from pipeline.tasks.evaluate.request import UNNAMED, Request

_PROBABILITY = re.compile(r"p[_ ]+(\w.*)", re.IGNORECASE)
_ANALYSIS = {"net_benefit": True, "specificities": [0.9], "ppvs": [0.9]}


def open_table(request: Request) -> tuple[Study, PatientTable]:
    study = load_study(request.study)
    if study.cohort.index.repeat:
        raise CohortError(
            f"{study.name} scores a stay many times, and evaluate takes one row a prediction. "
            'Use `fhir-cohort run`, with your scores as a model of format = "scores".'
        )
    if request.study and not study.target and (request.time or request.points or request.thresholds):
        raise CohortError(
            f"{study.name} tells diagnoses apart, so --time, --points and --threshold do not apply. Leave out --study."
        )
    expect = [*request.columns, *map(probability_name, study.model.classes), *study.model_inputs]
    table = PatientTable.read(request.table, study, request.mapping, expect)
    for name in request.columns:
        table.sheet.header(table.header(name))
    if request.predict and study.model.format == "none":
        raise CohortError("The study names no model to predict with. Describe yours under [model].")
    if study.target or request.time or request.points or request.thresholds:
        study, table = outcome_study(
            table, request, {_class_name(name): header for name, header in _offered(table).values()}
        )
    elif not (request.study or request.predict or _fits(table, request)):
        study, table = _own_study(table, request)
    elif request.model_name and request.model_name != study.model.name:
        model = ModelSettings(name=request.model_name, format="none", classes=study.model.classes)
        title = study.title.replace(study.model.name, model.name)
        study = study.model_copy(update={"model": model, "title": title})
    asked: dict[str, Any] = {
        "subgroups": tuple(
            dict.fromkeys(filter(None, [request.by, *study.analysis.subgroups, *request.subgroups]))
        )
    }
    asked |= {"expected_auroc": request.expected_auroc} if request.expected_auroc else {}
    asked["by"] = request.by
    monitoring = _monitoring(table, request, study)
    grouping = [*asked["subgroups"], *monitoring.factors, *study.types]
    if unused := [name for name in request.shareable if name.casefold() not in map(str.casefold, grouping)]:
        raise CohortError(
            f"--shareable names {unused[0]}, which no --by, --subgroup or --factor does. Remove it."
        )
    asked["shareable"] = (*study.analysis.shareable, *request.shareable)
    sections: dict[str, Any] = {
        "analysis": study.analysis.model_copy(update=asked),
        "monitoring": monitoring,
    }
    if request.thresholds:
        sections["model"] = study.model.model_copy(update={"thresholds": request.thresholds})
    study = study.model_copy(update=sections)
    return study, replace(table, study=study)


def _monitoring(table: PatientTable, request: Request, study: Study) -> Monitoring:
    """What is not asked for comes from the study, as far as the table has those columns."""
    own = study.monitoring
    score = request.score or (own.score if own.score and table.has(own.score) else None)
    chosen = {
        "enabled": bool(request.date),
        "score": score,
        "higher_is_better": request.higher_is_better
        or (own.higher_is_better if score == own.score else None),
        "factors": request.factors
        or tuple(name for name in own.factors if name == "diagnosis" or table.has(name)),
    }
    return own.model_copy(update=chosen)


def _fits(table: PatientTable, request: Request) -> bool:
    """It has the probabilities of the bundled model's classes, and of no further diagnosis in it."""
    classes = table.study.model.classes
    if not (request.label and all(table.has(probability_name(name)) for name in classes)):
        return False
    further = set(_offered(table)) - set(map(label_key, classes))
    return not further & set(_label_values(table, request))


def _own_study(table: PatientTable, request: Request) -> tuple[Study, PatientTable]:
    """Its classes are those of the table's `p_<class>` columns."""
    offered = _offered(table) if request.label else {}
    values = _label_values(table, request)
    if request.label and not offered:
        raise CohortError(
            f"{request.table} has no columns of probabilities, named p_<class>. Name yours as in --column "
            "p_sepsis='Your header', or add --predict to have the study's model score the table."
        )
    names = {key: _class_name(name) for key, (name, _) in offered.items()}
    if len(set(names.values())) < len(names):
        raise CohortError(
            f"Two classes of {request.table} differ only in signs. Rename them in letters and digits."
        )
    meanings = names | {value: names.get(label_key(name), name) for value, name in table.meanings.items()}
    rest = [key for key in values if key not in names]
    if len(names) == 1 and len(rest) == 1 < len(values):
        meanings = {rest[0]: OTHER} | meanings
    headers = {probability_name(names[key]): header for key, (_, header) in offered.items()}
    study = parse_study(_settings(list(names.values()) or [OTHER], request.model_name or UNNAMED))
    return study, replace(table, headers={**table.headers, **headers}, meanings=meanings)


def _offered(table: PatientTable) -> dict[str, tuple[str, str]]:
    """By `label_key`, each class that has a column of probabilities: its name, and that column's header."""
    columns = {str(name): str(name) for name in table.sheet.frame if name not in table.headers.values()}
    forms = ((_PROBABILITY.fullmatch(name), header) for name, header in {**columns, **table.headers}.items())
    return {label_key(form[1]): (form[1], header) for form, header in forms if form}


def _label_values(table: PatientTable, request: Request) -> list[str]:
    if request.label is None:
        return []
    meanings = {label_key(value): label_key(name) for value, name in table.meanings.items()}
    keys = map(label_key, groups(table, request.label).dropna().unique())
    return list(dict.fromkeys(meanings.get(key, key) for key in keys))


def _class_name(text: str) -> str:
    name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
    return name if name[:1].isalpha() else f"class_{name}"


def _settings(classes: list[str], model: str) -> dict[str, Any]:
    return {
        "name": "table",
        "title": model,
        "kind": "diagnosis",
        "definition": {"labels": {name: {"group": "target", "codes": []} for name in classes}},
        "model": {"name": model, "format": "none", "classes": classes},
        "analysis": _ANALYSIS,
    }
