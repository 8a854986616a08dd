"""A table of an outcome: a score or a risk, and how and when each row's follow-up ended."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from pipeline.errors import CohortError
from pipeline.scoring.table import NO, YES, PatientTable, groups, label_key
from pipeline.study.base import Definition, Study
from pipeline.study.checking import Types
from pipeline.study.cohort import CohortDefinition, Target
from pipeline.study.definition import Index
from pipeline.study.model import ModelSettings
from pipeline.tables.cohort import probability_name
from pipeline.tasks.evaluate.request import UNNAMED, Request


class _Definition(Definition):
    """So that only tables of one outcome and horizon are pooled."""

    outcome: str
    horizon: float | None
    competing: tuple[str, ...]


class OutcomeTable(Study):
    """A study that begins at its samples."""

    own_target: Target
    own_types: Types
    titles: dict[str, str]
    has_risk: bool

    @cached_property
    def cohort(self) -> CohortDefinition:
        return CohortDefinition({}, Index(event=("row",), take="every"), {}, {}, None)

    @cached_property
    def types(self) -> Types:
        return self.own_types

    def title_of(self, name: str) -> str:
        return self.titles.get(name) or super().title_of(name)

    @property
    def target(self) -> Target:
        return self.own_target

    @property
    def has_model(self) -> bool:
        return True

    @property
    def gives_risk(self) -> bool:
        return self.has_risk


def outcome_study(
    table: PatientTable, request: Request, offered: dict[str, str]
) -> tuple[Study, PatientTable]:
    """The named study with the table's follow-up, or else one of the table's own.

    `offered` has the header of each column of probabilities, by its outcome.
    """
    named = table.study if table.study.target else None
    if named is None and (len(offered) > 1 or request.predict):
        raise CohortError(
            f"{request.table} has probabilities of {', '.join(offered)}, and --time and --points judge one outcome. "
            "Keep one p_<outcome> column."
            if not request.predict
            else "--predict needs a model of the outcome. Give --study a prediction study."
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
    words = (
        named.outcome.title if named else "the table's event" if name == "outcome" else name.replace("_", " ")
    )
    if request.time:
        words += f" by a follow-up of {request.horizon:g} (in “{request.time.replace('_', ' ')}”)"
    own: dict[str, Any] = {
        "name": "table",
        "title": request.model_name or UNNAMED,
        "definition": _Definition(outcome=name, horizon=request.horizon, competing=request.competing),
        "model": ModelSettings(name=request.model_name or UNNAMED, format="none", classes=(name,)),
    }
    if named:
        own = dict(named) | (
            {"model": own["model"]} if request.model_name not in (None, named.model.name) else {}
        )
    own["kind"] = "table"
    study = OutcomeTable.model_construct(
        **own,
        own_target=Target(
            name,
            words if request.time or not named else named.outcome.words,
            may_be_censored=bool(request.time),
            stated_title=named.outcome.title if named else None,
        ),
        own_types=named.types if named else {},
        titles={each: named.title_of(each) for each in named.types} if named else {},
        has_risk=has_risk,
    )
    return study, table


def endings(table: PatientTable, request: Request) -> pd.DataFrame:
    """`ended_by` and `days`, which are in the table's own unit. Both are null where the table does not say."""
    column, sheet = str(request.label), table.sheet
    meanings = {label_key(value): label_key(meant) for value, meant in table.meanings.items()}
    written = groups(table, column)
    keys = {each: label_key(each) for each in written.dropna().unique()}
    status = written.map({each: meanings.get(key, key) for each, key in keys.items()})
    kinds = dict.fromkeys((*NO, "censored"), "censored" if request.time else "horizon")
    competing = dict.fromkeys(map(label_key, request.competing), "competing")
    if unseen := [each for each in competing if each in kinds or not (status == each).any()]:
        raise CohortError(
            f"--competing names {unseen[0]}, which no row of `{column}` has as an event. Remove it."
        )
    kinds |= competing
    kinds |= dict.fromkeys(
        (*(each for each in YES if each not in kinds), label_key(table.study.outcome.name)), "event"
    )
    sheet.refuse(
        table.header(column),
        status.notna() & ~status.isin(list(kinds)),
        "neither 1, for the outcome, nor 0. Name a competing event with --competing VALUE, or say what the value "
        "means with --means VALUE=1",
    )
    ended_by = status.map(kinds).astype("str")
    if not request.time:
        return pd.DataFrame({"ended_by": ended_by, "days": 0.0})
    time, horizon = sheet.numbers(table.header(request.time)), float(request.horizon or 0)
    sheet.refuse(
        table.header(request.time), time < 0, "negative, which no time of follow-up can be. Correct it"
    )
    is_followed = (time > horizon) | ((time == horizon) & (ended_by == "censored"))
    ended_by = ended_by.mask(is_followed & ended_by.notna(), "horizon").where(time.notna())
    return pd.DataFrame({"ended_by": ended_by, "days": time.clip(upper=horizon)})
