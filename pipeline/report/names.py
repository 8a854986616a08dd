"""Writes what the code calls `heart_failure`, `missing: last_pulse` or `1 patients` as a reader would."""

import re
from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from pipeline.study.base import Study
from pipeline.study.in_words import capitalised, reason_in_words

Part = TypeVar("Part")
_ONE = re.compile(
    r"((?:^|\b(?:[Ii]n|[Oo]f|the|on|to|has|only|gave|came|its) )1 (?:scored |false |other |confident )?)"
    r"(patient|prediction|moment|row|stay|case|alert|hour|diagnose)s\b"
)
"""A count of one. What stands before it tells it from a user's "type 1 patients"."""


def refusal_in_words(study: Study, reason: str) -> str:
    """Why the model gave no score, with each input under its title."""
    return reason_in_words(
        reason, {name: study.title_of(name) for name in (*study.types, *study.model_inputs)}
    )


def as_words(part: Part, names: Iterable[str]) -> Part:
    """Of a section or a block, given the names of the classes. The names of its files stay as they are."""
    joined = sorted((name for name in names if "_" in name), key=len, reverse=True)
    pattern = re.compile(rf"(?<![\w.])({'|'.join(map(re.escape, joined)) or '(?!)'})(?!\w|\.\w)")

    def written(value: Any) -> Any:
        if isinstance(value, str):
            text = pattern.sub(lambda found: found[0].replace("_", " "), value)
            text = _ONE.sub(lambda found: found[1] + found[2].replace("diagnose", "diagnosis"), text)
            return capitalised(text) if pattern.match(value) else text
        if isinstance(value, list | tuple):
            return type(value)(map(written, value))
        if isinstance(value, dict):
            return {written(key): written(each) for key, each in value.items()}
        if is_dataclass(value) and not isinstance(value, type):
            own = (each.name for each in fields(value) if each.name != "name")
            return replace(value, **{name: written(getattr(value, name)) for name in own})
        return value

    found: Part = written(part)
    return found
