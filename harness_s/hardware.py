"""Where tensors live."""

import ctypes
import gc

import torch

from harness_s.errors import UserError


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.device(name)


def trainer_gpus(name: str, ranks: int) -> range:
    """One for each rank, counted from that device. None on a CPU."""
    device = pick_device(name)
    if device.type != "cuda":
        return range(0)
    first, seen = device.index or 0, torch.cuda.device_count()
    if first + ranks > seen:
        raise UserError(
            f"trainer.ranks is {ranks}, counted from cuda:{first}, but PyTorch sees {seen} GPUs on this host"
        )
    return range(first, first + ranks)


def release_memory() -> None:
    """Hand freed memory back, so that an engine and a trainer can take turns with it."""
    gc.collect()
    torch.cuda.empty_cache()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps it otherwise
        trim(0)
