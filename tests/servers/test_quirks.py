"""Servers whose searches are silently wrong, or that refuse ordinary ones. The cohort is exact, or there is none."""

import json
import random
import time
from datetime import timedelta
from itertools import islice
from types import SimpleNamespace

import pytest

from assets import factory
from pipeline.errors import CohortError
from pipeline.fhir.outcomes import read_outcome
from pipeline.fhir.search import audit, reading, refresh
from pipeline.store.runs import manifest
from pipeline.tasks.settings import Settings
from tests.early_warning import histories
from tests.fhir import condition, patient, result, site_file, write
from tests.hapi import faults
from tests.servers.hospital import (
    FAST,
    FIRST,
    FORMS,
    NUMBERS,
    bystanders,
    cohort_from,
    every_fifth,
    everyone,
    flat,
    hospital,
    rewritten,
)
from tests.servers.mock import QUIRKS


@pytest.fixture
def large(monkeypatch):
    """A server on which nothing is small enough to be read whole, so that the audit has only its samples."""
    monkeypatch.setattr(audit, "CENSUS", 0)
    monkeypatch.setattr(reading, "WHOLE_TYPE", 0)
    monkeypatch.setattr(refresh, "SMALL_SERVER", 0)


@pytest.fixture(params=["small", "large"])
def any_size(request):
    if request.param == "large":
        request.getfixturevalue("large")


SILENT = [
    ("results by identifier", ()),
    ("results by identifier", ("no subject:identifier",)),
    ("results by identifier", ("identifiers match nothing",)),
    ("stays by identifier", ("identifiers match nothing",)),
    ("versioned results", ("plain references only",)),
    ("one versioned result", ("plain references only",)),
    ("absolute results", ("plain references only",)),
    ("versioned stays", ("plain references only",)),
    ("periods", ("periods are not indexed",)),
    ("issued only", ("unknown parameters match nothing",)),
    ("panels", ("no combo-code",)),
    ("panels", ("panels by their own code",)),
    ("merged", ("unknown parameters match nothing",)),
    ("two codes in one", ()),
    *(
        ("periods", (each,))
        for each in ("lists match nothing", "first of a list", "last of a list", "ten of a list")
    ),
]


@pytest.mark.parametrize(("form", "quirks"), SILENT, ids=str)
def test_what_a_search_misses_in_silence_is_found_another_way(mock, any_size, form, quirks):
    server = mock(every_fifth(form, 20), *quirks)
    assert cohort_from(server.url) == everyone(20)


@pytest.mark.parametrize(
    "quirks",
    [
        ("estimated totals",),
        ("estimated totals", "no _summary"),
        ("offset limit",),
        ("short queries",),
        ("small pages",),
        ("a firewall",),
        ("unknown parameters get an outcome",),
        ("a cap on counts too",),
        ("a page's size as total",),
        ("a page's size as total", "no _summary"),
        ("a page's size as total", "a cap on counts too"),
        ("no totals",),
        ("counts of zero",),
    ],
    ids=str,
)
def test_ordinary_servers_need_no_setting(mock, any_size, quirks, tmp_path):
    server = mock(flat(hospital()), *quirks, page_size=25)
    assert cohort_from(server.url, out=tmp_path) == everyone()
    server.store.resources["Observation"].pop("p7-2532-0")
    assert cohort_from(server.url, out=tmp_path) == everyone() | {"p7": 900}


@pytest.mark.parametrize("seed", range(16))
def test_any_mix_of_quirks_gives_the_exact_cohort_or_none(mock, seed, request):
    """Each form touches one patient in twenty, among enough bystanders to fill every sample."""
    chance, people = random.Random(seed), hospital(40)
    if is_large := seed % 2:
        request.getfixturevalue("large")
    forms = [each for each in FORMS if not (is_large and each in ("two codes in one", "merged"))]
    for form, ids in zip(
        chance.sample(forms, 4), zip(*[iter(chance.sample(sorted(people), 8))] * 2, strict=True), strict=True
    ):
        people = rewritten(people, form, ids)
    quirks = chance.sample(
        sorted(
            QUIRKS.keys()
            - {"needs a patient", "first of a list", "unknown parameters crash", "a cap on counts too"}
        ),
        chance.randint(1, 4),
    )
    others = list(bystanders(420 if is_large else 0))
    server = mock([*others[: len(others) // 2], *flat(people), *others[len(others) // 2 :]], *quirks)
    try:
        assert cohort_from(server.url) == everyone(40), quirks
    except CohortError as error:
        assert "$export" in str(error) and "offset limit" in quirks, (quirks, str(error))


def test_a_failed_form_is_named_and_the_manifest_says_what_the_audit_could_miss(mock, large, tmp_path):
    server = mock(every_fifth("versioned results", 130), "plain references only")
    settings = Settings(tmp_path / "out", server.url, str(site_file(tmp_path, FAST)))
    facts = manifest(factory.run(settings))
    assert facts["counts"]["included"] == 130
    assert "by `patient` misses those whose reference is versioned" in " ".join(
        facts["notes"]["input_events"]
    )
    (audit,) = facts["audit"]["input_events"]
    assert (
        audit["method"].startswith("120 of 130 patients")
        and "5% of them, with a chance of 0.2%" in audit["could_miss"]
    )


def test_a_fallback_past_the_limit_fails_with_the_true_cause(mock, large):
    server = mock(every_fifth("versioned results", 20), "plain references only")
    with pytest.raises(CohortError, match=r"`patient` misses those whose reference is versioned.*\$export"):
        cohort_from(server.url, "[connection.search]\nmax_wide_read = 50")


def test_a_form_that_no_search_finds_fails_with_the_true_cause(mock):
    def is_wide(call):
        return "Observation" in call.path and not call.param("patient") and call.param("_count") != "20"

    server = mock(
        every_fifth("versioned results", 20),
        "plain references only",
        faults=[faults.when(is_wide, faults.status(400))],
    )
    with pytest.raises(CohortError, match="misses those whose reference is versioned"):
        cohort_from(server.url)


def test_a_precaution_that_costs_too_much_does_not_refuse_the_hospital(mock, large):
    odd = [
        patient("x"),
        condition("x-c", "x", "Z11 U99.0!", None),
        result("x-o", "MCV_fL", subject={"reference": "Patient/x/_history/1"}),
    ]
    server = mock(odd + flat(hospital(20)), "plain references only")
    assert cohort_from(server.url, "[connection.search]\nmax_wide_read = 5") == everyone(20)


def test_a_dangling_reference_that_is_not_indexed_widens_nothing(mock, large):
    dangling = result("x-o", "MCV_fL", subject={"reference": "Patient/nobody/_history/1"})
    server = mock([dangling, *flat(hospital(20))], "plain references only")
    assert cohort_from(server.url) == everyone(20)
    reads = [
        each.call
        for each in server.log
        if "Observation" in each.call.path and "valueString" in each.call.target
    ]
    assert reads and all(call.param("patient") for call in reads)


def test_what_a_wide_read_brings_of_other_patients_is_not_kept(mock, tmp_path):
    server = mock([*bystanders(30), *every_fifth("versioned results", 20)], "plain references only")
    assert cohort_from(server.url, out=tmp_path) == everyone(20)
    kept = b"".join(path.read_bytes() for path in (tmp_path / "work/source").glob("*/*"))
    assert b"Patient/p2/_history" in kept and b"Patient/other" not in kept


@pytest.mark.parametrize(
    ("prefix", "code"),
    [("C50", "C50.911"), ("I25", "I25.110"), ("C92", "C92.Z0"), ("S72", "S72001A"), ("T45", "T45.1X5A")],
)
def test_servers_and_files_match_the_same_codes(mock, any_size, prefix, code, tmp_path):
    people = hospital(9, f"{prefix}.0") | {"p3": hospital(4, code)["p3"]}
    for own in people.values():
        own[2]["code"]["coding"][0]["system"] = "http://hl7.org/fhir/sid/icd-10-cm"
    site = f'[definition.labels.own]\ngroup = "target"\ncodes = ["{prefix}"]\n'
    site += '[definition.labels.AML]\ngives_way_to = ["own"]'
    server = mock([*bystanders(210), *flat(people), *islice(bystanders(420), 630, None)])
    assert cohort_from(server.url, site) == cohort_from(write(tmp_path, flat(people)), site) == everyone(9)


def test_a_server_that_crashes_on_unknown_parameters_is_asked_without_them(mock):
    server = mock(flat(hospital(8)), "unknown parameters crash")
    assert cohort_from(server.url, "retries = 0") == everyone(8)


def test_an_undated_result_is_found_although_its_patient_lacks_nothing(mock, large):
    people, others = hospital(20), list(bystanders(420))
    people["p7"][-2]["issued"] = people["p7"][-2].pop("effectiveDateTime")
    server = mock([*others[:630], *flat(people), *others[630:]], "unknown parameters match nothing")
    assert cohort_from(server.url) == everyone(20)


def test_a_new_resource_with_no_stamp_is_found_that_night(mock, any_size, tmp_path):
    people = hospital(9)
    new, server = people.pop("p8"), mock(flat(people))
    assert cohort_from(server.url, out=tmp_path) == everyone(8)
    for each in new:
        server.store.resources[each["resourceType"]][each["id"]] = each | {"meta": {"lastUpdated": ""}}
    assert cohort_from(server.url, out=tmp_path) == everyone(9)


@pytest.mark.parametrize(
    ("issue", "is_trouble", "is_withheld"),
    [
        (("warning", "exception", "The laboratory system is down"), True, False),
        (("warning", "business-rule", "Break-the-glass applies"), False, True),
        (("warning", "processing", "Some results were withheld"), False, True),
        (("warning", "processing", "The request returns no results"), False, False),
        (("warning", "processing", "Search exceeded 100 results"), True, False),
        (("warning", "not-supported", "A parameter was ignored"), False, False),
    ],
)
def test_what_a_warning_means(issue, is_trouble, is_withheld):
    outcome = read_outcome(json.dumps(faults.outcome(*issue)).encode())
    assert (bool(outcome.trouble), bool(outcome.withheld)) == (is_trouble, is_withheld)


def test_a_bundle_that_is_labelled_as_redacted_is_not_whole(mock):
    label = faults.edit(lambda bundle: bundle["meta"].update(security=[{"code": "REDACTED"}]))
    with pytest.raises(CohortError, match="withholds"):
        cohort_from(mock(flat(hospital(3)), faults=[label]).url)


@pytest.mark.parametrize("code", ["suppressed", "forbidden"])
def test_a_warning_that_results_are_withheld_fails_unless_the_site_accepts_it(mock, code, tmp_path):
    def withhold(bundle):
        kept = [each for each in bundle.get("entry", ()) if each["resource"]["id"] != "p3-c"]
        if len(kept) < len(bundle.get("entry", ())):
            bundle["entry"] = [*kept, {"resource": faults.outcome("warning", code, "PLANTED")}]

    server = mock(flat(hospital(12)), faults=[faults.edit(withhold)])
    with pytest.raises(CohortError, match=r"withholds.*accept_withheld") as failure:
        cohort_from(server.url)
    assert "PLANTED" not in str(failure.value)
    site = site_file(tmp_path, FAST + "accept_withheld = true")
    for _night in range(2):
        run = factory.run(Settings(tmp_path / "out", server.url, str(site)))
        assert manifest(run)["counts"]["included"] == 11
        assert "withheld some records" in (run / "report.html").read_text()


@pytest.mark.parametrize("passes", ["seven runs", "a week here", "a week at the server"])
def test_a_change_that_keeps_its_old_stamp_is_found_within_a_week(mock, passes, tmp_path, monkeypatch):
    server = mock(flat(hospital(3)))
    assert cohort_from(server.url, out=tmp_path) == everyone(3)
    server.store.resources["Observation"]["p1-2532-0"]["valueQuantity"] = {"value": 555, "code": "U/L"}
    for _night in range(6 if passes == "seven runs" else 1):
        assert cohort_from(server.url, out=tmp_path) == everyone(3)
    if passes == "a week here":
        monkeypatch.setattr(
            "pipeline.fhir.source.time", SimpleNamespace(time=lambda: time.time() + 7 * 86400)
        )
    server.store.clock_ahead = timedelta(days=7 * (passes == "a week at the server"))
    assert cohort_from(server.url, out=tmp_path) == everyone(3) | {"p1": 555}


def test_a_quirk_that_begins_on_a_later_night_is_found_that_night(mock, any_size, tmp_path):
    server = mock(flat(hospital(20)), "identifiers match nothing")
    cohort_from(server.url, out=tmp_path)
    earlier = result("new", "LDH_UI_L", 555, at=FIRST.isoformat(), status="corrected")
    server.store.put(earlier | {"subject": {"identifier": {"system": NUMBERS, "value": "0000"}}})
    assert cohort_from(server.url, out=tmp_path) == everyone(20) | {"p0": 555}


@pytest.mark.parametrize("slow", [faults.latency(0.5), faults.status(504)], ids=["silence", "504"])
def test_a_count_by_stamp_that_times_out_fails_nothing(mock, slow, tmp_path):
    server = mock(flat(hospital(6)), faults=[faults.when(lambda call: "_lastUpdated" in call.target, slow)])
    for _night in range(2):
        assert cohort_from(server.url, "timeout_seconds = 0.3", tmp_path) == everyone(6)
    assert sum("_lastUpdated" in each.call.target for each in server.log) < 25


def test_results_that_are_counted_and_never_sent_are_no_estimate(mock):
    def drop(bundle):
        kept = [each for each in bundle.get("entry", ()) if not each["resource"]["id"].startswith("p3-7")]
        if len(kept) < len(bundle.get("entry", ())):
            bundle.update(entry=kept, total=len(kept))

    with pytest.raises(CohortError, match="do not agree with its own count"):
        cohort_from(mock(flat(hospital(6)), faults=[faults.edit(drop)]).url)


@pytest.mark.parametrize("form", ["stays by identifier", "versioned results"])
def test_early_warning_is_audited_too(mock, form, tmp_path):
    people = {f"p{n}": histories.history(f"p{n}", {1: 1.0, 30: 1.0 + n % 2}) for n in range(10)}
    for n, own in enumerate(people.values()):
        own[0]["identifier"] = [{"system": NUMBERS, "value": str(n)}]
        own.insert(2, condition(f"c{n}", f"p{n}", "I10", None))
    resources = flat(rewritten(people, form, ["p1", "p4"]))
    server = mock(resources, "plain references only", "identifiers match nothing")
    found, expected = histories.run(tmp_path / "a", server.url), histories.run(tmp_path / "b", resources)
    assert (
        histories.verdicts(found) == histories.verdicts(expected)
        and found["samples"]["encounter_id"].nunique() == 10
    )
