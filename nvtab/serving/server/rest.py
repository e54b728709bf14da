"""MLServer's HTTP app, cut down to the protocol's routes and given limits."""

import re
from functools import partial
from http import HTTPStatus
from typing import Any

from content_size_limit_asgi import ContentSizeLimitMiddleware
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from mlserver import Settings
from mlserver.handlers import DataPlane
from mlserver.metrics.prometheus import PrometheusEndpoint
from mlserver.rest import requests
from mlserver.rest.app import create_app
from mlserver.rest.responses import Response
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

# MLServer's other routes load and unload models, stream, or show pages that fetch scripts.
_KEPT_ROUTES = re.compile(r"/v2|.*(\}|/live|/ready|/infer)")


def http_app(settings: Settings, data_plane: DataPlane, most_bytes: int) -> FastAPI:
    # Without orjson it parses with `json`, which takes the NaN that tritonclient writes.
    requests.orjson = None
    app = create_app(settings, data_plane, model_repository_handlers=None)
    app.router.routes[:] = [route for route in app.routes if _KEPT_ROUTES.fullmatch(route.path)]
    app.add_route(settings.metrics_endpoint, PrometheusEndpoint(settings).handle_metrics)
    app.add_exception_handler(HTTPException, _as_the_protocols_error)
    app.add_exception_handler(RequestValidationError, _as_malformed)
    too_large = HTTPException(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        f"A request may have at most {most_bytes:,} bytes. Send fewer rows, or start the server "
        "with a larger --max-request-size.",
    )
    # A new one each time: a raised error would keep the frames of every request that it met.
    app.add_middleware(
        ContentSizeLimitMiddleware,
        max_content_size=most_bytes,
        exception_cls=lambda _: HTTPException(too_large.status_code, too_large.detail),
    )
    app.add_middleware(lambda app: partial(_checking_headers, app, most_bytes, too_large))
    return app


async def _checking_headers(
    app: Any, most_bytes: int, too_large: HTTPException, scope: Any, receive: Any, send: Any
) -> None:
    """Refuse what the headers already show to be unusable, before the body is read."""
    headers = Headers(scope=scope)
    if int(headers.get("content-length", 0)) > most_bytes:
        app = _error(too_large.status_code, too_large.detail)
    elif set(headers.getlist("content-encoding")) - {"identity"}:
        # MLServer would inflate it with no limit.
        app = _error(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send the body with no Content-Encoding.")
    elif "inference-header-content-length" in headers:
        app = _error(
            HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
            "HTTP takes tensors only as JSON. Pass binary_data=False to tritonclient, or use gRPC.",
        )
    await app(scope, receive, send)


async def _as_the_protocols_error(request: Request, error: Any) -> Response:
    cause = f": {error.__cause__!s:.200}." if error.__cause__ else ""
    return _error(error.status_code, f"{error.detail}{cause}", error.headers)


async def _as_malformed(request: Request, error: Any) -> Response:
    """FastAPI's own answer repeats the whole body, and fails if that is not text."""
    fault, body = error.errors()[0], error.body
    path = fault["loc"][1:]
    if fault["type"] == "json_invalid":
        message = f"The body is not JSON: {fault['ctx']['error']} at character {path[0]}."
    elif not path:
        message = "The body must be a JSON object, with the Content-Type application/json."
    else:
        message = f"{'.'.join(map(str, path))!r:.200} in the body: {fault['msg']}."
        if path[0] == "inputs" and len(path) > 2 and "name" in body["inputs"][path[1]]:
            message = f"The input {body['inputs'][path[1]]['name']!r:.200}: {message}"
    return _error(HTTPStatus.BAD_REQUEST, message)


def _error(status: int, message: str, headers: Any = None) -> Response:
    return Response({"error": message}, status, headers)
