"""Chooses the source that an address stands for."""

from pathlib import Path
from urllib.parse import unquote

from pipeline.fhir.source import Extraction, Source
from pipeline.study.base import Study


def is_url(location: str) -> bool:
    return "://" in location


def is_export(url: str) -> bool:
    return unquote(url.strip().partition("?")[0]).rstrip("/").endswith("/$export")


def open_source(location: str, study: Study, extraction: Extraction) -> Source:
    if not is_url(location):
        from pipeline.fhir.files.needs import needs_of
        from pipeline.fhir.files.source import FileSource

        return FileSource(Path(location), extraction, needs_of(study))
    if is_export(location):
        from pipeline.fhir.bulk.source import BulkSource

        return BulkSource(location, study, extraction)
    from pipeline.fhir.search.source import SearchSource

    return SearchSource(location, study, extraction)
