"""The results and diagnoses that a study looks for, whichever kind it is, and where a site adds its codes."""

from dataclasses import replace

from pipeline.study.analytes import Analyte
from pipeline.study.base import Study
from pipeline.study.diagnosis import DiagnosisStudy
from pipeline.study.events import Event
from pipeline.study.prediction import PredictionStudy


def declared_events(study: Study) -> dict[str, Event]:
    """Those that the study reads, and that the site has not called absent."""
    used = (each for own in study.cohort.stages.values() for each in own)
    return {each.name: each for each in used if each.is_declared and not each.is_absent}


def measurements(study: Study) -> dict[str, Analyte]:
    """Its analytes, or else its events that are Observations."""
    return study.analytes or {
        name: replace(each.measured, title=title_of(study, name) or name, required=each.is_required)
        for name, each in declared_events(study).items()
        if each.measured
    }


def diagnoses(study: Study) -> list[str]:
    """Their names. A diagnosis study's history, which only rules patients out, is not among them."""
    if isinstance(study, DiagnosisStudy):
        return list(study.definition.labels)
    own = study.label_codes
    return [name for name in own if name in declared_events(study) or not isinstance(study, PredictionStudy)]


def title_of(study: Study, name: str) -> str | None:
    """Of a diagnosis or an event."""
    if isinstance(study, DiagnosisStudy):
        return study.definition.labels[name].title
    return study.definition.events[name].title if isinstance(study, PredictionStudy) else study.outcome.title


def table_of(study: Study, name: str) -> str:
    """The table of the site file that takes its codes."""
    kind = (
        "analytes" if name in study.analytes else "events" if isinstance(study, PredictionStudy) else "labels"
    )
    return f"mapping.{kind}.{name}"
