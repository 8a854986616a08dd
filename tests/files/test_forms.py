"""However the same resources are saved, they read the same."""

import gzip
import json
from codecs import BOM_UTF8

import pytest

from tests.fhir import condition, patient, result
from tests.files.reading import bundle, contents, ids, ndjson, origins, pretty, read, zipped

pytestmark = pytest.mark.usefixtures("either_way")

A, B, C = RESULTS = [result(name, "MCV_fL", of=f"p-{name}", note=[{"text": "}\n{ µ"}]) for name in "abc"]
LINES = ndjson(*RESULTS)
FORMS = {
    "ndjson": {"Observation.ndjson": LINES},
    "misleading name": {"Patient.txt": LINES},
    "no final line feed": {"a": LINES.rstrip()},
    "BOM and CRLF": {"a": BOM_UTF8 + LINES.replace(b"}\n", b"}\r\n")},
    "CR alone": {"a": LINES.replace(b"}\n", b"}\r")},
    "blank lines and spaces": {"a": b"\n \n" + LINES.replace(b"}\n", b"} \n\n\t")},
    "many blank lines first": {"a": b"\n" * 100_000 + LINES},
    "joined with cat": {"a": ndjson(A).rstrip() + ndjson(B) + BOM_UTF8 + ndjson(C)},
    "mixed types": {
        "a": ndjson(patient(), A, {"resourceType": "Account", "subject": [1]}, B, condition(), C)
    },
    "gzip without its suffix": {"a.ndjson": gzip.compress(ndjson(patient()) + LINES)},
    "gzip in parts": {"a.gz": gzip.compress(ndjson(A)) + gzip.compress(ndjson(B, C))},
    "pretty Bundle": {"a": pretty(bundle(*RESULTS))},
    "Bundle on one line": {"a": json.dumps(bundle(*RESULTS)).encode()},
    "an entry a line": {
        "a": b'{"resourceType":"Bundle","entry":[\n%s]}'
        % b",".join(ndjson({"resource": each}) for each in RESULTS)
    },
    "nested Bundles": {"a": pretty(bundle(A, bundle(bundle(B), bundle()), C))},
    "Bundles as lines": {"a": ndjson(bundle(A, B), C)},
    "entries as lines": {"a": ndjson(*bundle(*RESULTS)["entry"])},
    "array": {"a": pretty(RESULTS)},
    "pretty resources in a row": {"a": b"\n".join(map(pretty, RESULTS))},
    "a file each": {"a": pretty(A), "deep/er/b": pretty(B), "c.gz": gzip.compress(pretty(C))},
    "zip": {
        "a": zipped({"x/": b"", "x/a": ndjson(A), "b": pretty(bundle(B)), "c": gzip.compress(ndjson(C))})
    },
    "half an emoji elsewhere": {"a": LINES + b'{"resourceType":"Basic","id":"n","text":"\\ud83d"}\n'},
    "Latin-1 elsewhere": {"a": LINES + b'{"resourceType":"Observation","id":"n","text":"\xb5"}\n'},
}
NEIGHBOURS = {
    "log.ndjson": ndjson({"eventId": "download_request", "eventDetail": {"resourceType": "Observation"}}),
    "manifest.json": pretty({"output": [{"type": "Observation", "url": "https://example.org/1"}]}),
    "list.json": pretty(["a", "b"]),
    "LICENSE": b"Creative Commons",
    "README.md": b'# Export\n{"resourceType": "Observation"}',
    ".DS_Store": b"\0\0\0\1Bud1",
    "__MACOSX/._Observation.ndjson": b"\0\5\x16\7",
    "Observation.ndjson.sha256": b"0123abcd",
    "Observation.001.ndjson": b"",
    "codes.csv.gz": gzip.compress(b"a,b\n"),
    "run.log": b'{"level": "info"}\nplain text',
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_resources(form):
    assert contents(read(FORMS[form], patients={"p-a", "p-b", "p-c"})) == RESULTS
    assert contents(read(FORMS[form], patients={"p-b"})) == [B]


@pytest.mark.parametrize("pack", [dict, lambda files: {"all.zip": zipped(files)}])
def test_neighbours_are_passed_over_with_a_note(pack):
    answer = read(pack({"a": LINES, ".snapshot/old": ndjson(result("deleted", "MCV_fL")), **NEIGHBOURS}))
    assert contents(answer) == RESULTS
    assert answer.notes == (f"Files that hold no FHIR resource were passed over: {len(NEIGHBOURS)}.",)


def test_origins_give_the_line():
    text = pretty(bundle(A, B))
    lines = [n - 1 for n, line in enumerate(text.split(b"\n"), 1) if b'"Observation"' in line]
    spaced = b"\n" + ndjson(C) + ndjson(C | {"id": "d"}) + b"\n \r\n" + ndjson(C | {"id": "e"}) + b"\n"
    assert origins({"x": text, "y": spaced}) == {
        "a": f"x, line {lines[0]}",
        "b": f"x, line {lines[1]}",
        "c": "y, line 2",
        "d": "y, line 3",
        "e": "y, line 6",
    }


def test_urns_are_resolved_within_their_own_bundle():
    def history(name):
        observation = result(f"o-{name}", "MCV_fL", subject={"reference": "urn:uuid:1"})
        return bundle(entry=[{"resource": observation}, {"fullUrl": "urn:uuid:1", "resource": patient(name)}])

    found = contents(read({"a": ndjson(history("x"), history("y"))}, patients={"y"}))
    assert [(each["id"], each["subject"]) for each in found] == [("o-y", {"reference": "Patient/y"})]


def test_resources_with_no_id_get_one():
    results = [result("", name, subject={"reference": "urn:uuid:7f"}) for name in ("MCV_fL", "LDH_UI_L")]
    entries = [
        {"fullUrl": "urn:uuid:7f", "resource": {"resourceType": "Patient"}},
        *bundle(*results)["entry"],
    ]
    files = {"a": pretty(bundle(entry=entries))}
    assert contents(read(files, "Patient", keys={"7f"})) == [{"resourceType": "Patient", "id": "7f"}]
    answer = read(files, patients={"7f"})
    assert len(set(ids(answer))) == 2
    assert [each["id"] for each in contents(answer)] == ids(answer)
