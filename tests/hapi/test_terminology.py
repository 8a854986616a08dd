"""A concept's descendants, as HAPI expands them, are a study's list of codes. The concepts are invented."""

from contextlib import closing

import pytest
import requests

from pipeline.errors import CohortError
from tests.hapi import launch
from tests.records.test_codes import loaded

SNOMED = "http://snomed.info/sct"
TREE = [
    {
        "code": "1000001",
        "concept": [{"code": "1000002", "concept": [{"code": "1000003"}]}, {"code": "1000004"}],
    },
    {"code": "1000005"},
]
IS_A = {"system": SNOMED, "filter": [{"property": "concept", "op": "is-a", "value": "1000001"}]}


@pytest.fixture(scope="module")
def expanded():
    """The answer to an expansion with these parameters. HAPI knows no `fhir_vs=isa/`, so it is sent the filter."""
    if not launch.has_java():
        pytest.skip("needs a JDK (17 or later) and Maven")
    options = (*launch.SHORT_LIVED, "-Dterminology=true")
    with launch.on_java(java_options=options) as url, closing(requests.Session()) as session:
        session.trust_env = False
        system = {"resourceType": "CodeSystem", "url": SNOMED, "status": "active", "content": "complete"}
        session.post(f"{url}/CodeSystem", json=system | {"concept": TREE}).raise_for_status()
        value_set = {"resourceType": "ValueSet", "status": "active", "compose": {"include": [IS_A]}}

        def expand(**numbers):
            parameters = [{"name": name, "valueInteger": number} for name, number in numbers.items()]
            parameters.append({"name": "valueSet", "resource": value_set})
            body = {"resourceType": "Parameters", "parameter": parameters}
            return session.post(f"{url}/ValueSet/$expand", json=body).text

        yield expand


def codes_in(answer, folder):
    study = loaded(folder, 'lists = ["saved.json"]', {"saved.json": answer})
    return {
        code
        for event in study.cohort.events.values()
        for system, code in event.codes.exact
        if system == SNOMED
    }


@pytest.mark.slow
def test_the_saved_answer_has_every_descendant(expanded, tmp_path):
    assert codes_in(expanded(count=500_000), tmp_path) >= {"1000001", "1000002", "1000003", "1000004"}
    assert "1000005" not in codes_in(expanded(count=500_000), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("page", [{"count": 2}, {"offset": 2, "count": 10}], ids=str)
def test_the_answer_for_one_page_is_refused(expanded, page, tmp_path):
    with pytest.raises(CohortError, match=r"only one page|a server's error"):
        codes_in(expanded(**page), tmp_path)
