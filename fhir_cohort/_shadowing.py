"""The engine's packages have common names. A user's own `pipeline.py` would be imported in their place."""

from importlib.util import find_spec
from pathlib import Path

for name in ("pipeline", "assets"):
    found = find_spec(name)
    if (
        found
        and found.origin
        and Path(found.origin).resolve().parents[:2][-1] != Path(__file__).resolve().parents[1]
    ):
        raise ImportError(
            f"{found.origin} hides the package `{name}`, which is a part of fhir-cohort. Rename your `{name}`, "
            "or work in another folder."
        )
