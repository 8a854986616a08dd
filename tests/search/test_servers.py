"""What real servers do, done to HAPI by the proxy: the answer is exact, or there is none."""

import json
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest

from pipeline.errors import CohortError
from pipeline.fhir.source import Request
from pipeline.study.codes import CodeSet
from tests.fhir import ICD, condition, encounter, patient, ref, result
from tests.hapi.faults import (
    cut_body,
    cut_connection,
    edit,
    ignore,
    is_count,
    is_later_page,
    login_page,
    outcome,
    refuse,
    status,
    when,
)
from tests.search.hospital import ids, read

ODD = r"a,b|c$d\e #&+ü"
PEOPLE = [f"p{number}" for number in range(30)]
SPELLINGS = ["C92.0", "C92.00", "C920", "C92.01", "c92.0", "C92.0†", "C92.00+"]
DAY = datetime(2019, 6, 10, tzinfo=UTC)
DATA = [
    *map(patient, PEOPLE),
    *(encounter(f"{each}-e", each) for each in PEOPLE),
    *(
        condition(f"{each}-c", each, SPELLINGS[n % 7], None, recorded=f"{1990 + n}-01-01")
        for n, each in enumerate(PEOPLE)
    ),
    *(result(f"{each}-o", "WBC_G_L", of=each) for each in PEOPLE),
    condition("other-code", "p0", "C93.0"),
    encounter("clinic", "p0", kind="AMB"),
    result("far-away", "WBC_G_L", of="p0", at="2021-01-01T00:00:00Z"),
    result("issued-only", "WBC_G_L", of="p0", at=None, issued="2019-06-10T12:00:00Z"),
    result(
        "period", "WBC_G_L", of="p0", at=None, effectivePeriod={"start": "2019-06-10", "end": "2019-07-01"}
    ),
    result("local-time", "WBC_G_L", of="p0", at="2019-06-09T11:00:00Z"),
    result("odd-code", "MCV_fL", of="p1", code={"coding": [{"code": ODD}]}),
    result("by-number", "WBC_G_L", subject={"identifier": {"system": "urn:numbers", "value": "7"}}),
    patient("odd-number", identifier=[{"system": "urn:numbers", "value": ODD}, {"value": "bare"}]),
    patient("retired", link=[{"type": "replaced-by", "other": ref("Patient", "p0")}]),
]
AML = Request("aml", "Condition", codes=CodeSet.of_prefixes(["C92.0"], [ICD]))
AML_IDS = {f"{each}-c" for each in PEOPLE}
LABS = Request(
    "labs",
    "Observation",
    codes=CodeSet.of_tokens(["6690-2"]),
    patients=frozenset(PEOPLE),
    windows=dict.fromkeys(PEOPLE, (DAY, DAY + timedelta(days=3))),
    elements=("code", "effectiveDateTime", "effectivePeriod", "issued", "subject", "valueQuantity"),
)
LAB_IDS = {f"{each}-o" for each in PEOPLE} | {"issued-only", "period", "local-time"}
MERGED = Request("merged", "Patient", linked_to=frozenset(["p0", "p1"]))


@pytest.fixture(autouse=True)
def _data(hapi, monkeypatch):
    monkeypatch.setattr(
        "pipeline.fhir.search.reading.WHOLE_TYPE", 0
    )  # as on a server too large to read whole
    hapi.hold(DATA)


def with_next(change):
    def alter(bundle):
        for link in bundle.get("link", ()):
            link["url"] = change(link["url"]) if link["relation"] == "next" else link["url"]

    return edit(alter)


def with_outcome(*issue):
    return edit(lambda bundle: bundle.setdefault("entry", []).append({"resource": outcome(*issue)}))


def capped_at(most):
    def cut(bundle):
        bundle.update(entry=bundle.get("entry", [])[:most], link=[])
        bundle["total"] = len(bundle["entry"])

    return when(lambda call: not is_count(call), edit(cut))


def overlapping(call, forward):
    shifted = [
        (name, max(0, int(each) - 2) if name == "_getpagesoffset" else each) for name, each in call.params
    ]
    return forward(call.with_params(shifted))


def empty_page_first(call, forward):
    if call.param("again") or not is_later_page(call):
        return forward(call.with_params([each for each in call.params if each[0] != "again"]))
    link = [{"relation": "next", "url": f"{call.target}&again=1"}]
    return forward(call).with_json({"resourceType": "Bundle", "type": "searchset", "link": link})


def looping(call, forward):
    return with_next(lambda url: call.target)(call, forward)


def small_pages(call, forward):
    return forward(
        call.with_params([(name, "3" if name == "_count" else each) for name, each in call.params])
    )


def too_long(code):
    return when(lambda call: len(call.target) > 300, status(code))


NO_TOTALS = edit(lambda bundle: bundle.pop("total", None))
SURVIVED = {
    "paging ends early": capped_at(4),
    "no counts": NO_TOTALS,
    "next is relative": with_next(lambda url: "?" + urlsplit(url).query),
    "next has another path": with_next(lambda url: url.replace("/fhir", "/internal/r4")),
    "next has another scheme": with_next(lambda url: url.replace("http:", "https:")),
    "an empty page has a next": empty_page_first,
    "pages overlap": overlapping,
    "next loops": when(is_later_page, looping),
    "a page has expired": when(is_later_page, status(410), times=1),
    "later pages always expire": when(is_later_page, status(410)),
    "_count is capped": small_pages,
    "400 on a long URL": too_long(400),
    "414 on a long URL": too_long(414),
    "431 on a long URL": too_long(431),
    "a notice among the results": with_outcome("information", "informational", "No more results"),
    "a login page, once": when(is_later_page, login_page, times=1),
    "a cut body, once": when(is_later_page, cut_body, times=1),
    "a cut connection, once": when(is_later_page, cut_connection, times=1),
    "429": when(is_later_page, status(429, {"Retry-After": "1"}), times=1),
    "503": when(is_later_page, status(503, {"Retry-After": "Thu, 01 Jan 1970 00:00:00 GMT"}), times=1),
    "_elements is refused": refuse("_elements"),
    "_sort is refused": refuse("_sort"),
}
FATAL = {
    "500 on a later page": (when(is_later_page, status(500)), "500"),
    "401 on a later page": (when(is_later_page, status(401)), "login"),
    "a login page": (when(is_later_page, login_page), "web page"),
    "a cut body": (when(is_later_page, cut_body), "cut short"),
    "an error among the results": (with_outcome("error", "exception"), "reported an error"),
    "a notice of truncation": (
        with_outcome("warning", "processing", "Results were truncated"),
        "cut the results",
    ),
    "an outcome for a Bundle": (when(is_later_page, status(200)), "other than a Bundle"),
    "a cap that no split mends": (capped_at(0), "do not agree with its own count"),
    "no search across patients": (when(lambda call: not call.param("patient"), status(400)), "or a Group"),
    "no right to one": (when(lambda call: not call.param("patient"), status(403)), "or a Group"),
}


@pytest.mark.parametrize("fault", SURVIVED.values(), ids=SURVIVED)
def test_the_answer_is_exact(proxy, tmp_path, fault):
    answer = read(proxy(fault).url, AML, tmp_path, page_size=7)
    assert sorted(each.id for each in answer.resources) == sorted(AML_IDS)
    assert (
        sum(each.expected for each in answer.receipts) == sum(each.received for each in answer.receipts) == 30
    )


@pytest.mark.parametrize(("fault", "message"), FATAL.values(), ids=FATAL)
def test_there_is_no_answer(proxy, tmp_path, fault, message):
    with pytest.raises(CohortError, match=message) as failure:
        read(proxy(fault).url, AML, tmp_path, page_size=7, retries=1)
    assert any(line.startswith("GET ") for line in failure.value.private)


def test_next_is_never_followed_to_another_host(proxy, tmp_path):
    other = proxy()
    ours = proxy(with_next(lambda url: f"{other.url}?{urlsplit(url).query}"))
    assert ids(read(ours.url, AML, tmp_path, page_size=7)) == AML_IDS
    assert not other.log and any(is_later_page(passage.call) for passage in ours.log)


def test_every_search_is_strict_and_passes_the_cache(proxy, tmp_path):
    watched = proxy()
    read(watched.url, LABS, tmp_path, page_size=7, max_url_length=500)
    calls = [passage.call for passage in watched.log]
    assert {(call.headers["Prefer"], call.headers["Cache-Control"]) for call in calls} == {
        ("handling=strict", "no-cache")
    }
    assert max(len(watched.origin + call.target) for call in calls) <= 500
    assert not any(name.endswith("include") for call in calls for name, _ in call.params)


def test_one_code_in_one_transaction_is_split_by_date(proxy, tmp_path):
    request = Request("one", "Condition", codes=CodeSet.of_tokens(["C92.0"]))
    assert ids(read(proxy(capped_at(2)).url, request, tmp_path)) == {f"{each}-c" for each in PEOPLE[::7]}


def test_a_server_with_no_summary_count_is_held_to_its_first_total(proxy, tmp_path):
    answer = read(proxy(refuse("_summary")).url, AML, tmp_path, page_size=7)
    assert ids(answer) == AML_IDS and "first page's total" in {each.method for each in answer.receipts}


def test_paging_with_no_counts_is_trusted_only_by_a_setting(proxy, tmp_path):
    answer = read(proxy(NO_TOTALS).url, AML, tmp_path, page_size=7, trust_paging=True)
    assert ids(answer) == AML_IDS and any("trusted" in note for note in answer.notes)


def test_results_are_found_a_day_wider_and_without_an_effective_time(hapi, tmp_path):
    assert ids(read(hapi.url, LABS, tmp_path)) == LAB_IDS


@pytest.mark.parametrize("fault", [refuse("date:missing"), ignore("date:missing"), ignore("date", "patient")])
def test_a_parameter_that_a_server_lacks_only_widens_the_answer(proxy, tmp_path, fault):
    assert ids(read(proxy(fault).url, LABS, tmp_path)) >= LAB_IDS


@pytest.mark.parametrize(
    "known", [lambda name: True, str.islower, lambda name: name not in ("value", "effective")]
)
def test_no_element_is_dropped_whichever_names_a_server_knows(proxy, tmp_path, known):
    def only_known(call, forward):
        names = ",".join(filter(known, (call.param("_elements") or "").split(",")))
        return forward(
            call.with_params([(name, names if name == "_elements" else v) for name, v in call.params])
        )

    loaded = {each["id"]: each for each in DATA}
    for each in read(proxy(only_known).url, LABS, tmp_path).resources:
        resource = json.loads(each.json)
        assert [resource.get(name) for name in LABS.elements] == [*map(loaded[each.id].get, LABS.elements)]


def test_a_server_that_wants_a_category_and_one_patient(proxy, tmp_path):
    def is_too_wide(call):
        return not call.param("category") or "," in (call.param("patient") or ",")

    strict = proxy(when(is_too_wide, status(400)), ignore("category"))
    assert ids(read(strict.url, LABS, tmp_path / "found out")) >= LAB_IDS
    answer = read(strict.url, LABS, tmp_path, observation_category="laboratory", patients_per_search=1)
    assert ids(answer) == LAB_IDS


@pytest.mark.parametrize(
    ("type", "criteria", "expected"),
    [
        ("Patient", {"keys": {"p3", f"urn:numbers|{ODD}", "absent"}}, {"p3", "odd-number"}),
        ("Patient", {"keys": {"|bare"}}, {"odd-number"}),
        ("Patient", {"keys": set()}, set()),
        ("Patient", {"linked_to": set()}, set()),
        ("Encounter", {"patients": set()}, set()),
        ("Encounter", {"patients": {"p0"}}, {"p0-e", "clinic"}),
        ("Encounter", {"patients": {"p0", "p1"}, "classes": {"AMB", "EMER"}}, {"clinic"}),
        ("Observation", {"codes": CodeSet.of_tokens([f"|{ODD}"]), "patients": {"p1"}}, {"odd-code"}),
        ("Observation", {"patients": {"p2", "urn:numbers|7"}}, {"p2-o", "by-number"}),
        (
            "Observation",
            {"patients": {"p2", "urn:numbers|7"}, "speculative": {"urn:numbers|7"}},
            {"p2-o", "by-number"},
        ),
    ],
)
def test_criteria(hapi, tmp_path, type, criteria, expected):
    assert ids(read(hapi.url, Request("stage", type, **criteria), tmp_path)) == expected


def test_subjects_are_searched_by_identifier_where_that_works(proxy, tmp_path):
    def by_identifier(call, forward):
        wanted = "by-number" if call.param("subject:identifier") == "urn:numbers|7" else "none"
        return forward(
            call.with_params([("_id", wanted) if ":identifier" in n else (n, v) for n, v in call.params])
        )

    answer = read(
        proxy(by_identifier).url, Request("stage", "Observation", patients={"urn:numbers|7"}), tmp_path
    )
    assert ids(answer) == {"by-number"} and not answer.notes


@pytest.mark.parametrize("faults", [[], [refuse("link")], [ignore("link")]])
def test_merged_patients_are_found_with_or_without_link_search(proxy, tmp_path, faults):
    answer = read(proxy(*faults).url, MERGED, tmp_path)
    assert ids(answer) == {"retired"} and len(answer.notes) == len(faults)


def test_merges_that_cannot_be_found_stop_the_run_unless_switched_off(proxy, tmp_path):
    closed = proxy(status(400))
    with pytest.raises(CohortError, match="find_merged_patients"):
        read(closed.url, MERGED, tmp_path)
    assert read(closed.url, MERGED, tmp_path, find_merged_patients=False).notes
