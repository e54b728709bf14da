"""`nvtab serve` under load, beside MLServer with a model that does nothing.

Run it in the environment of `make test-integrations`: python -m benchmarks.server_load

One request in ten is bad, and one in 20 of those is oversized. Every answer of nvtab's is checked,
and the exit status is 1 if any is wrong. The rate and the latencies are those of the good requests.
"""

import argparse
import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from tests.integrations.load import put_under_load
from tests.integrations.movies import Movies, trained
from tests.integrations.servers import HOST, NAME, Server, serving

# The protocol, the rows in a request, and the clients.
LOADS = [("http", 1, 1), ("grpc", 1, 1), ("http", 100, 4), ("grpc", 100, 4)]
ROUNDS = 3
IDLE_MODEL = """
from mlserver import MLModel
from mlserver.types import InferenceResponse, ResponseOutput

class Idle(MLModel):
    async def predict(self, payload):
        rows = payload.inputs[0].shape[0]
        score = ResponseOutput(name="score", datatype="FP32", shape=[rows], data=[0.5] * rows)
        return InferenceResponse(model_name=self.name, outputs=[score])
"""


@contextlib.contextmanager
def idle_mlserver(folder: Path) -> Iterator[Server]:
    """`mlserver start`, in one process and with no access log, as nvtab runs it."""
    with contextlib.ExitStack() as held:
        ports = [
            held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in "hgm"
        ]
    settings = dict(zip(("http_port", "grpc_port", "metrics_port"), ports, strict=True))
    settings |= {"host": HOST, "parallel_workers": 0, "debug": False}
    folder.mkdir()
    (folder / "settings.json").write_text(json.dumps(settings))
    model = {"name": NAME, "implementation": "idle.Idle"}
    (folder / "model-settings.json").write_text(json.dumps(model))
    (folder / "idle.py").write_text(IDLE_MODEL)
    command = [Path(sys.executable).with_name("mlserver"), "start", "."]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield _once_ready(Server(process, *ports[:2]))
        finally:
            process.kill()


def _once_ready(server: Server) -> Server:
    while server.process.poll() is None:
        with contextlib.suppress(OSError):
            if server.send(path=f"/v2/models/{NAME}/ready", method="GET")[0] == 200:
                return server
        time.sleep(0.1)
    raise RuntimeError("MLServer did not start.")


def measure(title: str, server: Server, movies: Movies, seconds: float) -> list[str]:
    """Print the figures, and return the answers that were not nvtab's right ones."""
    process, tallies = psutil.Process(server.process.pid), {load: [] for load in LOADS}
    memory = [process.memory_info().rss]
    for seed in range(ROUNDS):
        for (protocol, rows, clients), found in tallies.items():
            share = seconds / ROUNDS / len(LOADS)
            found.append(
                put_under_load(server, protocol, movies, rows, clients, seconds=share, seed=seed)
            )
            memory.append(process.memory_info().rss)
    print(f"\n{title}")
    print("protocol  rows  clients  requests/s  median ms  99th ms     good     bad  oversized")
    for (protocol, rows, clients), found in tallies.items():
        latencies = np.concatenate([tally.latencies for tally in found])
        rate = len(latencies) / sum(tally.seconds for tally in found)
        median, tail = np.percentile(latencies, [50, 99]) * 1000
        print(
            f"{protocol:8}{rows:6}{clients:9}{rate:12.0f}{median:11.2f}{tail:9.2f}"
            f"{len(latencies):9,}{sum(tally.bad for tally in found):8,}"
            f"{sum(tally.oversized for tally in found):11,}"
        )
    print("resident MB, at the start and after each load:", *(round(n / 1e6) for n in memory))
    return [each for found in tallies.values() for tally in found for each in tally.wrong]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=12, help="of load on each server")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder:
        movies = trained(Path(folder) / NAME)
        with serving(movies.folder) as server:
            wrong = measure("nvtab serve", server, movies, seconds)
        print(f"wrong answers: {len(wrong)}", *wrong[:5], sep="\n")
        with idle_mlserver(Path(folder) / "idle") as server:
            measure("MLServer, with a model that does nothing", server, movies, seconds)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
