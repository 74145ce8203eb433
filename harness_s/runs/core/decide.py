"""What happens next in a stream."""

from harness_s.events.types import CheckpointsPruned, Decision, RunFinished
from harness_s.runs.core.calibration import calibrate, calibration_due
from harness_s.runs.core.evaluation import evaluate
from harness_s.runs.core.state import Evaluating, State, Training
from harness_s.runs.core.step import take_step


def decide(state: State) -> list[Decision]:
    if state.paused or state.finished:
        return []
    if isinstance(state, Evaluating):
        return evaluate(state)
    if pruning := _prune(state):
        return pruning
    if calibration_due(state):
        return calibrate(state)
    if state.latest.step < state.steps:
        return take_step(state)
    return [
        RunFinished(step=state.steps, weights_digest=state.latest.weights_digest, best_step=state.best.step)
    ]


def _prune(state: Training) -> list[Decision]:
    """Open jobs and a calibration under way use the latest weights, so those and the best are enough."""
    kept = (state.latest.weights_digest, state.best.weights_digest)
    weights = tuple(digest for digest in state.stored_weights if digest not in kept)
    restart_points = state.restart_points[:-1]
    return (
        [CheckpointsPruned(weights=weights, restart_points=restart_points)]
        if weights or restart_points
        else []
    )
