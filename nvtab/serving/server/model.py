"""The model as MLServer sees it."""

import json
import warnings
from collections.abc import Iterable
from http import HTTPStatus

import numpy as np
from mlserver import MLModel, ModelSettings
from mlserver.errors import MLServerError
from mlserver.types import (
    InferenceRequest,
    InferenceResponse,
    MetadataTensor,
    RequestInput,
    ResponseOutput,
)

from nvtab.errors import NvtabError, NvtabWarning
from nvtab.serving.server.inputs import Inputs, Limits, TooLargeError, unknown_tensor
from nvtab.serving.server.signature import TEXT, Tensor
from nvtab.serving.server.sources import Features, Scores

_WARM_UP_ROWS = (1, 2, 1000)  # few rows and many take other paths, each compiled at its first use
_SAMPLE_TEXT = "00000000-0000-0000-0000-000000000000"  # which is a UUID too
_SAMPLE_TIME = 1_750_000_000_000_000


class GrpcRequest(InferenceRequest):
    """Its answer is not JSON, so it can hold any float. An input's data may be raw bytes."""


class Model(MLModel):
    """It answers on the event loop, one request at a time."""

    def __init__(self, name: str, source: Features | Scores, limits: Limits) -> None:
        self._source, self._inputs, self.limits = source, Inputs(source.inputs, limits), limits
        # Unlike the constructor, this reads neither the environment nor a file `.env`.
        settings = ModelSettings.model_construct(
            name=name,
            platform="nvtab",
            inputs=_metadata(self._inputs.tensors.values()),
            outputs=_metadata(source.outputs.values()),
        )
        super().__init__(settings)

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        try:
            return self._answer(payload)
        except TooLargeError as error:
            is_grpc = isinstance(payload, GrpcRequest)  # where MLServer has no status for 413
            status = HTTPStatus.BAD_REQUEST if is_grpc else HTTPStatus.REQUEST_ENTITY_TOO_LARGE
            raise MLServerError(str(error), status) from None
        except NvtabError as error:
            raise MLServerError(str(error), HTTPStatus.BAD_REQUEST) from None

    def _answer(self, request: InferenceRequest) -> InferenceResponse:
        known, is_json = self._source.outputs, not isinstance(request, GrpcRequest)
        asked = {
            each.name: self._output_named(each.name) for each in request.outputs or ()
        } or known
        made = self._source(self._inputs.arrays(request.inputs))
        outputs = [_output(name, each, made[each.name], is_json) for name, each in asked.items()]
        return InferenceResponse(model_name=self.name, outputs=outputs)

    def _output_named(self, name: str) -> Tensor:
        """An output that has an input's name also goes by the one that it has in the ONNX file."""
        known, plain = self._source.outputs, name.removesuffix("__out")
        if name in known:
            return known[name]
        if plain in known and plain in self._inputs.tensors:
            return known[plain]
        raise unknown_tensor("output", name, known)

    def warm_up(self) -> None:
        """Answer made-up requests, so that no client waits while kernels are compiled."""
        sizes = [rows for rows in _WARM_UP_ROWS if rows <= self.limits.rows]
        samples = [self._sample(rows, nulls) for rows in sizes for nulls in (False, True)]
        errors = []
        for sample in samples:
            try:
                self._answer(sample)
            except Exception as error:  # a user's function may well refuse made-up values
                errors.append(error)
        if len(errors) == len(samples):
            message = (
                f"Every made-up request failed, so the first real one may be slow: {errors[0]}"
            )
            warnings.warn(message, NvtabWarning, stacklevel=2)

    def _sample(self, rows: int, has_nulls: bool) -> InferenceRequest:
        inputs = []
        for column in self._inputs.columns:
            values = column.values
            value = _SAMPLE_TEXT if values.dtype == TEXT else values.dtype.type(1).item()
            value = _SAMPLE_TIME if values.name in self._inputs.times else value
            shape = [rows, *values.shape[1:]]
            data = np.full(shape, value, object).ravel().tolist()
            data[:1] = [None if has_nulls else value]
            inputs.append(_input(values, shape, data))
            if column.offsets:
                inputs.append(_input(column.offsets, [rows + 1], list(range(rows + 1))))
        return InferenceRequest(inputs=inputs)


def _metadata(tensors: Iterable[Tensor]) -> list[MetadataTensor]:
    return [MetadataTensor(name=t.name, datatype=t.datatype, shape=t.shape) for t in tensors]


def _input(tensor: Tensor, shape: list[int], data: list[object]) -> RequestInput:
    return RequestInput(name=tensor.name, datatype=tensor.datatype, shape=shape, data=data)


def _output(name: str, tensor: Tensor, array: np.ndarray, is_json: bool) -> ResponseOutput:
    data = array.ravel().tolist()
    if tensor.dtype == TEXT and not is_json:
        data = [text.encode() for text in data]
    elif tensor.dtype.kind == "f" and is_json:
        # MLServer writes null for NaN, as it should, but would for the infinities too.
        for place in np.flatnonzero(np.isinf(array)):
            data[place] = json.dumps(data[place])
    return ResponseOutput(name=name, datatype=tensor.datatype, shape=array.shape, data=data)
