"""How tensors get their memory on a CPU. PyTorch reads these variables once, so they come before it."""

import os

# With small pages, faulting in each new tensor takes up to a quarter of an update.
SETTINGS = {"THP_MEM_ALLOC_ENABLE": "1"}


def prefer_huge_pages() -> None:
    for name, value in SETTINGS.items():
        os.environ.setdefault(name, value)
