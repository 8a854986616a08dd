"""Samples a source, and puts the sample through every examination."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.fhir.bulk.kick_off import kick_off_of
from pipeline.fhir.files.source import FileSource
from pipeline.fhir.http.client import Client
from pipeline.fhir.open import is_export, is_url
from pipeline.fhir.search.server import Server
from pipeline.fhir.search.source import SearchSource
from pipeline.fhir.source import Extraction
from pipeline.progress import Progress, silent
from pipeline.study.base import Study
from pipeline.tasks.doctor.diagnoses import examine_diagnoses
from pipeline.tasks.doctor.findings import Findings
from pipeline.tasks.doctor.labs import examine_labs
from pipeline.tasks.doctor.links import examine_links
from pipeline.tasks.doctor.sample import Sample, take_sample
from pipeline.tasks.doctor.samplers import FileSampler, ListSampler, ServerSampler
from pipeline.tasks.doctor.server import examine_server
from pipeline.tasks.doctor.stays import examine_stays
from pipeline.tasks.doctor.trial import examine_by_trial
from pipeline.tasks.doctor.validity import examine_validity


def examine(location: str, study: Study, progress: Progress = silent) -> Findings:
    findings, is_searched = Findings(), is_url(location) and not is_export(location)
    if is_url(location):
        sample = _of_server(location, study, progress, findings)
    else:
        sample = _of_files(Path(location), study, progress, findings)
    if any(sample.raw.values()):
        examine_validity(sample, findings)
        examine_diagnoses(sample, study, is_searched, findings)
        examine_stays(sample, study, findings)
        examine_links(sample, study, findings)
        examine_labs(sample, study, findings)
    else:
        findings.problems.append(
            "The sample is empty: no Condition, Encounter, Patient or Observation was found."
        )
    if not is_export(location):
        examine_by_trial(location, study, progress, findings)
    if not findings.problems and any(each.is_sure for each in findings.suggestions):
        findings.problems.append("Without the lines below, a run would not read all that the study needs.")
    return findings


def _of_files(path: Path, study: Study, progress: Progress, findings: Findings) -> Sample:
    with (
        TemporaryDirectory() as state,
        closing(FileSource(path, Extraction("doctor", Path(state), progress=progress))) as source,
    ):
        sample = take_sample(FileSampler(source), study)
        counts = [(kind, f"{source.count(kind):,}") for kind in sample.raw]
    findings.show("The files read to their ends", ("type", "resources"), counts)
    return sample


def _of_server(location: str, study: Study, progress: Progress, findings: Findings) -> Sample:
    base = kick_off_of(location).base if is_export(location) else location
    with closing(Client(base, study.connection, study.types_to_read)) as client:
        progress("Asking the server what it supports")
        examine_server(server := Server(client), is_export(location), findings)
        if not study.mapping.patients.is_restricted:
            return take_sample(ServerSampler(server, progress), study)
    with (
        TemporaryDirectory() as state,
        closing(SearchSource(base, study, Extraction("doctor", Path(state), progress=progress))) as source,
    ):
        return take_sample(ListSampler(source, study), study)
