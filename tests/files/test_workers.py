import fcntl
import gzip
import os
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from pipeline.errors import CohortError
from pipeline.fhir.files import shards, source
from pipeline.fhir.files.workers import Workers
from tests.fhir import result
from tests.files.reading import contents, ndjson, read

RESULTS = [result(f"o{n:03}", "MCV_fL", of=f"p{n % 7}") for n in range(300)]


@pytest.fixture
def in_workers(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 5000)
    monkeypatch.setattr(source, "PARALLEL_BYTES", 0)
    monkeypatch.setattr(source, "usable_cores", lambda: 2)
    before = psutil.Process().children()
    yield
    assert psutil.Process().children() == before


@pytest.mark.subprocess
def test_workers_give_the_same_answer(in_workers):
    files = {"a": ndjson(*RESULTS[:200]), "b": gzip.compress(ndjson(*RESULTS[200:]))}
    assert contents(read(files, patients={"p3"})) == RESULTS[3::7]


@pytest.mark.subprocess
def test_a_workers_error_has_the_line_in_the_whole_file(in_workers):
    with pytest.raises(CohortError, match="line 151: the JSON is malformed"):
        read({"a": ndjson(*RESULTS[:150]) + b"{oops}\n" + ndjson(*RESULTS[150:])})


@pytest.mark.subprocess
def test_a_worker_that_dies_fails_the_read_and_is_replaced():
    with closing(Workers()) as workers:
        with pytest.raises(CohortError, match="was stopped"):
            list(workers.map(os._exit, [(1,)] * 5, 2))
        assert list(workers.map(abs, [(-1,), (-2,), (-3,)], 2)) == [1, 2, 3]


@pytest.mark.subprocess
def test_workers_need_no_main_guard_and_end_with_a_killed_parent(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os\n"
        "from pipeline.fhir.files.workers import Workers\n"
        "workers = Workers()\n"
        "print(os.getpid() not in list(workers.map(os.getpid, [()] * 4, 2)), flush=True)\n"
        "os.kill(os.getpid(), 9)\n"
    )
    # The workers share the pipe of standard error, so this returns only once they have ended.
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, timeout=120)
    assert (done.stdout, done.stderr) == (b"True\n", b"")


@pytest.mark.subprocess
def test_what_a_task_prints_is_neither_its_result_nor_shown(capfd):
    with closing(Workers()) as workers:
        assert list(workers.map(os.write, [(1, b"planted\n")] * 3, 2)) == [8, 8, 8]
    assert capfd.readouterr() == ("", "")


@pytest.mark.subprocess
def test_workers_start_where_large_pipes_are_refused(monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(fcntl, "fcntl", refuse)
    with closing(Workers()) as workers:
        assert list(workers.map(abs, [(-1,), (-2,)], 2)) == [1, 2]
