"""AdamW under DeepSpeed, alike at every ZeRO stage. All ranks must make the same calls."""

import math
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor, nn

from harness_s.recipes.schema import Recipe
from harness_s.training.group import start_deepspeed


class Zero:
    def __init__(self, module: nn.Module, recipe: Recipe, device: torch.device) -> None:
        self._deepspeed, self._device, settings = start_deepspeed(device), device, recipe.optimizer
        self._adamw = torch.optim.AdamW(
            [each for each in module.parameters() if each.requires_grad],
            lr=settings.lr,
            betas=(settings.beta1, settings.beta2),
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self.engine, *_ = self._deepspeed.initialize(
            model=module, optimizer=self._adamw, config=_config(recipe)
        )
        self._stage = self.engine.zero_optimization_stage()
        self.engine.enable_backward_allreduce = self._stage > 0  # `step` sees to it otherwise
        module.eval()

    def backward(self, loss: Tensor) -> None:
        """Losses add up over passes and over ranks. DeepSpeed by itself would average the ranks'."""
        self.engine.backward(loss * distributed.get_world_size(), scale_wrt_gas=False)

    def step(self) -> float:
        """Gives the gradient's norm before clipping. If that is not finite, no weight has moved."""
        if self._stage:
            self.engine.step()
            return float(self.engine.get_global_grad_norm()) if self.engine.was_step_applied() else math.nan
        if distributed.get_world_size() > 1:  # alone, it would only copy every gradient twice
            self.engine.buffered_allreduce_fallback()
        gradients = [each.grad for each in self.engine.module.parameters() if each.grad is not None]
        norm = float(nn.utils.get_total_norm(gradients))
        if math.isfinite(norm):
            self.engine.step()
        return norm

    def step_in_place(self) -> None:
        """A step of no length. It allocates Adam's state, and copies the master weights to the model."""
        [group] = self._adamw.param_groups
        lr, group["lr"] = group["lr"], 0.0
        self.step()
        group["lr"] = lr

    @property
    def steps(self) -> int:
        return max((int(each.get("step", 0)) for each in self._adamw.state.values()), default=0)

    @steps.setter
    def steps(self, count: int) -> None:
        for each in self._adamw.state.values():
            each["step"].fill_(count)

    def weight(self, parameter: Tensor) -> Tensor:
        """Whole, as the model computes with it."""
        with self._deepspeed.zero.GatheredParameters(parameter):
            return parameter.detach()

    def read(self, parameter: Tensor, moment: str | None = None) -> Tensor:
        """Whole and in float32: its master weight, or that moment of Adam's."""
        utils = self._deepspeed.utils
        whole: Tensor
        if not self._stage:
            whole = self._adamw.state[parameter][moment] if moment else parameter
        elif moment:
            whole = utils.safe_get_full_optimizer_state(parameter, moment)
        else:
            whole = utils.safe_get_full_fp32_param(parameter)
        return whole.detach()

    def write(self, parameter: Any, whole: Tensor, moment: str | None = None) -> None:
        """The reverse of `read`. Each rank keeps its own part."""
        if not self._stage:
            self.read(parameter, moment).copy_(whole)
        elif self._stage < 3:
            parameter.set_full_hp_param(whole, moment)
        else:  # DeepSpeed's setter for whole tensors fails unless the ranks divide their size
            size = parameter.partition_numel()
            part = whole.flatten()[distributed.get_rank() * size :][:size]
            padded = nn.functional.pad(part, (0, size - len(part)))
            self.engine.optimizer.set_local_hp_param(padded, parameter, moment)


def _config(recipe: Recipe) -> dict[str, Any]:
    settings = recipe.trainer
    bf16, host = settings.dtype == "bfloat16", {"device": "cpu", "pin_memory": True}
    zero = {
        # Stage 0 would add up bfloat16 gradients in bfloat16.
        "stage": max(settings.zero_stage, int(bf16)),
        "reduce_bucket_size": 2**24,
        "offload_optimizer": host if settings.offload != "none" else None,
        "offload_param": host if settings.offload == "all" else None,
    }
    return {
        "train_micro_batch_size_per_gpu": 1,
        "managed_gradient_accumulation": False,  # the number of packs varies from step to step
        "gradient_clipping": recipe.optimizer.max_grad_norm or 0.0,
        "bf16": {"enabled": bf16, "check_grad_overflow": True},
        "data_types": {"grad_accum_dtype": "fp32"},
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,  # PyTorch's fused AdamW needs no compiler
    }
