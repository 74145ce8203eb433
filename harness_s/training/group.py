"""The ranks' process group. It needs no launcher, and listens on one address only."""

import os
import socket
from datetime import timedelta
from typing import Any

import psutil
import torch
import torch.distributed as distributed

from harness_s.errors import UserError
from harness_s.training.place import Place


def join(place: Place) -> None:
    patience = timedelta(seconds=place.patience_seconds)
    store = distributed.TCPStore(  # type: ignore[attr-defined]
        *place.meeting, place.size, place.rank == 0, patience, master_listen_fd=place.listener
    )
    _start(store, place.rank, place.size, torch.device(place.device), place.address, patience)


def start_deepspeed(device: torch.device) -> Any:
    """In the group that this process has joined, or else in one of its own."""
    if not distributed.is_initialized():
        _start(distributed.HashStore(), 0, 1, device, "127.0.0.1", None)  # type: ignore[attr-defined]
    os.environ |= {
        "DS_ACCELERATOR": device.type,
        "RANK": str(distributed.get_rank()),
        "WORLD_SIZE": str(distributed.get_world_size()),
        "LOCAL_RANK": str(device.index or 0),
    }
    import deepspeed

    # Gloo does without this extension, which takes a compiler and over a minute to build.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return deepspeed


def from_every_rank(own: torch.Tensor) -> torch.Tensor:
    rows = [torch.empty_like(own) for _ in range(distributed.get_world_size())]
    distributed.all_gather(rows, own)
    return torch.stack(rows)


def _start(
    store: Any, rank: int, size: int, device: torch.device, address: str, patience: timedelta | None
) -> None:
    interface = _interface_of(address)
    os.environ |= {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=patience)


def _interface_of(address: str) -> str:
    """Gloo and NCCL are told an interface, and listen on its first address."""
    firsts = {}
    for name, entries in psutil.net_if_addrs().items():
        for entry in [each for each in entries if each.family in (socket.AF_INET, socket.AF_INET6)][:1]:
            firsts[entry.address] = str(name)
    if address not in firsts:
        raise UserError(
            f"the trainer cannot listen on {address}: this host's interfaces offer {', '.join(firsts)}"
        )
    return firsts[address]
