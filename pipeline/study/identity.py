"""What a site summary says of its study, so that `pool` can tell which sites belong together."""

from pipeline.study.base import Study
from pipeline.study.hashing import digest
from pipeline.study.load import bundled_names, load_study


def format_1_hashes(study: Study) -> list[str]:
    """The hashes that summaries of format 1 have for this definition.

    They were of every key, titles and defaults too. So they are given for the definition as it is written here, and
    as the bundled study of the same meaning writes it.
    """
    alike = [study, *(load_study(name) for name in bundled_names() if name == study.name)]
    return sorted(
        {_in_format_1(version) for version in alike if version.definition_hash == study.definition_hash}
    )


def _in_format_1(study: Study) -> str:
    written = study.definition.model_dump(mode="json")
    if isinstance(outcome := written.get("outcome"), dict):
        outcome.pop("title", None)
        if outcome.get("icd9") == []:
            del outcome["icd9"]
    return digest(written)


def local_mapping(study: Study) -> dict[str, str]:
    """How the site finds stays and diagnoses, by key of the study file. That changes who is in the cohort."""
    settings = {}

    def enter(key: str, value: object) -> None:
        if isinstance(value, dict):
            for name, part in value.items():
                enter(f"{key}.{name}", part)
        elif value not in (None, [], False):
            settings[key] = ", ".join(sorted(map(str, value))) if isinstance(value, list) else str(value)

    enter(
        "mapping", study.mapping.model_dump(mode="json", include={"stays", "conditions", "labels", "events"})
    )
    return settings
