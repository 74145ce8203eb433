"""Making the run directory match the log: deleting what it has pruned, and naming what it keeps."""

from pathlib import Path

from harness_s.events.types import EvaluationCompleted, EvaluationCreated, RunCreated, RunStarted
from harness_s.runs.core.state import Training
from harness_s.runs.stream import Stream
from harness_s.store.log import Log
from harness_s.training.checkpoints import Checkpoints


def weights_path(created: RunCreated, start: RunStarted, digest: str) -> Path:
    """The starting weights stay where they were found; all others are in the run directory."""
    if digest == created.model.weights_digest:
        return Path(start.model_path)
    return Checkpoints(Path(start.run_dir)).weights.path(digest)


def tidy(stream: Stream, start: RunStarted) -> bool:
    """False if it must be tried again later.

    Folders are listed before the log is checked for news. So, however long this process stalls,
    a listed folder that the log does not keep is pruned, or left over from a killed save.
    """
    shelves, state = Checkpoints(Path(start.run_dir)), stream.training
    weights, restart_points = shelves.weights.names(), shelves.restart_points.names()
    if state.updating or next(stream.log.read(stream.id, after=stream.head.seq), None):
        return False
    for name in weights - set(state.stored_weights) - _being_evaluated(stream.log, stream.id):
        shelves.weights.remove(name)
    for name in restart_points - set(state.restart_points):
        shelves.restart_points.remove(name)
    _name_checkpoints(state, start)
    return True


def _being_evaluated(log: Log, run_id: str) -> set[str]:
    return {
        created.weights_digest
        for child in log.streams(run_id)[1:]
        if not log.events(child, EvaluationCompleted)
        for created in log.events(child, EvaluationCreated)
    }


def _name_checkpoints(state: Training, start: RunStarted) -> None:
    links = Path(start.run_dir, "checkpoints")
    links.mkdir(exist_ok=True)
    for name, checkpoint in {"best": state.best, "latest": state.latest, "final": state.latest}.items():
        (links / name).unlink(missing_ok=True)
        if name != "final" or state.finished:
            target = weights_path(state.created, start, checkpoint.weights_digest)
            inside = target.is_relative_to(start.run_dir)  # a relative link survives a move
            (links / name).symlink_to(".." / target.relative_to(start.run_dir) if inside else target)
