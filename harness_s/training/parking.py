"""Moving everything that a DeepSpeed engine holds off its device, and back.

DeepSpeed's own `offload_states` lacks stage 0, its bfloat16 optimiser and PyTorch's AdamW at stage 3.
Emptying each storage in place serves them all, because the views into it stay valid.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, UntypedStorage, nn


class Parking:
    """The tensors must not be touched between `park` and `fetch`."""

    def __init__(self) -> None:
        self._copies: list[tuple[UntypedStorage, UntypedStorage]] = []

    def park(self, engine: object, device: torch.device) -> None:
        for tensor in tensors_of(engine):
            storage = tensor.untyped_storage()
            if storage.device.type == device.type and storage.nbytes() and storage.resizable():
                self._copies.append((storage, UntypedStorage(storage.nbytes()).copy_(storage)))
                storage.resize_(0)

    def fetch(self) -> None:
        while self._copies:
            storage, copy = self._copies.pop()
            storage.resize_(copy.nbytes())
            storage.copy_(copy)


def tensors_of(root: object) -> Iterator[Tensor]:
    """Those that it reaches through containers, modules, optimisers and DeepSpeed's own objects."""
    seen, waiting = {}, [root]
    while waiting:
        each = waiting.pop()
        if id(each) in seen:
            continue
        seen[id(each)] = each
        if isinstance(each, Tensor):
            yield each
            waiting += [vars(each), each.grad if each.is_leaf else None]
        elif isinstance(each, dict):
            waiting += each.values()
        elif isinstance(each, list | tuple | set):
            waiting += each
        elif isinstance(each, nn.Module | torch.optim.Optimizer) or _is_deepspeed_s(each):
            waiting.append(getattr(each, "__dict__", None))


def _is_deepspeed_s(value: object) -> bool:
    return type(value).__module__.startswith("deepspeed.")
