"""Writes a class such as `heart_failure` as words, wherever the report names it."""

import re
from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from pipeline.study.in_words import capitalised

Part = TypeVar("Part")


def as_words(part: Part, names: Iterable[str]) -> Part:
    """Of a section or a block. The names of its files stay as they are."""
    joined = sorted((name for name in names if "_" in name), key=len, reverse=True)
    pattern = re.compile(rf"(?<![\w.])({'|'.join(map(re.escape, joined))})(?!\w|\.\w)")

    def written(value: Any) -> Any:
        if isinstance(value, str):
            text = pattern.sub(lambda found: found[0].replace("_", " "), value)
            return capitalised(text) if pattern.match(value) else text
        if isinstance(value, list | tuple):
            return type(value)(map(written, value))
        if isinstance(value, dict):
            return {written(key): written(each) for key, each in value.items()}
        if is_dataclass(value) and not isinstance(value, type):
            own = (each.name for each in fields(value) if each.name != "name")
            return replace(value, **{name: written(getattr(value, name)) for name in own})
        return value

    found: Part = written(part) if joined else part
    return found
