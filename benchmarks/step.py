"""`step` and `step-short`: a whole GRPO step, through the store and a worker, against TRL's GRPOTrainer."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks import step_trl
from benchmarks.devices import model_folder, on_each_device
from benchmarks.step_work import GROUP, LEARNING_RATE, PROMPTS, SAMPLED, opening, texts
from harness_s.allocator import tune_allocator
from harness_s.engines.chat import Chat
from harness_s.recipes.schema import Retention
from tests.support.commands import Run
from tests.support.scripted import write_pool

OUR_STEPS = 1 + Retention().restart_every  # one to warm up, then as many as share one restart point
TRL_STEPS = 2  # of which the faster counts
TRL_ROWS = {"cpu": 16, "cuda": 32}  # in a micro-batch

_SHAPES = """
SELECT DISTINCT total_tokens - policy_tokens AS prompt, policy_tokens AS sampled, advantage <> 0 AS contrast,
    count(*) OVER (PARTITION BY step) AS rollouts
FROM trained JOIN rollouts USING (step, rollout_id)
"""
_ENDS = "SELECT epoch(recorded_at) AS time FROM events WHERE type = 'update.completed' ORDER BY seq"


def measure_long() -> dict[str, object]:
    return on_each_device(partial(_compare, 300))


def measure_short() -> dict[str, object]:
    return on_each_device(partial(_compare, 40))


def _compare(tokens: int, device: str) -> dict[str, object]:
    model = model_folder()
    chat = Chat(model)
    tasks = texts(chat, PROMPTS * OUR_STEPS + 2, tokens)
    with TemporaryDirectory() as scratch:
        ours, parts = our_seconds(Path(scratch), model, tasks, tokens, device)
    prompts = [chat.decode(opening(chat, text)) for text in tasks[: PROMPTS * TRL_STEPS]]
    rows = TRL_ROWS[device]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), tune_allocator) as fresh:
        theirs = min(fresh.submit(step_trl.step_seconds, model, prompts, tokens, device, rows).result())
    return {
        "ratio": round(theirs / ours, 2),
        "seconds": round(ours, 2),
        "trl_seconds": round(theirs, 2),
        "parts": parts,
        "prompt_tokens": tokens,
    }


def our_seconds(
    folder: Path, model: Path, tasks: list[str], tokens: int, device: str
) -> tuple[float, dict[str, float]]:
    """From the end of one step to the end of the next, on average, and where that time went."""
    (folder / "tasks.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in tasks))
    slices = {"validation": {"stop": 1}, "test": {"start": 1, "stop": 2}, "train": {"start": 2}}
    recipe = {
        "environment": "benchmarks.step_work:Alternating",
        "policy": {"hf_checkpoint": str(model)},
        "tasks": {split: {"file": "tasks.jsonl"} | part for split, part in slices.items()},
        "pool": str(write_pool(folder / "pool", {"h0": "{}"})),
        "method": "grpo",
        "engine": {"name": "benchmarks.step_work:NeverStops", "options": {"device": device}},
        "trainer": {"device": device},
        "sampling": {"group_size": GROUP, "max_tokens": SAMPLED},
        "schedule": {"steps": OUR_STEPS, "batch_size": PROMPTS, "validation_steps": [0]},
        "optimizer": {"lr": LEARNING_RATE},
        "checkpoints": {"restart_every": OUR_STEPS},
    }
    (folder / "recipe.json").write_text(json.dumps(recipe))
    run = Run(
        folder / "recipe.json", folder / "run", {"HARNESS_S_DATABASE_URL": "", "HARNESS_S_BROKER_URL": ""}
    )
    run.train()
    if run.sql(_SHAPES) != [
        {"prompt": tokens, "sampled": SAMPLED, "contrast": True, "rollouts": PROMPTS * GROUP}
    ]:
        raise RuntimeError("our side did not do the agreed work")
    first, *_, last = (row["time"] for row in run.sql(_ENDS))
    timed = run.json("status")["step_seconds"][1:]
    parts = {part: round(fmean(step[part] for step in timed), 2) for part in timed[0] if part != "step"}
    return (last - first) / (OUR_STEPS - 1), parts
