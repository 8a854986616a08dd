"""What every table of a study file has in common, and how another file changes it."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeGuard, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, StringConstraints, ValidationInfo


class Section(BaseModel):
    """A table of a study file.

    A mistake in a key is answered with its `Field(examples=[...])`, else its default, so give each field one.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def require_known(key: str, names: Iterable[str], known: Collection[str]) -> None:
    """For validators: fail on a name that the study does not define."""
    for name in names:
        if name not in known:
            raise ValueError(f"{key} names {name!r}, which is not defined. Valid names: {', '.join(known)}")


def require_free(table: str, names: Iterable[str], reserved: Collection[str]) -> None:
    """For validators: fail on a name that the study uses for something else."""
    for name in names:
        if name in reserved:
            raise ValueError(f"{table}.{name}: that name is taken. Choose another, such as my_{name}")


def table_in(settings: dict[str, Any], name: str) -> dict[str, Any]:
    """Of a file that is not validated yet. Empty if it is absent, or is no table: validation reports that."""
    for key in name.split("."):
        settings = settings[key] if isinstance(settings.get(key), dict) else {}
    return settings


def _beside_the_study_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return (folder / path.expanduser()).absolute()


FilePath = Annotated[Path, AfterValidator(_beside_the_study_file)]
"""A path in a study file. A relative one starts at that file's folder."""

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]*$")]
"""A name that becomes part of a column's name."""

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

_T = TypeVar("_T")
OneOrList = Annotated[tuple[_T, ...], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)]

_ADDING = (
    *("codes", "systems", "classes", "statuses", "certainties", "spellings", "unit_sets", "modifiers"),
    *("remission", "relapse", "icd10", "icd9", "lists", "names", "routes"),
)
"""Lists under these keys add to the base's. Any other list (a range, a model's inputs) replaces it."""


def merged(base: Any, change: Any, key: str = "") -> Any:
    """Settings with the changes of a site file or an alternative. `resolved` makes the result plain.

    `key = { replace = [...] }` takes the place of a list that would otherwise be added to.
    """
    if isinstance(change, list) and key.endswith(_ADDING):
        if _replaces(base):
            return {"replace": merged(base["replace"], change, key)}
        if isinstance(base, list | tuple):
            return [*base, *(entry for entry in change if entry not in base)]
    if isinstance(base, dict) and isinstance(change, dict) and not (_replaces(base) or _replaces(change)):
        return base | {name: merged(base.get(name), value, name) for name, value in change.items()}
    return change


def resolved(settings: Any, *path: str) -> Any:
    """Under `[mapping.events]`, a list that replaces does so for the event's own list too."""
    if _replaces(settings):
        return settings["replace"]
    if not isinstance(settings, dict):
        return settings
    plain = {key: resolved(value, *path, key) for key, value in settings.items()}
    if path[:-1] == ("mapping", "events") and (keys := [key for key in settings if _replaces(settings[key])]):
        plain["replaced"] = [*plain.get("replaced", ()), *keys]
    return plain


def _replaces(value: object) -> TypeGuard[dict[str, Any]]:
    return isinstance(value, dict) and value.keys() == {"replace"} and isinstance(value["replace"], list)
