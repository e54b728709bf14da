"""Where the hosts meet: a store on the master, whose name may not resolve at first."""

import ipaddress
import os
import socket
import sys
import time
from datetime import timedelta

import torch.distributed as dist

from nvtab.errors import TrainingError
from nvtab.training.placement import Placement

Address = tuple[str, int]

_PATIENCE = timedelta(minutes=15)
_RETRY_SECONDS = 1.0
# Debian maps a host's own name to this address, which the other hosts cannot reach.
_DEBIAN_OWN_ADDRESS = "127.0.1.1"


def open_store(place: Placement) -> tuple[dist.Store, Address]:
    """Start the store on the master, or else connect to it. The ranks find it at the address."""
    if len(place.hosts) == 1:
        master, port = "127.0.0.1", 0
    else:
        master, port = place.master, place.port
    ip = _resolved(master)
    try:
        if place.current_host != place.master:
            return connect((ip, port)), (ip, port)
        # Left to itself, the store would listen on every interface.
        is_debian_alias = ip == _DEBIAN_OWN_ADDRESS and master != ip
        listener = socket.create_server(("" if is_debian_alias else ip, port))
        port = listener.getsockname()[1]
        store = dist.TCPStore(
            ip, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return store, (ip, port)
    except (OSError, dist.DistError) as error:
        raise TrainingError(f"The hosts cannot meet at {master}:{port}: {error}") from None


def connect(address: Address) -> dist.Store:
    return dist.TCPStore(*address, timeout=_PATIENCE)


def wait_for_own_name(place: Placement, master_ip: str) -> None:
    """With no interface named, gloo listens at this host's name, or on loopback if that fails."""
    has_interface = place.network_interface or "GLOO_SOCKET_IFNAME" in os.environ
    if not has_interface and not ipaddress.ip_address(master_ip).is_loopback:
        _resolved(socket.gethostname())


def _resolved(host: str) -> str:
    """Return a host's address. A cluster may publish a name some time after its host starts."""
    deadline = time.monotonic() + _PATIENCE.total_seconds()
    minutes = f"{_PATIENCE.total_seconds() / 60:g} minutes"
    has_said = False
    while True:
        try:
            return socket.gethostbyname(host)
        except socket.gaierror as error:
            if time.monotonic() >= deadline:
                raise TrainingError(
                    f"The host name {host!r} did not resolve in {minutes}: {error}. Check its "
                    "spelling, or give the hosts' addresses and network_interface."
                ) from None
        if not has_said:
            print(f"Waiting up to {minutes} for the name {host!r} to resolve.", file=sys.stderr)
            has_said = True
        time.sleep(_RETRY_SECONDS)
