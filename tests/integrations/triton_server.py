"""The Triton in the package nvidia-pytriton, on loopback. `TRITON_ENV` names its environment."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

HOST = "127.0.0.1"
_SECONDS = 120
_ASK_PATHS = (
    "import json, sysconfig as s; print(json.dumps([s.get_path('platlib'), "
    "s.get_config_var('LIBDIR'), s.get_python_version()]))"
)


@dataclass(frozen=True)
class Client:
    """One of tritonclient's two modules, and a connection of its kind."""

    module: object
    connection: object

    def infer(self, model, tensors, outputs):
        inputs = []
        for name, values in tensors.items():
            kind = np_to_triton_dtype(values.dtype)
            inputs.append(self.module.InferInput(name, list(values.shape), kind))
            inputs[-1].set_data_from_numpy(values)
        limit = {"client_timeout": _SECONDS} if self.module is tritonclient.grpc else {}
        result = self.connection.infer(model, inputs, **limit)
        return [result.as_numpy(name) for name in outputs]


@contextmanager
def serving(environment, repository, scratch):
    """Yield a client for "http" and one for "grpc", once every model is ready."""
    asked = subprocess.check_output([f"{environment}/bin/python", "-I", "-c", _ASK_PATHS])
    packages, libraries, version = json.loads(asked)
    triton = Path(packages, "pytriton/tritonserver")
    # The package has a stub for each Python, and leaves it to its own launcher to pick one.
    backend = shutil.copytree(triton / "backends/python", scratch / "backends/python")
    shutil.copy(triton / f"python_backend_stubs/{version}/triton_python_backend_stub", backend)
    http_port, grpc_port = _free_ports(2)
    command = [
        triton / "bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={backend.parent}",
        *(f"--http-address={HOST}", f"--http-port={http_port}"),
        *(f"--grpc-address={HOST}", f"--grpc-port={grpc_port}"),
        "--allow-metrics=false",
        "--model-control-mode=explicit",
        "--load-model=*",
        "--exit-timeout-secs=5",
        # A container's shared memory may be only 64 MB.
        "--backend-config=python,shm-default-byte-size=1048576",
    ]
    variables = {
        # The backend ignores PYTHONPATH, and takes the packages of the first python3 on this.
        "PATH": f"{environment}/bin:{os.defpath}",
        "LD_LIBRARY_PATH": f"{libraries}:{packages}/nvidia_pytriton.libs",
        "ORT_DISABLE_TELEMETRY": "1",
    }
    log = scratch / "triton.log"
    with ExitStack() as stack:
        output = stack.enter_context(log.open("wb"))
        process = subprocess.Popen(
            command, env=variables, stdout=output, stderr=output, start_new_session=True
        )
        stack.callback(_stop, process)
        http = tritonclient.http.InferenceServerClient(f"{HOST}:{http_port}")
        _wait_until_ready(stack.enter_context(http), process, log)
        grpc = tritonclient.grpc.InferenceServerClient(
            f"{HOST}:{grpc_port}", channel_args=[("grpc.enable_http_proxy", 0)]
        )
        stack.enter_context(grpc)
        yield {"http": Client(tritonclient.http, http), "grpc": Client(tritonclient.grpc, grpc)}


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def _wait_until_ready(http, process, log):
    deadline = time.monotonic() + _SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError, InferenceServerException):
            if http.is_server_ready():
                return
        time.sleep(0.1)
    raise RuntimeError(f"Triton did not start:\n{log.read_text(errors='replace')[-6000:]}")


def _stop(process):
    process.terminate()
    try:
        process.wait(30)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)  # with the backend's stubs
        process.wait()
