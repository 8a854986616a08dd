"""The cohort through FHIR-PYrate and pandas. It knows only the forms in the generated data."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from benchmarks.harness import Work
from pipeline.fhir.extras import import_pyrate
from pipeline.fhir.search.spellings import spellings
from pipeline.study.connection import Connection
from pipeline.synthetic.demo import demo_study

Style = Literal["plain", "batched", "dated"]
PATIENTS_A_SEARCH = 20
WINDOW = pd.Timedelta(hours=72)
PATHS = {
    "Condition": {
        "subject": "subject.reference",
        "encounter": "encounter.reference",
        "code": "code.coding[0].code",
        "status": "verificationStatus.coding[0].code",
        "onset": "onsetDateTime",
    },
    "Patient": {"id": "id", "born": "birthDate", "link": "link[0].type", "other": "link[0].other.reference"},
    "Encounter": {"id": "id", "kind": "`class`.code", "start": "period.start", "parent": "partOf.reference"},
    "Observation": {
        "subject": "subject.reference",
        "status": "status",
        "code": "code.coding[0].code",
        "taken": "effectiveDateTime",
        "value": "valueQuantity.value",
        "unit": "valueQuantity.code",
    },
}


def to_cohort(url: str, out: Path, style: Style) -> Work:
    return partial(_cohort, pirate_of(url, is_tuned=style != "plain"), style, demo_study())


def told_the_cohort(url: str, out: Path, stays: pd.DataFrame, only_results: bool) -> Work:
    """`stays` has the `patient_id`, `encounter_id`, `diagnosis` and `admitted_at` of each patient to fetch."""
    stays = pd.DataFrame(
        {
            "person": "Patient/" + stays["patient_id"],
            "stay": "Encounter/" + stays["encounter_id"],
            "diagnosis": stays["diagnosis"],
            "admitted": stays["admitted_at"],
        }
    )
    pirate, study = pirate_of(url), demo_study()

    def work() -> pd.DataFrame:
        of = partial(_of, pirate, PATIENTS_A_SEARCH)
        for type in () if only_results else ("Patient", "Condition", "Encounter"):
            of(type, "_id" if type == "Patient" else "patient", stays["person"].str.removeprefix("Patient/"))
        return _earliest(of("Observation", "subject", stays["person"], code=_loinc(study)), stays, study)

    return work


def pirate_of(url: str, is_tuned: bool = True) -> Any:
    os.environ["TQDM_DISABLE"] = "1"
    pirate = import_pyrate().Pirate(
        url,
        None,
        Connection().concurrency if is_tuned else 1,
        silence_fhirpath_warning=True,
        disable_multiprocessing_build=True,
    )
    pirate.session.headers["Cache-Control"] = "no-cache"  # else a second run would be served from the first
    return pirate


def fetched(
    pirate: Any,
    paths: dict[str, dict[str, str]],
    type: str,
    rows: pd.DataFrame,
    constraints: dict[str, Any],
    **params: str,
) -> pd.DataFrame:
    """A search for each row. With `with_ref`, FHIR-PYrate would send them one after another.

    A tuned one asks for large pages, and only for the elements that are read. (`default_count` is never sent.)
    """
    reader: dict[str, Any] = {"fhir_paths": list(paths[type].items())}
    if pirate.num_processes > 1:
        names = {re.split(r"[.[]|DateTime|Quantity", path)[0].strip("`") for path in paths[type].values()}
        params |= {"_count": "1000", "_elements": ",".join(sorted(names))}
        reader = {"process_function": partial(_rows, paths[type])}
    found = pirate.trade_rows_for_dataframe(
        rows, type, constraints, request_params=params, with_ref=False, **reader
    )
    return found.reindex(columns=list(paths[type])).astype(object)


def _of(pirate: Any, size: int, type: str, parameter: str, people: pd.Series, **params: str) -> pd.DataFrame:
    ids = people.drop_duplicates().tolist()
    lists = [",".join(ids[at : at + size]) for at in range(0, len(ids), size)]
    # FHIR-PYrate reads a list of `_id`s as one id, unless the name is disguised.
    name = "%5Fid" if parameter == "_id" else parameter
    return fetched(pirate, PATHS, type, pd.DataFrame({"list": lists}), {name: "list"}, **params)


def _loinc(study: Any) -> str:
    return ",".join(sorted({code for each in study.analytes.values() for code in spellings(each.codes)}))


def _cohort(pirate: Any, style: Style, study: Any) -> pd.DataFrame:
    fetch, of = (
        partial(fetched, pirate, PATHS),
        partial(_of, pirate, 1 if style == "plain" else PATIENTS_A_SEARCH),
    )
    labels = {each.codes[0]: name for name, each in study.definition.labels.items()}
    codes = [",".join(prefix + digit for digit in ("", *"0123456789")) for prefix in labels]
    records = fetch("Condition", pd.DataFrame({"codes": codes}), {"code": "codes"}).query(
        "status == 'confirmed'"
    )
    records["diagnosis"] = records["code"].str[:5].map(labels)
    patients = of("Patient", "_id", records["subject"].str.removeprefix("Patient/"))
    survivors = patients.loc[patients["link"] == "replaced-by", "other"].str.removeprefix("Patient/")
    patients = pd.concat([patients, of("Patient", "_id", survivors)]).drop_duplicates("id")
    stays = _admissions(records, patients, of("Encounter", "subject", records["subject"]))

    loinc = _loinc(study)
    if style == "dated":
        first, last = ((stays["admitted"] + span).dt.strftime("%FT%TZ") for span in (0 * WINDOW, WINDOW))
        constraints = {"subject": "person", "date": [("ge", "first"), ("le", "last")]}
        labs = fetch("Observation", stays.assign(first=first, last=last), constraints, code=loinc)
    else:
        people = "Patient/" + patients["id"] if style == "plain" else stays["person"]
        labs = of("Observation", "subject", people, code=loinc)
    return _earliest(labs, stays, study)


def _rows(paths: dict[str, str], bundle: Any) -> list[dict[str, Any]]:
    """Follows the paths by attribute, which is far quicker than FHIRPath."""

    def follow(value: Any, steps: list[str]) -> Any:
        for step in steps:
            value = value and (value[0] if step == "0" else getattr(value, step))
        return value

    steps = {name: path.replace("`", "").replace("[0]", ".0").split(".") for name, path in paths.items()}
    return [{name: follow(each.resource, steps[name]) for name in paths} for each in bundle.entry or ()]


def _admissions(records: pd.DataFrame, patients: pd.DataFrame, encounters: pd.DataFrame) -> pd.DataFrame:
    patients, encounters = (
        patients.set_index("Patient/" + patients["id"]),
        encounters.set_index("Encounter/" + encounters["id"]),
    )
    survivors = patients.loc[patients["link"] == "replaced-by", "other"]
    records = records.assign(
        person=records["subject"].map(survivors).fillna(records["subject"]),
        stay=records["encounter"].map(encounters["parent"]).fillna(records["encounter"]),
        onset=pd.to_datetime(records["onset"]),
    ).join(encounters[["kind", "start"]], on="stay")
    records["admitted"] = pd.to_datetime(records["start"], utc=True)
    records["day"] = pd.to_datetime(records["start"].str[:10])
    stays = records[records["kind"] == "IMP"].sort_values("admitted").drop_duplicates("person")
    first = records.groupby("person")[["day", "onset"]].min().loc[stays["person"]].set_axis(stays.index)
    born = pd.to_datetime(stays["person"].map(patients["born"]))
    return stays[
        (stays["day"] >= "2015-01-01")
        & (born + pd.DateOffset(years=18) <= stays["day"])
        & ((stays["day"] - first["day"]).dt.days <= 15)
        & ((stays["day"] - first["onset"]).dt.days.abs() <= 15)
        & (stays["stay"].map(records.groupby("stay")["diagnosis"].nunique()) == 1)
    ][["person", "stay", "diagnosis", "admitted"]]


def _earliest(labs: pd.DataFrame, stays: pd.DataFrame, study: Any) -> pd.DataFrame:
    analytes = [each for each in study.analytes.values() if each.required]
    assays = pd.DataFrame(
        [
            (code, unit, analyte.name, analyte.factor(unit), *analyte.possible)
            for code, unit in labs[["code", "unit"]].dropna().drop_duplicates().to_numpy()
            for analyte in analytes
            if code in spellings(analyte.codes)
        ],
        columns=["code", "unit", "analyte", "factor", "low", "high"],
    )
    labs = labs.merge(assays).merge(stays, left_on="subject", right_on="person")
    labs["value"] = labs["value"].astype(float) * labs["factor"]
    labs["after"] = pd.to_datetime(labs["taken"], utc=True) - labs["admitted"]
    labs = labs[
        ~labs["status"].isin(study.mapping.labs.unusable_statuses)
        & labs["value"].between(labs["low"], labs["high"])
        & labs["after"].between(0 * WINDOW, WINDOW)
    ]
    labs = labs.sort_values("after").drop_duplicates(["person", "analyte"])
    labs = labs[labs.groupby("person")["analyte"].transform("size") == len(analytes)]
    labs = labs.assign(patient_id=labs["person"].str[8:], encounter_id=labs["stay"].str[10:])
    columns = ["patient_id", "encounter_id", "diagnosis", "analyte", "value"]
    return labs[columns].sort_values(["patient_id", "analyte"], ignore_index=True)
