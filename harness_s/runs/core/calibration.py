"""Calibration: every validation task once, greedily, under every harness."""

from harness_s.events.types import CalibrationCompleted, Decision, RolloutCompleted
from harness_s.runs.core import requests
from harness_s.runs.core.jobs import Phase
from harness_s.runs.core.staleness import uncalibrated
from harness_s.runs.core.state import Training


def calibration_due(state: Training) -> bool:
    return bool(uncalibrated(state))


def calibrate(state: Training) -> list[Decision]:
    """One at a time and in order, so that timing cannot choose among equally good checkpoints."""
    if not calibration_due(state):
        return []
    created, policy = state.created, uncalibrated(state)[0]
    jobs = state.jobs.of(Phase(policy.step, calibration=True))
    if jobs.open:
        return []
    harness_ids, task_ids = sorted(created.harness_blobs), created.task_ids["validation"]
    wanted = [
        job
        for harness_id in harness_ids  # by harness, so that neighbours in the queue share a prompt
        for task_id in task_ids
        for job in requests.rollouts(created, "validation", policy, task_id, [harness_id])
    ]
    if not jobs.settled(wanted):
        return jobs.unrequested(wanted)
    if pause := jobs.pause(state.recipe.failures.max_null_share):
        return pause

    solved: dict[str, list[str]] = {harness_id: [] for harness_id in harness_ids}
    unknown: dict[str, list[str]] = {harness_id: [] for harness_id in harness_ids}
    for job in wanted:
        result = jobs.result(job, RolloutCompleted)
        if result is None:
            unknown[job.harness_id].append(job.task_id)
        elif result.success:
            solved[job.harness_id].append(job.task_id)
    return [
        CalibrationCompleted(
            step=policy.step,
            weights_digest=policy.weights_digest,
            tasks=len(task_ids),
            solved=solved,
            unknown=unknown,
        )
    ]
