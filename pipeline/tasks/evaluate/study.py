"""The study that a table is evaluated as: the one named, the bundled one if it fits, or one of its own."""

import re
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from math import isclose
from typing import Any

from pipeline.analyses.samples import repeated_rows
from pipeline.errors import CohortError
from pipeline.fhir.resources.elements import DAYS_IN
from pipeline.scoring.table import OTHER, PatientTable, label_key, label_keys
from pipeline.study.analysis import Analysis, Monitoring
from pipeline.study.base import Definition, Study, digest
from pipeline.study.checking import Types
from pipeline.study.cohort import CohortDefinition
from pipeline.study.definition import Index
from pipeline.study.diagnosis import DiagnosisDefinition, Label
from pipeline.study.load import load_study
from pipeline.study.model import ModelSettings
from pipeline.study.task import Task, probability_name
from pipeline.tables.results import ALL
from pipeline.tasks.evaluate.request import UNNAMED, Request

_PROBABILITY = re.compile(r"p[_ ]+(\w.*)", re.IGNORECASE)
_DAYS = {unit: DAYS_IN[unit] for unit in ("hour", "day", "week", "month", "year")}
"""The units that a table's times may be in."""


class _OutcomeDefinition(Definition):
    """So that only tables of one outcome and horizon are pooled."""

    outcome: str
    horizon: float | None
    competing: tuple[str, ...]


class TableStudy(Study):
    """A study that begins at its samples. It has no events, no criteria and no inputs to work out."""

    stated_task: Task
    stated_labels: tuple[str, ...] = ()
    is_once: bool = False
    """A patient is meant to have one row."""
    stated_types: Types = {}
    titles: dict[str, str] = {}
    has_risk: bool = True
    has_points: bool = False
    remarks: dict[str, str] = {}
    other_horizon: str | None = None
    """The table's, where it is not that of the study that was named."""

    @classmethod
    def named(cls, model: str | None, classes: tuple[str, ...], /, **settings: Any) -> "TableStudy":
        """With the name of the model whose scores the table has."""
        spec = ModelSettings(name=model or UNNAMED, format="scores", classes=classes)
        settings = {"name": "table", "title": spec.name, "model": spec, **settings}
        settings |= {"kind": "table", "alternatives": {}}  # it has no definition that one could change
        return cls.model_construct(**settings)

    @cached_property
    def cohort(self) -> CohortDefinition:
        index = Index(event=("row",), take="first" if self.is_once else "every")
        return CohortDefinition({}, index, {}, {}, self.stated_task)

    @cached_property
    def types(self) -> Types:
        return self.stated_types

    @cached_property
    def definition_hash(self) -> str:
        stated = super().definition_hash
        return stated if self.other_horizon is None else digest([stated, self.other_horizon])

    def title_of(self, name: str) -> str:
        return self.titles.get(name) or super().title_of(name)

    def labels(self, group: str) -> tuple[str, ...]:
        return self.stated_labels if group == "target" else ()

    @property
    def gives_risk(self) -> bool:
        return self.has_risk

    @property
    def score_is_risk(self) -> bool:
        return self.has_risk and not self.has_points


def open_table(request: Request) -> tuple[Study, PatientTable]:
    study = load_study(request.study)
    if study.cohort.index.repeat:
        raise CohortError(
            f"{study.name} scores a stay many times, and evaluate takes one row a prediction. "
            'Use `fhir-cohort run`, with your scores as a model of format = "scores".'
        )
    asks_for_outcome = bool(request.time or request.points or request.thresholds)
    if request.study and study.task.makes_calls and asks_for_outcome:
        raise CohortError(
            f"{study.name} tells diagnoses apart, so --time, --points and --threshold do not apply. Leave out --study."
        )
    expect = [*request.columns, *map(probability_name, study.model.classes), *study.model_inputs]
    table = PatientTable.read(request.table, study, request.mapping, expect)
    for name in request.columns:
        table.sheet.header(table.header(name))
    if request.predict and study.model.format == "none":
        raise CohortError("The study names no model to predict with. Describe yours under [model].")
    if asks_for_outcome or not study.task.makes_calls:
        study, table = _study_of_outcome(table, request)
    elif not (request.study or request.predict or _fits(table, request)):
        study, table = _study_of_classes(table, request)
    elif request.model_name and request.model_name != study.model.name:
        model = ModelSettings(name=request.model_name, format="scores", classes=study.model.classes)
        title = study.title.replace(study.model.name, model.name)
        study = study.model_copy(update={"model": model, "title": title})
    study = _with_options(study, table, request)
    return study, replace(table, study=study)


def _with_options(study: Study, table: PatientTable, request: Request) -> Study:
    settings, monitoring = study.analysis, _monitoring(table, request, study)
    subgroups = tuple(dict.fromkeys(filter(None, [request.by, *settings.subgroups, *request.subgroups])))
    grouping = [name.casefold() for name in (*subgroups, *monitoring.factors, *study.types)]
    if unused := [name for name in request.shareable if name.casefold() not in grouping]:
        raise CohortError(
            f"--shareable names {unused[0]}, which no --by, --subgroup or --factor does. Remove it."
        )
    asked = {
        "subgroups": subgroups,
        "by": request.by,
        "shareable": (*settings.shareable, *request.shareable),
        "expected_auroc": request.expected_auroc or settings.expected_auroc,
    }
    # A study with no model of its own judges the one whose scores the table has.
    given = {"thresholds": request.thresholds, "format": None if study.has_model else "scores"}
    model = study.model.model_copy(update={key: value for key, value in given.items() if value})
    sections = {"analysis": settings.model_copy(update=asked), "monitoring": monitoring, "model": model}
    return study.model_copy(update=sections)


def _monitoring(table: PatientTable, request: Request, study: Study) -> Monitoring:
    """What is not asked for comes from the study, as far as the table has those columns."""
    stated = study.monitoring
    score = request.score or (stated.score if stated.score and table.has(stated.score) else None)
    is_better = request.higher_is_better or (stated.higher_is_better if score == stated.score else None)
    factors = request.factors or tuple(
        name for name in stated.factors if name == "diagnosis" or table.has(name)
    )
    chosen = {
        "enabled": bool(request.date),
        "score": score,
        "higher_is_better": is_better,
        "factors": factors,
    }
    return stated.model_copy(update=chosen)


def _fits(table: PatientTable, request: Request) -> bool:
    """It has the probabilities of the bundled model's classes, and of no further diagnosis in it."""
    classes = table.study.model.classes
    if not (request.label and all(table.has(probability_name(name)) for name in classes)):
        return False
    further = set(_offered(table)) - set(map(label_key, classes))
    return not further & set(_label_values(table, request))


def _study_of_classes(table: PatientTable, request: Request) -> tuple[Study, PatientTable]:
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
    classes = tuple(names.values()) or (OTHER,)
    study = TableStudy.named(
        request.model_name,
        classes,
        stated_task=Task.of_classes(classes),
        stated_labels=classes,
        is_once=True,
        # Only its hash is used, by which the summaries of tables with the same classes pool.
        definition=DiagnosisDefinition(labels=dict.fromkeys(classes, Label(group="target", codes=()))),
        analysis=Analysis(net_benefit=True, specificities=(0.9,), ppvs=(0.9,)),
    )
    return study, replace(table, headers={**table.headers, **headers}, meanings=meanings)


def _study_of_outcome(table: PatientTable, request: Request) -> tuple[Study, PatientTable]:
    """The named study with the table's follow-up, or else one of the table's own."""
    named = None if table.study.task.makes_calls else table.study
    offered = {_class_name(name): header for name, header in _offered(table).values()}
    if named is None and request.predict:
        raise CohortError("--predict needs a model of the outcome. Give --study a prediction study.")
    if named is None and len(offered) > 1:
        raise CohortError(
            f"{request.table} has probabilities of {', '.join(offered)}, and --time and --points judge one outcome. "
            "Keep one p_<outcome> column."
        )
    name = named.outcome.name if named else next(iter(offered), "outcome")
    headers = {probability_name(name): offered[name]} if name in offered else {}
    table = replace(table, headers={**table.headers, **headers})
    has_risk = named.gives_risk if named and request.predict else table.has(probability_name(name))
    if request.label and not (has_risk or request.points or request.predict):
        raise CohortError(
            f"{request.table} has no column {probability_name(name)}. Name yours as in --column "
            f"{probability_name(name)}='Your header', give a score that is no probability as --points COLUMN, or add "
            "--predict to have the study's model score the table."
        )
    definition = _OutcomeDefinition(outcome=name, horizon=request.horizon, competing=request.competing)
    settings: dict[str, Any] = {"definition": definition}
    title, has_points = name.replace("_", " "), bool(request.points)
    words = "the table's event" if name == "outcome" else title
    if named:
        titles = {name: named.title_of(name) for name in named.types}
        settings = dict(named) | {"stated_types": named.types, "titles": titles}
        title, words = named.outcome.title, named.outcome.title if request.time else named.outcome.definition
        if request.model_name not in (None, named.model.name):
            del settings["model"]
        elif request.predict:
            has_points = bool(named.model.score)
        elif (
            request.label
            and named.model.thresholds
            and not request.thresholds
            and named.score_is_risk == has_points
        ):
            settings |= _without_thresholds(named)
        settings["other_horizon"] = _other_horizon(request, named.task.horizon / timedelta(days=1))
    if not has_points and (beyond := [at for at in request.thresholds if not 0 <= at <= 1]):
        raise CohortError(
            f"--threshold {beyond[0]:g} is no risk. Give one between 0 and 1, or name a score in points with --points."
        )
    if request.time:
        words += f" by a follow-up of {request.horizon:g} (in “{request.time.replace('_', ' ')}”)"
    settings["stated_task"] = Task.of_outcome(name, title, words, may_be_censored=bool(request.time))
    is_once = not repeated_rows(table.columns(["patient_id"]))
    settings |= {"has_risk": has_risk, "has_points": has_points, "is_once": is_once}
    return TableStudy.named(request.model_name, (name,), **settings), table


def _other_horizon(request: Request, stated_days: float) -> str | None:
    """The table's, unless it is the study's. Only the name of the column of times can tell their unit."""
    if not request.horizon:
        return None
    named = [days for unit, days in _DAYS.items() if unit in str(request.time).casefold()]
    if any(isclose(request.horizon * days, stated_days, rel_tol=0.02) for days in named or _DAYS.values()):
        return None
    return f"{request.horizon * named[0]:.3g} days" if named else f"{request.horizon:g}"


def _without_thresholds(study: Study) -> dict[str, Any]:
    """For a table on another scale. A threshold of 10 points would flag no risk, and one of 20% every score."""
    why = (
        f"The thresholds of {study.name} are risks, and --points names another score. Give one in points "
        "with --threshold."
        if study.score_is_risk
        else f"The thresholds of {study.name} are in points, and only risks were read. Name the column of points with "
        "--points, add --predict, or give a risk with --threshold."
    )
    if study.analysis.bars:
        raise CohortError(f"analysis.{min(study.analysis.bars)} needs a threshold. {why}")
    model = study.model.model_copy(update={"thresholds": ()})
    return {"model": model, "remarks": {"Thresholds": f"None is applied. {why}"}}


def _offered(table: PatientTable) -> dict[str, tuple[str, str]]:
    """By `label_key`, each class that has a column of probabilities: its name, and that column's header."""
    columns = {str(name): str(name) for name in table.sheet.frame if name not in table.headers.values()}
    forms = ((_PROBABILITY.fullmatch(name), header) for name, header in {**columns, **table.headers}.items())
    return {label_key(form[1]): (form[1], header) for form, header in forms if form}


def _label_values(table: PatientTable, request: Request) -> list[str]:
    return list(label_keys(table, request.label).dropna().unique()) if request.label else []


def _class_name(text: str) -> str:
    name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
    name = name.upper() if name == ALL else name  # which stands for every class
    return name if name[:1].isalpha() else f"class_{name}"
