"""The job that updates the weights. The learner stays resident, and is rebuilt from the log if need be."""

import logging
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from harness_s.events.trajectory import decode_segments
from harness_s.events.types import Rebuilt, UpdateCompleted, UpdateRequested
from harness_s.store.log import Log
from harness_s.store.roster import Membership
from harness_s.training.checkpoints import Checkpoints
from harness_s.training.samples import Sample, TaskBatch, weigh
from harness_s.workers.run_context import RunContext

if TYPE_CHECKING:
    from harness_s.training.learner import Learner

logger = logging.getLogger(__name__)

Room = Callable[[RunContext, Collection[int]], AbstractContextManager[bool]]


class Trainer:
    """Not thread-safe: a worker gives it one thread."""

    def __init__(self, membership: Membership | None = None, room: Room | None = None) -> None:
        self._membership, self._room = membership, room
        self.resident_run: str | None = None
        self._learner: Learner | None = None
        self._holds: tuple[object, ...] | None = None  # what the learner's weights and optimiser stand for

    def follow(self, log: Log, context: Callable[[str, str, int], RunContext]) -> None:
        """Serve a leader that wants this host. No update calls for a second host yet."""

    def close(self) -> None:
        if self._learner:
            self._learner.close()
        self._learner = self.resident_run = None

    def update(self, run: RunContext, job: UpdateRequested) -> UpdateCompleted:
        from harness_s.hardware import release_memory

        began, shelves = time.monotonic(), Checkpoints(Path(run.start.run_dir))
        samples = read_samples(run, job)
        digest, restart_point, rebuilt, metrics = job.parent_digest, None, None, {}
        if samples or job.save_restart_point:
            held, self._holds = self._holds, None  # until the update is whole
            if self._learner is None or held != _identity(run, job.parent_digest):
                self._learner, rebuilt = self._rebuild(run, job, shelves)
            diverged = rebuilt is not None and rebuilt.reached_digest != job.parent_digest
            if samples:
                metrics = asdict(self._learner.update(samples))
            if samples or diverged:
                digest = shelves.weights.put(self._learner.export)
            if job.save_restart_point or diverged:
                restart_point = shelves.restart_points.put(self._learner.save)
            self._holds, self.resident_run = _identity(run, digest), run.run_id
            release_memory()
        for kind in ("policy", "transfer"):
            metrics[f"{kind}_tokens"] = sum(sum(each.segment.mask) for each in samples if each.kind == kind)
        return UpdateCompleted(
            job_id=job.job_id,
            step=job.step,
            weights_digest=digest,
            skipped=not samples,
            restart_point=restart_point,
            rebuilt=rebuilt,
            metrics=metrics | {"seconds": round(time.monotonic() - began, 3)},
        )

    def _rebuild(
        self, run: RunContext, job: UpdateRequested, shelves: Checkpoints
    ) -> "tuple[Learner, Rebuilt | None]":
        """From the newest sound restart point, or else the starting weights, through the logged batches."""
        from harness_s.hardware import release_memory
        from harness_s.training.learner import Learner

        if self._learner:
            self._learner.close()
            self._learner = None
            release_memory()
        reached = run.created.model.weights_digest
        learner, from_step = Learner(run.weights(reached).path, run.recipe), 0
        done = [each for each in run.log.events(run.run_id, UpdateCompleted) if each.step < job.step]
        for update in reversed(done):
            if update.restart_point and shelves.restart_points.holds(update.restart_point):
                learner.restore(shelves.restart_points.path(update.restart_point))
                from_step, reached = update.step, update.weights_digest
                break

        to_redo = {each.job_id for each in done if each.step > from_step and not each.skipped}
        for request in run.log.events(run.run_id, UpdateRequested):
            if request.job_id in to_redo:
                logger.info("applying the logged batch of step %d again", request.step)
                learner.update(read_samples(run, request))
        if to_redo:
            reached = shelves.weights.put(learner.export)
        if not (from_step or to_redo):
            return learner, None
        return learner, Rebuilt(from_step=from_step, reached_digest=reached)


def read_samples(run: RunContext, job: UpdateRequested) -> list[Sample]:
    tasks = [
        TaskBatch(
            group=[
                (decode_segments(run.log.blob(each.tokens_blob)), each.advantage) for each in group.members
            ],
            transfers=[decode_segments(run.log.blob(each.tokens_blob)) for each in group.transfers],
        )
        for group in job.groups
    ]
    return weigh(tasks, run.recipe.transfer.weight)


def _identity(run: RunContext, digest: str) -> tuple[object, ...]:
    return run.created.uid, run.recipe.trainer, digest
