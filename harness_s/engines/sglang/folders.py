"""What the worker itself reads from a folder of weights."""

import json
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from harness_s.engines.protocol import Weights
from harness_s.events.types import Probe

_TEXT = "The agent lists the tables, counts the rows that match, and then gives its answer: there are 42."
_one_model_at_a_time = threading.Lock()


@lru_cache(maxsize=64)
def text_config(weights: Weights) -> dict[str, Any]:
    config = json.loads(((weights.base or weights).path / "config.json").read_text())
    return dict(config.get("text_config", config))


def check_ids(weights: Weights, ids: Sequence[int]) -> None:
    """An id outside the vocabulary would kill the server."""
    size = text_config(weights)["vocab_size"]
    if not ids or min(ids) < 0 or max(ids) >= size:
        raise ValueError(f"a prompt must be one or more ids from the model's vocabulary of {size}")


def reference(weights: Weights, float32: bool) -> Probe:
    """The trainer's probe or, where there is none, that of transformers on the CPU."""
    if weights.probe:
        return weights.probe
    with _one_model_at_a_time:
        return _compute_reference(weights, float32)


@lru_cache(maxsize=64)
def _compute_reference(weights: Weights, float32: bool) -> Probe:
    import torch
    from transformers import AutoTokenizer

    from harness_s.engines.loading import load_model

    ids = torch.tensor(AutoTokenizer.from_pretrained((weights.base or weights).path).encode(_TEXT)[:32])
    model = load_model(weights, torch.device("cpu"), torch.float32 if float32 else torch.bfloat16, "sdpa")
    with torch.inference_mode():
        logprobs = model(input_ids=ids[None]).logits[0, :-1].float().log_softmax(-1)
    return Probe(ids=ids.tolist(), logprobs=logprobs.gather(1, ids[1:, None])[:, 0].tolist())


def is_trained(adapter: Path) -> bool:
    """A new adapter's B matrices are zero, so that it changes nothing."""
    from safetensors.torch import load_file

    tensors = load_file(adapter / "adapter_model.safetensors")
    return any(tensor.any() for name, tensor in tensors.items() if "lora_B" in name)
