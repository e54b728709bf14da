"""Hosts on one machine: network namespaces on a bridge, each with its own name and `/tmp`.

No link leads out of them, so what runs there reaches only the other hosts.
"""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.helpers import ROOT

_SUBNET = "10.77.0"


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


class Network(contextlib.ExitStack):
    """`shared` is a folder that all the hosts see at one path."""

    def __init__(self, *names):
        super().__init__()
        self.addresses = {name: f"{_SUBNET}.{number}" for number, name in enumerate(names, 1)}
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "HOME": "/tmp",
            "LANG": "C.UTF-8",
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
        }
        self._holders, self._logs = {}, 0

    def __enter__(self):
        try:
            self._switch = self._namespace("switch")
            _ip("-n", self._switch, "link", "add", "name", "bridge0", "type", "bridge")
            _ip("-n", self._switch, "link", "set", "bridge0", "up")
        except (OSError, subprocess.CalledProcessError) as error:
            self.close()
            pytest.skip(f"network namespaces cannot be made here: {error}")
        try:
            self._folder = Path(tempfile.mkdtemp(prefix="nvtab-hosts-", dir="/var/tmp"))
            self.callback(shutil.rmtree, self._folder)
            self.shared = self._folder / "shared"
            self.shared.mkdir()
            lines = [f"{address} {name}" for name, address in self.addresses.items()]
            (self._folder / "hosts").write_text("\n".join(["127.0.0.1 localhost", *lines, ""]))
            for name in self.addresses:
                self._add_host(name)
        except BaseException:
            self.close()
            raise
        return self

    def _namespace(self, name):
        _ip("netns", "add", namespace := f"nvtab-{os.getpid()}-{name}")
        self.callback(_ip, "netns", "delete", namespace)
        return namespace

    def _add_host(self, name):
        own, port = self._namespace(name), self._port(name)
        _ip("-n", own, "link", "add", "eth0", "type", "veth", "peer", port, "netns", self._switch)
        _ip("-n", self._switch, "link", "set", port, "master", "bridge0", "up")
        _ip("-n", own, "address", "add", f"{self.addresses[name]}/24", "dev", "eth0")
        for link in ("lo", "eth0"):
            _ip("-n", own, "link", "set", link, "up")
        (private := self.private(name)).mkdir()
        steps = [["hostname", name], ["mount", "--bind", self._folder / "hosts", "/etc/hosts"]]
        steps += [["mount", "--bind", os.devnull, "/etc/resolv.conf"]]
        for needed in (path for path in (ROOT, Path(sys.prefix)) if path.is_relative_to("/tmp")):
            inside = private / needed.relative_to("/tmp")
            steps += [["mkdir", "-p", inside], ["mount", "--bind", needed, inside]]
        steps += [["mount", "--rbind", private, "/tmp"], ["echo", "ready"], ["exec", "cat"]]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        command = ["ip", "netns", "exec", own, "unshare", "--mount", "--uts", "sh", "-c", script]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holders[name] = self.enter_context(subprocess.Popen(command, **pipes))
        assert self._holders[name].stdout.readline() == b"ready\n"

    def _port(self, name):
        return f"port{list(self.addresses).index(name)}"

    def private(self, name):
        """Where the host's `/tmp` lies."""
        return self._folder / f"tmp-of-{name}"

    def cut_off(self, name):
        """Pull the cable at the switch, so that no connection is closed in good order."""
        _ip("-n", self._switch, "link", "set", self._port(name), "nomaster")

    def start(self, name, *command):
        """Start a command on a host. It ends with the network, and its output goes to `log`."""
        self._logs += 1
        log, holder = self._folder / f"{self._logs}.log", str(self._holders[name].pid)
        entering = ["nsenter", "--target", holder, "--net", "--mount", "--uts"]
        with open(log, "w") as file:
            process = subprocess.Popen(
                [*entering, "env", "--chdir=/tmp", *map(str, command)],
                env=self.environment,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        process.log = log
        self.callback(_end, process, name)
        return process

    def python(self, name, script):
        return self.start(name, "python", "-c", script)


def succeeded(process):
    """Wait for a process, and return its output."""
    assert process.wait() == 0, process.log.read_text()
    return process.log.read_text()


def _end(process, name):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    print(f"--- {name}\n{process.log.read_text()[-3000:]}")  # shown if the test fails
