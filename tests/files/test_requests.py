"""Which resources a request gets, and which copy of each."""

import os
from contextlib import closing
from datetime import UTC, datetime
from itertools import permutations

import pytest

from pipeline.errors import CohortError
from pipeline.fhir.files.source import FileSource
from pipeline.fhir.source import Extraction, Request
from pipeline.study.codes import CodeSet
from tests.fhir import ICD, concept, condition, encounter, patient, ref, result
from tests.files.reading import bundle, contents, ids, ndjson, read, source_of

AML = CodeSet.of_prefixes(["C92.0"], [ICD])
NUMBER = {"system": "s", "value": "7"}
OLD = {"meta": {"lastUpdated": "2024-01-01T12:00:00+02:00", "versionId": "9"}}
NEW = {"meta": {"lastUpdated": "2024-01-01T11:00:00Z", "versionId": "1"}}


@pytest.mark.parametrize(
    ("subject", "is_found"),
    [
        ({"reference": "Patient/p"}, True),
        ({"reference": "https://example.org/fhir/Patient/p/_history/2"}, True),
        ({"reference": "urn:uuid:p"}, True),
        ({"reference": "Patient?identifier=s|7"}, True),
        ({"identifier": NUMBER}, True),
        ({"reference": "Group/p"}, False),
        ({"reference": "Patient/pp"}, False),
        ("Patient/p", True),
        ([{"reference": "Patient/q"}, {"reference": "Patient/p"}], True),
        ({"identifier": {"system": "s", "value": 7}}, True),
        ("Patient/q", False),
        (None, False),
    ],
)
@pytest.mark.parametrize("others", [[], [result("other", "MCV_fL", of="q")]])
def test_by_patient(subject, is_found, others):
    files = {"a": ndjson(*others, result("o", "MCV_fL", subject=subject))}
    assert ids(read(files, patients={"p", "s|7"})) == ["o"] * is_found


@pytest.mark.parametrize(
    ("code", "is_found"),
    [
        (concept("c9200", ICD), True),
        (concept("C92.00", "another system"), False),
        ({"text": "C92.00"}, False),
        ("C92.00", True),
        ({"coding": {"code": "C92.00"}}, True),
        ({"coding": [{"code": 5}, {"code": "C92.00"}]}, True),
        ({"coding": {"code": "I10"}}, False),
    ],
)
def test_by_code(code, is_found):
    assert ids(read({"a": ndjson(condition(code=code))}, "Condition", codes=AML)) == ["c"] * is_found


def test_by_key_link_and_class():
    merged = patient("old", link=[{"other": ref("Patient", "p")}])
    stays = encounter("in"), encounter("out", kind="AMB"), encounter("r5", **{"class": [concept("IMP")]})
    files = {"a": ndjson(patient(), patient("q", identifier=[NUMBER]), merged, *stays)}
    assert ids(read(files, "Patient", keys={"p", "in"})) == ["p"]
    assert ids(read(files, "Patient", keys={"p", "s|7"})) == ["p", "q"]
    assert ids(read(files, "Patient", linked_to={"p"})) == ["old"]
    assert ids(read(files, "Encounter", classes={"IMP"})) == ["in", "r5"]
    assert ids(read(files, "Encounter", patients=set())) == []


@pytest.mark.parametrize(
    ("taken", "is_found"),
    [
        ("2019-06-09T00:00:00-12:00", True),
        ("2019-06-14T13:00:00+14:00", True),
        ("2019-06", True),
        ("2019-02-30", True),
        ("10.06.2019", True),
        (None, True),
        ("2019-07-01T10:00:00Z", False),
    ],
)
def test_only_what_is_surely_outside_the_window_is_left(taken, is_found):
    windows = {"p": (datetime(2019, 6, 9, 12, tzinfo=UTC), datetime(2019, 6, 13, 23, tzinfo=UTC))}
    files = {"a": ndjson(result("o", "MCV_fL", at=taken))}
    assert ids(read(files, patients={"p"}, windows=windows)) == ["o"] * is_found


def deleted(**response):
    return bundle(entry=[{"request": {"method": "DELETE", "url": "Condition/c"}, "response": response}])


@pytest.mark.parametrize(
    ("copies", "stands"),
    [
        ([condition(**OLD), condition(**NEW), condition()], 1),
        ([condition(icd="I10", **OLD), condition(**NEW)], 1),
        ([condition(**OLD), condition(icd="I10", **NEW)], None),
        ([condition(**OLD), condition(of="q", **NEW)], None),
        ([condition(meta={"versionId": "9"}), condition(meta={"versionId": "10"})], 1),
        ([condition(**OLD), deleted()], None),
        ([condition(**NEW), deleted(lastModified=OLD["meta"]["lastUpdated"])], 0),
    ],
)
def test_the_later_copy_stands_in_any_order(copies, stands):
    for order in permutations(copies):
        files = {str(n): ndjson(each) for n, each in enumerate(order)}
        answer = read(files, "Condition", codes=AML, patients={"p"})
        assert contents(answer) == ([] if stands is None else [copies[stands]])
        assert answer.duplicates == (0 if stands is None else len(copies) - 1)


def test_a_draw_does_not_depend_on_order():
    one, other = (
        read({"a": ndjson(*each)}) for each in permutations(result("o", "MCV_fL", n) for n in (80, 90))
    )
    assert contents(one) == contents(other)
    assert "copies that differ" in one.notes[0]


@pytest.mark.parametrize(
    ("other", "message"),
    [(condition(of="q"), "different patients"), (condition(meta={"lastUpdated": "today"}), "is no date")],
)
def test_copies_that_cannot_be_ranked_fail_only_a_read_that_wants_them(other, message):
    files = {"a": ndjson(condition(), other)}
    with pytest.raises(CohortError, match=message):
        read(files, "Condition", codes=AML)
    assert ids(read(files, "Condition", codes=CodeSet.of_tokens(["other"]))) == []


def test_ids_with_the_same_checksum_stay_apart():
    a, b = (result("x" * 64 + end, "MCV_fL", of="p" * 64 + end) for end in "ab")
    assert contents(read({"a": ndjson(a, b)}, patients={"p" * 64 + "a"})) == [a]


def test_a_sample_is_spread_and_stable():
    with source_of({"a": ndjson(*(patient(f"p{n:04}") for n in range(2000)))}) as source:
        sample = source.sample("Patient", 100)
        assert (len(sample), source.count("Patient"), source.sample("Patient", 100)) == (100, 2000, sample)
    assert 30 < sum(each.id < "p1000" for each in sample) < 70


def test_changes_are_noticed_except_in_neighbours_and_the_output(tmp_path):
    (file := tmp_path / "a.ndjson").write_bytes(ndjson(patient("p1")))
    state, request = tmp_path / "out" / "work" / "source" / "own", Request("test", "Patient")
    state.mkdir(parents=True)
    with closing(FileSource(tmp_path, Extraction("tonight", state))) as source:
        version, before = source.version(), file.stat()
        assert ids(source.read(request)) == ["p1"]
        (tmp_path / "nohup.out").write_text("Reading files")
        (tmp_path / "out" / "manifest.json").write_text("{}")
        assert source.version() == version
        file.write_bytes(ndjson(patient("p2")))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert source.read(request).receipts[0][1:3] == (1, 0)
        os.utime(file, (1, 1))
        assert source.version() != version
        with pytest.raises(CohortError, match="changed while it was being read"):
            source.read(request)
        source.finish()
    assert [each for each in state.rglob("*") if each.is_file()] == []
