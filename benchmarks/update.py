"""`update`: forward and backward on multi-turn groups, as prefix trees against padded batches."""

import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from benchmarks.devices import model_folder, on_each_device
from harness_s.events.trajectory import Segment
from harness_s.recipes.load import load_recipe
from harness_s.recipes.schema import Trainer
from harness_s.training.advantages import advantages
from harness_s.training.loss import MAX_SAMPLER_WEIGHT, Objective
from harness_s.training.packing import ENOUGH_TOKENS, pack
from harness_s.training.policy import load_model
from harness_s.training.samples import Sample, TaskBatch, weigh

GROUPS, GROUP, PROMPT = 2, 8, 300
TURNS, REPLY, OBSERVATION = (2, 4), (16, 32), (8, 24)  # each is drawn evenly from its range
PADDED_ROWS = {"cpu": 4, "cuda": 16}
TOLERANCE = 1e-5


def measure() -> dict[str, object]:
    return on_each_device(_compare)


def _compare(name: str) -> dict[str, object]:
    device, folder, samples = torch.device(name), model_folder(), _samples()
    ours = load_model(folder, load_recipe("sql/quickstart"), device)
    plain = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(device).eval()
    sides = [(ours, _as_trees), (plain, partial(_as_padded_rows, rows=PADDED_ROWS[name]))]
    for model, method in sides:
        _timed(model, method, samples[:2])  # to warm up
    (seconds, tokens, gradient), (padded_seconds, padded_tokens, expected) = (
        _timed(model, method, samples) for model, method in sides
    )
    gap = float((gradient - expected).abs().max())
    if not gap <= TOLERANCE:
        raise RuntimeError(f"the gradients differ by up to {gap:.1e}")
    return {
        "ratio": round(padded_seconds / seconds, 2),
        "seconds": round(seconds, 2),
        "padded_seconds": round(padded_seconds, 2),
        "tokens": tokens,
        "padded_tokens": padded_tokens,
        "max_gradient_gap": gap,
        "relative_gradient_gap": float((gradient - expected).norm() / expected.norm()),
    }


def _samples() -> list[Sample]:
    stream, tasks = random.Random(0), []

    def tokens(count: int) -> list[int]:
        return [stream.randrange(20, 5000) for _ in range(count)]

    def rollout(prompt: list[int]) -> list[Segment]:
        segment = Segment()
        for turn in range(stream.randint(*TURNS)):
            segment.add_context(tokens(stream.randint(*OBSERVATION)) if turn else prompt)
            reply = tokens(stream.randint(*REPLY))
            segment.add_reply(reply, [-12.0] * len(reply))
        return [segment]

    for prompt in (tokens(PROMPT) for _ in range(GROUPS)):
        rewards = [float(place % 2) for place in range(GROUP)]
        tasks.append(TaskBatch([(rollout(prompt), advantage) for advantage in advantages(rewards)]))
    return weigh(tasks, transfer_weight=0)


def _timed(
    model: Any, method: Callable[[Any, Sequence[Sample]], int], samples: Sequence[Sample]
) -> tuple[float, int, Tensor]:
    model.zero_grad()
    began = time.perf_counter()
    tokens = method(model, samples)
    if model.device.type == "cuda":
        torch.cuda.synchronize()
    seconds = time.perf_counter() - began
    return seconds, tokens, torch.cat([each.grad.flatten() for each in model.parameters()])


def _as_trees(model: Any, samples: Sequence[Sample]) -> int:
    packs = pack(samples, Trainer().micro_batch_tokens, enough_tokens=ENOUGH_TOKENS[model.device.type])
    for each in packs:
        Objective(1.0, 0.2, 0.28).loss(model, each, model.device)[0].backward()
    return sum(len(each.tokens) for each in packs)


def _as_padded_rows(model: Any, samples: Sequence[Sample], rows: int) -> int:
    """At their best: sorted by length, padded on the right so that no mask is needed, and no spare logits."""
    ordered, computed = sorted(samples, key=lambda each: len(each.segment.ids)), 0
    for batch in (ordered[first : first + rows] for first in range(0, len(ordered), rows)):
        ids_BL, mask_BL = (
            pad_sequence([torch.tensor(getattr(each.segment, name)) for each in batch], True).to(model.device)
            for name in ("ids", "mask")
        )
        hidden_TH = model.base_model(ids_BL[:, :-1], use_cache=False).last_hidden_state[mask_BL[:, 1:]]
        logprobs_T = model.lm_head(hidden_TH).log_softmax(-1).gather(1, ids_BL[mask_BL][:, None])[:, 0]
        sampler_T, scale_T = logprobs_T.new_tensor(
            [(q, each.weight * each.advantage) for each in batch for q in each.segment.logprobs]
        ).T
        correction_T = (logprobs_T.detach() - sampler_T).exp().clamp(max=MAX_SAMPLER_WEIGHT)
        (-(scale_T * correction_T * logprobs_T).sum()).backward()  # the surrogate's gradient at a ratio of 1
        computed += ids_BL[:, :-1].numel()
    return computed
