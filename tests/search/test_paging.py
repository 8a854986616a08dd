import pytest
import requests

from pipeline.fhir.search import complete
from pipeline.fhir.search.bundle import rebase
from pipeline.fhir.source import Request
from pipeline.study.codes import CodeSet
from tests.fhir import ICD, condition
from tests.search.hospital import ids, read

BASE = "https://fhir.example.org/r4"


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        (f"{BASE}/pages/7", "/pages/7"),
        ("http://hapi:8080/r4?_getpages=a", "?_getpages=a"),
        ("http://hapi:8080/fhir?_getpages=a", "?_getpages=a"),
        ("http://blaze/fhir/Condition/__page/a", "/Condition/__page/a"),
        ("http://blaze/fhir/__page/a", "/__page/a"),
        ("https://fhir.example.org.evil.example/r4/Condition?ct=a%2Bb", "/Condition?ct=a%2Bb"),
        ("//user@other/r4x/Condition?page=2", "/Condition?page=2"),
        ("/r4/Condition?page=2", "/Condition?page=2"),
        ("Condition?page=2", "/Condition?page=2"),
        ("?page=2", "/Condition?page=2"),
    ],
)
def test_next_is_rebased(link, expected):
    assert rebase(link, BASE, f"{BASE}/Condition?code=x", "Condition") == BASE + expected


@pytest.mark.parametrize(("piece", "method"), [(complete.PIECE, "count"), (3000, "count, after splitting")])
def test_hapis_own_cap_is_avoided_or_mended(capped_hapi, tmp_path, monkeypatch, piece, method):
    monkeypatch.setattr(complete, "PIECE", piece)
    url = capped_hapi.hold([condition(f"c{n}", None, stay=None, onset=None) for n in range(2300)])
    link, paged = f"{url}/Condition?code=C92.00&_count=1000", 0
    while link:
        page = requests.get(link, headers={"Cache-Control": "no-cache"}).json()
        paged += len(page["entry"])
        link = next((each["url"] for each in page["link"] if each["relation"] == "next"), None)
    assert paged == page["total"] == 2004

    answer = read(url, Request("aml", "Condition", codes=CodeSet.of_prefixes(["C92.0"], [ICD])), tmp_path)
    assert ids(answer) == {f"c{n}" for n in range(2300)}
    assert answer.receipts[0][:3] == (method, 2300, 2300)
