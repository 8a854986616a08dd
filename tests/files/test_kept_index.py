"""Unchanged files are not scanned again, and nothing else is trusted from an earlier night."""

import gzip
import json
import os
from contextlib import closing
from itertools import count

import pytest

from pipeline.errors import CohortError
from pipeline.fhir.files import scan, shards, source
from pipeline.fhir.source import Extraction, Request
from pipeline.study.codes import CodeSet
from tests.fhir import concept, condition, patient, result
from tests.files.reading import bundle, ids, ndjson, pretty, read

RESULTS = ndjson(result("o1", "MCV_fL", 88.125, of="planted"), result("o2", "MCV_fL", of="other"))


@pytest.fixture
def night(tmp_path, monkeypatch):
    """Gives the ids of a patient's results, and the names of the files that had to be scanned for them."""
    numbers, scanned = count(), []
    monkeypatch.setattr(shards, "_MAX_PIECES", 1)
    monkeypatch.setattr(
        source, "scan", lambda shard: scanned.append(shard.pieces[0].member.name) or scan.scan(shard)
    )
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a").write_bytes(RESULTS)
    (tmp_path / "in" / "b").write_bytes(ndjson(patient("planted")))

    def run(of="planted", full=False):
        scanned.clear()
        extraction = Extraction(str(next(numbers)), tmp_path / "state", full)
        with closing(source.FileSource(tmp_path / "in", extraction)) as files:
            found = ids(files.read(Request("test", "Observation", patients=frozenset([of]))))
            files.finish()
        return found, scanned.copy()

    assert run() == (["o1"], ["a", "b"])
    return run


def test_another_question_needs_no_scan_but_a_full_run_does(night):
    assert night("other") == (["o2"], [])
    assert night(full=True) == (["o1"], ["a", "b"])


@pytest.mark.parametrize("in_place", [True, False])
def test_a_file_with_the_same_size_and_date_is_still_seen_to_have_changed(night, tmp_path, in_place):
    file, before = tmp_path / "in" / "a", (tmp_path / "in" / "a").stat()
    written = file if in_place else tmp_path / "new"
    while written.write_bytes(RESULTS.replace(b"planted", b"swapped")):
        os.utime(written, ns=(before.st_atime_ns, before.st_mtime_ns))
        if written.stat().st_ctime_ns != before.st_ctime_ns:
            break
    written.replace(file)
    assert night("swapped") == (["o1"], ["a"])
    assert len(list(tmp_path.glob("state/*/*"))) == 4


@pytest.mark.parametrize("kind", ["rows", "summary"])
def test_an_index_that_a_crash_left_blank_is_made_again(night, tmp_path, kind):
    for path in tmp_path.glob(f"state/*/*.{kind}"):
        path.write_bytes(bytes(path.stat().st_size))
    assert night() == (["o1"], ["a", "b"])


def test_a_damaged_file_is_an_error_every_night(night, tmp_path):
    (tmp_path / "in" / "c.ndjson").write_bytes(ndjson(patient("p")) + b'{"resourceType": oops}\n')
    for _ in range(2):
        with pytest.raises(CohortError, match="line 2"):
            night()


def test_no_id_value_or_diagnosis_is_kept(night, tmp_path):
    diagnosis = condition("planted-c", of="planted")
    holder = condition("holder", of="planted", contained=[result("inner", "MCV_fL", 88.125, of="planted")])
    (tmp_path / "in" / "c").write_bytes(ndjson(diagnosis))
    (tmp_path / "in" / "d.gz").write_bytes(gzip.compress(ndjson(diagnosis)))
    (tmp_path / "in" / "e").write_bytes(pretty(bundle(result("o3", "MCV_fL", 88.125, of="planted"))))
    (tmp_path / "in" / "f").write_bytes(ndjson(holder | {"resourceType": "DiagnosticReport"}))
    assert night() == (["o1", "o3"], ["c", "d.gz", "e", "f"])
    kept = b"".join(path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file())
    assert kept and not any(each in kept for each in (b"planted", b"88.125", b"C92"))
    assert night() == (["o1", "o3"], ["d.gz", "e", "f"])


def test_no_signed_address_is_kept(night, tmp_path):
    listed = {"type": "Patient", "url": "https://example.org/b?sig=planted", "count": 1}
    (tmp_path / "in" / "manifest.json").write_text(json.dumps({"output": [listed]}))
    assert night() == (["o1"], ["manifest.json"])
    assert not any(b"planted" in path.read_bytes() for path in tmp_path.glob("state/*/*"))


def test_an_index_that_other_code_made_is_not_used(night, tmp_path, monkeypatch):
    for edition in "12":
        (tmp_path / edition / "files").mkdir(parents=True)
        (tmp_path / edition / "files" / "scan.py").write_text(edition)
        monkeypatch.setattr(shards, "_CODE", tmp_path / edition)
        assert [night()[1], night()[1]] == [["a", "b"], []]


def test_the_codes_in_the_index_lose_no_result_and_no_later_copy():
    wanted, other = concept("787-2", "http://loinc.org"), concept("1-1", "http://loinc.org")
    resources = [
        result("plain", "MCV_fL"),
        result("second", "MCV_fL", code={"coding": other["coding"] + wanted["coding"]}),
        result("panel", "MCV_fL", code=other, component=[{"code": wanted}]),
        result("odd", "MCV_fL", code="787-2"),
        result("unwanted", "MCV_fL", code=other),
        result("recoded", "MCV_fL"),
        result("recoded", "MCV_fL", code=other, meta={"lastUpdated": "2024-01-01"}),
    ]
    codes = CodeSet.of_tokens(["http://loinc.org|787-2"])
    for files in ({"a": ndjson(*resources)}, {str(n): ndjson(each) for n, each in enumerate(resources)}):
        answer = read(files, codes=codes)
        assert (ids(answer), answer.receipts[0].expected) == (["odd", "panel", "plain", "second"], 6)
