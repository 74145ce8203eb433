"""A model and its AdamW state under DeepSpeed."""

import math
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed
from transformers import AutoModelForCausalLM

from harness_s.hardware import pick_device
from harness_s.recipes.schema import Recipe
from harness_s.training.checkpoints import tokenizer_files
from harness_s.training.loss import Objective
from harness_s.training.packing import pack
from harness_s.training.samples import Sample


@dataclass(frozen=True)
class Learned:
    loss: float
    grad_norm: float
    max_drift: float
    computed_tokens: int


class Learner:
    def __init__(self, model: Path, recipe: Recipe) -> None:
        self._source = model
        self._settings, optimizer = recipe.trainer, recipe.optimizer
        self._device = pick_device(self._settings.device)
        self._objective = Objective(recipe.sampling.temperature, optimizer.eps_clip, optimizer.eps_clip_high)
        deepspeed = _start_deepspeed(self._device)
        module: Any = AutoModelForCausalLM.from_pretrained(
            model, dtype=torch.float32, attn_implementation="sdpa"
        )
        adamw = torch.optim.AdamW(
            module.to(self._device).parameters(),
            lr=optimizer.lr,
            betas=(optimizer.beta1, optimizer.beta2),
            weight_decay=optimizer.weight_decay,
            fused=True,
        )
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "managed_gradient_accumulation": False,  # the number of packs varies from step to step
            "gradient_clipping": optimizer.max_grad_norm or 0.0,
            "reduce_bucket_size": 2**24,
        }
        self._engine, *_ = deepspeed.initialize(model=module, optimizer=adamw, config=config)
        module.eval()  # dropout would make the trainer's policy differ from the sampler's

    def update(self, samples: Sequence[Sample]) -> Learned:
        """One optimiser step. After an exception the learner holds partial gradients: discard it."""
        packs = pack(samples, self._settings.micro_batch_tokens)
        total, max_drift = 0.0, 0.0
        for each in packs:
            loss, drift = self._objective.loss(self._engine, each, self._device)
            self._engine.backward(loss, scale_wrt_gas=False)
            total, max_drift = total + loss.item(), max(max_drift, drift)
        gradients = [p.grad for p in self._engine.module.parameters() if p.grad is not None]
        grad_norm = float(torch.nn.utils.get_total_norm(gradients))
        if not math.isfinite(total + grad_norm):
            raise FloatingPointError(f"the loss is {total} and the gradient norm {grad_norm}")
        self._engine.step()
        return Learned(total, grad_norm, max_drift, sum(len(each.tokens) for each in packs))

    def export(self, folder: Path) -> None:
        self._engine.module.save_pretrained(folder)
        for file in tokenizer_files(self._source):
            shutil.copyfile(file, folder / file.name)

    def save(self, folder: Path) -> None:
        self._engine.save_checkpoint(str(folder), tag="state", save_latest=False)

    def restore(self, folder: Path) -> None:
        """DeepSpeed unpickles, and may pass over a missing file: check the folder's digest first."""
        self._engine.load_checkpoint(str(folder), tag="state")

    def close(self) -> None:
        self._engine.destroy()


def _start_deepspeed(device: torch.device) -> Any:
    """One rank, in a process group that needs no launcher and no rendezvous port."""
    os.environ |= {
        "DS_ACCELERATOR": device.type,
        "RANK": "0",
        "WORLD_SIZE": "1",
        "LOCAL_RANK": str(device.index or 0),
    }
    import deepspeed

    # One rank has no use for this extension, which takes a compiler and over a minute to build.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    if not torch.distributed.is_initialized():
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if os.uname().sysname == "Linux" else "lo0")
        backend = "nccl" if device.type == "cuda" else "gloo"
        store = torch.distributed.HashStore()  # type: ignore[attr-defined]
        torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    return deepspeed
