"""Where a process stands among those that train together."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nvtab.errors import ArgumentError
from nvtab.io.sizes import as_count
from nvtab.schema import as_names


@dataclass(frozen=True)
class Placement:
    """Every host runs the same number of processes, and the first host is the master.

    Args:
        hosts: The names or addresses of all hosts, in the same order on each.
        current_host: This one; by default the only one.
        processes_per_host: By default one for each GPU, or one without any.
        local_index: This process's number on its host. None means that they are yet to be started.
        gpus: The GPUs on each host; by default as many as torch finds.
        network_interface: The one that reaches the other hosts.
        port: Where the master listens, if there are several hosts.

    >>> place = Placement(["a", "b"], "b", processes_per_host=4, local_index=1, gpus=0)
    >>> place.rank, place.world_size, place.master
    (5, 8, 'a')
    """

    hosts: Sequence[str] = ("127.0.0.1",)
    current_host: str | None = None
    processes_per_host: Any = None
    local_index: int | None = None
    gpus: Any = None
    network_interface: str | None = None
    port: int = 29500

    def __post_init__(self) -> None:
        hosts = as_names(self.hosts)
        current = hosts[0] if self.current_host is None and len(hosts) == 1 else self.current_host
        if len(set(hosts)) < len(hosts):
            raise ArgumentError(f"The hosts must differ, but are {list(hosts)}.")
        if current not in hosts:
            raise ArgumentError(
                f"The current host {current!r} is not among the hosts {list(hosts)}."
            )
        gpus = _gpu_count() if self.gpus is None else as_count("gpus", self.gpus, 0)
        count = max(gpus, 1) if self.processes_per_host is None else self.processes_per_host
        count = as_count("The number of processes", count)
        if gpus and count > gpus:
            raise ArgumentError(f"{count} processes need a GPU each, but there are only {gpus}.")
        settled = {
            "hosts": hosts,
            "current_host": current,
            "gpus": gpus,
            "processes_per_host": count,
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)
        self._check_local_index()

    def _check_local_index(self) -> None:
        count = self.processes_per_host
        if self.local_index is not None and not 0 <= self.local_index < count:
            raise ArgumentError(f"local_index must lie below {count}, but is {self.local_index}.")

    @property
    def master(self) -> str:
        return self.hosts[0]

    @property
    def world_size(self) -> int:
        return len(self.hosts) * self.processes_per_host

    @property
    def rank(self) -> int:
        host_index = self.hosts.index(self.current_host)
        return host_index * self.processes_per_host + (self.local_index or 0)

    @property
    def _gpu_index(self) -> int:
        # A launcher may show each rank only its own GPU.
        return 0 if self.gpus == 1 else self.local_index or 0

    @property
    def _may_share_host(self) -> bool:
        return self.processes_per_host > 1

    @classmethod
    def detect(cls, nproc: int | None = None) -> "Placement":
        """From torchrun's variables, or else SageMaker's, or else this host alone."""
        env = os.environ
        if {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= env.keys():
            return cls._of_torchrun(env, nproc)
        if (config := _sagemaker_resources(env)) is not None:
            gpus = _number(env, "SM_NUM_GPUS") if "SM_NUM_GPUS" in env else None
            place = (config["hosts"], config["current_host"], nproc, None, gpus)
            port = _number(env, "MASTER_PORT", cls.port)
            return cls(*place, config.get("network_interface_name"), port)
        return cls(processes_per_host=nproc)

    @classmethod
    def _of_torchrun(cls, env: Mapping[str, str], nproc: int | None) -> "Placement":
        rank, world_size, port = (_number(env, n) for n in ("RANK", "WORLD_SIZE", "MASTER_PORT"))
        count = as_count("LOCAL_WORLD_SIZE", _number(env, "LOCAL_WORLD_SIZE", 1))
        if not 0 <= rank < world_size:
            raise ArgumentError(f"RANK is {rank}, but WORLD_SIZE is only {world_size}.")
        if nproc not in (None, count):
            raise ArgumentError(
                f"nproc is {nproc}, but the launcher started {count}. Leave it out."
            )
        if world_size % count:
            raise ArgumentError("Every host must run the same number of processes.")
        # torchrun names only the master.
        hosts = [env["MASTER_ADDR"], *(f"host {index}" for index in range(1, world_size // count))]
        host_index, local_index = divmod(rank, count)
        local_rank = _number(env, "LOCAL_RANK", local_index)
        is_in_host_order = "LOCAL_WORLD_SIZE" in env and local_rank == local_index
        if "LOCAL_RANK" not in env or is_in_host_order:
            return cls(hosts, hosts[host_index], count, local_index, port=port)
        return _GivenRanks(hosts, hosts[host_index], count, local_rank, port=port, given_rank=rank)


@dataclass(frozen=True)
class _GivenRanks(Placement):
    """A rank and a local index from a launcher that does not tell which ranks share a host.

    The hosts are nominal. A guess from the local index would differ from rank to rank.
    """

    given_rank: int = 0

    def _check_local_index(self) -> None:
        if self.gpus and not 0 <= self._gpu_index < self.gpus:
            raise ArgumentError(
                f"LOCAL_RANK is {self.local_index}, but there are only {self.gpus} GPUs. "
                "Start at most one process for each."
            )

    @property
    def rank(self) -> int:
        return self.given_rank

    @property
    def _may_share_host(self) -> bool:
        return self.world_size > 1 and self.gpus > 1


def _number(env: Mapping[str, str], name: str, default: int | None = None) -> int:
    if (given := env.get(name, default)) is None:
        raise ArgumentError(
            f"{name} is not set. A launcher must set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT."
        )
    try:
        return int(given)
    except ValueError:
        raise ArgumentError(f"{name} must be a whole number, but is {given!r}.") from None


def sagemaker_folder() -> Path | None:
    """The base folder of a SageMaker training container, if this is one."""
    base = Path(os.environ.get("SAGEMAKER_BASE_DIR", "/opt/ml"))
    return base if (base / "input/config/resourceconfig.json").is_file() else None


def _sagemaker_resources(env: Mapping[str, str]) -> dict[str, Any] | None:
    if {"SM_HOSTS", "SM_CURRENT_HOST"} <= env.keys():
        return {
            "hosts": json.loads(env["SM_HOSTS"]),
            "current_host": env["SM_CURRENT_HOST"],
            "network_interface_name": env.get("SM_NETWORK_INTERFACE_NAME"),
        }
    base = sagemaker_folder()
    return json.loads((base / "input/config/resourceconfig.json").read_text()) if base else None


def _gpu_count() -> int:
    import torch

    return torch.cuda.device_count()
