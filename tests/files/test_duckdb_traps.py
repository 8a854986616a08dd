"""DuckDB is no validator. Each thing that it is known to get wrong, on files that go straight to it."""

import gzip
import traceback
from contextlib import closing

import duckdb
import pytest

from pipeline.errors import CohortError
from pipeline.fhir.elements import elements_from
from pipeline.fhir.files import shards
from pipeline.fhir.files.source import FileSource
from pipeline.fhir.source import Extraction, Request, Resource
from pipeline.study.codes import CodeSet
from pipeline.tables.database import Database
from tests.fhir import concept, condition, result
from tests.files.reading import bundle, contents, ids, ndjson, read, rows

A, B = result("a", "MCV_fL", 1.0, of="secret"), result("b", "MCV_fL", 2.0, of="secret")
MCV = CodeSet.of_tokens(["787-2"])
VALUES = ("valueQuantity",)


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(shards, "LARGE_FILE_BYTES", 0)


@pytest.fixture
def no_converter(monkeypatch):
    monkeypatch.delattr(shards, "Converter")


def values_in(content, tmp_path):
    (tmp_path / "a").write_bytes(content)
    with closing(FileSource(tmp_path / "a", Extraction("tonight", tmp_path / "state"))) as source:
        answer = source.read(Request("test", "Observation", MCV, elements=VALUES))
        return [row["valueQuantity"] for row in rows(answer, tmp_path / "state")]


def test_a_gzip_files_checksum_is_checked():
    packed = gzip.compress(ndjson(A), 0)
    assert packed.count(b"1.0") == 1
    with pytest.raises(CohortError, match="truncated or corrupt"):
        read({"Observation.ndjson.gz": packed.replace(b"1.0", b"9.0")})


def test_an_error_has_the_true_line_and_no_data():
    with pytest.raises(CohortError, match="line 4: the JSON is malformed") as raised:
        read({"a": ndjson(A) + b"\n\n" + ndjson(B).replace(b'"final"', b"secret")})
    assert "secret" not in "".join(traceback.format_exception(raised.value, limit=0))


def test_any_other_error_of_duckdb_is_private(monkeypatch):
    def fail(*_):
        raise duckdb.OutOfMemoryException("secret")

    monkeypatch.setattr(Database, "arrow", fail)
    with pytest.raises(CohortError, match="OutOfMemoryException") as raised:
        read({"a": ndjson(A)})
    assert "secret" not in "".join(traceback.format_exception(raised.value, limit=0))


@pytest.mark.usefixtures("no_converter")
def test_an_odd_element_stays_as_it_was_written(tmp_path):
    odd = [A | {"valueQuantity": {"value": True}}, B | {"valueQuantity": ["2"], "subject": 7}]
    assert values_in(ndjson(*odd), tmp_path) == ['{"value":true}', '["2"]']


@pytest.mark.usefixtures("no_converter")
def test_a_number_that_is_not_finite_stays_for_the_rules_to_refuse(tmp_path):
    nan = float("nan")
    odd = [A | {"valueQuantity": {"value": nan}}, B | {"valueQuantity": None, "code": ["787-2", nan]}]
    assert values_in(ndjson(condition(), *odd), tmp_path) == ['{"value":NaN}', None]


@pytest.mark.parametrize("elements", [VALUES, None])
def test_a_trailing_comma_changes_no_element(elements):
    with_commas = ndjson(B) + ndjson(A).replace(b"}", b",}")
    assert contents(read({"a": with_commas}, elements=elements))[0]["valueQuantity"] == A["valueQuantity"]


@pytest.mark.parametrize("unusual", [bundle(B), {"resource": B}])
def test_a_bundle_among_many_lines_is_no_empty_row(unusual):
    assert contents(read({"a": ndjson(*[A] * 300, unusual)})) == [A, B]


def test_a_type_that_the_start_of_a_file_does_not_show_is_read():
    assert contents(read({"a": ndjson(*[A] * 300, condition())}, "Condition")) == [condition()]


@pytest.mark.parametrize("elements", [VALUES, None])
def test_a_line_of_40_megabytes_is_read(elements):
    long = B | {"text": "x" * 40 * 2**20}
    assert ids(read({"a": ndjson(A, long, A | {"id": "c"})}, elements=elements)) == ["a", "b", "c"]


@pytest.mark.usefixtures("no_converter")
def test_a_name_is_no_pattern_no_column_and_no_compression():
    names = ["a[1].ndjson", "a1.ndjson", "a*.ndjson", "status=cancelled/b.ndjson", "it's.ndjson.gz"]
    answer = read({name: ndjson(A | {"id": str(n)}) for n, name in enumerate(names)}, elements=("status",))
    assert [resource["status"] for resource in contents(answer)] == ["final"] * len(names)
    assert answer.duplicates == 0


def test_no_extension_is_downloaded(tmp_path):
    with closing(Database.open(tmp_path)) as database:
        settings = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_access")
        assert not any(database.value(f"SELECT current_setting('{name}')") for name in settings)


@pytest.mark.usefixtures("no_converter")
@pytest.mark.parametrize("together", [True, False])
def test_the_later_copy_is_chosen_before_the_codes_are(together):
    recoded = A | {"code": concept("other"), "meta": {"lastUpdated": "2024-01-01"}}
    files = {"a": ndjson(A, B, recoded)} if together else {"a": ndjson(A, B), "b": ndjson(recoded)}
    assert ids(read(files, codes=MCV, elements=VALUES)) == ["b"]


def test_of_two_elements_with_one_name_the_last_counts(tmp_path):
    assert values_in(ndjson(A)[:-2] + b', "valueQuantity": 5}', tmp_path) == ["5"]


def test_text_that_is_not_utf_8_is_refused_only_in_an_element_that_is_read(tmp_path):
    latin = ndjson(B).replace(b'"fL"', b'"\xb5L"')
    assert ids(read({"a": ndjson(A) + latin}, elements=("status",))) == ["a", "b"]
    with pytest.raises(CohortError, match="line 2: it is not UTF-8"):
        read({"a": ndjson(A) + latin}, elements=VALUES)
    with pytest.raises(CohortError, match="it is not UTF-8") as raised:
        elements_from([Resource("b", latin, "GET")], Request("", "Observation", elements=VALUES), tmp_path)
    assert raised.value.private == ("GET",)
