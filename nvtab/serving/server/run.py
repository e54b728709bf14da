"""Putting MLServer's parts together, and running them until a signal comes.

MLServer's own `start` listens before the model is ready, reads settings from the working folder,
and logs a traceback for a port in use.
"""

import asyncio
import gc
import signal
import socket
from typing import Any

import uvicorn
from mlserver import Settings
from mlserver.handlers import DataPlane
from mlserver.middleware import InferenceMiddlewares
from mlserver.registry import MultiModelRegistry
from mlserver.utils import install_uvloop_event_loop

from nvtab import __version__
from nvtab.errors import ArgumentError
from nvtab.serving.server.model import Model
from nvtab.serving.server.rest import http_app
from nvtab.serving.server.rpc import grpc_server

_GRACE_SECONDS = 5


class _DataPlane(DataPlane):
    def __init__(self, settings: Settings, registry: MultiModelRegistry) -> None:
        super().__init__(settings, registry)
        # CloudEvents copies a request's id into headers, and fails on most text.
        self._inference_middleware = InferenceMiddlewares()

    async def infer(self, payload: Any, name: str, version: str | None = None) -> Any:
        # Each unknown name would otherwise get metrics of its own, for good.
        await self._model_registry.get_model(name, version)
        return await super().infer(payload, name)


def run(model: Model, host: str, http_port: int, grpc_port: int) -> None:
    """Warm the model up, and serve it until SIGTERM or SIGINT. A port of 0 is any free one."""
    model.warm_up()
    # A full collection would walk all of PyTorch's objects, and hold a request up meanwhile.
    gc.collect()
    gc.freeze()
    install_uvloop_event_loop()
    with _listening(host, http_port, "--http-port") as listener:
        asyncio.run(_serve(model, listener, grpc_port))


async def _serve(model: Model, listener: socket.socket, grpc_port: int) -> None:
    # Unlike the constructor, this reads neither the environment nor a file `.env`.
    settings = Settings.model_construct(
        server_name="nvtab", server_version=__version__, debug=False, parallel_workers=0
    )
    registry = MultiModelRegistry(model_initialiser=lambda _: model)
    await registry.load(model.settings)
    data_plane = _DataPlane(settings, registry)
    config = uvicorn.Config(
        http_app(settings, data_plane, model.limits.bytes),
        http="h11",  # which, unlike httptools, limits the size of headers
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    http, rpc = uvicorn.Server(config), grpc_server(data_plane, model.limits.bytes)
    # uvicorn raises the signal again once it has stopped, and these handlers then absorb it.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, http.handle_exit)

    address, http_port = listener.getsockname()[:2]
    _listening(address, grpc_port, "--grpc-port").close()  # gRPC's own error does not tell why
    host = f"[{address}]" if ":" in address else address
    grpc_port = rpc.add_insecure_port(f"{host}:{grpc_port}")
    await rpc.start()
    where = f"http://{host}:{http_port} and over gRPC at {host}:{grpc_port}"
    print(f"Serving the model {model.name!r} at {where}", flush=True)
    try:
        await http.serve([listener])
    finally:
        await rpc.stop(_GRACE_SECONDS)


def _listening(host: str, port: int, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while attempting")[0]
        raise ArgumentError(
            f"Cannot listen on port {port} of {host}: {reason}. Choose another {flag} or --host."
        ) from None
