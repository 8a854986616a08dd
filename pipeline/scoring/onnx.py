"""ONNX models, run by the optional onnxruntime."""

import os
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from pipeline.errors import CohortError
from pipeline.scoring.model import Matrix, Outputs, in_order, input_frame, on_all_cores, require_inputs
from pipeline.study.model import ModelSpec

_STRING = "tensor(string)"
_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, _STRING: object}


def open_onnx(spec: ModelSpec, content: bytes, texts: Collection[str]) -> Outputs:
    """Takes one matrix or one column an input. Its last output of floats holds the probabilities."""
    session = _session(content)
    ports = session.get_inputs()
    columns, labels = _columns(spec, ports, texts), _labels(content)
    floats = [port.name for port in session.get_outputs() if "float" in port.type or "double" in port.type]
    if not floats:
        raise ValueError("it gives only labels. Export it with its probabilities.")

    def run(values: pd.DataFrame) -> Matrix:
        feed = {port.name: values[columns[port.name]].to_numpy(_TYPES[port.type]) for port in ports}
        try:
            (output,) = session.run(floats[-1:], feed)
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise CohortError(
                f"{spec.name} failed on the study's inputs ({type(error).__name__}). Check its `inputs`."
            ) from None
        # scikit-learn's classifiers give a list with a map for each row, unless told otherwise.
        table = pd.DataFrame(output if isinstance(output, list) else np.reshape(output, (len(values), -1)))
        if not isinstance(output, list) and len(labels) == len(table.columns):
            table.columns = pd.Index(labels)
        return in_order(spec, table).to_numpy()

    def outputs(frame: pd.DataFrame) -> Matrix:
        """ONNX has no missing string, so a row that lacks a text gets no answer."""
        values = input_frame(spec, frame, texts)
        whole = values.dropna(subset=[name for name in spec.inputs if name in texts])
        if whole.empty:
            return np.full((len(values), len(spec.classes)), np.nan)
        if ports[0].shape[:1] == [1]:  # it takes one row at a time
            probabilities = np.vstack([run(whole.iloc[[row]]) for row in range(len(whole))])
        else:
            probabilities = on_all_cores(run, whole)
        return pd.DataFrame(probabilities, whole.index).reindex(values.index).to_numpy(float)

    return outputs


def _session(content: bytes) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnx  # noqa: F401
        import onnxruntime
    except ImportError:
        raise ValueError("ONNX models need an extra. Install fhir-cohort[onnx].") from None
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    try:
        return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no base class of their own
        raise ValueError(f"it is not a whole ONNX model in one file ({type(error).__name__}).") from None


def _columns(spec: ModelSpec, ports: list[Any], texts: Collection[str]) -> dict[str, str | list[str]]:
    """Which of the study's inputs go to each of the model's."""
    names = [port.name for port in ports]
    if not ports or any(port.type not in _TYPES for port in ports):
        raise ValueError("it takes inputs other than floats and strings. Export it with those.")
    columns: dict[str, str | list[str]]
    if len(names) > 1 or names == list(spec.inputs):
        require_inputs(spec, names, None)
        columns = {port.name: port.name if len(port.shape) == 1 else [port.name] for port in ports}
    else:
        require_inputs(spec, (), next((size for size in ports[0].shape[1:] if isinstance(size, int)), None))
        columns = {names[0]: list(spec.inputs)}
    for port in ports:
        for name in np.atleast_1d(columns[port.name]):
            if (name in texts) != (port.type == _STRING):
                theirs, ours = ("a number", "text") if name in texts else ("a string", "a number")
                raise ValueError(
                    f"it takes {name} as {theirs}, and in the study that is {ours}. Change the column's type, "
                    "or export the model with an input of its own for each column."
                )
    return columns


def _labels(content: bytes) -> list[str] | list[int]:
    """The file's own classes, in the order of its probabilities: a classifier's, or its list of labels."""
    import onnx

    graph = onnx.load_from_string(content).graph
    constants = {constant.name: constant for constant in graph.initializer}
    for node in reversed(graph.node):
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_") and (attribute.strings or attribute.ints):
                return [text.decode() for text in attribute.strings] or list(attribute.ints)
        picked = constants.get(node.input[0]) if node.op_type == "ArrayFeatureExtractor" else None
        if picked is not None and len(picked.dims) == 1 and picked.name.startswith("classes"):
            return list(onnx.numpy_helper.to_array(picked).tolist())
    return []
