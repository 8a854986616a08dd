import os

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from pipeline import cores
from pipeline.metrics.fits import FITS, cross_validated


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 6),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("4:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 6),
    ],
)
def test_a_containers_limit_bounds_the_cores(tmp_path, monkeypatch, groups, files, expected):
    for name, text in {"own": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "_GROUPS", tmp_path)
    monkeypatch.setattr(cores, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    assert cores.usable_cores() == expected


def test_libraries_have_one_thread_during_our_work_and_their_own_number_after_it(monkeypatch):
    import sklearn.linear_model  # noqa: F401  (it loads OpenMP)

    def threads(_=None):
        return {each["num_threads"] for each in threadpool_info()}

    monkeypatch.setattr(cores, "usable_cores", lambda: 3)
    with threadpool_limits(2):
        assert cores.in_parallel(threads, range(3)) == [{1}] * 3
        assert threads() == {2}


@pytest.mark.parametrize("fit", FITS.values())
def test_a_local_model_does_not_depend_on_the_number_of_cores(monkeypatch, fit):
    random, found = np.random.default_rng(0), []
    labels = random.integers(2, size=500)
    inputs = random.normal(labels[:, None], size=(500, 3))
    for count in (1, 4):
        monkeypatch.setattr(cores, "usable_cores", lambda count=count: count)
        found.append(cross_validated(fit, inputs, labels, 0))
    np.testing.assert_array_equal(*found)
