"""The objective, token by token."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from harness_s.training.packing import Pack

MAX_SAMPLER_WEIGHT = 2.0


@dataclass(frozen=True)
class Objective:
    temperature: float
    eps_clip: float
    eps_clip_high: float

    def policy_terms(self, logprobs_T: Tensor, old_T: Tensor, sampler_T: Tensor, advantage: float) -> Tensor:
        """The clipped surrogate, corrected for a sampler that differs from the trainer. Higher is better."""
        ratio_T = (logprobs_T - old_T).exp()
        clipped_T = ratio_T.clamp(1 - self.eps_clip, 1 + self.eps_clip_high)
        correction_T = (old_T - sampler_T).exp().clamp(max=MAX_SAMPLER_WEIGHT).detach()
        return correction_T * torch.minimum(ratio_T * advantage, clipped_T * advantage)

    def loss(self, model: Any, pack: Pack, device: torch.device) -> tuple[Tensor, float]:
        """The pack's share of the step's loss, and the largest gap to the sampler's log-probabilities."""
        samples, nodes, tokens = zip(*pack.targets(), strict=True)
        nodes_T, tokens_T = (
            torch.tensor([x for each in lists for x in each], device=device) for lists in (nodes, tokens)
        )
        # Plain likelihood takes no temperature, so a node may be needed at two.
        plain_T = torch.tensor(
            [s.kind == "transfer" for s, n in zip(samples, nodes, strict=True) for _ in n], device=device
        )
        needed_R, row_T = (2 * nodes_T + plain_T).unique(return_inverse=True)
        logits_RV = (
            model(
                input_ids=torch.tensor([pack.tokens], device=device),
                position_ids=torch.tensor([pack.positions], device=device),
                attention_mask=pack.visibility(device),
                logits_to_keep=needed_R // 2,
                use_cache=False,
            )
            .logits[0]
            .float()
        )
        if self.temperature != 1:
            logits_RV = logits_RV / torch.where(needed_R % 2 == 1, 1.0, self.temperature)[:, None]
        logprobs_T = logits_RV.log_softmax(-1)[row_T, tokens_T]

        total, drift = logprobs_T.new_zeros(()), 0.0
        for sample, own_T in zip(samples, logprobs_T.split([len(each) for each in nodes]), strict=True):
            terms_T = own_T
            if sample.kind == "policy":
                # A batch makes one update, so the weights at hand are the old policy.
                old_T, sampler_T = own_T.detach(), own_T.new_tensor(sample.segment.logprobs)
                terms_T = self.policy_terms(own_T, old_T, sampler_T, sample.advantage)
                drift = max(drift, float((old_T - sampler_T).abs().max()))
            total = total - sample.weight * terms_T.sum()
        return total, drift
