"""Trained weights as a folder that transformers and SGLang load in place of the starting one."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import save_torch_state_dict
from safetensors import safe_open
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from harness_s.training.checkpoints import tokenizer_files
from harness_s.training.lora import write_adapter


def write_weights(model: Any, trained: Mapping[str, Tensor], source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    copied = tokenizer_files(source)
    if hasattr(model, "peft_config"):
        write_adapter(model, trained, folder)
    else:
        saved = model.state_dict().keys()
        buffers = {name: each.cpu() for name, each in model.named_buffers() if name in saved}
        tensors = revert_weight_conversion(model, {**trained, **buffers})  # to the checkpoint's names
        copied += source.glob("generation_config.json")
        if "text_config" in json.loads((source / "config.json").read_bytes()):
            # A tied output layer is no tensor of its own, and the source's copy of it would be stale.
            tensors |= _all_but(source, tensors.keys() | saved)
            copied += [source / "config.json", *source.glob("*processor_config.json")]
        else:
            model.config.save_pretrained(folder)
        save_torch_state_dict(tensors, folder)
    for file in copied:
        shutil.copyfile(file, folder / file.name)


def _all_but(source: Path, names: set[str]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for file in source.glob("*.safetensors"):
        with safe_open(file, "pt") as shard:
            tensors |= {name: shard.get_tensor(name) for name in set(shard.keys()) - names}
    return tensors
