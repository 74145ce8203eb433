"""Calibration: every validation task once, greedily, under every harness."""

from harness_s.events.types import CalibrationCompleted, Decision, RolloutCompleted
from harness_s.runs.core import requests
from harness_s.runs.core.state import Training


def calibration_due(state: Training) -> bool:
    step = state.latest.step
    return state.calibration is None or (
        state.calibration.step != step and step in state.created.recipe.schedule.validation_steps
    )


def calibrate(state: Training) -> list[Decision]:
    if state.jobs.open:
        return []
    created = state.created
    harness_ids, task_ids = sorted(created.harness_blobs), created.task_ids["validation"]
    wanted = [
        job
        for harness_id in harness_ids  # by harness, so that neighbours in the queue share a prompt
        for task_id in task_ids
        for job in requests.rollouts(created, "validation", state.latest, task_id, [harness_id])
    ]
    if not state.jobs.settled(wanted):
        return state.jobs.unrequested(wanted)
    if pause := state.jobs.pause(state.recipe.failures.max_null_share):
        return pause

    solved: dict[str, list[str]] = {harness_id: [] for harness_id in harness_ids}
    unknown: dict[str, list[str]] = {harness_id: [] for harness_id in harness_ids}
    for job in wanted:
        result = state.jobs.result(job, RolloutCompleted)
        if result is None:
            unknown[job.harness_id].append(job.task_id)
        elif result.success:
            solved[job.harness_id].append(job.task_id)
    return [
        CalibrationCompleted(
            step=state.latest.step,
            weights_digest=state.latest.weights_digest,
            tasks=len(task_ids),
            solved=solved,
            unknown=unknown,
        )
    ]
