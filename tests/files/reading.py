"""Writes files, and reads them as a source."""

import io
import json
import zipfile
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.fhir.files.needs import needs_for
from pipeline.fhir.files.source import FileSource
from pipeline.fhir.source import Extraction, Request
from pipeline.tables.database import Database


def ndjson(*resources):
    return "".join(json.dumps(each) + "\n" for each in resources).encode()


def pretty(value):
    return json.dumps(value, indent=2).encode()


def bundle(*resources, **more):
    return {"resourceType": "Bundle", "entry": [{"resource": each} for each in resources], **more}


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


@contextmanager
def source_of(files, needs=None):
    with TemporaryDirectory() as name:
        root = Path(name) / "source"
        for file, content in files.items():
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).write_bytes(content)
        with closing(FileSource(root, Extraction("tonight", Path(name) / "state"), needs)) as source:
            yield source


def read(files, type="Observation", **criteria):
    sets = {name: frozenset(each) if isinstance(each, set) else each for name, each in criteria.items()}
    request = Request("test", type, **sets)
    with source_of(files, needs_for([replace(request, patients=None)])) as source:
        answer = source.read(request)
        _ = answer.resources  # while the source still holds them
    assert all(receipt.expected == receipt.received for receipt in answer.receipts)
    return answer


def origins(files, type="Observation"):
    """By id, the name of the file and the line."""
    with source_of(files) as source:
        answer = source.read(Request("test", type))
        return {id: origin.rpartition("/")[2] for id, origin in answer.elements.origins(ids(answer)).items()}


def rows(answer, state):
    """Its elements, as another connection sees them."""
    with closing(Database.open(state)) as database:
        return database.rows(f"FROM ({answer.elements.sql}) ORDER BY id")


def contents(answer):
    return [json.loads(each.json) for each in answer.resources]


def ids(answer):
    return [each.id for each in answer.resources]
