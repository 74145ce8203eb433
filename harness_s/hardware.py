"""Where tensors live."""

import ctypes
import gc

import torch

from harness_s.errors import UserError

_OMP_PAUSE_SOFT = 1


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


def release_memory(keep_heap: bool = False) -> None:
    """Hand freed memory back. `keep_heap` leaves main memory with this process, for its next phase."""
    gc.collect()
    torch.cuda.empty_cache()
    release_threads()
    if not keep_heap and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def release_threads() -> None:
    """End the calling thread's OpenMP team. While two teams exist, both sleep at every barrier."""
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(_OMP_PAUSE_SOFT)
