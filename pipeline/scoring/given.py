"""What the operator gives as the model: a file, Python code by its name, or that code itself.

Only `--model` and callers in Python come through here. Nothing in a study file does.
"""

import importlib
import re
import sys
import traceback
from collections.abc import Callable
from os.path import lexists
from pathlib import Path
from typing import Any, Protocol

from pipeline.errors import CohortError

_REFERENCE = re.compile(r"(\w+(?:\.\w+)*):(\w+(?:\.\w+)*)")


class Estimator(Protocol):
    def predict_proba(self, rows: Any, /) -> Any: ...


Code = Callable[[Any], Any] | Estimator
Given = Path | str | Code
"""A path or a text is a file's path, or else `module:name`."""


def resolved(given: Given | None) -> Path | Code | None:
    """A path that exists is a path, even with a colon in it."""
    if not isinstance(given, Path | str):
        return given
    reference = _REFERENCE.fullmatch(str(given))
    return _imported(*reference.groups()) if reference and not lexists(given) else Path(given)


def _imported(module: str, name: str) -> Any:
    if module.endswith(".py"):
        raise CohortError(f"--model takes a module's name, with no .py. Write {module[:-3]}:{name}.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # last, so that no file there takes the place of a library
    importlib.invalidate_caches()
    try:
        imported = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise CohortError(
            f"--model {module}:{name} is no file, and Python finds no module {error.name}. Run the command in "
            "the folder that holds it, add that folder to PYTHONPATH, or install it."
        ) from None
    except (Exception, SystemExit) as error:
        raise CohortError(
            f"The module {module} cannot be imported: it raised {raised(error)}. "
            f'See why with: python -c "import {module}"'
        ) from None
    code: Any = imported
    for part in name.split("."):
        code = getattr(code, part, None)
    if code is None or isinstance(code, Path | str):
        raise CohortError(
            f"The module {module} ({getattr(imported, '__file__', None) or 'a folder'}) has no function or estimator "
            f"called {name}. Correct the name after the colon. If that is not your file, rename yours."
        )
    return code


def raised(error: BaseException) -> str:
    """The kind of an error in the operator's code, and its place. Its message may quote a patient's value."""
    frames = (frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename[:1] != "<")
    outside = [frame for frame in frames if Path(frame.filename).parent != Path(__file__).parent]
    operators = [frame for frame in outside if not is_library(frame.filename)] or outside
    place = f" in {Path(operators[-1].filename).name}, line {operators[-1].lineno}" if operators else ""
    return type(error).__name__ + place


def is_library(file: str) -> bool:
    """Part of Python or of an installed package."""
    path = Path(file)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or path.is_relative_to(Path(traceback.__file__).parent)
