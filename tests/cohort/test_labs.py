import pytest

from pipeline.errors import CohortError
from pipeline.tables.schema import records
from tests.fhir import concept, condition, encounter, history, panel, patient, result, tables_of

LATER = "2019-06-11T10:00:00+02:00"


def with_ldh(*results, site=""):
    return tables_of([patient(), encounter(), condition(), *panel(without=["LDH_UI_L"]), *results], site)


def ldh(id, value, unit=None, **more):
    return result(id, "LDH_UI_L", value, unit, **more)


TAKEN = {
    "amended before final": ([ldh("a", 100), ldh("b", 200, status="amended")], 200),
    "final before preliminary": ([ldh("a", 100, status="preliminary"), ldh("b", 200)], 200),
    "then the one issued last": ([ldh("a", 300), ldh("b", 200, issued=LATER)], 200),
    "then the highest": ([ldh("a", 100), ldh("b", 200)], 200),
    "earlier before corrected": ([ldh("a", 100, status="corrected", at=LATER), ldh("b", 200)], 200),
    "bare date of admission": ([ldh("a", 100), ldh("b", 200, at="2019-06-10")], 200),
    "bare date before": ([ldh("a", 100), ldh("b", 200, at="2019-06-09")], 100),
    "month alone": ([ldh("a", 100), ldh("b", 200, at="2019-06")], 100),
    "issued": ([ldh("a", 200, at=None, issued=LATER)], 200),
    "period": ([ldh("a", 200, at=None, effectivePeriod={"start": LATER, "end": "2020-01-01"})], 200),
    "impossible": ([ldh("a", 1e308, "ukat/L"), ldh("b", 200, at=LATER)], 200),
    "micro sign": ([ldh("a", 5, "µkat/l")], 300),
    "greek mu": ([ldh("a", 5, "μKAT/L")], 300),
    "unit after an unknown code": (
        [ldh("a", 0, valueQuantity={"value": 5, "code": "x", "unit": "ukat/L"})],
        300,
    ),
    "code before unit": ([ldh("a", 0, valueQuantity={"value": 50, "code": "U/L", "unit": "ukat/L"})], 50),
    "same code, other system": ([ldh("a", 100, code=concept("2532-0", "urn:local")), ldh("b", 200)], 200),
}


@pytest.mark.parametrize("name", TAKEN)
def test_the_result_taken(name):
    results, value = TAKEN[name]
    assert with_ldh(*results)["cohort"]["LDH_UI_L"].tolist() == [value]


def test_every_result_keeps_its_lineage_and_unusable_ones_are_counted():
    tables = with_ldh(
        ldh("a", 7, "cups"), ldh("b", 5, "ukat/L"), ldh("c", 400, at=LATER), ldh("d", 1, at="2021-01-01")
    )
    rows = [row for row in records(tables["events"]) if row["name"] == "LDH_UI_L"]
    names = ("resource_id", "original_value", "unit", "value", "fault", "is_taken")
    assert [tuple(row[name] for name in names) for row in rows] == [
        ("a", 7, "cups", None, "unknown unit", False),
        ("b", 5, "ukat/L", 300, None, True),
        ("c", 400, "U/L", 400, None, False),
    ]
    unusable = tables["data_quality"].dropna(subset="analyte")
    assert unusable.values.tolist() == [["Observation", "unknown unit", "LDH_UI_L", "cups", 1, 1]]


def test_a_patient_with_a_missing_analyte_keeps_the_others():
    tables = with_ldh()
    row = records(tables["inputs"])[0]
    assert (row["LDH_UI_L"], row["MCV_fL"]) == (None, 94)
    assert tables["decisions"]["reason"].tolist() == ["no usable result for LDH_UI_L"]


def test_local_codes_and_units_add_to_the_bundled_ones():
    site = '[mapping.analytes.LDH_UI_L]\ncodes = ["urn:lab|zLDH#"]\nunits = { "kU/L" = 1000 }'
    local = ldh("a", 0.3, "kU/L", code=concept("zLDH#", "urn:lab"))
    assert with_ldh(local, *history("q"), site=site)["cohort"]["LDH_UI_L"].tolist() == [300, 420]


@pytest.mark.parametrize(
    ("quantities", "detected"),
    [
        ([], None),
        ([{"value": 0}], False),
        ([{"value": 1, "comparator": "<"}], False),
        ([{"value": 0}, {"value": 2}], True),
    ],
)
def test_blasts(quantities, detected):
    blasts = [ldh(f"x{n}", 0, code=concept("709-6"), valueQuantity=each) for n, each in enumerate(quantities)]
    assert records(with_ldh(ldh("a", 100), *blasts)["cohort"])[0]["blasts_detected"] is detected


@pytest.mark.parametrize(("wbc", "percent"), [(0, None), (0.25, 200)])
def test_the_monocyte_share_never_excludes(wbc, percent):
    assert records(tables_of(history("p", WBC_G_L=wbc))["cohort"])[0]["Monocytes_percent"] == percent


def hospital(size, changed, change):
    """The LDH results of the `changed` latest admissions are changed."""
    people = [history(f"p{n}", admitted=f"2019-06-{n + 1:02}T09:00:00Z") for n in range(size)]
    for resources in people[size - changed :]:
        resources[-1].update(change)
    return [each for resources in people for each in resources]


NEW_UNIT = {"valueQuantity": {"value": 1, "code": "cups"}}


@pytest.mark.parametrize(("size", "changed"), [(20, 4), (19, 19)])
def test_few_unknown_units_do_not_stop_the_run(size, changed):
    assert len(tables_of(hospital(size, changed, NEW_UNIT))["cohort"]) == size - changed


def test_over_a_fifth_of_unknown_units_stop_the_run():
    with pytest.raises(CohortError, match=r"LDH_UI_L.*cups.*mapping.analytes.LDH_UI_L.units"):
        tables_of(hospital(20, 5, NEW_UNIT))


def test_an_analyte_that_stopped_arriving_stops_the_run():
    new_code = {"code": concept("new")}
    assert len(tables_of(hospital(25, 19, new_code))["cohort"]) == 6
    with pytest.raises(
        CohortError, match="None of the 20 latest admissions has a usable result for LDH_UI_L"
    ):
        tables_of(hospital(25, 20, new_code))


def test_with_the_step_off_only_an_analyte_that_once_arrived_stops_the_run():
    new_code, site = {"code": concept("new")}, "[definition.steps]\nlabs = false"
    assert len(tables_of(hospital(25, 25, new_code), site)["cohort"]) == 25
    with pytest.raises(CohortError, match="LDH_UI_L"):
        tables_of(hospital(25, 20, new_code), site)


def test_extra_columns_come_from_the_index_stay_and_the_chosen_result():
    site = """
    [columns]
    ward = { resource = "Encounter", path = "Encounter.location.first().location.display" }
    analyser = { resource = "Observation", analyte = "LDH_UI_L", path = "device.display" }
    upper = { resource = "Observation", analyte = "LDH_UI_L", path = "referenceRange.high.value", type = "number" }
    both = { resource = "Patient", path = "gender | birthDate" }
    """
    stays = [
        encounter(id, start=start, location=[{"location": {"display": id}}])
        for id, start in [("e", "2019-06-10"), ("a", "2020-01-01")]
    ]
    results = [
        ldh("a", 1, device={"display": "old"}),
        ldh("b", 99, device={"display": "new"}, referenceRange=[{"high": {"value": 250}}]),
    ]
    row = records(
        tables_of([patient(), *stays, condition(), *panel(without=["LDH_UI_L"]), *results], site)["cohort"]
    )[0]
    assert [row[name] for name in ("sex", "ward", "analyser", "upper", "both")] == [
        "female",
        "e",
        "new",
        250,
        "female; 1960-05-17",
    ]


def test_a_path_that_is_not_fhirpath_names_its_key():
    with pytest.raises(CohortError, match=r"columns\.x\.path"):
        tables_of(history("p"), '[columns.x]\nresource = "Patient"\npath = "gender.nonsense()"')


@pytest.mark.parametrize(
    ("measured", "cause"),
    [
        (40, "its code or unit may have changed"),
        (3, "it is seldom measured here"),
        (0, "the source lacks it"),
    ],
)
def test_the_stop_tells_a_change_from_a_test_that_was_never_common(measured, cause):
    people = [history(f"p{n}", admitted=f"{2020 + n // 12}-{n % 12 + 1:02}-01T09:00:00Z") for n in range(60)]
    with pytest.raises(CohortError, match=cause) as stop:
        tables_of([each for n, own in enumerate(people) for each in (own if n < measured else own[:-1])])
    assert ("changed" in str(stop.value)) == (measured == 40)
    assert "[mapping.analytes.LDH_UI_L]" in str(stop.value) and "latest_admissions = 0" in str(stop.value)
