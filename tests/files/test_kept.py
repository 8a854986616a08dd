"""A file is read again only if it has changed or the study needs more of it, and little else of it is kept."""

import gzip
import json
import os
from contextlib import closing
from dataclasses import replace
from itertools import count

import pyarrow.parquet as pq
import pytest

from pipeline.errors import CohortError
from pipeline.fhir.files import cache, shards, source
from pipeline.fhir.files.needs import Need, needs_for, needs_of
from pipeline.fhir.source import Extraction, Request
from pipeline.study.codes import CodeSet
from pipeline.study.load import load_study
from tests.fhir import condition, patient, ref, result
from tests.files.reading import bundle, ids, ndjson, pretty

RESULTS = ndjson(
    result("o1", "MCV_fL", 88.125),
    result("o2", "LDH_UI_L", 333.25),
    result("o-planted", "MCV_fL", 77.125, of="planted"),
)
MCV = Request("test", "Observation", CodeSet.of_tokens(["787-2"]), elements=("valueQuantity",))
BOTH = CodeSet.of_tokens(["787-2", "2532-0"])
PATIENTS = Request("test", "Patient", elements=("gender",))


@pytest.fixture
def night(tmp_path, monkeypatch):
    """Gives the ids of a patient's results, and the names of the files that had to be read for them."""
    numbers, opened = count(), []

    def read_shard(database, root, shard, *rest):
        opened.append(shard.members[0].name)
        return shards.read_shard(database, root, shard, *rest)

    monkeypatch.setattr(shards, "_MAX_MEMBERS", 1)
    monkeypatch.setattr(cache, "read_shard", read_shard)
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a").write_bytes(RESULTS)
    (tmp_path / "in" / "b").write_bytes(ndjson(patient("p"), patient("planted")))

    def run(of="p", full=False, **changes):
        opened.clear()
        extraction, request = (
            Extraction(str(next(numbers)), tmp_path / "state", full),
            replace(MCV, **changes),
        )
        with closing(source.FileSource(tmp_path / "in", extraction, needs_for([request, PATIENTS]))) as files:
            results = ids(files.read(replace(request, patients=of and frozenset([of]))))
            files.finish([of] if of else ["p", "planted"])
        return results, sorted(opened)

    assert run() == (["o1"], ["a", "b"])
    return run


def kept_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return " ".join(
        str(pq.read_table(path).to_pylist() if path.suffix == ".parquet" else path.read_bytes())
        for path in files
    )


def test_the_same_question_reads_nothing_but_a_full_run_reads_all(night):
    assert night() == (["o1"], [])
    assert night(full=True) == (["o1"], ["a", "b"])


@pytest.mark.parametrize(
    ("more", "results"),
    [
        ({"codes": BOTH}, ["o1", "o2"]),
        ({"codes": None}, ["o1", "o2"]),
        ({"elements": ("valueQuantity", "status")}, ["o1"]),
        ({"elements": None}, ["o1"]),
        ({"of": "planted"}, ["o-planted"]),
        ({"of": None}, ["o-planted", "o1"]),
    ],
)
def test_a_file_is_read_again_once_for_more_of_it(night, more, results):
    assert [night(**more), night(**more)] == [(results, ["a"]), (results, [])]


def test_a_patient_who_is_not_in_a_file_does_not_have_it_read_again(night):
    assert night("new") == ([], [])
    assert night() == (["o1"], ["a"])


def test_a_patient_in_an_odd_reference_is_found_on_a_later_night(night, tmp_path):
    odd = result("odd", "MCV_fL", subject=[ref("Patient", "q"), ref("Patient", "r")])
    (tmp_path / "in" / "c").write_bytes(ndjson(odd))
    assert [night(), night("r")] == [(["o1"], ["c"]), (["odd"], ["c"])]


def test_what_the_study_no_longer_needs_goes_without_a_read(night, tmp_path):
    night(None, codes=BOTH, elements=("valueQuantity", "status"))
    assert all(text in kept_in(tmp_path / "state") for text in ("333.25", "planted", "final"))
    assert night() == (["o1"], [])
    assert not any(text in kept_in(tmp_path / "state") for text in ("333.25", "planted", "final"))


def test_files_that_kept_different_elements_are_read_together(night, tmp_path):
    night(elements=("valueQuantity", "status"))
    (tmp_path / "in" / "c").write_bytes(ndjson(result("o3", "MCV_fL")))
    assert night() == (["o1", "o3"], ["c"])


@pytest.mark.parametrize("change", [{"of": "planted"}, {"code": {"text": "another"}}])
def test_a_later_copy_that_was_not_kept_still_replaces_the_earlier(night, tmp_path, change):
    (tmp_path / "in" / "c").write_bytes(ndjson(result("o1", "MCV_fL", meta={"versionId": "2"}, **change)))
    assert [night()[0], night()[0]] == [[], []]
    assert "planted" not in kept_in(tmp_path / "state")
    (tmp_path / "in" / "c").unlink()
    assert night() == (["o1"], [])


@pytest.mark.parametrize("in_place", [True, False])
def test_a_file_with_the_same_size_and_date_is_still_seen_to_have_changed(night, tmp_path, in_place):
    file, before = tmp_path / "in" / "a", (tmp_path / "in" / "a").stat()
    written, files = file if in_place else tmp_path / "new", len(list(tmp_path.glob("state/*/*")))
    while written.write_bytes(RESULTS.replace(b'"o1"', b'"o9"')):
        os.utime(written, ns=(before.st_atime_ns, before.st_mtime_ns))
        if written.stat().st_ctime_ns != before.st_ctime_ns:
            break
    written.replace(file)
    assert night() == (["o9"], ["a"])
    assert len(list(tmp_path.glob("state/*/*"))) == files


@pytest.mark.parametrize("kind", ["parquet", "summary"])
def test_what_a_crash_left_blank_is_made_again(night, tmp_path, kind):
    for path in tmp_path.glob(f"state/*/*.{kind}"):
        path.write_bytes(bytes(path.stat().st_size))
    assert night() == (["o1"], ["a", "b"])


def test_a_damaged_file_is_an_error_every_night(night, tmp_path):
    (tmp_path / "in" / "c.ndjson").write_bytes(ndjson(patient("p")) + b'{"resourceType": oops}\n')
    for _ in range(2):
        with pytest.raises(CohortError, match="line 2"):
            night()


@pytest.mark.usefixtures("either_way")
def test_nothing_is_kept_of_other_patients_codes_or_types(night, tmp_path):
    inner = result("inner", "MCV_fL", 77.125, of="planted")
    (tmp_path / "in" / "c").write_bytes(ndjson(condition(), condition("holder", contained=[inner])))
    (tmp_path / "in" / "d.gz").write_bytes(
        gzip.compress(ndjson(result("o4", "MCV_fL", 77.125, subject=None)))
    )
    (tmp_path / "in" / "e").write_bytes(pretty(bundle(result("o3", "MCV_fL"), inner | {"id": "planted-5"})))
    assert [night(), night()] == [(["o1", "o3"], ["c", "d.gz", "e"]), (["o1", "o3"], [])]
    kept = kept_in(tmp_path / "state")
    assert "88.125" in kept and not any(text in kept for text in ("planted", "77.125", "333.25", "C92"))
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "state").rglob("*")} == {0}


def test_no_signed_address_is_kept(night, tmp_path):
    listed = {"type": "Patient", "url": "https://example.org/b?sig=planted", "count": 1}
    (tmp_path / "in" / "manifest.json").write_text(json.dumps({"output": [listed]}))
    assert night() == (["o1"], ["manifest.json"])
    assert "planted" not in kept_in(tmp_path / "state")


def test_what_other_code_made_is_not_used(night, tmp_path, monkeypatch):
    for edition in "12":
        (tmp_path / edition / "files").mkdir(parents=True)
        (tmp_path / edition / "files" / "parsing.py").write_text(edition)
        monkeypatch.setattr(shards, "_CODE", tmp_path / edition)
        assert [night()[1], night()[1]] == [["a", "b"], []]


def test_the_receipt_says_which_files_were_parsed_in_this_run(night, tmp_path):
    def method(extraction):
        files = source.FileSource(tmp_path / "in", extraction, needs_for([MCV, PATIENTS]))
        with closing(files):
            return files.read(replace(MCV, patients=frozenset("p"))).receipts[0].method

    assert method(Extraction("second", tmp_path / "state")).startswith("every file unchanged")
    (tmp_path / "in" / "c").write_bytes(ndjson(patient("new")))
    assert method(Extraction("third", tmp_path / "state")).startswith("some files parsed")
    assert method(Extraction("fourth", tmp_path / "state", full=True)) == "every file parsed to its end"


def test_a_sample_reads_no_file_whose_resources_were_all_kept(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(RESULTS + ndjson(patient("p"), patient("q")))
    extraction = Extraction("tonight", tmp_path / "state")
    with closing(source.FileSource(tmp_path / "a", extraction, needs_for([MCV, PATIENTS]))) as files:
        assert {resource.id for resource in files.sample("Observation", 9)} == {"o1", "o2", "o-planted"}
        monkeypatch.delattr(cache, "read_shard")
        assert {resource.id for resource in files.sample("Patient", 9)} == {"p", "q"}


def test_a_study_needs_its_own_codes_and_types():
    leukaemia = load_study()
    needs = needs_of(leukaemia)
    assert needs["Observation"].covers(
        Need.of(replace(MCV, codes=leukaemia.codes_of([leukaemia.cohort.events["MCV_fL"]])))
    )
    assert not needs["Observation"].covers(Need.of(replace(MCV, codes=CodeSet.of_tokens(["other"]))))
    assert needs["Condition"].codes == leukaemia.codes_of(leukaemia.diagnoses.values())
    assert "Observation" not in needs_of(load_study("lace"))


def test_shards_that_are_read_at_once_or_ahead_give_the_same_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "LARGE_FILE_BYTES", 0)
    monkeypatch.setattr(cache, "usable_cores", lambda: 4)
    (tmp_path / "in").mkdir()
    for number in range(8):
        (tmp_path / "in" / str(number)).write_bytes(
            ndjson(result(f"o{number}", "MCV_fL"), result("all", "MCV_fL"))
        )

    def opened():
        extraction = Extraction("tonight", tmp_path / "state", full=True)
        return closing(source.FileSource(tmp_path / "in", extraction, needs_for([MCV])))

    for start, stop in ((4, 8), (0, 5)):
        with opened() as files:
            files.prepare(start, stop)
    monkeypatch.delattr(cache, "read_shard")
    with opened() as files:
        answer = files.read(MCV)
        assert (ids(answer), answer.duplicates) == (["all", *(f"o{number}" for number in range(8))], 7)
