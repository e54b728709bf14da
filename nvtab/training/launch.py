"""Starting this host's ranks, and stopping them all with the first error on any host.

The master's launcher holds a store. The ranks meet through it, and errors and results go there.
"""

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn

import cloudpickle
import torch.distributed as dist

from nvtab.engine import local_threads
from nvtab.errors import TrainingError
from nvtab.training import group, loop, meeting, stopping
from nvtab.training.placement import Placement

_SILENT_SECONDS = 40
_POLL_SECONDS = 0.2
# Long enough for every launcher to see an error before the store goes away with the master's.
_NOTICE_SECONDS = 1.5


def launch(task: loop.Task, place: Placement) -> dict[str, Any]:
    store, address = meeting.open_store(place)
    if group.chosen_backend(place, task.settings.backend) == "gloo":
        meeting.wait_for_own_name(place, address[0])
    count = place.processes_per_host
    threads = os.environ.get("OMP_NUM_THREADS", str(max(local_threads() // count, 1)))
    environment = {**os.environ, "OMP_NUM_THREADS": threads, "LOCAL_WORLD_SIZE": str(count)}
    environment["PYTHONPATH"] = os.pathsep.join(path or os.getcwd() for path in sys.path)
    # Plain subprocesses work from a notebook, and do not run the user's script again.
    command = [sys.executable, "-P", "-c", f"import {__name__} as launch; launch.serve()"]
    pickled = cloudpickle.dumps(task)
    with contextlib.ExitStack() as stack:
        ranks = []
        for _ in range(count):
            ranks.append(subprocess.Popen(command, stdin=subprocess.PIPE, env=environment))
            stack.callback(_end, ranks[-1])
        stack.enter_context(stopping.sigterm_put_off(partial(_pass_on_sigterm, ranks)))
        for index, rank in enumerate(ranks):
            assert rank.stdin is not None
            with contextlib.suppress(BrokenPipeError):  # it has died, which the watch reports
                pickle.dump((replace(place, local_index=index), address, pickled), rank.stdin)
                rank.stdin.flush()
        try:
            return _watch(store, place, ranks)
        except dist.DistError as error:
            raise TrainingError(f"The master host {place.master} is gone: {error}") from None


def _pass_on_sigterm(ranks: Sequence[subprocess.Popen[bytes]]) -> None:
    for rank in ranks:
        rank.terminate()


def _end(rank: subprocess.Popen[bytes]) -> None:
    rank.kill()
    with contextlib.suppress(BrokenPipeError):
        rank.communicate()


def _watch(store: Any, place: Placement, ranks: Sequence[subprocess.Popen[bytes]]) -> Any:
    store.set_timeout(timedelta(seconds=_SILENT_SECONDS))
    heard = {host: (0, time.monotonic()) for host in place.hosts}
    while not store.check(["error"]):
        if all(rank.poll() == 0 for rank in ranks):
            result = json.loads(store.get("result"))
            store.add("finished", 1)
            if place.current_host == place.master:
                _wait_for_other_hosts(store, place)
            return result
        _note_deaths(store, place, ranks)
        for host, (count, since) in heard.items():
            beats = store.add(f"beats of {host}", int(host == place.current_host))
            if beats != count:
                heard[host] = beats, time.monotonic()
            elif (
                beats and time.monotonic() - since > _SILENT_SECONDS and not store.check(["result"])
            ):
                store.set("error", f"The host {host} has stopped answering.")
        time.sleep(_POLL_SECONDS)
    message = store.get("error")
    # A death shows first as another rank's broken connection, so the real cause gets a moment.
    with contextlib.suppress(dist.DistError):
        for _ in range(3):
            _note_deaths(store, place, ranks)
            time.sleep(_POLL_SECONDS)
            message = store.get("error")
    time.sleep(_NOTICE_SECONDS if len(place.hosts) > 1 else 0)
    raise TrainingError(message.decode())


def _wait_for_other_hosts(store: Any, place: Placement) -> None:
    """The master's store must outlast their last look at it."""
    deadline = time.monotonic() + _SILENT_SECONDS
    while time.monotonic() < deadline and store.add("finished", 0) < len(place.hosts):
        time.sleep(_POLL_SECONDS)


def _note_deaths(store: Any, place: Placement, ranks: Sequence[subprocess.Popen[bytes]]) -> None:
    for index, rank in enumerate(ranks):
        who = f"Rank {place.rank + index} on {place.current_host}"
        if (code := rank.poll()) and not store.check([f"error of {place.rank + index}"]):
            how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
            store.set("error", f"{who} {how}. Run this again to resume from the checkpoint.")


def serve() -> None:
    """The whole life of a rank."""
    place, address, pickled = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_launcher, daemon=True).start()
    store = meeting.connect(address)
    try:
        task = pickle.loads(pickled)
        with group.joined(place, task.settings.backend, dist.PrefixStore("group", store)):
            # Until all have joined there is nothing to save, and SIGTERM may simply end the rank.
            sigterm = stopping.Sigterm()
            signal.signal(signal.SIGTERM, sigterm)
            result = loop.run_rank(task, place, sigterm)
            if place.rank == 0:
                store.set("result", json.dumps(result))
    except stopping.Stopped as stop:
        _fail(store, place, str(stop))
    except Exception:
        who = f"Rank {place.rank} on {place.current_host}"
        _fail(store, place, f"{who} failed.\n{traceback.format_exc().rstrip()}")


def _fail(store: Any, place: Placement, message: str) -> NoReturn:
    with contextlib.suppress(dist.DistError):
        store.compare_set("error", "", message)
        store.set(f"error of {place.rank}", "")
    sys.stdout.flush()
    os._exit(1)


def _end_with_launcher() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns only when the launcher's end of the pipe closes
    os._exit(1)
