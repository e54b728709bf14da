"""`nvtab serve`."""

import argparse
import re
from typing import Any

from nvtab.cli import own_code
from nvtab.errors import ArgumentError
from nvtab.extras import needing
from nvtab.io.sizes import as_bytes, as_count
from nvtab.serving.folders import name_of
from nvtab.serving.predictor import Predictor, open_saved

_LAST_PORT, _MOST_BYTES = 65_535, 2**30


def register(commands: Any) -> None:
    parser = commands.add_parser("serve", help="serve a workflow or a model over HTTP and gRPC")
    add = parser.add_argument
    add("folder", help="a saved workflow, or a model's folder or .tar.gz")
    add("--name", help="the model's name in requests; by default the folder's")
    add("--host", default="127.0.0.1", help="the address to listen at (%(default)s)")
    add("--http-port", type=int, default=8080, help="0 for any free one (%(default)s)")
    add("--grpc-port", type=int, default=8081, help="0 for any free one (%(default)s)")
    add("--max-request-size", default="4MiB", help="the most bytes in a request (%(default)s)")
    add("--max-rows", type=int, default=10_000, help="the most rows in a request (%(default)s)")
    add("--state", metavar="PATH", help="a saved state, for ops that look at a key's past")
    own_code.add_for_model(parser)
    parser.set_defaults(run=_serve)


def _serve(options: argparse.Namespace) -> None:
    name, most_rows = _model_name(options), as_count("max_rows", options.max_rows)
    size = as_bytes("max_request_size", options.max_request_size)
    most_bytes = as_count("max_request_size", size, most=_MOST_BYTES)
    ports = [as_count(n, vars(options)[n], 0, _LAST_PORT) for n in ("http_port", "grpc_port")]
    if not options.host:  # as from an unset variable; a socket would take it for every address
        raise ArgumentError("--host is empty. To listen at every address, pass 0.0.0.0.")
    with needing("serve", "nvtab serve"):
        from nvtab.serving.server.run import run
    from nvtab.serving.server.inputs import Limits
    from nvtab.serving.server.model import Model
    from nvtab.serving.server.sources import Features, Scores

    opened = open_saved(options.folder, **own_code.for_model(options))
    workflow = opened.workflow if isinstance(opened, Predictor) else opened
    state = None if options.state is None else workflow.load_state(options.state)
    source = Scores(opened, state) if isinstance(opened, Predictor) else Features(opened, state)
    run(Model(name, source, Limits(most_bytes, most_rows)), options.host, *ports)


def _model_name(options: argparse.Namespace) -> str:
    name = name_of(options.folder) if options.name is None else options.name
    if not re.fullmatch(r"\w[\w.=-]*", name, re.ASCII):
        raise ArgumentError(
            f"{name!r} cannot be a model's name in a URL. Pass --name with one of letters, digits, "
            "'_', '.' and '-'."
        )
    return name
