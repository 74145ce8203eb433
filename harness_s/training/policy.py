"""The model as the trainer runs it."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM
from transformers.modeling_layers import GradientCheckpointingLayer

from harness_s.errors import UserError
from harness_s.recipes.schema import Recipe
from harness_s.training.head import Head, recomputed
from harness_s.training.lora import add_adapter
from harness_s.training.packing import Pack
from harness_s.training.tree_attention import ATTENTION, Tree


class Policy(nn.Module):
    """A causal language model that gives log-probabilities instead of logits. It shares the weights."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.body, self.head = model.base_model, Head(model)

    def forward(
        self, pack: Pack, nodes_R: Tensor, temperature_R: Tensor, row_T: Tensor, tokens_T: Tensor
    ) -> tuple[Tensor, Tensor]:
        device = nodes_R.device
        # Any other model than `load_model`'s takes the dense mask, which is the same but slower.
        in_blocks = pack.branches and self.body.config._attn_implementation == ATTENTION
        hidden_NH = self.body(
            input_ids=torch.tensor([pack.tokens], device=device),
            position_ids=torch.tensor([pack.positions], device=device),
            use_cache=False,
            **({"tree": Tree(pack, device)} if in_blocks else {"attention_mask": pack.visibility(device)}),
        ).last_hidden_state[0]
        logprobs_T, entropy_T = self.head(hidden_NH[nodes_R], temperature_R, row_T, tokens_T)
        return logprobs_T, entropy_T


def load_model(folder: Path, recipe: Recipe, device: torch.device) -> Any:
    """Of a checkpoint that also holds a vision tower, only the text model."""
    settings = recipe.trainer
    model: Any = AutoModelForCausalLM.from_pretrained(
        folder, dtype=getattr(torch, settings.dtype), attn_implementation=ATTENTION
    )
    if settings.lora:
        add_adapter(model, recipe)
    model.to(device).eval()  # dropout would make the trainer's policy differ from the sampler's
    _check_head(model, recipe.policy.hf_checkpoint)
    if settings.gradient_checkpointing:  # transformers' own switch works only in training mode
        for layer in model.modules():
            if isinstance(layer, GradientCheckpointingLayer):
                layer.forward = partial(recomputed, layer.forward)
    return model


def obeys_masks(model: Any) -> bool:
    """A recurrent layer carries each token on to the next in the row, whatever the mask says."""
    return set(getattr(model.config, "layer_types", None) or ()) <= {"full_attention"}


@torch.no_grad()
def _check_head(model: Any, name: str) -> None:
    ids = torch.tensor([[1, 2]], device=model.device)
    own = Head(model).logits(model.base_model(input_ids=ids, use_cache=False).last_hidden_state)
    expected = model(input_ids=ids, use_cache=False).logits
    if (own - expected).abs().max() > 0.01 * expected.abs().max():
        raise UserError(f"the model {name} is not supported: it rescales its logits in an unknown way")
