"""TRL's side of `step`."""

import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks.step_work import GROUP, LEARNING_RATE, PROMPTS, SAMPLED


class _Stopwatch(TrainerCallback):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *_: object, **__: object) -> None:
        self._began = time.perf_counter()

    def on_step_end(self, *_: object, **__: object) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds.append(time.perf_counter() - self._began)


def step_seconds(model: Path, prompts: list[str], tokens: int, device: str, rows: int) -> list[float]:
    """It saves nothing, and does no reference pass and no recomputation."""

    def alternating(completion_ids: list[list[int]], **_: object) -> list[float]:
        if [len(ids) for ids in completion_ids] != [SAMPLED] * PROMPTS * GROUP:
            raise RuntimeError("TRL did not sample the agreed tokens")
        return [float(place % 2) for place in range(len(completion_ids))]

    stopwatch = _Stopwatch()
    with TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        config = GRPOConfig(
            scratch,
            model_init_kwargs={"dtype": "float32", "attn_implementation": "sdpa"},
            use_cpu=device == "cpu",
            bf16=False,
            gradient_checkpointing=False,
            optim="adamw_torch_fused",
            max_grad_norm=0,
            learning_rate=LEARNING_RATE,
            beta=0,
            num_generations=GROUP,
            per_device_train_batch_size=rows,
            gradient_accumulation_steps=PROMPTS * GROUP // rows,
            max_completion_length=SAMPLED,
            generation_kwargs={"min_new_tokens": SAMPLED},
            max_steps=len(prompts) // PROMPTS,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        data = Dataset.from_dict({"prompt": prompts})
        trainer = GRPOTrainer(str(model), alternating, config, data, callbacks=[stopwatch])
        trainer.train()
    *steps, _ = trainer.state.log_history
    if steps[-1]["num_tokens"] != len(prompts) * GROUP * (tokens + SAMPLED):
        raise RuntimeError("TRL's prompts did not have the agreed length")
    if any(step["frac_reward_zero_std"] for step in steps):
        raise RuntimeError("one of TRL's groups had no contrast")
    return stopwatch.seconds
