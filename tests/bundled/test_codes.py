"""The bundled studies find the same things however US and German hospitals code them."""

import pytest

from pipeline.study.code_lists import bundled_lists
from pipeline.study.load import load_study, parse_study
from tests.bundled.patients import ATC, RXNORM, SNOMED

SYSTEMS = {
    "cm": "http://hl7.org/fhir/sid/icd-10-cm",
    "gm": "http://fhir.de/CodeSystem/bfarm/icd-10-gm",
    "icd9": "http://hl7.org/fhir/sid/icd-9-cm",
    "pcs": "http://www.cms.gov/Medicare/Coding/ICD10",
    "cpt": "http://www.ama-assn.org/go/cpt",
    "ops": "http://fhir.de/CodeSystem/bfarm/ops",
    "snomed": SNOMED,
    "rxnorm": RXNORM,
    "atc": ATC,
    "german_atc": "http://fhir.de/CodeSystem/bfarm/atc",
}
# By study and event, the codes that it must find in each system. One with a minus is a neighbour that it must not find.
CODES = {
    "lace": {
        "diabetes": {"cm": "E08.9 E09.65 E11.9 -E08.22", "gm": "E11.90 E13.61", "icd9": "249.00 250.00"},
        "complicated_diabetes": {
            "cm": "E08.22 E09.42 E11.22",
            "gm": "E11.74 -E11.90",
            "icd9": "249.40 250.60",
        },
        "cancer": {
            "cm": "C4A.9 C7A.010 C86.40 -C44.91 -C7B.02",
            "gm": "C86.5 C91.00",
            "icd9": "209.31 209.00 -209.40",
        },
        "metastases": {"cm": "C7B.02 C78.7 -C7A.1", "gm": "C79.5", "icd9": "209.72 197.7"},
        "severe_liver_disease": {
            "cm": "I85.10 I85.11 K76.82",
            "gm": "I98.2 I98.3",
            "icd9": "456.20 456.21 572.2",
        },
        "mild_liver_disease": {"cm": "Z94.4 K74.60", "gm": "Z94.4 K74.6", "icd9": "V42.7 070.54 -070.1"},
        "kidney_disease": {
            "cm": "Z99.2 Z49.31 I13.2 -N17.9",
            "gm": "Z99.2 Z49.1",
            "icd9": "V45.11 V56.31 404.93",
        },
        "dementia": {"cm": "F03.90", "gm": "F03 F00.1", "icd9": "294.20"},
        "hiv": {"cm": "B20 -Z21", "gm": "B24", "icd9": "042 -420.0"},
    },
    "cha2ds2-vasc": {
        "valve_disease": {"cm": "I08.0 Z95.2", "gm": "I08.0", "icd9": "396.0 V43.3"},
        "hypertension": {"cm": "I16.0 I1A.0 I10", "gm": "I10.01", "icd9": "401.0"},
        "diabetes": {"cm": "E08.9 E09.9 -E07.9", "gm": "E14.90", "icd9": "249.00"},
        "thromboembolism": {"cm": "I69.351 Z86.73", "gm": "I69.3 I69.4", "icd9": "438.20 V12.54"},
        "anticoagulant_use": {"cm": "Z79.01 -Z79.02", "gm": "Z92.1 -Z92.2", "icd9": "V58.61 -V58.63"},
        "anticoagulant": {
            "rxnorm": "11289 855332 1364430 1364447 1114195 1232086 1037045 1599555 -1191",
            "atc": "B01AA03 B01AE07 B01AF02 -B01AB05",
            "german_atc": "B01AA04",
        },
    },
    "meld-na": {
        "liver_recipient": {"cm": "Z94.4", "gm": "Z94.4", "icd9": "V42.7"},
        "long_term_dialysis": {"cm": "Z99.2", "gm": "Z99.2", "icd9": "V45.11"},
        "dialysis": {
            "pcs": "5A1D70Z 3E1M39Z -5A1955Z",
            "icd9": "39.95 5498",
            "cpt": "90935 90945",
            "ops": "8-853.3 8-854.2 8-855.70 8-857.17 8-85a.03 -8-852.00",
            "snomed": "302497006 233585000",
        },
        "liver_transplant": {
            "pcs": "0FY00Z0",
            "icd9": "50.59",
            "cpt": "47135 -47143",
            "ops": "5-504.0 -5-503.3",
        },
    },
    "kfre": {
        "kidney_replacement": {
            "cm": "N18.6 Z99.2 -Z49.01",
            "gm": "Z49.1 Z99.2 -Z49.0",
            "icd9": "585.6 V56.0 -V56.1",
        },
        "kidney_transplant": {
            "pcs": "0TY10Z0",
            "icd9": "55.69",
            "cpt": "50360 50365",
            "ops": "5-555.1 -5-554.8",
        },
    },
    "sepsis": {
        "antibiotic": {"rxnorm": "11124 2193 1659149", "atc": "J01CR05 -S01AE03", "german_atc": "J01DH02"},
        "adrenergic": {"rxnorm": "7512 3992", "german_atc": "C01CA03 C01CA24 -C01CA06"},
    },
}


@pytest.mark.parametrize("name", CODES)
def test_a_study_finds_each_code_and_not_its_neighbours(name):
    events = load_study(name).cohort.events
    wrong = [
        (event, system, code)
        for event, by_system in CODES[name].items()
        for system, codes in by_system.items()
        for code in codes.split()
        if events[event].codes.matches(SYSTEMS[system], code.removeprefix("-")) == code.startswith("-")
    ]
    assert not wrong


@pytest.mark.parametrize("name", CODES)
def test_every_diagnosis_has_codes_in_all_three_classifications(name):
    for event in load_study(name).diagnoses.values():
        assert {system for system, _ in event.codes.prefixes} >= {
            SYSTEMS[key] for key in ("cm", "gm", "icd9")
        }


def test_any_study_can_use_the_lists_of_all_seventeen_charlson_diseases():
    lists = [name for name in bundled_lists() if name.startswith("charlson-")]
    added = {"events": {"comorbidity": {"resource": "Condition", "lists": lists}}}
    codes = parse_study({"extends": "kfre", "definition": added}).cohort.events["comorbidity"].codes
    assert len(lists) == 17
    assert [codes.matches(SYSTEMS["gm"], code) for code in ("K25.0", "G82.12", "I10.00")] == [
        True,
        True,
        False,
    ]
