"""Sampling from a model with linear attention, whose recurrent state no pool of keys and values can hold."""

from collections import deque

import torch
from transformers import DynamicCache

from harness_s.engines.batcher import TOKENS_PER_PASS
from harness_s.engines.loading import load_model
from harness_s.engines.protocol import Weights
from harness_s.engines.replies import Draft, Ticket


class RecurrentSampler:
    """One request after another, each with a cache of its own. It is driven as a `Batcher` is."""

    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        self.weights, self._device = weights, device
        self._model = load_model(weights, device, dtype, "sdpa")
        self._running: tuple[Draft, DynamicCache] | None = None
        self.tokens_computed = 0

    @property
    def busy(self) -> bool:
        return self._running is not None

    @torch.inference_mode()
    def step(self, waiting: deque[Ticket]) -> None:
        draft, cache = self._running = self._running or self._begin(waiting.popleft())
        if draft.ticket.abandoned or self._forward(draft, cache):
            self._running = None

    def _begin(self, ticket: Ticket) -> tuple[Draft, DynamicCache]:
        return Draft(ticket), DynamicCache(config=self._model.config)

    def _forward(self, draft: Draft, cache: DynamicCache) -> bool:
        """Gives true when the reply has ended."""
        start = int(cache.get_seq_length())  # a copy: the cache counts in a tensor, in place
        new = draft.tokens[start : start + TOKENS_PER_PASS]
        logits_V = self._model(
            input_ids=torch.tensor([new], device=self._device),
            cache=cache,
            use_cache=True,
            logits_to_keep=1,
        ).logits[0, -1]
        self.tokens_computed += len(new)
        return start + len(new) == len(draft.tokens) and draft.advance(logits_V.float(), self.weights.digest)

    def unanswered(self) -> list[Ticket]:
        return [self._running[0].ticket] if self._running else []
