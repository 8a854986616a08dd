"""What `evaluate` is asked to do, and the options that do not go together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from math import inf
from pathlib import Path
from typing import Any

from pipeline.errors import CohortError
from pipeline.scoring.given import Given
from pipeline.study.mapping import TableMapping

UNNAMED = "The table's model"


@dataclass(frozen=True)
class Request:
    table: Path
    out: Path
    label: str | None
    """The column of true diagnoses. Only a `score` over time can do without."""
    study: str | None = None
    by: str | None = None
    subgroups: tuple[str, ...] = ()
    shareable: tuple[str, ...] = ()
    """Columns whose values shared outputs may show."""
    mapping: TableMapping = field(default_factory=TableMapping)
    predict: bool = False
    """Take the probabilities from the study's model, and not from the table."""
    model: Given | None = None
    """Anything but a Path, which may come from the environment, implies `predict`."""
    model_name: str | None = None
    """Whose the table's probabilities are, when not the study's model's."""
    expected_auroc: float | None = None
    date: str | None = None
    score: str | None = None
    higher_is_better: bool = False
    factors: tuple[str, ...] = ()
    time: str | None = None
    """The column of the times at which follow-up ended. `label` then says how: 0 is censored."""
    horizon: float | None = None
    competing: tuple[str, ...] = ()
    points: str | None = None
    """The column of a score that is no probability."""
    thresholds: tuple[float, ...] = ()
    """Of an outcome's score, in place of the study's."""

    def __post_init__(self) -> None:
        if not isinstance(self.model, Path | None):
            object.__setattr__(self, "predict", True)

    @property
    def columns(self) -> list[str]:
        """Those that it names."""
        named = (self.label, self.by, self.date, self.score, self.time, self.points)
        return [name for name in dict.fromkeys([*named, *self.subgroups, *self.factors]) if name]


def requested(options: Mapping[str, Any], mapping: TableMapping) -> Request:
    """From the command's options, which the function in Python takes under the same names."""
    as_given = {known.name: options[known.name] for known in fields(Request) if known.name in options}
    converted: dict[str, Any] = {
        "mapping": mapping,
        "subgroups": _several(options["subgroup"]),
        "shareable": _several(options["shareable"]),
        "factors": _several(options["factor"]),
        "competing": _several(options["competing"]),
        "thresholds": tuple(map(float, _several(options["threshold"]))),
        "horizon": None if options["horizon"] is None else float(options["horizon"]),
        "model_name": (options["model_name"] or "").strip() or None,
    }
    if mistake := _mistake_in(request := Request(**as_given | converted)):
        raise CohortError(mistake)
    return request


def _several(given: object) -> tuple[str, ...]:
    """One value stands for a list of one."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(map(str, given))
    return () if given is None else (str(given),)


def _mistake_in(asked: Request) -> str | None:
    """The first one, with its remedy."""
    follows_a_score = asked.date and asked.score and not (asked.by or asked.subgroups or asked.predict)
    if not (asked.label or (follows_a_score and not (asked.time or asked.points))):
        return "Give --label the column of true diagnoses or outcomes."
    if (asked.score or asked.factors) and not asked.date:
        return "--score and --factor need a column of dates. Name it with --date."
    if asked.expected_auroc is not None and not 0.5 < asked.expected_auroc < 1:
        return "Give --expected-auroc a figure between 0.5 and 1."
    if bool(asked.time) != (asked.horizon is not None):
        return "--time and --horizon go together. Give both, or neither."
    if asked.horizon is not None and not 0 < asked.horizon < inf:
        return "Give --horizon a time above 0."
    if asked.competing and not asked.time:
        return "--competing needs a column of follow-up times. Name it with --time."
    if asked.predict and asked.points:
        return "The study's model gives the score, so leave out --points."
    if asked.predict and asked.model_name:
        return "The study names the model that predicts, so leave out --model-name."
    return None
