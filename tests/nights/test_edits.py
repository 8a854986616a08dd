"""Events are kept from one extraction to the next only where nothing that they follow from has changed."""

import tomllib

import pytest
from pandas.testing import assert_frame_equal

from pipeline.study.load import parse_study
from pipeline.tasks.settings import Settings
from tests import fhir
from tests.compute import computed
from tests.prediction.hospital import STUDY, hospital


@pytest.mark.parametrize(
    ("old", "new", "size", "full", "is_kept"),
    [
        ('keep = "age >= 18"', 'keep = "vendor_risk > 0.3"', 6, False, True),
        ("possible = [40, 300]", "possible = [130, 300]", 6, False, False),
        ('"true" = 1', '"true" = 2', 6, False, False),
        ('after = "24h"', 'after = "26h"', 6, False, False),
        ("", "", 7, False, False),
        ("", "", 6, True, False),
    ],
    ids=["criterion", "event", "mapping", "index", "source", "full"],
)
def test_an_edit_gives_the_tables_of_a_first_run(tmp_path, old, new, size, full, is_kept):
    def run(text, out, full=False):
        return computed(parse_study(tomllib.loads(text)), Settings(tmp_path / out, str(source), full=full))

    source = fhir.write(tmp_path / "source", hospital(6))
    written = run(STUDY, "out").places["input_events"].stat().st_mtime_ns
    if size != 6:
        fhir.write(source, hospital(size))
    again, fresh = run(STUDY.replace(old, new), "out", full), run(STUDY.replace(old, new), "fresh")
    assert (again.places["input_events"].stat().st_mtime_ns == written) == is_kept
    for name in fresh:
        assert_frame_equal(again[name], fresh[name], obj=name)
    assert not (tmp_path / "out" / "work" / "earlier").exists()
