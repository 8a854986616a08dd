"""Writes files, and reads them as a source."""

import io
import json
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.fhir.files.source import FileSource
from pipeline.fhir.source import Extraction, Request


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
def source_of(files):
    with TemporaryDirectory() as name:
        root = Path(name) / "source"
        for file, content in files.items():
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).write_bytes(content)
        with closing(FileSource(root, Extraction("tonight", Path(name) / "state"))) as source:
            yield source


def read(files, type="Observation", **criteria):
    sets = {name: frozenset(each) if isinstance(each, set) else each for name, each in criteria.items()}
    with source_of(files) as source:
        answer = source.read(Request("test", type, **sets))
        _ = answer.resources  # while the source still holds them
    assert all(receipt.expected == receipt.received for receipt in answer.receipts)
    return answer


def contents(answer):
    return [json.loads(each.json) for each in answer.resources]


def ids(answer):
    return [each.id for each in answer.resources]
