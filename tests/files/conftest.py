import pytest

from pipeline.fhir.files import shards


@pytest.fixture(params=["converted", "straight to DuckDB"])
def either_way(request, monkeypatch):
    """Only a large file goes straight to DuckDB, so for the second way every file counts as large."""
    if request.param != "converted":
        monkeypatch.setattr(shards, "LARGE_FILE_BYTES", 0)
