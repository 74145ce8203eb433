"""Attention within a pack, block by block: no mask is ever as large as the pack's square."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from harness_s.attention import attend
from harness_s.training.head import recomputed
from harness_s.training.packing import Pack

ATTENTION = "harness_s_tree"
BLOCK_QUERIES = {"cpu": 128, "cuda": 2048}
MOST_KEPT_PAIRS = 2**22  # of query and key, in a layer. Past it, the backward pass attends again


class Tree:
    """A block of nodes reads only its own keys and those of its first node's ancestors."""

    def __init__(self, pack: Pack, device: torch.device) -> None:
        self._last_descendant_N = torch.tensor(pack.last_descendants(), device=device)
        nodes_N = torch.arange(len(pack.tokens), device=device)
        self._blocks = [
            (own_Q, nodes_N[(nodes_N <= own_Q[-1]) & (self._last_descendant_N >= own_Q[0])])
            for own_Q in nodes_N.split(BLOCK_QUERIES[device.type])
        ]
        self._large = sum(len(own_Q) * len(seen_L) for own_Q, seen_L in self._blocks) > MOST_KEPT_PAIRS

    def attend(self, query_NHD: Tensor, key_NKD: Tensor, value_NKD: Tensor, scale: float) -> Tensor:
        compute = partial(recomputed, self._attend_block) if self._large else self._attend_block
        queries = query_NHD.split([len(own_Q) for own_Q, _ in self._blocks])
        return torch.cat(
            [
                compute(query_QHD, key_NKD, value_NKD, *block, scale)
                for query_QHD, block in zip(queries, self._blocks, strict=True)
            ]
        )

    def _attend_block(
        self,
        query_QHD: Tensor,
        key_NKD: Tensor,
        value_NKD: Tensor,
        own_Q: Tensor,
        seen_L: Tensor,
        scale: float,
    ) -> Tensor:
        visible_QL = (seen_L <= own_Q[:, None]) & (own_Q[:, None] <= self._last_descendant_N[seen_L])
        return attend(
            query_QHD, key_NKD.index_select(0, seen_L), value_NKD.index_select(0, seen_L), visible_QL, scale
        )


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: None,
    tree: Tree | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if tree is None:  # a plain causal row
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    query_NHD, key_NKD, value_NKD = (each.squeeze(0).transpose(0, 1) for each in (query, key, value))
    return tree.attend(query_NHD, key_NKD, value_NKD, options["scaling"])[None], None


AttentionInterface.register(ATTENTION, _attend)
