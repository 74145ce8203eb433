"""Attention over a prefix tree, a block of queries at a time. Each reads only the keys that it sees."""

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def attend(query_QHD: Tensor, key_LKD: Tensor, value_LKD: Tensor, visible_QL: Tensor, scale: float) -> Tensor:
    """H heads share K heads of keys and values, which a CPU reads in place for each of them."""
    query_KGQD = query_QHD.transpose(0, 1).unflatten(0, (key_LKD.shape[1], -1))
    key_KGLD, value_KGLD = (
        each.transpose(0, 1)[:, None].expand(-1, query_KGQD.shape[1], -1, -1) for each in (key_LKD, value_LKD)
    )
    if query_QHD.is_cuda:  # as transformers does under a mask
        key_KGLD, value_KGLD = key_KGLD.contiguous(), value_KGLD.contiguous()
    output_KGQD = scaled_dot_product_attention(query_KGQD, key_KGLD, value_KGLD, visible_QL, scale=scale)
    return output_KGQD.flatten(0, 1).transpose(0, 1)
