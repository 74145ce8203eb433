"""Checks that take a device. `tests/gpu` runs them with CUDA, and `test_devices.py` on the CPU."""

import asyncio
import random
import shutil
import socket
from contextlib import closing, contextmanager

import psutil
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import Qwen3Config, Qwen3ForCausalLM

from harness_s.engines.local import LocalEngine
from harness_s.engines.protocol import Request, Weights
from harness_s.events.trajectory import Segment
from harness_s.training import head
from harness_s.training.checkpoints import tokenizer_files, weights_digest
from harness_s.training.learner import Learner
from harness_s.training.parking import tensors_of
from harness_s.training.place import Place
from harness_s.training.samples import Sample
from harness_s.workers.ranks import Ranks
from tests.support.tiny_model import load_plain
from tests.training.oracle import TEMPERATURE, assert_trains_plainly, batch, settings, train_plainly

LAYOUTS = [
    {"zero_stage": 0},
    {"zero_stage": 1},
    {"zero_stage": 2, "offload": "optimizer"},
    {"zero_stage": 3},
    {"zero_stage": 3, "offload": "all", "gradient_checkpointing": True},
]


@contextmanager
def started(devices, model, silence_seconds=120):
    """Gives the ranks and their processes."""
    before = set(psutil.Process().children())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        meeting, fd = listener.getsockname(), listener.fileno()
        places = [
            Place(rank, len(devices), device, "127.0.0.1", meeting, 600, None if rank else fd)
            for rank, device in enumerate(devices)
        ]
        ranks = Ranks(places, silence_seconds, watch=lambda: None)
    with closing(ranks):
        processes = sorted(set(psutil.Process().children()) - before, key=lambda each: each.pid)
        ranks.load(model, settings())
        yield ranks, processes


def float32_equals_plain_pytorch(device, model, folder, trainer):
    assert_trains_plainly(Learner(model, settings(device=device, **trainer)), model, folder)


def bfloat16_keeps_master_weights(device, model, folder, trainer):
    learner = Learner(model, settings(lr=1e-6, device=device, dtype="bfloat16", **trainer))
    assert_small_steps_add_up(learner, model, folder)


def assert_small_steps_add_up(learner, model, folder):
    """At lr 1e-6 a step is far below bfloat16's resolution, so only master weights can show it."""
    plain = load_plain(model)
    for each in plain.parameters():
        each.data = each.data.bfloat16().float()
    before = {name: each.detach().clone() for name, each in plain.named_parameters()}
    for step, expected in enumerate(train_plainly(plain, 3, lr=1e-6)):
        assert learner.update(batch(step)).grad_norm == pytest.approx(expected["grad_norm"], rel=0.1)
    learner.save(folder / "restart")
    masters = torch.load(next(folder.rglob("*.pt")), weights_only=True)["module"]
    moved, expected = (
        torch.cat([(weights[name] - start).flatten() for name, start in before.items()])
        for weights in (masters, plain.state_dict())
    )
    assert (moved - expected).norm() < 0.25 * expected.norm()
    learner.export(folder / "weights")
    exported = load_plain(folder / "weights").state_dict()
    assert all(torch.equal(exported[name], each.bfloat16()) for name, each in masters.items())


def the_local_engine_agrees_with_the_trainer(device, model, folder, dtype):
    learner = Learner(model, settings(device=device, dtype=dtype))
    learner.update(batch(0))
    learner.export(folder)
    segment = Segment()
    segment.add_context([10, 11, 12])
    request = Request(Weights("trained", folder), segment.ids, 20, TEMPERATURE, 0, frozenset())
    generation = asyncio.run(LocalEngine(device=device, dtype=dtype).generate(request))
    segment.add_reply(generation.ids, generation.logprobs)
    learned = learner.update([Sample("policy", segment, 1 / 20, 1.0)])
    assert learned.mean_drift < {"float32": 1e-4, "bfloat16": 0.15}[dtype]


def a_learner_vacates_its_device_and_comes_back(device, model, folder, trainer):
    def allocated():
        return torch.cuda.memory_allocated() if device == "cuda" else bytes_held(learner)

    digests = []
    for vacate in (False, True):  # the first learner also leaves CUDA's own workspaces allocated
        learner = Learner(model, settings(device=device, dtype="bfloat16", **trainer))
        learner.update(batch(1))
        learner.rest(vacate=False)
        held = allocated()
        learner.rest(vacate)
        if vacate and "offload" not in trainer:  # master weights and two moments, at the least
            assert held - allocated() >= 12 * load_plain(model).num_parameters()
        learner.update(batch(1))
        learner.export(folder / str(vacate))
        digests.append(weights_digest(folder / str(vacate)))
        learner.rest(vacate)
        learner.close()
    assert digests[0] == digests[1]


def bytes_held(learner):
    storages = [each.untyped_storage() for each in tensors_of(learner._parkable.engine) if not each.is_meta]
    return sum({each.data_ptr(): each.nbytes() for each in storages}.values())


FOR_EACH_LAYOUT = [
    float32_equals_plain_pytorch,
    bfloat16_keeps_master_weights,
    a_learner_vacates_its_device_and_comes_back,
]


class Largest(TorchDispatchMode):
    """Notes the most elements in any tensor that an operation makes."""

    elements = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        sizes = [each.numel() for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
        self.elements = max([self.elements, *sizes])
        return result


def a_long_sequence_makes_no_large_tensor(device, tokenizer, folder, tokens, vocabulary, dtype):
    config = Qwen3Config(
        vocab_size=vocabulary,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=16,
        max_position_embeddings=tokens,
        tie_word_embeddings=True,
    )
    Qwen3ForCausalLM(config).save_pretrained(folder)
    for file in tokenizer_files(tokenizer):
        shutil.copy(file, folder)
    ids, segment = random.Random(0).choices(range(vocabulary), k=tokens), Segment()
    segment.add_context(ids[:8])
    segment.add_reply(ids[8:], [-12.0] * (tokens - 8))
    learner = Learner(folder, settings(device=device, dtype=dtype, gradient_checkpointing=True))
    with Largest() as largest:
        learned = learner.update([Sample("policy", segment, 1 / tokens, 1.0), *batch(1)])
    assert largest.elements <= head.MOST_LOGITS < tokens * min(tokens, vocabulary) / 8
    assert learned.computed_tokens > tokens
    assert learned.grad_norm > 0
    # Small random weights give a distribution that is nearly even.
    assert learned.entropy == pytest.approx(torch.tensor(vocabulary).log().item(), rel=0.01)
