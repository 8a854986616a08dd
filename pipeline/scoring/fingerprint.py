"""The identity of a model in Python: a hash of the files of its code, and of its pickled state.

A plain pickle would not do. It holds only the name of a function, and its bytes differ between equal objects. So
this one writes a few types in its own way. It is only hashed, and never loaded.
"""

import hashlib
import inspect
import logging
import os
import pickle
import random
import re
import sys
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from pipeline.scoring.given import is_library

_NOT_STATE = (logging.Logger, random.Random, np.random.RandomState, np.random.Generator, type(os.environ))
# What scikit-learn keeps beside an estimator's parameters: timings, addresses, counters and its own version.
_INCIDENTAL = ("_sklearn_version", "_stop_words_id", "_tree", "cv_results_", "refit_time_")
_ONLY_HOW_IT_RUNS = ("n_jobs", "verbose")


def fingerprint(model: object) -> str:
    """The same in every process, for the same code and the same fitted parameters."""
    package = str(getattr(getattr(model, "func", model), "__module__", "")).partition(".")[0]
    pickled = BytesIO()
    _Pickler(pickled, None if package in ("sklearn", "xgboost") else package).dump(model)
    return hashlib.sha256(pickled.getbuffer()).hexdigest()


class _Pickler(pickle.Pickler):
    """The operator's own code, and that of the model's `package`, counts by its file. Other libraries count by name."""

    def __init__(self, file: BytesIO, package: str | None) -> None:
        super().__init__(file, protocol=4)
        self._package, self._written = package, set[object]()

    def persistent_id(self, value: Any) -> object:
        """What is pickled in the place of a value, or None for the value itself."""
        match value:
            case str():  # or it would matter which equal texts are one object
                return ascii(value).encode()
            case set() | frozenset():
                return sorted(map(fingerprint, value))
            case np.ndarray() if value.dtype.names:  # the bytes between the fields of a record are arbitrary
                return [value[name] for name in value.dtype.names]
            case np.ndarray():
                return [str(value.shape), value.tolist() if value.dtype.kind in "OT" else value.tobytes()]
            case Path():  # where a file lies differs from site to site
                return [value.read_bytes() if value.is_file() and os.access(value, os.R_OK) else None]
            case CodeType():
                return [value.co_code, *value.co_names, *value.co_consts]
            case property():
                return [value.fget]
            case staticmethod() | classmethod():
                return [value.__func__]
            case FunctionType() | type() | ModuleType():
                return self._code(value)
        return [] if isinstance(value, _NOT_STATE) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, re.Pattern):
            return NotImplemented
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:  # a lock or a session, say. Each library refuses in its own way
            recipe = ""
        if isinstance(recipe, str):  # only a name, as of a function that is wrapped in a cache
            return tuple, (), [recipe, type(value), getattr(value, "__dict__", None)]
        if hasattr(value, "get_params") and isinstance(state := recipe[2:] and recipe[2], dict):
            kept = sorted(state.keys() - {*_INCIDENTAL, *_ONLY_HOW_IT_RUNS})
            return *recipe[:2], {name: state[name] for name in kept}
        return recipe

    def _code(self, code: Any) -> list[object]:
        module, name = inspect.getmodule(code), getattr(code, "__qualname__", code.__name__)
        package, file = getattr(module, "__name__", "").partition(".")[0], getattr(module, "__file__", None)
        if code in self._written:
            return [name]
        self._written.add(code)
        enclosed = []
        for cell in (code.__closure__ or ()) if isinstance(code, FunctionType) else ():
            with suppress(ValueError):  # a variable that was never set
                enclosed.append(cell.cell_contents)
        if package in sys.stdlib_module_names or (file and is_library(file) and package != self._package):
            return [name, enclosed]
        if isinstance(code, FunctionType):
            # A notebook has no file, and a lambda no name that would tell it from another in its file.
            text = Path(file) if file and code.__name__ != "<lambda>" else code.__code__
            return [name, text, enclosed, code.__defaults__, code.__kwdefaults__, _globals_of(code)]
        if isinstance(code, type):
            members = {key: value for key, value in vars(code).items() if key[:2] != "__" or callable(value)}
            return [name, file and Path(file), members, code.__bases__]
        return [file and Path(file)]


def _globals_of(function: FunctionType) -> dict[str, object]:
    """The values that it names, such as an estimator that was loaded on import, also as `module.name`."""
    names, codes = set[str](), [function.__code__]
    for code in codes:
        names.update(code.co_names)
        codes += (inner for inner in code.co_consts if isinstance(inner, CodeType))
    values = {name: function.__globals__.get(name) for name in sorted(names) if name[:2] != "__"}
    for prefix, module in list(values.items()):
        file = getattr(module, "__file__", None) if isinstance(module, ModuleType) else None
        if file and not is_library(file):
            values |= {f"{prefix}.{name}": vars(module).get(name) for name in values if "." not in name}
    return values
