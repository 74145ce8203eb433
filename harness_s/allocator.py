"""How tensors get their memory on a CPU. Left alone, page faults take up to a quarter of an update."""

import ctypes
import os

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_MIB = 2**20


def tune_allocator() -> None:
    """Before torch is imported. Freed memory is then reused until `release_memory` hands it back."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for large tensors
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)
        mallopt(_M_TOP_PAD, 64 * _MIB)
        mallopt(_M_TRIM_THRESHOLD, 1024 * _MIB)
