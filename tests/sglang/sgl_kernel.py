"""A stand-in for SGLang's compiled kernels: the few that the tests reach, in plain PyTorch.

Any other can be imported, and fails loudly if it is called.
"""

import sys
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional

sys.modules[f"{__name__}.mamba"] = sys.modules[__name__]


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*arguments, **options):
        raise NotImplementedError(f"sgl_kernel.{name} is not available on this CPU")

    return missing


def operator(function):
    function.default = function  # its one overload
    setattr(torch.ops.sgl_kernel, function.__name__, function)
    return function


@operator
def murmur_hash32_cpu(seeds, positions, columns):
    """For `sampling_seed`. Any well-mixed hash will do, though the draws differ from a GPU's."""
    rows = [
        np.random.default_rng([seed % 2**64, position]).integers(0, 2**32, int(columns.max()) + 1)
        for seed, position in zip(seeds.tolist(), positions.tolist(), strict=True)
    ]
    return torch.from_numpy(np.stack(rows))[:, columns]


# Qwen3.5's gated attention.


@operator
def fused_sigmoid_mul_cpu(output, gate):
    output *= gate.reshape(output.shape).sigmoid()


@operator
def fused_qk_gemma_rmsnorm_cpu(q, k, q_weight, k_weight, eps, head_size):
    return [
        functional.rms_norm(each.reshape(-1, head_size), [head_size], 1 + weight, eps)
        for each, weight in ((q, q_weight), (k, k_weight))
    ]


@operator
def fused_qk_gemma_rmsnorm_with_gate_cpu(q_and_gate, k, q_weight, k_weight, eps, head_size, heads):
    q, gate = q_and_gate.unflatten(-1, (heads, 2, head_size)).unbind(-2)
    return *fused_qk_gemma_rmsnorm_cpu(q, k, q_weight, k_weight, eps, head_size), gate.contiguous()


# Qwen3.5's linear attention.


@operator
def fused_qkvzba_split_reshape_cat_contiguous_cpu(qkvz, ba, key_heads, heads, key_size, size):
    qkv, z = qkvz.split([2 * key_heads * key_size + heads * size, heads * size], -1)
    return [each.contiguous() for each in (qkv, z.unflatten(-1, (heads, size)), *ba.chunk(2, -1))]


@operator
def fused_gdn_gating_cpu(a_log, a, b, dt_bias):
    return (-a_log.exp() * functional.softplus(a + dt_bias))[None], b.sigmoid()[None]


def causal_conv1d_fn_cpu(
    x, weight, bias, conv_states, has_initial_state, cache_indices, query_start_loc, **_
):
    outputs = []
    for (start, end), slot, goes_on in zip(
        pairwise(query_start_loc), cache_indices, has_initial_state, strict=True
    ):
        past = conv_states[slot] if goes_on else torch.zeros_like(conv_states[slot])
        row = torch.cat([past, x[:, start:end]], -1)
        conv_states[slot] = row[:, end - start :]
        outputs.append(functional.conv1d(row, weight[:, None], bias, groups=len(weight)))
    return functional.silu(torch.cat(outputs, -1))


def causal_conv1d_update_cpu(x, states, weight, bias, activation, conv_state_indices):
    starts = range(len(x) + 1)
    return causal_conv1d_fn_cpu(x.T, weight, bias, states, [True] * len(x), conv_state_indices, starts).T


def chunk_gated_delta_rule_cpu(q, k, v, g, beta, initial_state, initial_state_indices, cu_seqlens, **_):
    q, k = (
        (each * (each.square().sum(-1, keepdim=True) + 1e-6).rsqrt())[0].repeat_interleave(
            v.shape[2] // q.shape[2], 1
        )
        for each in (q, k)
    )
    output = torch.empty_like(v)
    for (start, end), slot in zip(pairwise(cu_seqlens.tolist()), initial_state_indices.tolist(), strict=True):
        state = initial_state[slot]  # heads, values, keys
        for at in range(start, end):
            state *= g[0, at, :, None, None].exp()
            surprise = v[0, at] - torch.einsum("hvk,hk->hv", state, k[at])
            state += torch.einsum("h,hv,hk->hvk", beta[0, at], surprise, k[at])
            output[0, at] = torch.einsum("hvk,hk->hv", state, q[at]) / k.shape[-1] ** 0.5
    return output, None, None


@operator
def fused_sigmoid_gating_delta_rule_update_cpu(A_log, dt_bias, q, k, v, a, b, initial_state_source, **rest):
    g, beta = fused_gdn_gating_cpu(A_log, a, b, dt_bias)
    return chunk_gated_delta_rule_cpu(q, k, v, g, beta, initial_state_source, **rest)[0]
