"""From hidden states to log-probabilities, without ever holding a long sequence's logits."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

MOST_LOGITS = 2**27  # at one time: 512 MiB in float32


class Head(nn.Module):
    """A model's output layer. All chunks go through one call, so ZeRO-3 gathers its weight once a pass."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        layer, self._config = model.get_output_embeddings(), model.config
        self.weight, self.bias = layer.weight, layer.bias

    def forward(
        self, hidden_RH: Tensor, temperature_R: Tensor, row_T: Tensor, tokens_T: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each token's log-probability in its row, and that row's entropy."""
        size = max(MOST_LOGITS // len(self.weight), 1)
        # Several chunks are each computed again for the backward pass. One alone is worth keeping.
        score = self._score if len(hidden_RH) <= size else partial(recomputed, self._score)
        logprobs_T, entropies = temperature_R.new_zeros(len(tokens_T)), []
        for index, chunk in enumerate(zip(hidden_RH.split(size), temperature_R.split(size), strict=True)):
            inside_T = row_T // size == index
            logprobs_T[inside_T], entropy_C = score(*chunk, row_T[inside_T] % size, tokens_T[inside_T])
            entropies.append(entropy_C)
        return logprobs_T, torch.cat(entropies)[row_T]

    def logits(self, hidden_RH: Tensor) -> Tensor:
        logits_RV = nn.functional.linear(hidden_RH, self.weight, self.bias)
        if scale := getattr(self._config, "logit_scale", None):  # Cohere
            logits_RV = logits_RV * scale
        if divisor := getattr(self._config, "logits_scaling", None):  # Granite
            logits_RV = logits_RV / divisor
        if cap := getattr(self._config, "final_logit_softcapping", None):  # Gemma
            logits_RV = (logits_RV / cap).tanh() * cap
        return logits_RV.float()

    def _score(
        self, hidden_CH: Tensor, temperature_C: Tensor, row_T: Tensor, tokens_T: Tensor
    ) -> tuple[Tensor, Tensor]:
        logits_CV = self.logits(hidden_CH)
        if (temperature_C != 1).any():
            logits_CV = logits_CV / temperature_C[:, None]
        logprobs_CV = logits_CV.log_softmax(-1)
        with torch.no_grad():  # in place, over logits that nothing reads again
            entropy_C = -torch.exp(logprobs_CV, out=logits_CV.detach()).mul_(logprobs_CV).sum(-1)
        return logprobs_CV[row_T, tokens_T], entropy_C


def recomputed(function: Any, *arguments: Any, **options: Any) -> Any:
    """Call it, and keep only its inputs for the backward pass."""
    return checkpoint(function, *arguments, use_reentrant=False, **options)
