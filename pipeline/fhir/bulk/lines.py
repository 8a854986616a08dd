"""The lines of a downloaded file."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

import msgspec

from pipeline.fhir.files.members import Opener, blocks_of, files_under


class _Head(msgspec.Struct, gc=False):
    resourceType: str
    id: object = None


_head = msgspec.json.Decoder(_Head).decode


def resources_in(path: Path) -> Iterator[tuple[str, str, bytes]]:
    """The type, id and JSON of each line. Raises Damage, ValueError or RecursionError at one that is none."""
    (member,) = files_under(path)
    with Opener() as opener, opener.open(member) as stream:
        for _, lines in blocks_of(stream, member):
            for line in (lines[0].removeprefix(BOM_UTF8), *lines[1:]):
                if line.strip():
                    head = _head(line)
                    yield head.resourceType, str(head.id), line
