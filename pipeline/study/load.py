"""Reads a study file, on top of the study that it extends."""

import tomllib
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from os.path import abspath
from pathlib import Path
from typing import Any, get_args

import tomlkit
from pydantic import BaseModel, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from pipeline.errors import CohortError
from pipeline.study.analysis import CLEARED_BY_NAME, Analysis
from pipeline.study.base import Definition, Study
from pipeline.study.code_lists import is_bundled
from pipeline.study.diagnosis import DiagnosisDefinition
from pipeline.study.early_warning import EarlyWarningDefinition
from pipeline.study.prediction import PredictionDefinition
from pipeline.study.section import merged, resolved, table_in

_MOST_SHOWN = 5


def mistakes_in_words(error: ValidationError, root: type[BaseModel], *place: str) -> str:
    """`place` is the table in which the keys of `root` were written, if that is not the file itself."""
    mistakes = error.errors(include_input=False)[:_MOST_SHOWN]
    return "\n".join(_describe(mistake, root, place) for mistake in mistakes)


def _describe(mistake: ErrorDetails, root: type[BaseModel], place: Sequence[str]) -> str:
    problem = mistake["msg"].removeprefix("Value error, ")
    location = [part for part in mistake["loc"] if isinstance(part, str) and part != "[key]"]
    if not location:
        return f"- {problem}"
    table, section, name = _locate(root, location)
    fields = _fields(section)
    if name not in fields:
        nearest = get_close_matches(name, fields, n=1)
        problem = "no such key. " + (
            f"Did you mean {nearest[0]}?" if nearest else f"Keys: {', '.join(fields)}."
        )
        name = nearest[0] if nearest else next(iter(fields))
    example = _example(fields[name])
    for key in reversed([*place, *table, name]):
        example = {key: example}
    lines = tomlkit.dumps(example).strip().replace("\n", "\n    ")
    return f"- {'.'.join([*place, *location])}: {problem}\n  A valid example:\n    {lines}"


def _locate(section: type[BaseModel], location: Sequence[str]) -> tuple[list[str], type[BaseModel], str]:
    """The path of the innermost table on the way to a key, that table's class, and the key within it."""
    name = location[0]
    field = _fields(section).get(name)
    inner = _section_in(field.annotation) if field else None
    depth = 2 if field and _is_keyed(field) else 1
    if inner is None or len(location) <= depth:
        return [], section, name
    table, section, name = _locate(inner, location[depth:])
    return [*location[:depth], *table], section, name


def _fields(section: type[BaseModel]) -> dict[str, FieldInfo]:
    """By their names in a file."""
    return {field.alias or name: field for name, field in section.model_fields.items()}


def _is_keyed(field: FieldInfo) -> bool:
    return getattr(field.annotation, "__origin__", None) is dict


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)


def _example(field: FieldInfo) -> Any:
    if field.examples:
        return field.examples[0]
    if inner := _section_in(field.annotation):
        fields = inner.model_fields
        shown = [name for name in fields if fields[name].is_required()] or list(fields)[:1]
        table = {name: _example(fields[name]) for name in shown}
        return {"my_name": table} if _is_keyed(field) else table
    if field.is_required() or field.default is None:
        return next((choice for choice in get_args(field.annotation) if isinstance(choice, str)), "...")
    return field.default


# The settings that count only in the file that the operator names. Study files travel between hospitals. One that is
# extended may say what the study is, but not where this hospital's secrets go, which of its files are read, who has
# opted out, or what it shares.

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
        yield from (f"{table}.{key}" for key in table_in(settings, table))
    for name in _LISTS:
        table, _, key = name.partition(".")
        if table_in(settings, table).get(key):
            yield name
    default = Analysis().min_count
    min_count = table_in(settings, "analysis").get("min_count", default)
    if not (isinstance(min_count, int) and min_count >= default):
        yield f"analysis.min_count, which there must be a whole number of at least {default}"
    for name in table_in(settings, "columns"):  # the settings by which shared outputs would show its values
        column = table_in(settings, f"columns.{name}")
        if "names_people" in column:
            if column["names_people"] is not True:
                yield f"columns.{name}.names_people"
        elif name.casefold() in CLEARED_BY_NAME and column.get("path", "gender") != "gender":
            yield f"columns.{name}, whose values are shared because of its name, unless it has names_people = true"
    compared = {f"model.compare.{key}": model for key, model in table_in(settings, "model.compare").items()}
    for key, model in {"model": settings.get("model"), **compared}.items():
        if _lies_outside(model, folder):
            yield f"{key}.file, which lies outside that file's folder"
    places = ("", *(f"alternatives.{name}." for name in table_in(settings, "alternatives")))
    for table in (f"{place}{part}.events" for place in places for part in ("definition", "mapping")):
        for name in table_in(settings, table):
            lists = table_in(settings, f"{table}.{name}").get("lists", [])
            entries = lists.get("replace", [lists]) if isinstance(lists, dict) else lists
            if isinstance(entries, list) and any(_lies_outside(entry, folder) for entry in entries):
                yield f"{table}.{name}.lists, with a file that lies outside that file's folder"


def _lies_outside(table: object, folder: Path) -> bool:
    """`abspath` removes each "..", and leaves alone the links that the operator has made."""
    file = table.get("file") if isinstance(table, dict) else None
    return isinstance(file, str) and not Path(abspath(file)).is_relative_to(abspath(folder))  # noqa: PTH100


BUNDLED = Path(__file__).with_name("bundled")
DEFAULT = "acute-leukaemia"
KINDS: dict[str, type[Definition]] = {
    "diagnosis": DiagnosisDefinition,
    "early-warning": EarlyWarningDefinition,
    "prediction": PredictionDefinition,
}
_SCHEMAS = {kind: create_model("Study", __base__=Study, definition=keys) for kind, keys in KINDS.items()}
"""`Study`, with the keys that each kind of file has under `[definition]`."""
MAX_BYTES, MAX_EXTENDS = 1_000_000, 10
_IDENTITY = ("name", "format", "sha256", "classes", "inputs", "coefficients", "stand_in", "score", "risk")
"""What makes a model the one that it is. Where its file lies, its cutoffs and its guards do not."""


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.toml") if not path.stem.startswith("_"))


def load_study(name: str | Path | None = None) -> Study:
    """The study in a file, or the bundled one of that name."""
    name = name or DEFAULT
    path = BUNDLED / f"{name}.toml" if name in bundled_names() else Path(name)
    return parse_study(_read(path), path)


def parse_study(written: dict[str, Any], path: Path = Path("study.toml")) -> Study:
    """The study whose file, at `path`, holds these settings."""
    refused = list[str]()
    changed = table_in(written, "alternatives")
    # Like an extended file's, an alternative's paths are read later, when this file's folder is not known.
    anchored = _anchored({"alternatives": changed} if changed else {}, path.parent)
    settings = _extended(written | anchored, path, refused)
    if refused:
        raise CohortError(
            "A file that is extended cannot decide this hospital's connection, operation or privacy:\n"
            + "".join(f"- {line}\n" for line in refused)
            + f"Remove each of these from that file. If you want one, check it and write it into {path}."
        )
    kind = settings.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        raise CohortError(
            f'{path} needs a study to extend, as in extends = "{DEFAULT}" on its first line, '
            f"or a kind of its own: {', '.join(KINDS)}."
        )
    # An alternative's lists are added to the definition's, or replace them, only when it is applied.
    settings = resolved(settings) | {"alternatives": settings.get("alternatives", {})}
    KINDS[kind].add_defaults(settings)
    schema = _SCHEMAS[kind]
    try:
        study = schema.model_validate(settings, context={"folder": path.parent})
    except ValidationError as error:
        raise CohortError(f"{path} is not a valid study:\n{mistakes_in_words(error, schema)}") from None
    for name, variant in study.variants.items():
        # A site may change the definition so that an alternative of the study that it extends no longer fits.
        if isinstance(variant, ValidationError) and (name in changed or _has_unknown_key(variant)):
            raise CohortError(
                f"{path}: the study is not valid with the changes of alternatives.{name}. Correct them, or switch it "
                f"off with enabled = false.\n{mistakes_in_words(variant, schema, 'alternatives', name)}"
            )
    return study


def _has_unknown_key(error: ValidationError) -> bool:
    return any(mistake["type"] == "extra_forbidden" for mistake in error.errors())


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CohortError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a study file. Is it one?")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CohortError(
            f"The study file {path} cannot be read: {error.strerror}. Write one with `fhir-cohort init FILE`, "
            f"or name a bundled study: {', '.join(bundled_names())}."
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CohortError(
            f"{path} is not valid TOML in UTF-8: {error}. Correct it and save it again."
        ) from None


def _extended(written: dict[str, Any], path: Path, refused: list[str], depth: int = 0) -> dict[str, Any]:
    """A study that extends no other still starts from the standard FHIR mappings.

    `refused` is given a line for each setting of an extended file that only the operator may make.
    """
    base = written.get("extends")
    if base is None:
        return dict(merged(_read(BUNDLED / "_standard.toml"), written))
    if not (base in bundled_names() or (isinstance(base, str) and base.lower().endswith(".toml"))):
        raise CohortError(
            f'{path}: extends names no bundled study and no .toml file. A valid example: extends = "{DEFAULT}". '
            f"Bundled: {', '.join(bundled_names())}."
        )
    if depth >= MAX_EXTENDS:
        raise CohortError(
            f"{path}: over {MAX_EXTENDS} files extend each other, the limit. Does one extend itself?"
        )
    theirs = BUNDLED / f"{base}.toml" if base in bundled_names() else path.parent / base
    inherited = _anchored(_read(theirs), theirs.parent)
    refused += (f"{theirs} sets {key}" for key in operators_settings(inherited, theirs.parent))
    settings = _without_replaced(_extended(inherited, theirs, refused, depth + 1), written, path)
    return dict(merged(settings, {key: value for key, value in written.items() if key != "extends"}))


def _without_replaced(base: dict[str, Any], site: dict[str, Any], path: Path) -> dict[str, Any]:
    """A base study's settings, less all that belongs to its model or its bar when a site's file gives another."""
    theirs, ours = table_in(base, "model"), table_in(site, "model")
    changed = [key for key in _IDENTITY if key in ours and ours[key] != theirs.get(key)]
    if changed or table_in(site, "analysis").keys() & {"expected_auroc", "published"}:
        table_in(base, "analysis").pop("departures", None)
    if not (changed and "name" in theirs and "title" in base):
        return base
    if "name" not in changed:
        raise CohortError(
            f"{path}: with another model.{changed[0]} the model is no longer {theirs['name']}. Give it its "
            'own name, format, classes and inputs under [model], starting with name = "Vendor model 2.1".'
        )
    return base | {"model": {}, "title": base["title"].replace(theirs["name"], str(ours["name"]))}


def _anchored(value: Any, folder: Path, key: str = "") -> Any:
    """The path of a model or a code list in a study that is extended starts at that study's folder."""
    if isinstance(value, dict):
        return {
            name: _anchored(part, folder, key if name == "replace" else name) for name, part in value.items()
        }
    if key == "lists" and isinstance(value, list):
        return [_anchored(entry, folder, key) for entry in value]
    if key == "lists" and isinstance(value, str) and not is_bundled(value):
        return _anchored({"file": value}, folder)
    if key == "file" and isinstance(value, str):
        return str((folder / Path(value).expanduser()).absolute())
    return value
