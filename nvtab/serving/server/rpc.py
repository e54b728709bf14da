"""MLServer's gRPC service, cut down to the protocol's calls and given limits."""

import logging
from collections.abc import AsyncIterator
from typing import Any

import grpc
from mlserver.errors import MLServerError
from mlserver.grpc.converters import InferInputTensorConverter, InferRequestedOutputTensorConverter
from mlserver.grpc.dataplane_pb2_grpc import add_GRPCInferenceServiceServicer_to_server
from mlserver.grpc.interceptors import PromServerInterceptor
from mlserver.grpc.logging import logger
from mlserver.grpc.servicers import InferenceServicer
from mlserver.grpc.utils import handle_mlserver_error
from mlserver.handlers import DataPlane
from mlserver.types import TensorData

from nvtab.serving.server.model import GrpcRequest

_ONLY_UNCOMPRESSED = 1


class _Servicer(InferenceServicer):
    ModelReady = handle_mlserver_error(InferenceServicer.ModelReady)

    def _InsertHeaders(self, request: Any, context: Any) -> GrpcRequest:
        """Leave raw contents packed. MLServer would unpack them unchecked, and fail as INTERNAL."""
        inputs = list(map(InferInputTensorConverter.to_types, request.inputs))
        if raw := request.raw_input_contents:
            if len(raw) != len(inputs) or any(each.data for each in inputs):
                raise MLServerError(
                    f"raw_input_contents has {len(raw):,} entries for {len(inputs):,} inputs. It "
                    "must have one for each, and then no input may have contents of its own."
                )
            for each, data in zip(inputs, raw, strict=True):
                each.data = TensorData.model_construct(data)
        outputs = list(map(InferRequestedOutputTensorConverter.to_types, request.outputs))
        return GrpcRequest.model_construct(id=request.id, inputs=inputs, outputs=outputs)

    async def _refuse(self, request: Any, context: Any) -> None:
        message = "This server has one fixed model, which answers ModelInfer."
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, message)

    RepositoryIndex = RepositoryModelLoad = RepositoryModelUnload = _refuse

    async def ModelStreamInfer(self, requests: Any, context: Any) -> AsyncIterator[None]:
        await self._refuse(requests, context)
        yield


def grpc_server(data_plane: DataPlane, most_bytes: int) -> grpc.aio.Server:
    options = {
        "grpc.max_receive_message_length": most_bytes,
        "grpc.compression_enabled_algorithms_bitset": _ONLY_UNCOMPRESSED,
        # By default a second server would silently share the port, and get some of the requests.
        "grpc.so_reuseport": 0,
    }
    metrics = PromServerInterceptor(enable_handling_time_histogram=True)
    server = grpc.aio.server(interceptors=[metrics], options=list(options.items()))
    add_GRPCInferenceServiceServicer_to_server(_Servicer(data_plane, None), server)
    logger.addFilter(_is_our_fault)
    return server


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A bad request has had its answer, and needs no traceback in the log."""
    return not isinstance(record.msg, MLServerError)
