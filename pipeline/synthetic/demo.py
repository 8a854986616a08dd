"""The demo of a study: its synthetic hospital, and the settings with which that hospital runs it."""

import hashlib
import shutil
import tempfile
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.study.base import Study
from pipeline.study.load import DEFAULT, load_study, parse_study
from pipeline.study.prediction import PredictionStudy
from pipeline.synthetic.any_study import hospital as own_hospital
from pipeline.synthetic.any_study.hospital import EngineOf
from pipeline.synthetic.early_warning import hospital as kidney_hospital
from pipeline.synthetic.leukaemia import stand_in
from pipeline.synthetic.leukaemia.hospital import cases
from pipeline.synthetic.resources import Resource, write_ndjson
from pipeline.synthetic.settings import on_hospital_of, on_own_hospital

_PACKAGE = Path(__file__).parent


class Demo(NamedTuple):
    settings: Callable[[], dict[str, Any]]
    """The content of its site file."""
    resources: Callable[[], Iterable[Resource]]


def _site_file(package: str) -> dict[str, Any]:
    return tomllib.loads((_PACKAGE / package / "demo.toml").read_text(encoding="utf-8"))


def _leukaemia_settings() -> dict[str, Any]:
    settings = _site_file("leukaemia")
    return settings | {"model": settings["model"] | stand_in.trained(settings["model"]["inputs"])}


DEMOS = {
    DEFAULT: Demo(_leukaemia_settings, lambda: (each for case in cases() for each in case.resources)),
    "acute-kidney-injury": Demo(lambda: _site_file("early_warning"), kidney_hospital.resources),
}
_OF_KIND = {"diagnosis": DEFAULT, "early-warning": "acute-kidney-injury"}
"""The fixed hospital for each kind of study that gets none of its own."""


def demo_study(name: str | None = None) -> Study:
    """A bundled study or a study file, as its synthetic hospital runs it."""
    name = name or DEFAULT
    if name in DEMOS:
        return parse_study(DEMOS[name].settings())
    study = load_study(name)
    if isinstance(study, PredictionStudy):
        return on_own_hospital(study)
    return on_hospital_of(demo_study(_OF_KIND[study.kind]), study)


def hospital(study: Study, folder: Path, engine: EngineOf | None = None) -> Path:
    """A folder of NDJSON inside `folder`, written once for each version of what generates it.

    A prediction study's is drawn from the study itself, and needs the `engine` that `pipeline.run.rehearsal` has.
    """
    drawn_from = f"-{study.hash[:12]}" if isinstance(study, PredictionStudy) else ""
    target = folder / f"hospital-{study.name}-{_version()}{drawn_from}"
    if not target.exists():
        if isinstance(study, PredictionStudy):
            assert engine
            resources: Iterable[Resource] = own_hospital.resources(study, engine(study))
        else:
            resources = DEMOS[_OF_KIND[study.kind]].resources()
        folder.mkdir(parents=True, exist_ok=True)
        for outdated in folder.glob(f"hospital-{study.name}-*"):
            shutil.rmtree(outdated)
        staged = Path(tempfile.mkdtemp(prefix=f"{target.name}-partial-", dir=folder))
        write_ndjson(resources, staged)
        staged.rename(target)
    return target


def _version() -> str:
    paths = sorted(path for ending in ("py", "toml") for path in _PACKAGE.rglob(f"*.{ending}"))
    code = b"".join(path.read_bytes() for path in paths)
    return hashlib.sha256(code).hexdigest()[:12]
