"""Continuous batching for one set of weights: requests join and leave between forward passes."""

import random
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from harness_s.engines.kv_pool import ATTENTION, KVPool, Plan
from harness_s.engines.protocol import Generation, Request, Weights

TOKENS_PER_PASS = 1024


@dataclass(eq=False)
class Ticket:
    request: Request
    reply: Future[Generation] = field(default_factory=Future)
    abandoned: bool = False


class _Sequence:
    def __init__(self, ticket: Ticket, slots: list[int]) -> None:
        self.ticket, self.request, self.slots = ticket, ticket.request, slots
        self.tokens = list(self.request.prompt)
        self.logprobs: list[float] = []
        self.random = random.Random(self.request.seed)  # its own, whatever shares the batch

    @property
    def slots_needed(self) -> int:
        return len(self.request.prompt) + self.request.max_tokens - len(self.slots)


class _CpuLinear(torch.nn.Linear):
    """With the few rows of a decoding pass, a CPU multiplies faster with the weights on the left."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input.flatten(0, -2)
        if self.bias is not None or not 1 < len(rows) <= 128:
            return super().forward(input)
        return (self.weight @ rows.T).T.contiguous().unflatten(0, input.shape[:-1])


class Batcher:
    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype, cache_tokens: int) -> None:
        self.weights = weights
        model: Any = AutoModelForCausalLM.from_pretrained(
            weights.path, dtype=dtype, attn_implementation=ATTENTION
        )
        self._model = model.to(device).eval()
        for module in model.modules():
            if device.type == "cpu" and type(module) is torch.nn.Linear:
                module.__class__ = _CpuLinear
        self._device, self._cache_tokens = device, cache_tokens
        self._pool = KVPool(cache_tokens)
        self._running: list[_Sequence] = []
        self.tokens_computed = 0

    @property
    def busy(self) -> bool:
        return bool(self._running)

    @torch.inference_mode()
    def step(self, waiting: deque[Ticket]) -> None:
        """Take on the waiting requests that fit, run one forward pass, and answer those that end."""
        self._running = [sequence for sequence in self._running if not sequence.ticket.abandoned]
        if work := self._schedule(waiting):
            self._forward(work)

    def _schedule(self, waiting: deque[Ticket]) -> list[tuple[_Sequence, int]]:
        work: list[tuple[_Sequence, int]] = []
        budget = TOKENS_PER_PASS
        # A request is admitted only once those before it have their slots, so that it can share them.
        while budget > 0 and (len(work) < len(self._running) or self._admit(waiting)):
            sequence = self._running[len(work)]
            new = sequence.tokens[len(sequence.slots) :][:budget]
            self._pool.extend(sequence.slots, new)
            work.append((sequence, len(new)))
            budget -= len(new)
        return work

    def _admit(self, waiting: deque[Ticket]) -> bool:
        if not waiting or waiting[0].request.weights.digest != self.weights.digest:
            return False
        # The last token is always computed, for its logits.
        sequence = _Sequence(waiting[0], self._pool.known_prefix(waiting[0].request.prompt[:-1]))
        if sum(each.slots_needed for each in [*self._running, sequence]) > self._pool.free:
            if self._running:
                return False
            sequence.slots.clear()
            self._pool = KVPool(max(self._cache_tokens, sequence.slots_needed))
        waiting.popleft()
        self._running.append(sequence)
        return True

    def _forward(self, work: list[tuple[_Sequence, int]]) -> None:
        tokens: list[int] = []
        ready: dict[_Sequence, int] = {}  # the sequences that reach their end, and at which row
        for sequence, new in work:
            tokens += sequence.tokens[len(sequence.slots) - new : len(sequence.slots)]
            if len(sequence.slots) == len(sequence.tokens):
                ready[sequence] = len(tokens) - 1
        plan = Plan(self._pool, [(sequence.slots, new) for sequence, new in work], self._device)
        logits_SV = self._model(
            input_ids=torch.tensor([tokens], device=self._device),
            position_ids=plan.positions[None],
            logits_to_keep=torch.tensor(list(ready.values()), dtype=torch.long, device=self._device),
            use_cache=False,
            plan=plan,
        ).logits[0]
        self.tokens_computed += len(tokens)
        for sequence, logits_V in zip(ready, logits_SV.float(), strict=True):
            self._advance(sequence, *_draw(logits_V, sequence.request.temperature, sequence.random))

    def _advance(self, sequence: _Sequence, token: int, logprob: float) -> None:
        request = sequence.request
        sequence.tokens.append(token)
        sequence.logprobs.append(logprob)
        stopped = token in request.stop_ids
        if stopped or len(sequence.logprobs) == request.max_tokens:
            self._running.remove(sequence)
            reply = sequence.tokens[len(request.prompt) :]
            sequence.ticket.reply.set_result(
                Generation(reply, sequence.logprobs, stopped, self.weights.digest)
            )

    def unanswered(self) -> list[Ticket]:
        return [sequence.ticket for sequence in self._running]


def _draw(logits_V: Tensor, temperature: float, stream: random.Random) -> tuple[int, float]:
    logprobs_V = (logits_V / (temperature or 1.0)).log_softmax(-1)
    if temperature == 0:
        token = int(logprobs_V.argmax())
    else:
        cumulative_V = logprobs_V.exp().cumsum(-1, dtype=torch.float64)
        token = int(torch.searchsorted(cumulative_V, stream.random() * cumulative_V[-1], right=True))
    if token == len(logprobs_V) or not logprobs_V[token].isfinite():
        raise FloatingPointError("the model's logits are not finite")
    return token, float(logprobs_V[token])
