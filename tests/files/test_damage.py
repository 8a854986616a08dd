"""A file that cannot be read whole is an error that says where, and shows no patient."""

import bz2
import gzip
import lzma
import tarfile
import zipfile

import pytest

from pipeline.errors import CohortError
from pipeline.fhir.elements import MAX_NESTING
from pipeline.fhir.files import members, shards
from tests.fhir import result
from tests.files.reading import bundle, ids, ndjson, pretty, read, zipped

pytestmark = pytest.mark.usefixtures("either_way")

RESULTS = [result(f"o{n}", "MCV_fL", of=f"secret{n}") for n in range(5)]
LINES, FIRST = ndjson(*RESULTS), ndjson(RESULTS[0])
BUNDLE = pretty(bundle(*RESULTS))
STORED = zipped({"Observation.ndjson": LINES}, zipfile.ZIP_STORED)


def failure(files, type="Patient"):
    with pytest.raises(CohortError) as raised:
        read(files, type)
    return raised.value


def nested(depth):
    return FIRST[:-2] + b',"extension":' + b"[" * depth + b"]" * depth + b"}\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINES[:-9], "line 5: the JSON is truncated"),
        (FIRST[:30] + b"\n" + LINES, "line 1: the JSON is"),
        (LINES[9:], "line 1: the JSON is malformed"),
        (FIRST + FIRST.replace(b'"final"', b"final") + LINES, "line 2: the JSON is malformed"),
        (FIRST + FIRST.replace(b', "status"', b',\n"status"'), "line 2: the JSON is truncated"),
        (LINES + b"\0" * 100, "line 6: the JSON is malformed"),
        (LINES + b"null\n", "line 6: this JSON is no FHIR resource"),
        (b'{"id": "x"}\n' + LINES, "line 1: this JSON is no FHIR resource"),
        (LINES.replace(b'"Observation"', b'"observation"'), "line 1: this JSON is no FHIR resource"),
        (LINES + FIRST.replace(b"Observation", b"OBSERVATION"), "line 6: this JSON is no FHIR resource"),
        (ndjson(bundle(entry=[{"Resource": RESULTS[0]}])), "line 1: this JSON is no FHIR resource"),
        (pretty({"data": RESULTS}), "line 1: this JSON is no FHIR resource"),
        (ndjson(bundle(RESULTS[0], "text")), "line 1: this JSON is no FHIR resource"),
        (ndjson(bundle(entry={"resource": RESULTS[0]})), "line 1: a Bundle is malformed"),
        (b"\n".join(BUNDLE.split(b"\n")[:40]), "line 40: the JSON is truncated"),
        (BUNDLE.replace(b'"o0",', b'"o0",,'), "line 7: the JSON is malformed"),
        (b"<html>Please sign in</html>", "line 1: the JSON is malformed"),
        (gzip.compress(LINES)[:-4], "the compressed data is truncated"),
        (gzip.compress(LINES)[:-8] + b"\0" * 8, "the compressed data is truncated or corrupt"),
        (STORED[:-30], "the compressed data is truncated"),
        (STORED.replace(b"94", b"95"), "the compressed data is truncated or corrupt"),
        (zipped({"Observation.zip": STORED}), "Unpack it first"),
        (bz2.compress(LINES), "Unpack it first"),
        (lzma.compress(LINES), "Unpack it first"),
        (b"\x28\xb5\x2f\xfd zstd", "Unpack it first"),
        (gzip.compress(tarfile.TarInfo("a").tobuf() + LINES), "Unpack it first"),
        (b'<?xml version="1.0"?>\n<Bundle xmlns="http://hl7.org/fhir"/>', "Export it as JSON"),
        (LINES.decode().encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_fails_any_read(content, message):
    error = failure({"Observation.ndjson": content, "good": LINES})
    assert message in str(error)
    assert "Cannot read Observation." in str(error)
    assert "secret" not in str(error)


def test_a_cut_gzip_names_the_line_at_which_it_ends():
    lines = ndjson(*(result(f"o{n}", "MCV_fL") for n in range(9000)))
    packed = gzip.compress(lines, 0)
    line = int(failure({"a.gz": packed[: len(packed) // 2]}).private[0].rpartition(" ")[2])
    assert abs(line - 4500) < 100


@pytest.mark.parametrize(
    ("name", "content", "shown"),
    [
        ("0001310848.json", BUNDLE[:300], "*.json"),
        ("17.json", BUNDLE[:300], "*.json"),
        ("patient-17.json", BUNDLE[:300], "patient-*.json"),
        ("Erika_Müller_bundle.json", BUNDLE[:300], "*_*_bundle.json"),
        ("Observation.003.ndjson", FIRST[:99], "Observation.003.ndjson"),
        ("chemistry-2024.ndjson", LINES[:-9], "chemistry-2024.ndjson"),
        ("vaccines.ndjson", LINES.replace(b'"subject"', b'"patient"')[:-9], "vaccines.ndjson"),
    ],
)
def test_a_name_that_may_be_a_patients_is_private(name, content, shown):
    error = failure({"all.zip": zipped({f"ward/{name}": content})})
    assert str(error).startswith(f"Cannot read {shown} in ")
    assert f"all.zip/ward/{name}, line " in error.private[0]


def test_a_source_with_no_fhir_is_refused():
    assert "holds no FHIR resources" in str(failure({"notes.txt": b"none"}))
    assert "does not exist" in str(failure({}))


def page(number, last=3, own="page={}", **more):
    links = [{"relation": "self", "url": f"https://a.example.org/?{own.format(number)}"}]
    links += [{"relation": "next", "url": f"https://b.example.org/?page={number + 1}"}] * (number < last)
    return pretty(bundle(RESULTS[number], link=links, **more))


@pytest.mark.parametrize("style", [{}, {"own": "other={}", "total": 4}])
@pytest.mark.parametrize("kept", [[0], [0, 1, 2], [0, 2, 3]])
def test_saved_pages_must_all_be_there(style, kept):
    assert len(ids(read({f"page{n}": page(n, **style) for n in range(4)}))) == 4
    assert "one page of a search" in str(failure({f"page{n}": page(n, **style) for n in kept}))


def test_nesting_is_limited_in_what_is_read():
    assert ids(read({"a": nested(MAX_NESTING - 1)})) == ["o0"]
    assert "limit of 100 levels" in str(failure({"a": nested(MAX_NESTING)}, "Observation"))
    assert ids(read({"a": nested(MAX_NESTING)}, patients={"another"})) == []
    assert "line 2: the JSON is nested deeper" in str(
        failure({"a": LINES[len(FIRST) : 2 * len(FIRST)] + nested(100_000)}, "Observation")
    )


def test_bundles_inside_bundles_are_limited():
    value = RESULTS[0]
    for _ in range(members.MAX_NESTED_BUNDLES):
        value = bundle(value)
    assert ids(read({"a": ndjson(value)})) == ["o0"]
    assert "inside each other" in str(failure({"a": ndjson(bundle(value))}))


@pytest.mark.parametrize("save", [lambda each: LINES + ndjson(each), pretty])
def test_the_size_of_one_value_is_limited(monkeypatch, save):
    monkeypatch.setattr(members, "MAX_VALUE_BYTES", 3_000_000)
    monkeypatch.setattr(shards, "LARGE_FILE_BYTES", 2**30)  # DuckDB refuses lines far below the real limit
    assert "long" in ids(read({"a": save(result("long", "MCV_fL", text="x" * 2_900_000))}))
    assert "over the limit" in str(failure({"a": save(result("long", "MCV_fL", text="x" * 3_100_000))}))


@pytest.mark.parametrize("pack", [gzip.compress, lambda content: zipped({"a": content})])
def test_unpacked_size_is_limited(pack):
    assert "over 500 times its size" in str(failure({"a": pack(LINES + (b" " * 999_999 + b"\n") * 60)}))
