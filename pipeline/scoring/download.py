"""Downloads a model once, and keeps it under its hash."""

from pathlib import Path
from urllib.parse import urlsplit

from pipeline.errors import CohortError
from pipeline.progress import Progress
from pipeline.study.model import ModelSpec

CACHE_VARIABLE = "FHIR_COHORT_CACHE"
_TIMEOUT_SECONDS = 30


def downloaded(spec: ModelSpec, max_bytes: int, progress: Progress) -> Path:
    """The cached file. One that is absent or damaged is fetched, and kept only if its hash is right."""
    if not (spec.url and spec.sha256):
        raise CohortError(
            f"The study does not say where {spec.name} is. Set its `file` in the study file, or give --model."
        )
    import pooch
    import requests

    def fetch(url: str, target: str, _: object) -> None:
        with (
            requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as reply,
            Path(target).open("wb") as file,
        ):
            reply.raise_for_status()
            for chunk in reply.iter_content(2**16):
                file.write(chunk)
                progress(f"Downloading {spec.name}", file.tell() // 1000, None, "kB")
                if file.tell() > max_bytes:
                    raise ValueError("too large")

    name = spec.sha256.lower()
    pooch.get_logger().setLevel("WARNING")
    folder = pooch.os_cache("fhir-cohort")
    cache = pooch.create(folder, "", env=CACHE_VARIABLE, registry={name: name}, urls={name: spec.url})
    try:
        return Path(cache.fetch(name, downloader=fetch))
    except requests.RequestException as error:
        answer = type(error).__name__ if error.response is None else f"status {error.response.status_code}"
        cause = f"{urlsplit(spec.url).hostname} did not deliver it ({answer})"
    except ValueError:
        cause = "what arrived is not the file with the study's SHA-256"
    except OSError:
        cause = f"{cache.abspath} cannot be written to ({CACHE_VARIABLE} names another folder)"
    raise CohortError(
        f"{spec.name} could not be downloaded: {cause}. Fetch {spec.url} on any machine, and give its path "
        "to --model."
    )
