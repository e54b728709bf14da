"""`nvtab serve` in a process of its own, and requests to it."""

import http.client
import json
import re
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.grpc.service_pb2 import ModelInferRequest
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor

HOST, NAME = "127.0.0.1", "model"
INFER = f"/v2/models/{NAME}/infer"


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen
    http_port: int
    grpc_port: int
    log: object = None

    def errors(self):
        """What it has written to stderr."""
        self.log.seek(0)
        return self.log.read()

    def client(self, protocol):
        module, port = getattr(tritonclient, protocol), getattr(self, f"{protocol}_port")
        return module.InferenceServerClient(f"{HOST}:{port}")

    def infer(self, protocol, tensors, asked=()):
        """Send arrays by name through tritonclient, and return the outputs likewise."""
        module, inputs = getattr(tritonclient, protocol), []
        options = {"binary_data": False} if protocol == "http" else {}
        for name, array in tensors.items():
            datatype = np_to_triton_dtype(array.dtype)
            empty = module.InferInput(name, array.shape, datatype)
            inputs.append(empty.set_data_from_numpy(array, **options))
        outputs = [module.InferRequestedOutput(name, **options) for name in asked] or None
        with self.client(protocol) as client:
            result = client.infer(NAME, inputs, outputs=outputs)
        response = result.get_response() if protocol == "http" else result.get_response(True)
        return {each["name"]: result.as_numpy(each["name"]) for each in response["outputs"]}

    def send(self, body=None, path=INFER, method="POST", headers=None):
        """Return the status and the text of the answer. A dict is sent as JSON."""
        body = json.dumps(body) if isinstance(body, dict) else body
        with closing(http.client.HTTPConnection(HOST, self.http_port, timeout=60)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode()


def command(folder, *flags):
    ports = ["--http-port", "0", "--grpc-port", "0"]
    return [sys.executable, "-m", "nvtab", "serve", str(folder), *ports, *map(str, flags)]


@contextmanager
def serving(folder, *flags, **options):
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(
            command(folder, *flags), stdout=subprocess.PIPE, stderr=log, text=True, **options
        ) as process,
    ):
        try:
            ports = re.findall(rf"{re.escape(HOST)}:(\d+)", process.stdout.readline())
            if not ports:
                log.seek(0)
                raise RuntimeError(f"The server did not start: {log.read()}")
            yield Server(process, *map(int, ports), log)
        finally:
            process.kill()


def as_json(tensors):
    """Arrays by name as the body of a request."""
    return {
        "inputs": [entry(n, np_to_triton_dtype(a.dtype), a.tolist()) for n, a in tensors.items()]
    }


def entry(name, datatype, data, shape=None):
    shape = list(np.shape(data)) if shape is None else shape
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def as_message(tensors, model_name=NAME):
    """Arrays by name as a gRPC request with raw contents."""
    message = ModelInferRequest(model_name=model_name)
    for name, array in tensors.items():
        message.inputs.add(name=name, datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
        is_text = array.dtype == object and array.size
        raw = serialize_byte_tensor(array).item() if is_text else array.tobytes()
        message.raw_input_contents.append(raw)
    return message
