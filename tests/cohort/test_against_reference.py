from collections import Counter
from datetime import UTC, datetime, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.tables.schema import records
from tests import fhir
from tests.cohort.reference import Diagnosis, Result, Visit, verdict

ORIGIN = datetime(2015, 1, 17, tzinfo=UTC)
SITE = """
[mapping.labs]
max_unconvertible_share = 1
latest_admissions = 0
"""
pick = st.sampled_from
DAYS = pick([0, 0, 0, 0, 1, -15, -16, -17, 15, 16])
CODES = [
    "C92.00",
    "C92.00",
    "C92.0",
    "C92.01",
    "C92.02",
    "C92.40",
    "C91.00",
    "C92.10",
    "D46.9",
    "D61.9",
    "Z85.6",
]
VISITS = st.builds(
    Visit,
    DAYS,
    pick([0, 1, 20]),
    pick(["IMP", "IMP", "AMB"]),
    pick(["finished"] * 7 + ["cancelled"]),
    pick([None, None, 0, 1]),
)
DIAGNOSES = st.builds(
    Diagnosis,
    pick(CODES),
    pick([0, 0, 0, 1, 2, None]),
    st.none() | DAYS,
    DAYS | DAYS | st.none(),
    pick([False] * 7 + [True]),
)
RESULTS = st.builds(
    Result,
    pick([-1, 0, 0, 1, 24, 72, 73]),
    pick([9, 10, 200, 300]),
    pick(["final", "final", "corrected", "preliminary", "cancelled"]),
)
PATIENTS = st.tuples(
    pick(["adult", "adult", "teenager"]),
    st.lists(VISITS, min_size=1, max_size=3),
    st.lists(DIAGNOSES, min_size=1, max_size=3),
    st.lists(RESULTS, min_size=1, max_size=4),
)


def at(days, hours=0):
    return None if days is None else (ORIGIN + timedelta(days, hours=hours)).isoformat()


def as_fhir(id, age, visits, diagnoses, results):
    yield fhir.patient(id, "1997-01-18" if age == "teenager" else "1960-01-01")
    for n, each in enumerate(visits):
        parent = None if each.parent is None else f"{id}-e{each.parent}" if each.parent < n else "gone"
        yield fhir.encounter(
            f"{id}-e{n}",
            id,
            at(each.start),
            at(each.start + each.days),
            each.kind,
            parent,
            status=each.status,
        )
        yield from (
            r | {"id": f"{r['id']}-{n}"} for r in fhir.panel(id, at(each.start), without=["LDH_UI_L"])
        )
    for n, each in enumerate(diagnoses):
        stay, status = (
            None if each.visit is None else f"{id}-e{each.visit}",
            fhir.concept("refuted") if each.refuted else None,
        )
        yield fhir.condition(
            f"{id}-c{n}", id, each.code, stay, at(each.onset), at(each.recorded), verificationStatus=status
        )
    for n, each in enumerate(results):
        yield fhir.result(
            f"{id}-o{n}", "LDH_UI_L", each.value, of=id, at=at(0, each.hour), status=each.status
        )


def test_the_rules_agree_with_the_naive_reference():
    seen = Counter()

    @settings(max_examples=20)
    @given(st.lists(PATIENTS, min_size=30, max_size=30))
    def compare(patients):
        resources = [each for n, patient in enumerate(patients) for each in as_fhir(f"p{n}", *patient)]
        resources += [each for n in range(30) for each in fhir.history(f"with-onset-{n}")[:3]]
        tables = fhir.tables_of(resources[::-1], SITE)
        ldh = dict(tables["cohort"][["patient_id", "LDH_UI_L"]].values)
        found = {
            row["patient_id"]: (
                row["excluded_at"],
                row["encounter_id"] and int(row["encounter_id"][-1]),
                row["diagnosis"],
                ldh.get(row["patient_id"]),
            )
            for row in records(tables["decisions"])
            if row["patient_id"].startswith("p")
        }
        assert found == {
            f"p{n}": expected for n, patient in enumerate(patients) if (expected := verdict(*patient))
        }
        seen.update(each[0] for each in found.values())

    compare()
    assert len(seen) == 8, "the examples reach every step"
