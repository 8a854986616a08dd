"""Samples a source, and puts the sample through every examination."""

import re
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.errors import CohortError
from pipeline.fhir.bulk.job import kick_off_of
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
from pipeline.tasks.doctor.lacking import examine_lacking, examine_scarce
from pipeline.tasks.doctor.resources import examine_links, examine_patient_numbers, examine_validity
from pipeline.tasks.doctor.sample import (
    SAMPLED,
    FileSampler,
    ListSampler,
    Sampler,
    ServerSampler,
    take_sample,
)
from pipeline.tasks.doctor.server import examine_server
from pipeline.tasks.doctor.stays import examine_stays
from pipeline.tasks.doctor.trial import Trial, coverage_of, trial_run

_COMMAND = "`fhir-cohort doctor`"
_POINTING_HERE = re.compile(rf"(?<=\.) {_COMMAND}[^.]*\.")


def examine(location: str, study: Study, progress: Progress = silent) -> Findings:
    try:
        findings = _examine(location, study, progress)
    except CohortError as error:
        raise CohortError(_POINTING_HERE.sub("", str(error)), error.private) from None
    findings.problems = [_pointing_above(problem) for problem in findings.problems]
    if not findings.problems and any(line.is_sure for line in findings.suggestions):
        findings.problems.append("Without the lines below, a run would not read all that the study needs.")
    return findings


def _pointing_above(problem: str) -> str:
    """A run's stop sends its reader to `doctor`. Here that reader has arrived."""
    problem = problem.replace(f"run {_COMMAND}", "see the output above").replace(
        f". {_COMMAND}", ". The output above"
    )
    return problem.replace(_COMMAND, "the output above")


def _examine(location: str, study: Study, progress: Progress) -> Findings:
    """The trial comes first, since it shows whose results the sample needs. Its findings are listed last."""
    findings, tried = Findings(), Findings()
    with ExitStack() as held:
        sampler = (_of_server if is_url(location) else _of_files)(location, study, progress, findings, held)
        sample, trial = take_sample(sampler, study), Trial()
        if not is_export(location):
            trial = held.enter_context(trial_run(location, study, progress, tried))
        coverage = coverage_of(trial, study)
        if keys := frozenset(coverage.latest_without(*coverage.scarce)):
            sample.add("Observation", sampler.matching(Request("doctor", "Observation", patients=keys)))
        if any(sample.raw.values()):
            examine_validity(sample, findings)
            examine_diagnoses(sample, study, is_url(location) and not is_export(location), findings)
            examine_stays(sample, study, findings)
            examine_links(sample, findings)
            examine_patient_numbers(sample, study, findings)
            examine_labs(sample, study, findings)
            examine_lacking(sample, study, trial, findings)
            examine_scarce(sample, study, trial, coverage, findings)
        else:
            findings.problems.append(
                "The sample is empty: no Condition, Encounter, Patient or Observation was found. Check --source, "
                "and what the login may read."
            )
    return Findings(
        findings.listings + tried.listings,
        findings.problems + tried.problems,
        findings.suggestions + tried.suggestions,
    )


def _of_files(
    location: str, study: Study, progress: Progress, findings: Findings, held: ExitStack
) -> Sampler:
    source = held.enter_context(
        closing(FileSource(Path(location), _extraction(progress, held), FileSampler.NEEDS))
    )
    counts = [(kind, f"{source.count(kind):,}") for kind in SAMPLED]
    findings.show("The files read to their ends", ("type", "resources"), counts)
    return FileSampler(source)


def _of_server(
    location: str, study: Study, progress: Progress, findings: Findings, held: ExitStack
) -> Sampler:
    base = kick_off_of(location).base if is_export(location) else location
    client = held.enter_context(closing(Client(base, study.connection, study.types_to_read)))
    progress("Asking the server what it supports")
    examine_server(server := Server(client), is_export(location), findings)
    if not study.mapping.patients.is_restricted:
        return ServerSampler(server, progress)
    return ListSampler(
        held.enter_context(closing(SearchSource(base, study, _extraction(progress, held)))), study
    )


def _extraction(progress: Progress, held: ExitStack) -> Extraction:
    return Extraction("doctor", Path(held.enter_context(TemporaryDirectory())), progress=progress)
