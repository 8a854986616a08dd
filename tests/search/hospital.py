"""A small synthetic hospital, and ways to read it."""

from contextlib import closing
from functools import cache

import pandas as pd

from pipeline.fhir.search.source import SearchSource
from pipeline.fhir.source import Extraction
from pipeline.store.output import new_id
from pipeline.study.load import parse_study
from pipeline.synthetic.leukaemia.hospital import cases


@cache
def hospital(size=60):
    return [resource for case in cases(size=size) for resource in case.resources]


def read(url, request, state, full=False, retries=2, **search):
    """One night that makes one request."""
    study = parse_study({"extends": "acute-leukaemia", "connection": {"retries": retries, "search": search}})
    with closing(SearchSource(url, study, Extraction(new_id(), state, full))) as source:
        answer = source.read(request)
        _ = answer.resources  # while the source still holds them
        source.finish(())
    return answer


def ids(answer):
    return {each.id for each in answer.resources}


def assert_same_tables(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, table in ours.items():
        pd.testing.assert_frame_equal(table, theirs[name], obj=name)
