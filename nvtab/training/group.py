"""Joining the process group, on a GPU or without."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

# Imported later, as torch's optimizers do, this keeps the live group as a default argument. Gloo's
# threads then outlive destroy_process_group, and abort the process if they wake while it exits.
import torch.distributed.nn

from nvtab.training.placement import Placement
from nvtab.training.stopping import Stopped

# The others wait while rank 0 scores, checkpoints and uploads. NCCL's own limit is ten minutes.
_PATIENCE = timedelta(minutes=30)


def chosen_backend(place: Placement, backend: str | None) -> str:
    return backend or ("nccl" if place.gpus else "gloo")


@contextmanager
def joined(place: Placement, backend: str | None, store: Any = None) -> Iterator[None]:
    """With no store, the group is found through torchrun's variables or else at the master."""
    if place.gpus:
        torch.cuda.set_device(place._gpu_index)
    if place.world_size == 1 or dist.is_initialized():
        yield
        return
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    interface = place.network_interface or (loopback if len(place.hosts) == 1 else None)
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") if interface else ():
        os.environ.setdefault(name, str(interface))
    by_address = "env://" if "MASTER_ADDR" in os.environ else f"tcp://{place.master}:{place.port}"
    dist.init_process_group(
        chosen_backend(place, backend),
        None if store else by_address,
        store=store,
        rank=place.rank,
        world_size=place.world_size,
        timeout=_PATIENCE,
    )
    # After other errors the others may never come, and the process is about to end anyway.
    try:
        yield
    except Stopped:
        dist.destroy_process_group()
        raise
    dist.destroy_process_group()
