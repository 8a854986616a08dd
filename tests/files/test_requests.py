"""Which resources a request gets, and which copy of each."""

import os
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from itertools import permutations

import pytest

from pipeline.errors import CohortError
from pipeline.fhir.elements import elements_from
from pipeline.fhir.files.needs import needs_for
from pipeline.fhir.files.source import FileSource
from pipeline.fhir.resources import KINDS
from pipeline.fhir.source import Answer, Extraction, Request, Resource
from pipeline.study.codes import CodeSet
from tests.fhir import ICD, concept, condition, encounter, patient, ref, result
from tests.files.reading import bundle, contents, ids, ndjson, pretty, read, rows, source_of

pytestmark = pytest.mark.usefixtures("either_way")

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


def test_the_pass_loses_no_result_that_may_have_one_of_many_codes():
    wanted, other = concept("787-2", "http://loinc.org"), concept("1-1", "http://loinc.org")
    resources = [
        result("plain", "MCV_fL"),
        result("second", "MCV_fL", code={"coding": other["coding"] + wanted["coding"]}),
        result("panel", "MCV_fL", code=other, component=[{"code": wanted}]),
        result("odd", "MCV_fL", code="787-2"),
        result("unwanted", "MCV_fL", code=other),
        result("uncoded", "MCV_fL", code=None),
    ]
    codes = CodeSet.of_tokens(["http://loinc.org|787-2", *(f"other-{n}" for n in range(20_000))])
    assert ids(read({"a": ndjson(*resources)}, codes=codes)) == ["odd", "panel", "plain", "second"]


def test_contained_resources_are_counted_and_not_read():
    inside = [result("1", "MCV_fL", subject=None), result("2", "LDH_UI_L"), result("3", "MCV_fL", of="q")]
    report = {
        "resourceType": "DiagnosticReport",
        "id": "r",
        "subject": ref("Patient", "p"),
        "contained": inside,
    }
    files = {"a": ndjson(result("1", "MCV_fL")), "b": ndjson(report)}
    answer = read(files, patients={"p"}, codes=CodeSet.of_tokens(["787-2"]))
    assert (ids(answer), answer.contained, answer.duplicates) == (["1"], 1, 0)


@pytest.mark.parametrize("elements", [("status", "subject", "valueQuantity"), None])
def test_files_and_a_servers_answer_give_the_same_elements(tmp_path, elements):
    subjects = {
        "absolute": {"reference": "https://Example.org/fhir/Patient/p"},
        "number": {"identifier": NUMBER},
        "odd": [ref("Patient", "q"), ref("Patient", "p")],
        "usual": ref("Patient", "p") | {"display": "P"},
    }
    results = [
        result(id, "MCV_fL", subject=subjects[id], status=None, valueQuantity={"value": True})
        for id in subjects
    ]
    (tmp_path / "a").write_bytes(ndjson(*results, result("another", "MCV_fL", of="q")))
    request = Request("test", "Observation", patients=frozenset(["p", "s|7"]), elements=elements)
    state = tmp_path / "state"
    with closing(FileSource(tmp_path / "a", Extraction("tonight", state))) as source:
        of_files, of_nothing = (
            rows(source.read(each), state) for each in (request, replace(request, type="Procedure"))
        )
    sent = (Resource(each["id"], pretty(each), "GET") for each in results)
    assert rows(Answer(elements_from(sent, request, state)), state) == of_files
    assert [
        (row["id"], row["patient_key"], row["patient_base"], row["is_patient_odd"]) for row in of_files
    ] == [
        ("absolute", "p", "example.org/fhir", False),
        ("number", "s|7", None, False),
        ("odd", "p", None, True),
        ("usual", "p", None, False),
    ]
    assert {(row["status"], row["valueQuantity"]) for row in of_files} == {(None, '{"value":true}')}
    assert of_nothing == []


def test_a_type_is_found_by_its_own_patient_element(monkeypatch):
    monkeypatch.setitem(KINDS, "Procedure", KINDS["Procedure"]._replace(patient="patient"))
    done = [{"resourceType": "Procedure", "id": id, "patient": ref("Patient", id)} for id in "pq"]
    assert contents(read({"a": ndjson(*done)}, "Procedure", patients={"p"})) == done[:1]


def test_a_sample_is_spread_and_stable():
    with source_of({"a": ndjson(*(patient(f"p{n:04}") for n in range(2000)))}) as source:
        sample = source.sample("Patient", 100)
        assert (len(sample), source.count("Patient"), source.sample("Patient", 100)) == (100, 2000, sample)
    assert 30 < sum(each.id < "p1000" for each in sample) < 70


def test_changes_are_noticed_except_in_neighbours_and_the_output(tmp_path):
    (file := tmp_path / "a.ndjson").write_bytes(ndjson(patient("p1")))
    state, request = tmp_path / "out" / "work" / "source" / "own", Request("test", "Patient")
    state.mkdir(parents=True)
    with closing(FileSource(tmp_path, Extraction("tonight", state), needs_for([request]))) as source:
        version = source.version()
        assert ids(source.read(request)) == ["p1"]
        (tmp_path / "nohup.out").write_text("Reading files")
        (tmp_path / "out" / "manifest.json").write_text("{}")
        assert source.version() == version
        file.write_bytes(ndjson(patient("p2")))
        os.utime(file, (1, 1))
        assert source.version() != version
        with pytest.raises(CohortError, match="changed while it was being read"):
            source.read(request)


def test_copies_are_found_among_too_many_ids_to_sort_in_memory(monkeypatch):
    monkeypatch.setattr("pipeline.fhir.files.selection._HASHES_IN_MEMORY", 0)
    files = {"a": ndjson(condition(**OLD), condition("single")), "b": ndjson(condition(icd="I10", **NEW))}
    assert ids(read(files, "Condition", codes=AML)) == ["single"]
