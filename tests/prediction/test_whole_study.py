"""A prediction study from FHIR to its report, from each kind of source."""

import tomllib

import pytest

from assets import factory
from assets.cli.closing import show_closing
from pipeline.errors import CohortError
from pipeline.run import review
from pipeline.store.output import Output
from pipeline.store.parquet import read_table
from pipeline.study.load import parse_study
from pipeline.tables.schema import records
from pipeline.tasks.doctor.examine import examine
from pipeline.tasks.explain import explain_patient
from pipeline.tasks.settings import Settings
from tests.bulk.conftest import eager
from tests.compute import cohort_of, computed
from tests.fhir import concept, write
from tests.hapi.proxy import Proxy
from tests.prediction.hospital import INPUTS, STUDY, hospital
from tests.search.hospital import assert_same_tables


def tables(folder, resources, *edits, scored=False):
    """`resources` may be a source's address, and each edit is (old, new) in the study file."""
    text = STUDY
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    study, source = parse_study(tomllib.loads(text), folder / "study.toml"), resources
    if not (scored or isinstance(source, str)):
        return cohort_of(study, resources)
    source = source if isinstance(source, str) else str(write(folder / "in", resources))
    return computed(study, Settings(folder / "out", source), ["predictions"] * scored)


def without(resources, *kinds):
    return [each for each in resources if each["resourceType"] not in kinds]


def test_every_type_of_resource_gives_its_input(tmp_path):
    samples = records(tables(tmp_path, hospital())["samples"])
    assert [{name: row[name] for name in INPUTS} for row in samples] == [INPUTS] * 6
    assert [(row["vendor_risk"], row["ended_by"], row["days"] * 24) for row in samples[1:3]] == [
        (1 / 6, "horizon", 720),
        (2 / 6, "event", 316),
    ]


def test_a_server_and_its_export_give_the_tables_that_files_do(server, tmp_path, request):
    expected, url = tables(tmp_path / "files", hospital()), server.hold(hospital())
    for _night in range(2):
        assert_same_tables(tables(tmp_path / "search", url), expected)
    if request.node.callspec.params["server"] != "medplum":  # it has no $export
        with Proxy(url, eager) as front:
            assert_same_tables(tables(tmp_path / "export", f"{front.url}/$export"), expected)


def test_any_type_is_audited_and_asked_for_only_of_the_patients_who_remain(mock, tmp_path):
    resources = hospital()
    for each in resources:
        if each["id"].startswith("p1-") and each["resourceType"] in ("Procedure", "RiskAssessment"):
            each["subject"] = {"reference": "Patient/p1/_history/1"}
        if each["id"] in ("p4", "p5"):
            each |= {"birthDate": "2015-01-01"} if each["id"] == "p4" else {"deceasedDateTime": "2001-01-01"}
    server = mock(resources, "plain references only")
    assert_same_tables(tables(tmp_path / "server", server.url), tables(tmp_path / "files", resources))
    asked = [
        (each.call.path, each.call.param("patient")) for each in server.log if each.call.param("patient")
    ]
    assert not any("p5" in patients for path, patients in asked if "Encounter" not in path)
    assert [patients for path, patients in asked if "Condition" in path][-1].count("p4") == 0


@pytest.mark.parametrize(
    "index",
    [
        'event = "heparin"',
        'event = "diabetes"\nat = "known"',
        'event = ["icu", "surgery"]',
        'event = "systolic"\nwhere = "value < 100"',
    ],
)
def test_any_event_can_be_the_index(mock, tmp_path, index):
    edit, hours = ('event = "admission"', index), {"hep": 1, "dia": 100, "icu": 5, "sys": 4}
    found = tables(tmp_path / "files", hospital(3), edit)
    assert_same_tables(tables(tmp_path / "server", mock(hospital(3)).url, edit), found)
    waited = (found["decisions"]["index_at"] - found["decisions"]["admitted_at"]).dt.total_seconds() / 3600
    assert list(waited) == [hours[index.split('"')[1][:3]]] * 3


def test_a_stay_in_another_code_system_censors_and_makes_no_control(tmp_path):
    resources = hospital()
    next(each for each in resources if each["id"] == "p0-c2")["code"] = concept(
        "434.91", "http://hl7.org/fhir/sid/icd-9-cm"
    )
    resources = [each for each in resources if each["id"] not in ("p1-c2", "p3-c1")]
    found = tables(tmp_path, resources)
    assert list(found["samples"]["ended_by"]) == ["censored", "censored", "event", "horizon", "event"]
    assert found["decisions"].dropna(subset="excluded_at")[["patient_id", "excluded_at"]].values.tolist() == [
        ["p3", "outcome_known"]
    ]


@pytest.mark.parametrize(
    ("resources", "edits", "message"),
    [
        (without(hospital(), "Procedure"), [], "has no Procedures, so surgery would be absent"),
        (
            hospital(),
            [("http://snomed.info/sct|80146002", "urn:ops|5-470")],
            "no Procedure in any of the event's systems",
        ),
        (
            hospital(),
            [('events = ["stroke"]', 'events = ["stroke", "death"]')],
            'deaths = "all", or deaths = "in_hospital"',
        ),
        (hospital(), [('{ "true" = 1, "false" = 0 }', "{}")], "gives codes, not numbers, for .*oxygen"),
        (
            hospital(7),
            [("possible = [40, 300]", "possible = [100, 300]")],
            "results for systolic cannot be used: impossible value",
        ),
        (without(hospital(10), "Medication"), [], "Medication that it refers to is not in the source"),
        (
            hospital(20),
            [('codes = ["8480-6"]', 'codes = ["8462-4"]')],
            "of the 20 latest admissions has a usable result for systolic",
        ),
        (hospital(), [('event = "admission"', 'event = "systolic"\nwhere = "value > 200"')], "no candidate"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_would_be_a_silent_zero_stops_the_run(tmp_path, resources, edits, message):
    with pytest.raises(CohortError, match=message):
        tables(tmp_path, resources, *edits)


def test_a_site_can_say_that_it_has_no_such_data(tmp_path):
    found = tables(
        tmp_path,
        without(hospital(), "Procedure"),
        ("[connection]", "events.surgery.absent = true\n[connection]"),
    )
    assert found["samples"]["surgery_hours"].isna().all() and len(found["samples"]) == 6


def test_bare_dates(tmp_path):
    resources = hospital(2)
    resources[2]["deceasedDateTime"] = resources[5]["period"]["end"][:10]
    next(each for each in resources if each["id"] == "p1")["deceasedDateTime"] = resources[5]["period"][
        "start"
    ][:10]
    dose = next(each for each in resources if each["id"] == "p1-d1")
    dose["effectiveDateTime"] = next(each for each in resources if each["id"] == "p1-icu")["period"]["end"][
        :10
    ]
    samples = tables(tmp_path, resources, ('"I63"', '"I64"'))["samples"]
    assert samples[["ended_by", "doses"]].values.tolist() == [["competing", 3], ["competing", 2]]
    assert list(samples["days"] * 24) == pytest.approx([400 - 24, 360 - 24])


@pytest.mark.parametrize(
    ("model", "scores", "refusal"),
    [
        ('format = "formula"\nscore = "greatest(vendor_risk, 0)"', [0, None], "missing: vendor_risk"),
        ('format = "formula"\nscore = "greatest(vendor_risk, 0)"\nmax_missing = 1', [0, 0], None),
        ('format = "formula"\nscore = "1 + vendor_risk"\nfill = { vendor_risk = 0.5 }', [1, 1.5], None),
        (
            'format = "formula"\nscore = "ln(vendor_risk)"\nfill = { vendor_risk = 1 }',
            [None, 0],
            "the formula gives no finite number",
        ),
        (
            'format = "logistic"\ninputs = ["doses"]\ncoefficients.stroke = { intercept = -3, doses = 1 }',
            [0.5, 0.5],
            None,
        ),
    ],
)
def test_a_model(tmp_path, model, scores, refusal):
    edit = (STUDY[STUDY.index('format = "formula"') : STUDY.index("thresholds")], f"{model}\n")
    found = tables(tmp_path, [each for each in hospital(2) if each["id"] != "p1-v"], edit, scored=True)
    assert [row["score"] for row in records(found["predictions"])] == scores
    assert next(iter(found["predictions"]["refusal"].dropna()), None) == refusal
    assert found["samples"]["vendor_risk"].isna().tolist() == [False, True]


@pytest.mark.dagster
def test_two_nights_with_every_command(tmp_path, capsys):
    (tmp_path / "study.toml").write_text(STUDY + "[review]\nshare = 1")
    resources = hospital(30)
    settings = Settings(
        tmp_path / "out", str(write(tmp_path / "in", resources)), str(tmp_path / "study.toml")
    )
    assert examine(settings.source, parse_study(tomllib.loads(STUDY))).problems == []
    run, output = factory.run(settings).resolve(), Output.existing(settings.out)
    metrics = read_table(run, "metrics").set_index("metric")["estimate"]
    assert (metrics["observed"], metrics["auroc"]) == pytest.approx((1 / 3, 0.55))
    shared = (run / "report.html").read_text()
    assert "may do worse, since some records behind “Diabetic" in shared and "p17" not in shared
    show_closing(run, settings)
    assert "Too few patients to judge the model" in capsys.readouterr().out
    assert "event, after 13.17 days" in str(explain_patient("p2", output))
    (tmp_path / "filled.csv").write_text("patient_id,diagnosis,confirmed\np2,outcome,yes\np3,no outcome,no")
    assert records(review.read_back(tmp_path / "filled.csv", output)[0])[0]["confirmed"] == 1

    again = factory.run(settings).resolve()
    same = [
        path.name for path in run.glob("*.parquet") if path.read_bytes() == (again / path.name).read_bytes()
    ]
    assert {"samples.parquet", "metrics.parquet", "events.parquet"} <= set(same)
    for each in resources:
        each.update({"code": concept("J18.9")} if each["id"].endswith("-c2") else {})
    write(tmp_path / "in", resources)
    with pytest.raises(CohortError, match=r"held back.*10 of 10 patients that had the outcome"):
        factory.run(settings)
