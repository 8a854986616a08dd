"""Synthetic patients for the bundled studies, with times in hours from 1 March 2024, and what a study makes of them."""

import pandas as pd

from pipeline.scoring.predict import formula_outputs
from pipeline.study.load import parse_study
from tests.compute import cohort_of
from tests.early_warning.histories import time
from tests.fhir import concept, condition, ref

DAY = 24
LOINC, SNOMED = "http://loinc.org", "http://snomed.info/sct"
ICD10, ICD9 = "http://hl7.org/fhir/sid/icd-10", "http://hl7.org/fhir/sid/icd-9-cm"
ATC, RXNORM = "http://www.whocc.no/atc", "http://www.nlm.nih.gov/research/umls/rxnorm"


def resource(kind, of, status, **elements):
    return {"resourceType": kind, "subject": ref("Patient", of), "status": status, **elements}


def observed(of, code, hour, value, unit=None):
    """A text is a coded answer."""
    if isinstance(value, str):
        written = {"valueCodeableConcept": concept(value)}
    elif isinstance(value, bool):
        written = {"valueBoolean": value}
    else:
        written = {"valueQuantity": {"value": value} | ({"code": unit} if unit else {})}
    coded = concept(code, LOINC if "-" in code else SNOMED)
    return resource("Observation", of, "final", code=coded, effectiveDateTime=time(hour), **written)


def diagnosed(of, code, stay=None, onset=None):
    coded = concept(code, ICD9 if code[0] in "0123456789V" else ICD10)
    return condition(None, of, stay=stay or of, onset=time(onset), code=coded)


def ranked(encounter, conditions):
    """The stay with these diagnoses, of which the first is its main one."""
    named = [diagnosis | {"id": f"{encounter['id']}-d{n}"} for n, diagnosis in enumerate(conditions)]
    ranks = [
        {"condition": ref("Condition", diagnosis["id"]), "rank": n} for n, diagnosis in enumerate(named, 1)
    ]
    return [encounter | {"diagnosis": ranks}, *named]


def performed(of, code, start, end=None):
    status, period = ("completed", {"end": time(end)}) if end is not None else ("in-progress", {})
    return resource(
        "Procedure", of, status, code=concept(code, SNOMED), performedPeriod={"start": time(start)} | period
    )


def site(name):
    return parse_study({"extends": name, "mapping": {"deaths": "all", "complete_until": "2030-01-01"}})


def hospital(histories):
    """Their resources, each with an id."""
    resources = (each for history in histories for each in history)
    return [each | {"id": each.get("id") or f"r{n}"} for n, each in enumerate(resources)]


class Results:
    """By patient, the first sample with its `score` and `risk`, and the step that excluded the first moment."""

    def __init__(self, study, histories):
        tables = cohort_of(study, hospital(histories))
        scores, risks = formula_outputs(study.model, tables["samples"])
        self.events = tables["events"]
        self.samples = tables["samples"].assign(score=scores, risk=risks)
        self.first, self._decisions = (
            each.sort_values("at").drop_duplicates("patient_id").set_index("patient_id")
            for each in (self.samples, tables["decisions"])
        )

    def score(self, id):
        return None if pd.isna(found := self.first.loc[id, "score"]) else found

    def fate(self, id):
        """The step that excluded the first moment, or else how its follow-up ended."""
        step = self._decisions.loc[id, "excluded_at"]
        return self.first.loc[id, "ended_by"] if pd.isna(step) else step


def numbered(examples, history):
    """A history for each example, whose patient is named after its place in the list."""
    return [history(f"p{n}", **settings) for n, (settings, _) in enumerate(examples)]


def by_patient(examples):
    return [(f"p{n}", settings, expected) for n, (settings, expected) in enumerate(examples)]
