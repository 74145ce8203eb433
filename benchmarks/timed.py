"""Stand-ins that take a set time and do no real work. As a program, a worker that trains with one."""

import sys
import time
from pathlib import Path

import anyio
import numpy as np
from safetensors.numpy import save_file

from harness_s.engines.protocol import Generation, Request
from harness_s.events.types import UpdateCompleted, UpdateRequested
from harness_s.store.location import open_log
from harness_s.workers.run_context import RunContext
from harness_s.workers.serve import serve
from harness_s.workers.updates import Trainer
from tests.support.scripted import ScriptedEngine


class TimedEngine(ScriptedEngine):
    """Like a GPU, it serves only so many requests at once, so two steps take twice as long as one."""

    def __init__(self, control: str, seconds: float, capacity: int) -> None:
        super().__init__(control)
        self._seconds, self._places = seconds, anyio.Semaphore(capacity)

    async def generate(self, request: Request) -> Generation:
        async with self._places:
            await anyio.sleep(self._seconds)
        return await super().generate(request)


class TimedTrainer(Trainer):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds = seconds

    def update(self, run: RunContext, job: UpdateRequested) -> UpdateCompleted:
        def write(folder: Path) -> None:
            save_file({"step": np.array([job.step])}, folder / "model.safetensors")

        time.sleep(self._seconds)
        return UpdateCompleted(
            job_id=job.job_id,
            step=job.step,
            weights_digest=run.checkpoints.weights.put(write),
            skipped=False,
            restart_point=None,
            rebuilt=None,
            metrics={},
        )


if __name__ == "__main__":
    with open_log(None) as log:
        serve(log, ["train"], 1, lambda *_: TimedTrainer(float(sys.argv[1])))
