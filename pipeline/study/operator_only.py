"""The settings that count only in the file that the operator names.

Study files travel between hospitals. One that is extended may say what the study is, but not where this hospital's
secrets go, which of its files are read, who has opted out, or what it shares.
"""

from collections.abc import Iterator
from os.path import abspath
from pathlib import Path
from typing import Any

from pipeline.study.analysis import CLEARED_BY_NAME, Analysis

_TABLES = ("connection", "operation", "mapping.patients")
_LISTS = (
    "analysis.shareable",
    "monitoring.impersonal_factors",
    "monitoring.acknowledged",
    "mapping.own_bases",
)


def operators_settings(settings: dict[str, Any], folder: Path) -> Iterator[str]:
    """Names those that an extended file in this folder has. It gives no value, since one may be a secret.

    The file is not validated yet, and validation would read "1" as 1 and "no" as false. So a value passes only if
    it is plainly harmless.
    """
    for table in _TABLES:
        yield from (f"{table}.{key}" for key in _table(settings, table))
    for name in _LISTS:
        table, _, key = name.partition(".")
        if _table(settings, table).get(key):
            yield name
    default = Analysis().min_count
    min_count = _table(settings, "analysis").get("min_count", default)
    if not (isinstance(min_count, int) and min_count >= default):
        yield f"analysis.min_count, which there must be a whole number of at least {default}"
    for name, column in _table(settings, "columns").items():
        if isinstance(column, dict):
            yield from _clearing(name, column)
    compared = {f"model.compare.{key}": model for key, model in _table(settings, "model.compare").items()}
    for key, model in {"model": settings.get("model"), **compared}.items():
        file = model.get("file") if isinstance(model, dict) else None
        # `abspath` removes each "..", and leaves alone the links that the operator has made.
        if isinstance(file, str) and not Path(abspath(file)).is_relative_to(abspath(folder)):  # noqa: PTH100
            yield f"{key}.file, which lies outside that file's folder"


def _clearing(name: str, column: dict[str, Any]) -> Iterator[str]:
    """The settings by which shared outputs would show this column's values."""
    if "names_people" in column:
        if column["names_people"] is not True:
            yield f"columns.{name}.names_people"
    elif name.casefold() in CLEARED_BY_NAME and column.get("path", "gender") != "gender":
        yield f"columns.{name}, whose values are shared because of its name, unless it has names_people = true"


def _table(settings: dict[str, Any], name: str) -> dict[str, Any]:
    """Empty if it is absent, or is no table: validation reports that."""
    for key in name.split("."):
        settings = settings[key] if isinstance(settings.get(key), dict) else {}
    return settings
