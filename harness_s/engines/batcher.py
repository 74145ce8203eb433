"""Continuous batching for one set of weights: requests join and leave between forward passes."""

from collections import deque

import torch

from harness_s.engines.kv_pool import ATTENTION, KVPool, Plan
from harness_s.engines.loading import load_model
from harness_s.engines.protocol import Weights
from harness_s.engines.replies import Draft, Ticket

TOKENS_PER_PASS = 1024


class _Sequence(Draft):
    def __init__(self, ticket: Ticket, slots: list[int]) -> None:
        super().__init__(ticket)
        self.slots = slots

    @property
    def slots_needed(self) -> int:
        return len(self.request.prompt) + self.request.max_tokens - len(self.slots)


class Batcher:
    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype, cache_tokens: int) -> None:
        self.weights = weights
        self._model = load_model(weights, device, dtype, ATTENTION)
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
            if sequence.advance(logits_V, self.weights.digest):
                self._running.remove(sequence)

    def unanswered(self) -> list[Ticket]:
        return [sequence.ticket for sequence in self._running]
