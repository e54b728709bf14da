"""Runs the ONNX file beside it in Triton's Python backend. `nvtab export` copies this file.

It needs NumPy and onnxruntime, and must not import nvtab.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np

ONNX_FILE = "model.onnx"
_NULL, _VALUES, _OFFSETS = "__null", "__values", "__offsets"
_ERRORS_ONLY = 3


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY  # or it warns of each optional input
        path = os.path.join(os.path.dirname(__file__), ONNX_FILE)
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.outputs = [each.name for each in self.session.get_outputs()]
        # Only the inputs that have an entry for each row name their first axis.
        unnamed = (each.name for each in self.session.get_inputs() if each.shape[0] is None)
        self.lists = {name[: -len(_OFFSETS)] for name in unnamed if name.endswith(_OFFSETS)}

    def execute(self, requests: list[Any]) -> list[Any]:
        import triton_python_backend_utils as triton

        responses = []
        for request in requests:
            try:
                made = self.run({each.name(): each.as_numpy() for each in request.inputs()})
            except Exception as error:  # onnxruntime's errors have no base class of their own
                failure = triton.TritonError(str(error), triton.TritonError.INVALID_ARG)
                responses.append(triton.InferenceResponse(error=failure))
            else:
                tensors = [triton.Tensor(name, values) for name, values in made.items()]
                responses.append(triton.InferenceResponse(tensors))
        return responses

    def run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the outputs. Text comes and goes as bytes of UTF-8."""
        self._check_lengths(inputs)
        feeds = {name: _decoded(name, values) for name, values in inputs.items()}
        results = self.session.run(self.outputs, feeds)
        return {name: _encoded(results[place]) for place, name in enumerate(self.outputs)}

    def _check_lengths(self, inputs: dict[str, np.ndarray]) -> None:
        """Refuse inputs that do not line up, some of which onnxruntime would repeat to fit."""
        rows = {name: len(values) for name, values in inputs.items()}
        for name in self.lists:
            rows[name + _OFFSETS] -= 1
            rows.pop(name + _VALUES, None)
            rows.pop(name + _VALUES + _NULL, None)
        first = next(iter(rows), "")
        for name, count in rows.items():
            if count < 0:
                raise ValueError(
                    f"{name!r} is empty, but needs one entry more than there are rows."
                )
            if count != rows[first]:
                raise ValueError(f"{name!r} has {count} rows, but {first!r} has {rows[first]}.")
        for name, mask in inputs.items():
            if name.endswith(_VALUES + _NULL):
                column = name[: -len(_VALUES + _NULL)]
                values = inputs.get(column + _VALUES, inputs.get(column, mask))
                if mask.shape != values.shape:
                    raise ValueError(f"{name!r} must have its values' shape, {list(values.shape)}.")


def _decoded(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype != object:
        return values
    try:
        return np.array([each.decode() for each in values.flat], object).reshape(values.shape)
    except UnicodeDecodeError as error:
        raise ValueError(f"{name!r} must hold text in UTF-8: {error}") from None


def _encoded(values: np.ndarray) -> np.ndarray:
    if values.dtype != object:
        return values
    return np.array([each.encode() for each in values.flat], object).reshape(values.shape)
