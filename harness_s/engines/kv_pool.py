"""Keys and values of many sequences in one pool, and the attention that reads them from there.

The model runs on one flat row of tokens. Each token owns a slot of the pool, and a sequence is a list
of slots, so sequences that begin alike share slots and their common prefix is computed once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface

ATTENTION = "harness_s_pooled"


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


@dataclass(frozen=True)
class _Block:
    """Sequences that attend in one call: S of them, with Q new tokens and up to L visible ones each."""

    rows_SQ: Tensor
    slots_SL: Tensor
    visible_S1QL: Tensor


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
        # Sequences of about one length go together, so that little is padding.
        alike: dict[tuple[int, int], list[tuple[int, list[int]]]] = {}
        row = 0
        for slots, new in sequences:
            alike.setdefault((new, len(slots).bit_length()), []).append((row, slots))
            row += new
        self.blocks = [self._block(new, members, device) for (new, _), members in alike.items()]

    def _block(self, new: int, members: list[tuple[int, list[int]]], device: torch.device) -> _Block:
        rows_SQ = torch.tensor([list(range(row, row + new)) for row, _ in members], device=device)
        # Padding points at slot 0, which is always filled: a masked NaN would still spread.
        slots_SL = pad_sequence([torch.tensor(slots) for _, slots in members], batch_first=True).to(device)
        visible_SQL = torch.arange(slots_SL.shape[1], device=device) <= self.positions[rows_SQ][..., None]
        return _Block(rows_SQ, slots_SL, visible_SQL[:, None])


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
    pooled = plan.pool.write(module.layer_idx, plan.new_slots, key_THD, value_THD)
    output_THD = query_THD.new_empty(query_THD.shape)
    for block in plan.blocks:
        keys_SKLD, values_SKLD = (
            each.index_select(0, block.slots_SL.flatten()).unflatten(0, block.slots_SL.shape).transpose(1, 2)
            for each in pooled
        )
        query_SHQD = query_THD[block.rows_SQ].transpose(1, 2)
        shape = query_SHQD.shape
        if shape[2] == 1:  # heads that share keys act as several queries, which reads those keys once
            query_SHQD = query_SHQD.reshape(shape[0], keys_SKLD.shape[1], -1, shape[3])
        output_SHQD = scaled_dot_product_attention(
            query_SHQD, keys_SKLD, values_SKLD, block.visible_S1QL, scale=scaling, enable_gqa=True
        )
        output_THD[block.rows_SQ] = output_SHQD.reshape(shape).transpose(1, 2)
    return output_THD[None], None


AttentionInterface.register(ATTENTION, _attend)
