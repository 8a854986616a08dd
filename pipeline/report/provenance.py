"""What any study's outputs say of where they come from. No time or run id: the same inputs give the same bytes."""

from collections.abc import Mapping
from importlib.metadata import version

from pipeline.report.blocks import ReportTable
from pipeline.study.base import Study

_SYNTHETIC = "The patients are synthetic."
_MADE_UP = "Their outcomes are made up, so these figures are no evidence about any model."
_STAND_IN = (
    "The model is a stand-in, trained on synthetic data: nothing here is a finding about a published model."
)


def notices(study: Study, synthetic: bool = False) -> list[str]:
    """What every output must say."""
    if study.model.stand_in:
        return [_SYNTHETIC, _STAND_IN] if synthetic else [_STAND_IN]
    return [_SYNTHETIC, _MADE_UP] if synthetic else []


def provenance(study: Study, particulars: Mapping[str, str]) -> ReportTable:
    items = {
        "Study": study.name,
        "Model": study.model.name,
        **particulars,
        "Cohort definition, SHA-256": study.definition_hash,
        "Seed": str(study.analysis.seed),
        "Software": ", ".join(f"{name} {version(name)}" for name in ("fhir-cohort", "numpy", "scipy")),
    }
    note = "The run's dates are in its manifest.json."
    return ReportTable(
        "provenance", "Provenance", ["Item", "Value"], list(items.items()), note, labels=2, denominator=None
    )
