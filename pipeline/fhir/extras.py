"""A study's extra columns, evaluated as FHIRPath by fhir-pyrate."""

import json
import logging
import math
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

import msgspec

from pipeline.errors import CohortError
from pipeline.fhir.source import Resource
from pipeline.study.mapping import ExtraColumn

_LITERAL, _ARGUMENTS = re.compile(r"'(?:[^'\\]|\\.)*'"), re.compile(r"\([^()]*\)")
_CHAIN = re.compile(r"(?:[A-Z]\w*\.)?([a-z]\w*)(?:\.\w+!?|\[\d+\])*")


def elements_read(columns: Iterable[ExtraColumn]) -> tuple[str, ...] | None:
    """The top-level elements that the paths read; None unless each is a plain chain from one element."""
    elements = []
    for column in columns:
        path, changes = _LITERAL.sub("", column.path), 1
        reaches_out = "%" in path or re.search(r"\b(combine|union|iif|intersect|exclude|\w+Of)\(", path)
        while changes:
            path, changes = _ARGUMENTS.subn("!", path)
        chain = _CHAIN.fullmatch(path)
        if chain is None or reaches_out:
            return None
        elements.append(chain[1])
    return tuple(elements)


def extra_values(
    columns: Mapping[str, ExtraColumn], resources: Sequence[Resource | None]
) -> list[dict[str, Any]]:
    """The columns' values for each resource. FHIRPath is slow, so equal inputs are evaluated once."""
    if not columns or not any(resources):
        return [{} for _ in resources]
    elements = elements_read(columns.values())
    inputs = [_narrowed(resource.json, elements) if resource else None for resource in resources]
    distinct = list(dict.fromkeys(filter(None, inputs)))
    results = {name: _evaluate(name, column, distinct) for name, column in columns.items()}
    values = {text: {name: results[name][row] for name in columns} for row, text in enumerate(distinct)}
    return [values[text] if text else {} for text in inputs]


def _narrowed(resource: bytes, elements: tuple[str, ...] | None) -> bytes:
    if elements is None:
        return bytes(resource)
    whole = msgspec.json.decode(resource, type=dict[str, msgspec.Raw])
    return msgspec.json.encode({name: whole[name] for name in ("resourceType", *elements) if name in whole})


def _evaluate(name: str, column: ExtraColumn, resources: list[bytes]) -> list[Any]:
    pyrate = import_pyrate()
    bundle = pyrate.util.FHIRObj(entry=[{"resource": json.loads(resource)} for resource in resources])
    # The address is required, but is never contacted.
    with pyrate.Pirate("http://localhost/", auth=None, silence_fhirpath_warning=True) as pirate:
        try:
            frame = pirate.bundles_to_dataframe([bundle], fhir_paths=[("value", column.path)])
        except Exception as error:  # fhirpathpy raises bare Exceptions, which quote the data
            raise CohortError(
                f'columns.{name}.path cannot be evaluated as FHIRPath. A valid example: path = "gender".',
                private=[repr(error)],
            ) from None
    column_values = frame["value"].tolist() if "value" in frame else [None] * len(resources)
    values = [None if isinstance(value, float) and math.isnan(value) else value for value in column_values]
    return [
        None if value is None else _number(name, value) if column.type == "number" else _text(value)
        for value in values
    ]


def _text(value: object) -> str:
    if isinstance(value, list):
        return "; ".join(map(_text, value))
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return json.dumps(value) if isinstance(value, dict | bool) else str(value)


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise CohortError(
            f"columns.{name}.path gives something other than one number. End the path at a number, "
            'with .first() if there are several, or set type = "text".'
        ) from None


def import_pyrate() -> ModuleType:
    """The one place where it is imported, since that adds a root log handler and sends all warnings to it."""
    handlers, show_warning = list(logging.root.handlers), warnings.showwarning
    import fhir_pyrate

    logging.root.handlers[:] = handlers
    if warnings.showwarning is not show_warning:
        logging.captureWarnings(False)
    module: ModuleType = fhir_pyrate
    return module
