"""Reads a study file, on top of the study that it extends."""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

from pydantic import ValidationError

from pipeline.errors import CohortError
from pipeline.study import mistakes
from pipeline.study.base import Study
from pipeline.study.diagnosis import DiagnosisStudy
from pipeline.study.early_warning import EarlyWarningStudy
from pipeline.study.model import without_replaced_model
from pipeline.study.operator_only import operators_settings
from pipeline.study.prediction import PredictionStudy

BUNDLED = Path(__file__).with_name("bundled")
DEFAULT = "acute-leukaemia"
KINDS: dict[str, type[Study]] = {
    "diagnosis": DiagnosisStudy,
    "early-warning": EarlyWarningStudy,
    "prediction": PredictionStudy,
}
MAX_BYTES, MAX_EXTENDS = 1_000_000, 10

# Lists under these keys add to the base's. Any other list (a range, a model's inputs) replaces it.
_ADDING: tuple[str, ...] = (
    "codes",
    "systems",
    "classes",
    "statuses",
    "certainties",
    "spellings",
    "unit_sets",
    "modifiers",
)
_ADDING += ("remission", "relapse", "icd10", "icd9")


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.toml") if not path.stem.startswith("_"))


def load_study(name: str | Path | None = None) -> Study:
    """The study in a file, or the bundled one of that name."""
    name = name or DEFAULT
    path = BUNDLED / f"{name}.toml" if name in bundled_names() else Path(name)
    return parse_study(_read(path), path)


def parse_study(own: dict[str, Any], path: Path = Path("study.toml")) -> Study:
    """The study whose file, at `path`, holds these settings."""
    refused = list[str]()
    settings = _extended(own, path, refused)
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
    try:
        return KINDS[kind].model_validate(settings, context={"folder": path.parent})
    except ValidationError as error:
        raise CohortError(f"{path} is not a valid study:\n{mistakes.describe(error, KINDS[kind])}") from None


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


def _extended(own: dict[str, Any], path: Path, refused: list[str], depth: int = 0) -> dict[str, Any]:
    """A study that extends no other still starts from the standard FHIR mappings.

    `refused` is given a line for each setting of an extended file that only the operator may make.
    """
    base, own = own.get("extends"), _with_replacements_named(own)
    if base is None:
        return _merged(_read(BUNDLED / "_standard.toml"), own)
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
    settings = without_replaced_model(_extended(inherited, theirs, refused, depth + 1), own, path)
    return _merged(settings, {key: value for key, value in own.items() if key != "extends"})


def _anchored(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The path of a model in a study that is extended starts at that study's folder."""
    return {
        key: _anchored(value, folder)
        if isinstance(value, dict)
        else str((folder / Path(value).expanduser()).absolute())
        if key == "file" and isinstance(value, str)
        else value
        for key, value in settings.items()
    }


def _with_replacements_named(own: dict[str, Any]) -> dict[str, Any]:
    """Under `[mapping.events]`, a list that replaces does so for the event's own list too."""
    with suppress(AttributeError, KeyError, TypeError):  # a mistake is reported with its own key
        events = {
            name: each
            | ({"replaced": keys} if (keys := [key for key in each if _replaces(each[key])]) else {})
            for name, each in own["mapping"]["events"].items()
        }
        return own | {"mapping": own["mapping"] | {"events": events}}
    return own


def _replaces(own: object) -> TypeGuard[dict[str, Any]]:
    return isinstance(own, dict) and own.keys() == {"replace"} and isinstance(own["replace"], list)


def _merged(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    return base | {key: _joined(key, base.get(key), value) for key, value in own.items()}


def _joined(key: str, base: object, own: object) -> object:
    """`key = { replace = [...] }` takes the place of a list that would otherwise be added to."""
    if _replaces(own):
        return own["replace"]
    if isinstance(own, dict) and base is None:
        return _merged({}, own)
    if isinstance(base, dict) and isinstance(own, dict):
        return _merged(base, own)
    if isinstance(base, list) and isinstance(own, list) and key.endswith(_ADDING):
        return base + [each for each in own if each not in base]
    return own
