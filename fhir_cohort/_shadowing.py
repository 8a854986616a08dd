"""The engine's packages have common names. A user's own `pipeline.py` would be imported in their place."""

from importlib.util import find_spec
from pathlib import Path

for name in ("pipeline", "assets"):
    origin = getattr(find_spec(name), "origin", None)
    if origin and Path(origin).resolve().parent.parent != Path(__file__).resolve().parent.parent:
        raise ImportError(
            f"{origin} hides the package `{name}`, which is a part of fhir-cohort. Rename your `{name}`, "
            "or work in another folder."
        )
