"""Finds a study's models, checks their files, and opens them."""

import hashlib
import json
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd

from pipeline.errors import CohortError
from pipeline.progress import Progress, silent
from pipeline.scoring.boosted import open_booster
from pipeline.scoring.given import Given, resolved
from pipeline.scoring.joined import open_scores
from pipeline.scoring.model import Matrix, Model, input_frame
from pipeline.scoring.onnx import open_onnx
from pipeline.scoring.predict import formula_outputs
from pipeline.scoring.python import open_python
from pipeline.study.base import Study
from pipeline.study.model import INTERCEPT, ModelSpec

CACHE_VARIABLE = "FHIR_COHORT_CACHE"
_TIMEOUT = 30  # seconds
MAX_BYTES = 2**31


def load_model(study: Study, given: Given | None = None, progress: Progress = silent) -> Model:
    """The study's main model: what is `given`, else the file that the study names, else its URL."""
    model = resolved(given)
    if model is None or isinstance(model, Path):
        return open_model(study, study.model, model, progress)
    return open_python(study.model, model, study.texts)


def load_compared(study: Study, progress: Progress = silent) -> dict[str, Model]:
    """The further models, by their key in `model.compare`."""
    return {key: open_model(study, spec, None, progress) for key, spec in study.model.compare.items()}


def open_model(study: Study, spec: ModelSpec, path: Path | None = None, progress: Progress = silent) -> Model:
    if spec.format == "none":
        if path or spec.file or spec.url:
            raise CohortError(
                "The study names no model, so it cannot tell what a model's file takes and gives. Describe "
                "yours under [model] in a study file: its name, format, classes and inputs."
            )
        return Model(spec, "", lambda frame: np.full((len(frame), len(spec.classes)), np.nan))
    if spec.format == "python":
        raise CohortError(
            f"{spec.name} is a model in Python. Give it as --model module:name, such as our_model:predict for "
            "`predict` in our_model.py." + (" A file will not do: pickles are not read." if path else "")
        )
    if spec.format in ("formula", "logistic"):
        if path or spec.file or spec.url:
            raise CohortError(f"{spec.name} is written out in the study file. Give it no model file.")
        written = spec.coefficients or [spec.score, spec.risk, spec.fill]
        digest = hashlib.sha256(json.dumps(written, sort_keys=True).encode()).hexdigest()
        if spec.coefficients:
            return Model(spec, digest, partial(_logistic_outputs, spec))
        return Model(spec, digest, lambda frame: formula_outputs(spec, frame)[1])
    content = _content(spec, path := path or spec.file or downloaded(spec, MAX_BYTES, progress))
    digest = hashlib.sha256(content).hexdigest()
    if spec.sha256 and digest != spec.sha256.lower():
        raise CohortError(
            f"{path} is not {spec.name}: its SHA-256 is {digest}, not {spec.sha256}. It is cut short, "
            f"changed or another file. Get it again{f' from {spec.url}' if spec.url else ''}. To validate "
            "another model, give it its own name, format, classes and inputs under [model] in a study file."
        )
    if spec.format == "scores":
        return open_scores(spec, path, digest, study.mapping.time_zone)
    try:
        outputs = (
            open_onnx(spec, content, study.texts) if spec.format == "onnx" else open_booster(spec, content)
        )
    except ValueError as error:
        raise CohortError(
            f'{path} cannot be used as {spec.name} (format = "{spec.format}"): {error}'
        ) from None
    return Model(spec, digest, outputs)


def _content(spec: ModelSpec, path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CohortError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a model's file.")
        return path.read_bytes()
    except OSError as error:
        raise CohortError(
            f"The model file {path} cannot be read: {error.strerror}. "
            f"Give --model, or `file` in the study, the path of {spec.name}."
        ) from None


def downloaded(spec: ModelSpec, max_bytes: int, progress: Progress) -> Path:
    """The cached file. One that is absent or damaged is fetched, and kept only if its hash is right."""
    if not (spec.url and spec.sha256):
        raise CohortError(
            f"The study does not say where {spec.name} is. Set its `file` in the study file, or give --model."
        )
    import pooch
    import requests

    def fetch(url: str, target: str, _: object) -> None:
        with requests.get(url, stream=True, timeout=_TIMEOUT) as reply, Path(target).open("wb") as file:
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


def _logistic_outputs(spec: ModelSpec, frame: pd.DataFrame) -> Matrix:
    """The reference class has a logit of zero. For a model of one class, that is everyone else."""
    classes = spec.classes if len(spec.classes) > 1 else ("", *spec.classes)
    terms = input_frame(spec, frame, spec.known_levels).assign(**{INTERCEPT: 1.0})
    logits = np.zeros((len(frame), len(classes)))
    for column, name in enumerate(classes):
        for term, weight in spec.coefficients.get(name, {}).items():
            # It is NaN for a missing value, and for a level with no coefficient.
            effect = terms[term].map(weight) if isinstance(weight, dict) else terms[term] * weight
            logits[:, column] += effect.to_numpy(float)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))
