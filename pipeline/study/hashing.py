"""Hashes of settings and of code, by which a run knows what has changed."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

_SETS = (
    "codes",
    "icd10",
    "icd9",
    "remission",
    "relapse",
    "gives_way_to",
    "names",
    "exclude_names",
    "exclude_routes",
)


def digest(settings: object) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


@cache
def edition(code: Path) -> str:
    """Of the code in a folder. It can change, as by `git pull`, while the version number does not."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(code.rglob("*.py")))).hexdigest()


def meaning(settings: Any, key: str = "") -> Any:
    """Without titles, and with lists of codes in one order."""
    if isinstance(settings, dict):
        kept = {name: value for name, value in settings.items() if name != "title" or isinstance(value, dict)}
        return {name: meaning(value, name) for name, value in kept.items()}
    return sorted(set(settings)) if key in _SETS and isinstance(settings, list) else settings
