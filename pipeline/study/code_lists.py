"""Lists of codes as people have them: FHIR ValueSets, and tables such as those of OpenCodelists."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote

from pydantic import BeforeValidator, ValidationInfo

from pipeline.errors import CohortError
from pipeline.study.codes import SYSTEMS, expanded_range, family_of, icd_codes, require_code

BUNDLED_LISTS = Path(__file__).with_name("bundled") / "lists"
MAX_CODES, MAX_BYTES = 500_000, 200_000_000
_SHORT_NAMES = {
    "snomedct": "snomed",
    "sct": "snomed",
    "icd10cm": "icd10",
    "icd10gm": "icd10",
    "icd9cm": "icd9",
}
_OID = re.compile(r"[0-2](\.\d+)+")
_ANY_ENDING = re.compile(r"\.?(\*|%|-|(?<=\.)[xX]+)$")
_SAVED_AS_A_NUMBER = r"\d[.,]?\d*[eE]\+\d+"
_SHAPES = {
    "icd10": r"[A-Z]\d[0-9A-Z]{1,5}",
    "icd9": r"[EV]\d{2,4}|\d{3,5}",
    "icd10pcs": r"[0-9A-Z]{3,7}",
    "atc": r"[A-Z](\d\d([A-Z]{1,2}(\d\d)?)?)?",
    "ops": r"\d-\d[0-9A-Z]{1,5}",
}


class Listed(NamedTuple):
    system: str
    """Its address; or for one whose codes stand for all that begin with them, the name of its family."""
    code: str


def is_bundled(name: str) -> bool:
    return not Path(name).suffix


def bundled_lists() -> list[str]:
    return sorted(path.stem for path in BUNDLED_LISTS.glob("*.csv"))


def _codes_of(entries: Any, info: ValidationInfo) -> object:
    """Only the codes are kept. So the definition's hash follows them, and not where their files lie."""
    codes = set[Listed]()
    for entry in entries if isinstance(entries, list | tuple) else [entries]:
        if isinstance(entry, list | tuple) and len(entry) == 2:  # a study that was loaded before
            codes.add(Listed(*entry))
            continue
        table: Any = {"file": entry} if isinstance(entry, str) else entry
        is_whole = isinstance(table, dict) and "file" in table and table.keys() <= {"file", "system"}
        if not (is_whole and all(isinstance(value, str) for value in table.values())):
            raise ValueError(
                'name a file, or a file and its system, as in { file = "codes.csv", system = "snomed" }'
            )
        path = _path(table["file"], (info.context or {}).get("folder", Path()))
        try:
            codes.update(_read(path, table.get("system")))
        except CohortError as error:
            raise ValueError(str(error)) from None
    return sorted(codes)


CodeLists = Annotated[tuple[Listed, ...], BeforeValidator(_codes_of)]


def _path(name: str, folder: Path) -> Path:
    if not is_bundled(name):
        return folder / Path(name).expanduser()
    if name not in bundled_lists():
        raise ValueError(
            f"{name} is no bundled list. Give a file's name with its ending, or one of {', '.join(bundled_lists())}"
        )
    return BUNDLED_LISTS / f"{name}.csv"


def _read(path: Path, system: str | None) -> list[Listed]:
    rows = list(_of_value_set(path, system) if path.suffix.lower() == ".json" else _of_table(path, system))
    if not rows:
        raise ValueError(f"{path} lists no code. Export it again")
    if len(rows) > MAX_CODES:
        raise ValueError(f"{path} has over {MAX_CODES:,} codes, the limit. Narrow it")
    by_system = defaultdict[str, list[str]](list)
    for own_system, code in rows:
        by_system[own_system].append(code)
    try:
        return [listed for name, codes in by_system.items() for listed in _in_system(_system(name), codes)]
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _system(written: str) -> str:
    key = re.sub(r"[\W_]", "", written.casefold())
    if (key := _SHORT_NAMES.get(key, key)) in SYSTEMS:
        written = SYSTEMS[key][0]
    elif _OID.fullmatch(written):
        written = f"urn:oid:{written}"
    elif ":" not in written:
        raise ValueError(
            f"{written[:40]} names no code system. Give its address, or one of {', '.join(SYSTEMS)}"
        )
    return family_of(written) or written


def _in_system(system: str, codes: list[str]) -> Iterator[Listed]:
    if system not in _SHAPES:
        yield from (Listed(system, require_code(code)) for code in codes)
        return
    for code in codes:
        stem = _ANY_ENDING.sub("", code)
        for one in expanded_range(stem) if system in ("icd10", "icd9") else [stem]:
            if not re.fullmatch(_SHAPES[system], plain := "".join(icd_codes(one))):
                raise ValueError(
                    f"{code[:40]} is no code of {system}. If a spreadsheet has dropped its leading zero, save the "
                    "column as text"
                )
            yield Listed(system, plain)


def _of_table(path: Path, system: str | None) -> Iterator[tuple[str, str]]:
    from pipeline.tables.spreadsheet import read_sheet  # it loads pandas, which most studies do not need yet

    sheet = read_sheet(path, expect=("code", "system"))
    codes = sheet.text("code")
    problem = "a spreadsheet has rounded the code, as it does with long numbers. Save the column as text"
    sheet.refuse("code", codes.str.fullmatch(_SAVED_AS_A_NUMBER), problem)
    if system and sheet.find("system"):
        raise ValueError(
            f"{path} has a column system, and another is stated beside its name. Keep one of the two"
        )
    if not (system or sheet.find("system")):
        raise ValueError(
            f'{path} has no column system. Add one, or state it, as in {{ file = "{path.name}", system = "snomed" }}'
        )
    if system:
        return ((system, code) for code in codes.dropna())
    systems = sheet.text("system")
    sheet.refuse("system", systems.isna() & codes.notna(), "the code has no system. Fill it in")
    return zip(systems[codes.notna()], codes.dropna(), strict=True)


def _of_value_set(path: Path, system: str | None) -> list[tuple[str, str]]:
    if system:
        raise ValueError(f"{path} is a ValueSet, which names its own systems. Remove the one beside its name")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a ValueSet. Narrow it")
        resource = json.loads(path.read_bytes())
        if resource["resourceType"] == "OperationOutcome":
            raise ValueError(
                f"{path} holds a server's error, and no ValueSet. Read it for the cause, such as a limit on the "
                "size of an expansion"
            )
        if resource["resourceType"] != "ValueSet":
            raise TypeError
        is_expanded = "contains" in resource.get("expansion", {})
        return _expansion(path, resource) if is_expanded else _composed(path, resource)
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}. Check its name") from None
    except (AttributeError, KeyError, TypeError, RecursionError, UnicodeDecodeError, json.JSONDecodeError):
        raise ValueError(f"{path} is no FHIR ValueSet in JSON. Export it again, or give a table") from None


def _expansion(path: Path, value_set: dict[str, Any]) -> list[tuple[str, str]]:
    expansion = value_set["expansion"]
    concepts = list(expansion["contains"])
    for concept in concepts:
        concepts += concept.get("contains", ())
    coded = [concept for concept in concepts if "code" in concept]
    page = {item.get("name"): item.get("valueInteger") for item in expansion.get("parameter", ())}
    is_cut = any(
        item.get("url", "").endswith(("toocostly", "unclosed")) and item.get("valueBoolean")
        for item in expansion.get("extension", ())
    )
    # With no total, a page that is full may have a next one.
    is_short = expansion["total"] > len(coded) if "total" in expansion else page.get("count") == len(coded)
    if is_cut or is_short or expansion.get("offset") or page.get("offset"):
        raise ValueError(f"{path} holds only one page of its expansion. {_expand(value_set)}")
    return [_coding(concept["system"], concept) for concept in coded]


def _composed(path: Path, value_set: dict[str, Any]) -> list[tuple[str, str]]:
    def listed(key: str) -> set[tuple[str, str]]:
        parts = value_set.get("compose", {}).get(key, ())
        if any("concept" not in part or part.keys() & {"filter", "valueSet"} for part in parts) or (
            key == "include" and not parts
        ):
            raise ValueError(
                f"{path} does not list its codes, and needs a terminology server. {_expand(value_set)}"
            )
        return {_coding(part["system"], concept) for part in parts for concept in part["concept"]}

    return sorted(listed("include") - listed("exclude"))


def _coding(system: object, concept: dict[str, Any]) -> tuple[str, str]:
    if not (isinstance(system, str) and isinstance(concept["code"], str)):
        raise TypeError
    return system, concept["code"]


def _expand(value_set: dict[str, Any]) -> str:
    request = (
        f"POST [base]/ValueSet/$expand, with this file as the parameter valueSet, and count = {MAX_CODES}"
    )
    if isinstance(url := value_set.get("url"), str):
        stored = f"GET [base]/ValueSet/$expand?url={quote(url[:300], safe=':/')}&count={MAX_CODES}"
        request = f"{stored}, or if it does not have that ValueSet, to {request}"
    return f"Save what a terminology server answers to {request}"
