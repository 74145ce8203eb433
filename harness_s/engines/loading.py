"""Weights to a model that the `local` engine can sample from."""

from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

from harness_s.engines.protocol import Weights

# A checkpoint with a vision tower keeps its text model under a prefix, and only that model is loaded.
_TEXT_MODEL_NAMES = {r"^model\.language_model\.": "model."}


def is_recurrent(weights: Weights) -> bool:
    config = AutoConfig.from_pretrained((weights.base or weights).path).get_text_config()
    return "linear_attention" in (getattr(config, "layer_types", None) or ())


def load_model(weights: Weights, device: torch.device, dtype: torch.dtype, attention: str) -> Any:
    model: Any = AutoModelForCausalLM.from_pretrained(
        (weights.base or weights).path, dtype=dtype, attn_implementation=attention
    )
    if weights.base:
        from peft import PeftModel

        # Not merged: in bfloat16, a small update would be rounded away.
        model = PeftModel.from_pretrained(
            model,
            weights.path,
            key_mapping=_TEXT_MODEL_NAMES,
            strict_adapter_check="error",
            torch_device="cpu",
        )
    for module in model.modules():
        if device.type == "cpu" and type(module) is torch.nn.Linear:
            module.__class__ = _CpuLinear
    return model.to(device).eval()


class _CpuLinear(torch.nn.Linear):
    """With the few rows of a decoding pass, a CPU multiplies faster with the weights on the left."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input.flatten(0, -2)
        if self.bias is not None or not 1 < len(rows) <= 128:
            return super().forward(input)
        return (self.weight @ rows.T).T.contiguous().unflatten(0, input.shape[:-1])
