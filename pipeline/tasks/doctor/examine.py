"""Samples a source, and puts the sample through every examination."""

import re
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.errors import CohortError
from pipeline.fhir.bulk.job import kick_off_of
from pipeline.fhir.files.needs import needs_for
from pipeline.fhir.files.source import FileSource
from pipeline.fhir.http.client import Client
from pipeline.fhir.open import is_export, is_url
from pipeline.fhir.search.server import Server
from pipeline.fhir.search.source import SearchSource
from pipeline.fhir.source import Extraction, Request
from pipeline.progress import Progress, silent
from pipeline.study.base import Study
from pipeline.tasks.doctor.diagnoses import examine_diagnoses
from pipeline.tasks.doctor.findings import Findings
from pipeline.tasks.doctor.labs import examine_labs
from pipeline.tasks.doctor.lacking import examine_lacking
from pipeline.tasks.doctor.resources import examine_patient_numbers, examine_references, examine_validity
from pipeline.tasks.doctor.sample import SAMPLED, Sample, Sampler, from_files, from_list, from_server
from pipeline.tasks.doctor.server import examine_server
from pipeline.tasks.doctor.stays import examine_stays
from pipeline.tasks.doctor.trial import Trial

_COMMAND = "`fhir-cohort doctor`"
_POINTING_ABOVE = {
    f"run {_COMMAND}": "see the output above",
    f". {_COMMAND}": ". The output above",
    _COMMAND: "the output above",
}
"""A run's stop sends its reader to `doctor`. Here that reader has arrived."""


def examine(location: str, study: Study, progress: Progress = silent) -> Findings:
    findings = Findings()
    try:
        with ExitStack() as held:
            _examine(location, study, progress, findings, held)
    except CohortError as error:
        raise CohortError(re.sub(rf"(?<=\.) {_COMMAND}[^.]*\.", "", str(error)), error.private) from None
    for words, instead in _POINTING_ABOVE.items():
        findings.problems = [problem.replace(words, instead) for problem in findings.problems]
    if not findings.problems and any(line.is_sure for line in findings.suggestions):
        findings.problems.append("Without the lines below, a run would not read all that the study needs.")
    return findings


def _examine(location: str, study: Study, progress: Progress, findings: Findings, held: ExitStack) -> None:
    """The trial comes first, since it shows whose results the sample needs. Its findings are listed last."""
    sample = Sample(_sampler(location, study, progress, findings, held), study)
    sample.take()
    trial = Trial(sample)
    if not is_export(location):
        trial.run(location, progress, held)
    sample.look_for("Observation", patients=frozenset(trial.latest_without(*trial.scarce)))
    if any(sample.raw.values()):
        examine_validity(sample, findings)
        examine_diagnoses(sample, is_url(location) and not is_export(location), findings)
        examine_stays(sample, findings)
        examine_references(sample, findings)
        examine_patient_numbers(sample, findings)
        examine_labs(sample, findings)
        examine_lacking(sample, trial, findings)
    else:
        findings.problems.append(
            "The sample is empty: no Condition, Encounter, Patient or Observation was found. Check --source, "
            "and what the login may read."
        )
    findings.listings += trial.findings.listings
    findings.problems += trial.findings.problems
    findings.suggestions += trial.findings.suggestions


def _sampler(location: str, study: Study, progress: Progress, findings: Findings, held: ExitStack) -> Sampler:
    extraction = Extraction("doctor", Path(held.enter_context(TemporaryDirectory())), progress=progress)
    if not is_url(location):
        # Observations are too many to be taken whole, so each question takes a pass over them.
        needs = needs_for(Request("doctor", type) for type in SAMPLED if type != "Observation")
        files = held.enter_context(closing(FileSource(Path(location), extraction, needs)))
        counts = [(type, f"{files.count(type):,}") for type in SAMPLED]
        findings.show("The files read to their ends", ("type", "resources"), counts)
        return partial(from_files, files)
    base = kick_off_of(location, ()).base if is_export(location) else location
    server = held.enter_context(closing(Server(Client(base, study.connection, study.types_to_read))))
    progress("Asking the server what it supports")
    examine_server(server, is_export(location), findings)
    if study.mapping.patients.is_restricted:
        return from_list(held.enter_context(closing(SearchSource(base, study, extraction))), study)
    return partial(from_server, server, progress)
