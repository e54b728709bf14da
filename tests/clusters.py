"""A cluster as users start one: `dask scheduler` and `dask worker`, each in its own folder."""

import contextlib
import json
import os
import subprocess
import sys
import time

from distributed import Client

from tests.helpers import ROOT


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class Cluster(contextlib.ExitStack):
    def __init__(self, folder, workers=2):
        super().__init__()
        self._folder, self._count, self._started = folder, workers, 0

    def __enter__(self):
        try:
            file = self._folder / "scheduler.json"
            self.scheduler = self._start("scheduler", "--port", 0, "--scheduler-file", file)
            wait_for(lambda: file.exists() and file.read_text().endswith("}"))
            self.address = json.loads(file.read_text())["address"]
            self.workers = [self.add_worker() for _ in range(self._count)]
            self.client = Client(self.address, set_as_default=False, timeout=10)
            self.callback(self._close_client)
            self.client.wait_for_workers(self._count, timeout=120)
        except BaseException:
            self.close()
            raise
        return self

    def _close_client(self):
        with contextlib.suppress(Exception):  # the test may have killed the scheduler
            self.client.close(timeout=2)

    def add_worker(self, *options):
        return self._start("worker", self.address, "--nthreads", 1, "--no-nanny", *options)

    def _start(self, *arguments):
        self._started += 1
        (folder := self._folder / f"process_{self._started}").mkdir()
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        environment = {**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": str(folder)}
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *map(str, arguments), *loopback],
            cwd=folder,
            env=environment,
            stderr=self.enter_context(open(folder / "log", "w")),  # noqa: SIM115
        )
        self.callback(process.wait)
        self.callback(process.kill)
        return process
