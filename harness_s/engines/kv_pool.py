"""Keys and values of many sequences in one pool, and the attention that reads them from there.

The model runs on one flat row of tokens. Each token owns a slot of the pool, and a sequence is a list
of slots, so sequences that begin alike share slots and their common prefix is computed once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from harness_s.attention import attend

ATTENTION = "harness_s_pooled"
_CALL_COST, _READ_COST = 2000, 8  # of one call and of reading one slot, where a query's use of a slot costs 1


class KVPool:
    """Slots are handed out in order and freed all at once, when nothing is running."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._first_of_kind: list[int] = []  # for each slot, the first with its token and history
        self._children: dict[tuple[int, int], int] = {}  # (the slot before, token) -> slot
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    @property
    def free(self) -> int:
        return self.capacity - len(self._first_of_kind)

    def known_prefix(self, tokens: Sequence[int]) -> list[int]:
        slots = [-1]
        for token in tokens:
            if (slot := self._children.get((slots[-1], token))) is None:
                break
            slots.append(slot)
        return slots[1:]

    def extend(self, slots: list[int], tokens: Sequence[int]) -> None:
        """Give each token a new slot. The next forward pass must fill them."""
        for token in tokens:
            before, slot = self._first_of_kind[slots[-1]] if slots else -1, len(self._first_of_kind)
            self._first_of_kind.append(self._children.setdefault((before, token), slot))
            slots.append(slot)

    def write(self, layer: int, slots: Tensor, key_THD: Tensor, value_THD: Tensor) -> tuple[Tensor, Tensor]:
        if layer not in self._layers:
            self._layers[layer] = (
                key_THD.new_empty(self.capacity, *key_THD.shape[1:]),
                value_THD.new_empty(self.capacity, *value_THD.shape[1:]),
            )
        keys, values = self._layers[layer]
        return keys.index_copy_(0, slots, key_THD), values.index_copy_(0, slots, value_THD)


@dataclass
class _Block:
    """Sequences that attend in one call, to all of their slots under a mask."""

    members: list[tuple[list[int], int]] = field(default_factory=list)  # slots, and how many are new
    slots: set[int] = field(default_factory=set)
    queries: int = 0

    def gains_by(self, slots: list[int], new: int) -> bool:
        """Joining saves a call and reads shared slots once, but every query pays for every slot."""
        together = _cost(self.queries + new, len(self.slots.union(slots)))
        return together < _cost(self.queries, len(self.slots)) + _cost(new, len(slots))

    def add(self, slots: list[int], new: int) -> None:
        self.members.append((slots, new))
        self.slots.update(slots)
        self.queries += new

    def mask(self) -> tuple[Tensor, Tensor]:
        """Its slots, and which of them each query sees."""
        slots_L = np.sort(np.fromiter(self.slots, np.int64))
        visible_QL, row = np.zeros((self.queries, len(slots_L)), bool), 0
        for slots, new in self.members:
            visible_QL[row : row + new, slots_L.searchsorted(slots)] = np.tri(
                new, len(slots), len(slots) - new, bool
            )
            row += new
        return torch.from_numpy(slots_L), torch.from_numpy(visible_QL)


def _cost(queries: int, slots: int) -> int:
    return _CALL_COST + slots * (_READ_COST + queries)


class Plan:
    """One forward pass: for each sequence, its slots and how many of the last ones are new."""

    def __init__(
        self, pool: KVPool, sequences: Sequence[tuple[list[int], int]], device: torch.device
    ) -> None:
        self.pool = pool
        self.new_slots = torch.tensor([s for slots, new in sequences for s in slots[-new:]], device=device)
        self.positions = torch.tensor(
            [p for slots, new in sequences for p in range(len(slots) - new, len(slots))], device=device
        )
        blocks: list[_Block] = []
        rows: list[int] = []
        ends = accumulate(new for _, new in sequences)
        # Sorting puts sequences with a common prefix side by side.
        for (slots, new), end in sorted(zip(sequences, ends, strict=True)):
            if not (blocks and blocks[-1].gains_by(slots, new)):
                blocks.append(_Block())
            blocks[-1].add(slots, new)
            rows += range(end - new, end)
        self.blocks = [(slots.to(device), visible.to(device)) for slots, visible in map(_Block.mask, blocks)]
        self.rows = torch.tensor(rows, device=device)  # in the order of the blocks


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: None,
    *,
    plan: Plan,
    scaling: float,
    **_: Any,
) -> tuple[Tensor, None]:
    query_THD, key_THD, value_THD = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    keys, values = plan.pool.write(module.layer_idx, plan.new_slots, key_THD, value_THD)
    queries = query_THD.index_select(0, plan.rows).split([len(visible) for _, visible in plan.blocks])
    outputs = [
        attend(query_QHD, keys.index_select(0, slots_L), values.index_select(0, slots_L), visible_QL, scaling)
        for query_QHD, (slots_L, visible_QL) in zip(queries, plan.blocks, strict=True)
    ]
    return query_THD.new_empty(query_THD.shape).index_copy_(0, plan.rows, torch.cat(outputs))[None], None


AttentionInterface.register(ATTENTION, _attend)
