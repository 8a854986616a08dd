"""The results and diagnoses that a study looks for, whichever kind it is, and where a site adds its codes."""

from dataclasses import replace

from pipeline.study.analytes import Analyte
from pipeline.study.base import Study
from pipeline.study.events import Event


def declared_events(study: Study) -> dict[str, Event]:
    """Those that the study reads, and that the site has not called absent."""
    return {
        name: event for name, event in study.cohort.used.items() if event.is_declared and not event.is_absent
    }


def measurements(study: Study) -> dict[str, Analyte]:
    """Its analytes, or else its events that are Observations."""
    return study.analytes or {
        name: replace(event.measured, title=event.title or name, required=event.is_required)
        for name, event in declared_events(study).items()
        if event.measured
    }


def diagnoses(study: Study) -> list[str]:
    """Their names. A history of disease, which only rules patients out, is not among them."""
    used = (event for name, event in study.diagnoses.items() if name in study.cohort.used)
    return [event.name for event in used if not (event.is_history or event.is_absent)]
