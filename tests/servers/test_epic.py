"""Epic and Oracle Health: no counts, a patient in every search, and warnings on every page."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from pipeline.errors import CohortError
from pipeline.fhir.outcomes import fewest_warnings, read_outcome
from pipeline.fhir.source import Request
from pipeline.study.codes import CodeSet
from pipeline.study.load import load_study, parse_study
from tests.early_warning.histories import stay, time
from tests.fhir import concept, patient, ref, result, tables_from, write
from tests.hapi import faults
from tests.search.hospital import ids, read
from tests.servers.hospital import FAST, cohort_from, everyone, flat, hospital
from tests.servers.mock import UNCOUNTED
from tests.servers.test_start import only

SAVED = Path(__file__).parents[2] / "fixtures/pages/epic"
EPIC = ("needs a patient", "a page's size as total", "one category")
LOINC = "http://loinc.org"
RESULTS = Request("labs", "Observation", CodeSet.of_tokens(["6690-2"]), frozenset(["p"]))


def results(count, hours_apart=1):
    return [
        patient("p"),
        *(result(f"o{n}", "WBC_G_L", of="p", at=time(n * hours_apart)) for n in range(count)),
    ]


def is_later_page(call):
    return call.param("_offset") is not None


@pytest.fixture(params=UNCOUNTED)
def uncounted(request, mock):
    return lambda resources, *faults: mock(
        resources, "needs a patient", request.param, faults=faults, page_size=5
    )


def test_a_cohort_is_read_over_many_pages_with_no_setting(uncounted, tmp_path):
    server, site = uncounted(flat(hospital(6))), only(tmp_path, "\n".join(everyone(6)))
    for _night in range(2):
        assert cohort_from(server.url, site, tmp_path / "out") == everyone(6)


@pytest.mark.parametrize(
    ("hours_apart", "settings", "method"),
    [
        (1, {}, "last page, and no more in smaller searches"),
        (0, {}, "last page, and no more in pages of another size"),
        (1, {"trust_paging": True}, "last page, trusted"),
    ],
)
def test_the_receipt_says_how_the_pages_were_confirmed(uncounted, hours_apart, settings, method, tmp_path):
    answer = read(uncounted(results(23, hours_apart)).url, RESULTS, tmp_path, **settings)
    assert len(ids(answer)) == 23 and answer.receipts[0][:3] == (method, 23, 23)


def ends_at(most):
    def fault(call, forward):
        def cut(bundle):
            room = most - int(call.param("_offset") or 0)
            if len(bundle["entry"]) >= room:
                bundle.update(entry=bundle["entry"][:room], link=[])
                bundle.update({"total": room} if "total" in bundle else {})

        return faults.edit(cut)(call, forward)

    return fault


def skips_a_page(call, forward):
    return forward(call.with_params([(name, 10 if name == "_offset" else v) for name, v in call.params]))


def is_second_page(call):
    return call.param("_offset") == "5"


LOSSES = {
    "the last pages, always": lambda: ends_at(10),
    "the end of the first page, always": lambda: ends_at(4),
    "a middle page, always": lambda: faults.when(is_second_page, skips_a_page),
    "a middle page, once": lambda: faults.when(is_second_page, skips_a_page, times=1),
    "an expired page": lambda: faults.when(is_later_page, faults.status(410), times=1),
}


@pytest.mark.parametrize("count", [15, 23])
@pytest.mark.parametrize("loss", LOSSES)
def test_pages_that_are_lost_in_silence_are_read_another_way(uncounted, loss, count, tmp_path):
    answer = read(uncounted(results(count), LOSSES[loss]()).url, RESULTS, tmp_path)
    assert ids(answer) == {f"o{n}" for n in range(count)}


def test_a_lost_page_of_a_search_that_cannot_be_divided_stops_the_run(uncounted, tmp_path):
    server = uncounted(results(23, 0), LOSSES["a middle page, always"]())
    with pytest.raises(CohortError, match="do not agree with each other"):
        read(server.url, RESULTS, tmp_path)


def test_a_round_end_of_a_search_that_cannot_be_divided_stops_the_run(uncounted, tmp_path):
    with pytest.raises(CohortError, match=r"may be a cap.*trust_paging"):
        read(uncounted(results(60, 0), ends_at(50)).url, RESULTS, tmp_path)


# Saved pages


def save(folder, searches):
    """Each search is the `next` parameters of its pages, with None for a last page."""
    shutil.copytree(SAVED / "export", folder)
    for number, pages in enumerate(searches):
        url = f"https://ehr.example.org/R4/Observation?patient=a&code={number}"
        for n, parameters in enumerate(pages):
            links = [{"relation": "self", "url": url}]
            if parameters:
                links.append({"relation": "next", "url": f"{url}&{parameters}"})
            entry = [{"resource": result(f"o{number}-{n}", "WBC_G_L", of="a")}]
            bundle = {
                "resourceType": "Bundle",
                "type": "searchset",
                "total": 1,
                "link": links,
                "entry": entry,
            }
            (folder / f"search{number}-{n}.json").write_text(json.dumps(bundle))
    return folder


def saved_samples(export, out):
    return tables_from(export, out, load_study(str(SAVED / "site.toml")))["samples"]


def test_saved_pages_are_read(tmp_path):
    whole = [
        ["page=2", "page=3", None],
        ["offset=100", "offset=200", "offset=300", None],
        ["cursor=c17", "cursor=c40", "cursor=c41x", None],
        ["after=1007", "after=1019", "after=1050", None],
    ]
    assert list(saved_samples(save(tmp_path / "export", whole), tmp_path / "out")["patient_id"]) == ["a"]


@pytest.mark.parametrize(
    "pages",
    [
        ["sessionID=A"],
        ["sessionID=A", "sessionID=B"],
        ["sessionID=S0", "sessionID=S2", None],
        ["page=2", "page=4", None],
        ["page=3", None],
        ["offset=100", "offset=300", None],
    ],
    ids=str,
)
def test_a_saved_page_that_is_missing_is_noticed(pages, tmp_path):
    with pytest.raises(CohortError, match="one page of a search"):
        saved_samples(save(tmp_path / "export", [pages]), tmp_path / "out")


# Sub-resources that are withheld


def warning(*names):
    """In the words of Epic's sandbox."""
    text = "The authenticated client's search request applies to a sub-resource that the client is not authorized for."
    issues = [
        {
            "severity": "warning",
            "code": "suppressed",
            "details": {"coding": [{"code": "59204", "display": text}], "text": text},
            "diagnostics": f"Client not authorized for {name}. Search results of this type have not been included.",
        }
        for name in names
    ]
    notice = {
        "severity": "warning",
        "code": "processing",
        "details": {"text": "It may not contain the entire record."},
    }
    return {"resourceType": "OperationOutcome", "issue": [*issues, notice]}


@pytest.fixture(params=["files", "server"])
def warned(request, mock, tmp_path):
    """The cohort of a source that gives these outcomes."""

    def cohort(*outcomes, site=""):
        if request.param == "files":
            return cohort_from(write(tmp_path / "export", [*flat(hospital(2)), *outcomes]), site)
        warn = faults.edit(lambda bundle: bundle["entry"].extend({"resource": each} for each in outcomes))
        server = mock(flat(hospital(2)), *EPIC, faults=[warn], page_size=5)
        return cohort_from(server.url, f"{site}\n" + only(tmp_path, "p0\np1"))

    return cohort


UNREAD = warning(
    "Observation - Outside Record Results", "Condition - Genomics", "Observation - SmartData Elements"
)


def test_sub_resources_that_no_study_reads_stop_nothing(warned):
    assert warned(UNREAD) == everyone(2)


@pytest.mark.parametrize(
    "other",
    [
        warning("Observation - Labs"),
        warning("Condition - Outside Record Problems", "Condition - Encounter Diagnosis"),
        faults.outcome("warning", "suppressed", "Break-the-glass applies"),
    ],
)
def test_any_other_withholding_still_stops_the_run(warned, other):
    with pytest.raises(CohortError, match="withholds"):
        warned(UNREAD, other)


def test_a_site_accepts_sub_resources_one_by_one(warned):
    site = 'accept_withheld = ["Condition - Medical History", "health concerns"]'
    accepted = warning("Condition - Medical History", "Condition - Health Concerns")
    assert warned(accepted, site=site) == everyone(2)
    for other in (warning("Observation - Labs"), faults.outcome("warning", "suppressed", "Medical History")):
        with pytest.raises(CohortError, match="withholds"):
            warned(accepted, other, site=site)


def test_what_is_passed_over_is_noted(mock, tmp_path):
    warn = faults.edit(lambda bundle: bundle["entry"].append({"resource": UNREAD}))
    answer = read(mock(results(3), *EPIC, faults=[warn]).url, RESULTS, tmp_path)
    assert not answer.withheld and any("Outside Record" in note for note in answer.notes)


def test_no_number_of_sub_resources_hides_another_warning():
    names = [f"Condition - {letter}" for letter in "ABCDEFGHIJKLM"]
    withheld = read_outcome(json.dumps(warning(*names)).encode()).withheld
    assert fewest_warnings([*withheld, "{other}", *withheld]) == (*names, "{other}")


# Results inside panels, and categories

PRESSURE = f"""
name = "pressure"
title = "Readmission by blood pressure"
kind = "prediction"
definition.events.systolic = {{ resource = "Observation", codes = ["8480-6"], unit = "mm[Hg]" }}
definition.events.white = {{ resource = "Observation", codes = ["6690-2"], unit = "10*9/L" }}
definition.events.unmeasured = {{ resource = "Observation", codes = ["2160-0"], unit = "mg/dL" }}
definition.index = {{ event = "discharge", take = "first" }}
definition.inputs.pressure = {{ event = "systolic", take = "last" }}
definition.inputs.cells = {{ event = "white", take = "count" }}
definition.inputs.others = {{ event = "unmeasured", take = "count" }}
definition.outcome = {{ name = "readmission", events = ["admission"], within = "30d", follow_up = "data_end" }}
model = {{ name = "Pressure", format = "formula", score = "pressure" }}
mapping.complete_until = 2030-01-01
{FAST}"""


def with_pressure(id, panel, value):
    systolic = {"code": concept("8480-6", LOINC), "valueQuantity": {"value": value, "code": "mm[Hg]"}}
    pressure = {
        "resourceType": "Observation",
        "id": f"{id}-pressure",
        "status": "final",
        "category": [concept("vital-signs")],
        "subject": ref("Patient", id),
        "effectiveDateTime": time(2),
        "code": concept(panel, LOINC),
        "component": [systolic],
    }
    cells = result(f"{id}-cells", "WBC_G_L", of=id, at=time(3), category=[concept("laboratory")])
    return [patient(id), stay(f"{id}-1", 0, 100, id), pressure, cells]


@pytest.mark.parametrize("panel", ["85354-9", "a code of the hospital's own"])
@pytest.mark.parametrize(
    ("quirks", "search"),
    [
        (EPIC, ""),
        (("panels by their own code",), ""),
        (EPIC, 'observation_category = ["laboratory", "vital-signs"]'),
        ((), 'observation_category = ["laboratory", "vital-signs"]'),
    ],
    ids=["Epic", "combo-code", "Epic with categories", "categories"],
)
def test_a_blood_pressure_is_found_inside_its_panel(mock, panel, quirks, search, tmp_path):
    server = mock([*with_pressure("p0", panel, 120), *with_pressure("p1", panel, 135)], *quirks)
    text = f"{PRESSURE}[connection.search]\n{search}\n"
    study = tomllib.loads(text)
    study["mapping"] |= tomllib.loads(only(tmp_path, "p0\np1"))["mapping"]
    samples = tables_from(server.url, tmp_path / "out", parse_study(study))["samples"]
    assert list(samples["pressure"]) == [120, 135] and list(samples["cells"]) == [1, 1]
