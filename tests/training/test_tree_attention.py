"""Attention in blocks, against the dense mask."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from harness_s.events.trajectory import Segment
from harness_s.training import tree_attention
from harness_s.training.loss import Objective
from harness_s.training.packing import pack
from harness_s.training.policy import load_model
from harness_s.training.samples import Sample
from tests.support.simulation import recipe
from tests.training.bodies import Largest

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def in_blocks(tiny_model):
    return load_model(tiny_model, recipe(), CPU)


@pytest.fixture(scope="module")
def dense(tiny_model):
    return AutoModelForCausalLM.from_pretrained(tiny_model, attn_implementation="sdpa").eval()


def gradient(model, packed):
    model.zero_grad()
    Objective(1.0, 0.2, 0.28).loss(model, packed, CPU)[0].backward()
    return torch.cat([each.grad.flatten() for each in model.parameters()])


@given(
    st.lists(st.lists(st.integers(5, 7), min_size=2, max_size=12), min_size=1, max_size=8),
    st.integers(1, 9),
    st.sampled_from([0, 10**6]),
)
def test_any_tree_in_any_blocks_has_the_dense_mask_s_gradient(in_blocks, dense, sequences, size, kept):
    samples = [Sample("transfer", Segment(ids, [False] + [True] * (len(ids) - 1)), 0.01) for ids in sequences]
    [packed] = pack(samples, 4096)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(tree_attention.BLOCK_QUERIES, "cpu", size)
        patch.setattr(tree_attention, "MOST_KEPT_PAIRS", kept)
        torch.testing.assert_close(gradient(in_blocks, packed), gradient(dense, packed), atol=1e-5, rtol=1e-4)


def test_a_long_prompt_is_shared_and_no_square_of_it_is_built_or_kept(in_blocks):
    prompt = [10 + place % 200 for place in range(17_000)]
    group = [Segment([*prompt, 20 + n, 1, 2], [False] * len(prompt) + [True] * 3) for n in range(4)]
    [packed] = pack([Sample("transfer", segment, 1) for segment in group], 4096)
    kept = {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with Largest() as largest, torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        Objective(1.0, 0.2, 0.28).loss(in_blocks, packed, CPU)
    assert largest.elements < len(prompt) ** 2 / 50
    assert sum(kept.values()) < len(prompt) ** 2 / 2


def test_a_pack_that_has_enough_tokens_ends_between_prompts_and_never_within_a_group():
    segments = [
        Segment([1, 2, *[task] * 98, 200 + n, *[3] * 20], [False] * 100 + [True] * 21)
        for task in (10, 11, 12)
        for n in range(8)
    ]
    packs = pack([Sample("transfer", segment, 1) for segment in segments], 4096, enough_tokens=128)
    assert [len(each.tokens) for each in packs] == [100 + 8 * 20] * 3
