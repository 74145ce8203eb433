"""An evaluation is a child stream of its run, named for the checkpoint and harness that it tests."""

from pathlib import Path

from harness_s.errors import UserError
from harness_s.events.types import (
    CalibrationCompleted,
    EvaluationCreated,
    Parent,
    RunStarted,
    UpdateCompleted,
)
from harness_s.harness.spec import RANK1
from harness_s.inputs import suggest
from harness_s.recipes.schema import Recipe
from harness_s.runs import frozen, starting_model
from harness_s.runs.core.state import RULES_VERSION, Checkpoint
from harness_s.runs.prepare import start_event
from harness_s.runs.retention import weights_path
from harness_s.runs.stream import Stream


def plan_evaluation(run: Stream, checkpoint: str, harness: str) -> tuple[Stream, EvaluationCreated]:
    """The child stream, which may exist already, and its first event."""
    created, chosen = run.training.created, _checkpoint(run, checkpoint)
    name, calibration = f"{run.id}/test/{chosen.step}/{harness}", None
    if harness == RANK1:
        earlier = [each for each in run.log.events(run.id, CalibrationCompleted) if each.step <= chosen.step]
        if not earlier:
            raise UserError("rank1 needs a calibration, and this run has not finished its first")
        calibration = earlier[-1]
        name += f"/{calibration.step}"
    elif harness not in created.harness_blobs:
        raise UserError(
            f"the run's pool has no harness '{harness}'{suggest(harness, [*created.harness_blobs, RANK1])}"
        )
    return Stream(run.log, name, run.id), EvaluationCreated(
        parent=Parent(run_id=run.id, seq=run.head.seq, hash=run.head.hash.hex()),
        rules_version=RULES_VERSION,
        recipe=created.recipe,
        step=chosen.step,
        weights_digest=chosen.weights_digest,
        harness=harness,
        harness_blobs=created.harness_blobs,
        task_ids=created.task_ids["test"],
        calibration=calibration,
    )


def evaluation_start(run: Stream, evaluation: EvaluationCreated, run_dir: Path | None) -> RunStarted:
    """With the settings of the run's last start, once it is sure that the weights are at hand."""
    state, starts = run.training, run.log.events(run.id, RunStarted)
    recipe: Recipe = starts[-1].recipe if starts else state.created.recipe
    if run_dir is None and not starts:
        raise UserError("this run has never started; give its --run-dir")
    model_path, model = starting_model.find(recipe, state.created.model.revision)
    for change in frozen.model_changes(state.created.model, model):
        raise UserError(change)
    start = start_event(recipe, run_dir or Path(starts[-1].run_dir), model_path)
    folder = weights_path(state.created, start, evaluation.weights_digest)
    if not folder.is_dir():
        if evaluation.weights_digest in state.stored_weights:
            raise UserError(f"the weights of step {evaluation.step} are missing from {folder}")
        kept = ", ".join(map(str, sorted({0, state.best.step, state.latest.step})))
        raise UserError(f"the weights of step {evaluation.step} were pruned; those of steps {kept} are kept")
    return start


def _checkpoint(run: Stream, name: str) -> Checkpoint:
    state = run.training
    if name == "best":
        return state.best
    if name == "final":
        if not state.finished:
            raise UserError(
                f"there is no final checkpoint yet: the run is at step {state.latest.step} of {state.steps}"
            )
        return state.latest
    digests = {"0": state.created.model.weights_digest}
    digests |= {str(update.step): update.weights_digest for update in run.log.events(run.id, UpdateCompleted)}
    step = "0" if name == "initial" else name
    if step not in digests:
        raise UserError(
            f"--checkpoint takes initial, best, final or a step from 0 to {state.latest.step}, not '{name}'"
        )
    return Checkpoint(int(step), digests[step])
