"""Our own readers against plain references: the right rows or a clear error, never a crash."""

import gzip
import json
import re
from contextlib import suppress
from datetime import UTC, timedelta, timezone
from unittest.mock import patch
from urllib.parse import quote
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.errors import CohortError
from pipeline.fhir.files import members, parsing, shards
from pipeline.fhir.references import literal_key
from pipeline.study.codes import CodeSet
from pipeline.study.dates import parse_moment
from tests.fhir import concept, result
from tests.files.reading import bundle, contents, ids, ndjson, origins, pretty, read, zipped

REFERENCES = ["Patient/{}", "https://example.org/Patient/{}", "Patient/{}/_history/1", "urn:uuid:{}", "{}"]
SAVES = [
    lambda each: ndjson(*each),
    lambda each: ndjson(*each).rstrip(),
    lambda each: b"\r\n" + ndjson(*each).replace(b"}\n", b"}\r\n\n"),
    lambda each: gzip.compress(ndjson(*each)),
    lambda each: zipped({"a": ndjson(*each)}),
    lambda each: pretty(bundle(*each)),
    lambda each: ndjson(bundle(*each[:2]), *each[2:]),
]
ZONES = st.sampled_from([UTC, ZoneInfo("Europe/Berlin"), ZoneInfo("America/Sao_Paulo")])
cuts = st.tuples(st.integers(1, 900), st.integers(100, 2000), st.sampled_from([0, 2**20]))
"""The bytes of a block, of a shard, and of a file that goes straight to DuckDB."""
copies = st.tuples(
    st.sampled_from("abcdef"),
    st.sampled_from(["p", "q", "pq"]),
    st.sampled_from(REFERENCES),
    st.sampled_from("xy"),
)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from(["", "p", "x", "Patient/p", "Bundle", "urn:1"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                [
                    "reference",
                    "identifier",
                    "value",
                    "coding",
                    "code",
                    "resource",
                    "request",
                    "url",
                    "lastUpdated",
                ]
            ),
            inner,
            max_size=2,
        )
    ),
    max_leaves=4,
)


def read_cut(cut, files, **criteria):
    with (
        patch.object(members, "BLOCK_BYTES", cut[0]),
        patch.object(parsing, "CONVERTED_BYTES", cut[1]),
        patch.multiple(shards, SHARD_BYTES=cut[1], LARGE_FILE_BYTES=cut[2]),
    ):
        return read(files, **criteria)


@given(
    st.lists(st.tuples(st.sampled_from(SAVES), st.lists(copies, min_size=1)), min_size=1, max_size=3),
    cuts,
    st.randoms(use_true_random=True),
)
@settings(max_examples=80)
def test_any_split_gives_the_latest_copies_that_match(saved, cut, random):
    years, files, latest = random.sample(range(2000, 3000), 500), {}, {}
    for number, (save, listed) in enumerate(saved):
        resources = []
        for id, of, form, code in listed:
            year, subject = years.pop(), {"reference": form.format(of)}
            meta = {"lastUpdated": f"{year}-01-01T00:00:00Z"}
            resources.append(result(id, "MCV_fL", subject=subject, code=concept(code), meta=meta))
            latest[id] = max(latest.get(id, (0,)), (year, of, code, resources[-1]))
        files[str(number)] = save(resources)
    expected = [each for _, (_, of, code, each) in sorted(latest.items()) if (of, code) == ("p", "x")]
    assert contents(read_cut(cut, files, patients={"p"}, codes=CodeSet.of_tokens(["x"]))) == expected


def test_a_block_can_end_anywhere(monkeypatch):
    results = [{"resourceType": "Observation", "id": name} for name in "abc"]
    text = ndjson(*results).replace(b"\n", b"\r\n", 1).replace(b"}\n", b"}\n\n", 1)
    for size in range(1, len(text) + 1, 2):
        monkeypatch.setattr(members, "BLOCK_BYTES", size)
        assert origins({"x": text}) == {"a": "x, line 1", "b": "x, line 2", "c": "x, line 4"}


@given(st.integers(0, 1200), st.integers(0, 40), st.text('{}[]",:\n\\ 0x', max_size=2), cuts)
@settings(max_examples=120)
def test_damaged_lines_agree_with_the_standard_library(start, length, inserted, cut):
    text = ndjson(*(result(name, "MCV_fL") for name in "abcde")).decode()
    text = text[:start] + inserted + text[start + length :]
    parsed, broken = [], []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            parsed += [json.loads(line)] if line.strip() else []
        except ValueError:
            broken.append(number)
    try:
        answer = read_cut(cut, {"Observation.ndjson": text.encode()})
    except CohortError as error:
        assert broken or not all(
            isinstance(each, dict) and each.get("resourceType") == "Observation" for each in parsed
        )
        assert not broken or int(error.private[0].rpartition(" ")[2]) <= broken[0] + 1
        return
    if broken and re.search(r",\s*[]}]", text):  # DuckDB takes a trailing comma
        assert not cut[2]
    elif broken:  # only by whole resources that now share a line
        assert "".join(text.split()).count("}{") == len(ids(answer)) - 1
    else:
        assert len(ids(answer)) == sum(each["resourceType"] == "Observation" for each in parsed)


@pytest.mark.parametrize("save", SAVES[3:6])
@given(st.floats(0.01, 0.999))
@settings(max_examples=40)
def test_a_truncated_archive_or_bundle_never_passes(save, share):
    content = save([result(name, "MCV_fL") for name in "abc"])
    with pytest.raises(CohortError, match="Cannot read"):
        read({"cut.json": content[: int(len(content) * share)], "whole": content})


@given(st.sampled_from(SAVES[3:5]), st.integers(0, 999), st.integers(1, 255))
@settings(max_examples=120)
def test_a_changed_byte_in_an_archive_changes_nothing_or_fails(save, position, bits):
    results = [result(name, "MCV_fL") for name in "abc"]
    content = bytearray(save(results))
    content[position % len(content)] ^= bits
    with suppress(CohortError):
        assert contents(read({"a.json": bytes(content)})) == results


@given(
    st.dictionaries(
        st.sampled_from(
            ["resourceType", "id", "subject", "code", "meta", "entry", "link", "total", "identifier"]
        ),
        values,
        max_size=3,
    ),
    st.sampled_from([result("o", "MCV_fL"), bundle(result("o", "MCV_fL"))]),
    st.sampled_from(SAVES),
)
@settings(max_examples=120)
def test_an_odd_element_never_crashes_or_loses_its_neighbour(odd, resource, save):
    with suppress(CohortError):
        files = {"a": save([resource | odd, result("good", "MCV_fL"), resource])}
        assert "good" in ids(read(files, patients={"p"}, keys={"good", "o", "s|1"}))


@given(st.text("Pa0.-", min_size=1), st.sampled_from(REFERENCES))
def test_every_form_of_a_reference_gives_its_id(id, form):
    assert literal_key(form.format(id), "Patient") == id
    assert literal_key(form.format(id), "Encounter") == (None if "Patient" in form else id)


@given(st.text(), st.text(min_size=1))
def test_a_conditional_reference_gives_its_identifier(system, value):
    assert literal_key(f"Patient?identifier={quote(system)}|{quote(value)}", "Patient") == f"{system}|{value}"


@given(
    st.lists(
        st.sampled_from(
            ["/", "?", "#", "|", " ", "%", "p", "Patient", "_history", "identifier=", "urn:uuid:"]
        )
    )
)
def test_any_reference_gives_a_key_or_none(parts):
    assert literal_key("".join(parts), "Patient") != ""


@given(st.datetimes(), st.integers(-14 * 60, 14 * 60), ZONES)
def test_a_time_keeps_its_instant_and_its_day_as_written(time, minutes, zone):
    time = time.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    moment = parse_moment(time.isoformat(), zone)
    assert moment.day == time.date()
    assert moment.instant == time or not 1000 <= time.year < 9000


@given(
    st.from_regex(
        r"\d{4}(-[01]\d(-[0-3]\d([T ][0-2]\d:[0-6]\d(:[0-6]\d(\.\d{1,12})?)?(Z|[+-]\d\d:?\d\d)?)?)?)?",
        fullmatch=True,
    )
    | st.text(),
    ZONES,
)
@settings(max_examples=500)
def test_any_date_is_in_order_or_refused(text, zone):
    try:
        moment = parse_moment(text, zone)
    except ValueError:
        return
    assert moment.day <= moment.middle_day <= moment.last_day
    assert moment.instant <= moment.end(zone)
    assert text.startswith(moment.day.isoformat()[: min(len(text), 10)])
