"""The pooled report, as Chromium lays it out."""

import re

import pytest

from pipeline.tasks.pooling import pool
from tests.browser.test_reports import CHART_TEXTS, PAST_THE_EDGE, opened
from tests.pooling.test_pool import site


@pytest.fixture(scope="module")
def pooled(tmp_path_factory):
    folder, names = (
        tmp_path_factory.mktemp("pool"),
        ("Lyon", "North University Hospital of the Western Region", "East"),
    )
    pool([site(folder, name, seed) for seed, name in enumerate(names)], folder / "out")
    return folder / "out" / "latest"


@pytest.mark.parametrize("width", [390, 1280])
def test_nothing_is_cut(page, pooled, width):
    assert opened(page, pooled, width).evaluate(PAST_THE_EDGE) == []
    texts = page.evaluate(CHART_TEXTS)
    assert len(texts) > 20 and [each for each in texts if each["isCut"] or each["overlaps"]] == []


def test_each_section_opens_with_its_conclusion_in_plain_words(page, pooled):
    opened(page, pooled)
    assert page.locator("section:not(:has(h2 + .finding)) h2").all_inner_texts() == ["Methods and provenance"]
    assert page.locator("#section-1 svg:visible [data-target]").count() > 0
    assert page.eval_on_selector_all("table:not(:has(.whom))", "all => all.map(each => each.id)") == [
        "site_dates"
    ]
    assert not re.findall(r"\w+_\w+|τ", page.inner_text("body"))
