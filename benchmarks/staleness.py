"""`async`: a run with staleness 1 against the same with 0, when rollouts and updates take equally long.

The store, queues, workers and agent loop are real. The engine and the trainer are timed stand-ins.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from harness_s.store.embedded import embedded_postgres
from tests.support.commands import ROOT, Run, background
from tests.support.scripted import write_project
from tests.support.tiny_model import save_tiny_model

STEPS, TASKS, GROUP, CALLS = 20, 4, 8, 2  # the scripted policy makes two calls in a rollout
PHASE_SECONDS = 2.0

_TIMES = """
WITH marks AS (
    SELECT (data ->> 'step')::INT AS step, type, epoch(recorded_at) AS time FROM events
    WHERE type IN ('step.started', 'update.requested', 'update.completed')
), steps AS (PIVOT marks ON type IN ('step.started' AS began, 'update.requested' AS sampled,
                                     'update.completed' AS trained) USING max(time))
SELECT max(trained) - min(began) AS seconds,
    avg(sampled - began) AS sampling, avg(trained - sampled) AS update,
    (SELECT count(*) FROM trained) AS rollouts, (SELECT max(staleness) FROM updates) AS staleness
FROM steps
"""


def measure() -> dict[str, object]:
    with TemporaryDirectory() as scratch, _cluster(Path(scratch)) as env:
        model = save_tiny_model(Path(scratch, "model"), seed=0)
        in_turn, overlapped = (_timed_run(Path(scratch, str(bound)), model, env, bound) for bound in (0, 1))
    if not in_turn["rollouts"] == overlapped["rollouts"] == STEPS * TASKS * GROUP:
        raise RuntimeError("the two runs did not do the same work")
    return {
        "ratio": round(in_turn["seconds"] / overlapped["seconds"], 3),
        "ideal_ratio": round(2 * STEPS / (STEPS + 1), 3),
        "seconds_at_staleness_0": round(in_turn["seconds"], 2),
        "seconds_at_staleness_1": round(overlapped["seconds"], 2),
        "sampling_seconds": round(in_turn["sampling"], 3),
        "update_seconds": round(in_turn["update"], 3),
        "steps": STEPS,
        "staleness_seen": [in_turn["staleness"], overlapped["staleness"]],
        "engine": "timed stand-in",
        "trainer": "timed stand-in",
    }


@contextmanager
def _cluster(folder: Path) -> Iterator[dict[str, str]]:
    with embedded_postgres(folder / "store") as url:
        env = {"HARNESS_S_DATABASE_URL": url, "HARNESS_S_BROKER_URL": ""}
        command = [sys.executable, "-m", "benchmarks.timed", str(PHASE_SECONDS)]
        with (
            subprocess.Popen(command, cwd=ROOT, env=os.environ | env, stdout=sys.stderr) as trainer,
            background("worker", "--queues", "rollout,model", env=env, stdout=sys.stderr),
        ):
            try:
                yield env
            finally:
                trainer.kill()


def _timed_run(folder: Path, model: Path, env: dict[str, str], bound: int) -> dict[str, float]:
    """From the first step's start, so without start-up and the first calibration."""
    settings = {
        "method": "grpo",
        "schedule.steps": STEPS,
        "schedule.batch_size": TASKS,
        "schedule.validation_steps": [0],
        "schedule.max_staleness": bound,
        "sampling.group_size": GROUP,
        "runtime.concurrency": 2 * TASKS,
        "engine.name": "benchmarks.timed:TimedEngine",
        "engine.options.seconds": PHASE_SECONDS / CALLS,
        "engine.options.capacity": TASKS * GROUP,
    }
    assignments = [f"{key}={value}" for key, value in settings.items()]
    run = Run(write_project(folder, model), folder / f"staleness-{bound}", env, assignments)
    run.train()
    run("replay")
    return run.sql(_TIMES)[0]
