"""What a user does to a run: start it, hand it to the workers, stop it."""

from harness_s.errors import RunError
from harness_s.events.types import Event, RunExtended, RunStarted, RunStopped
from harness_s.runs.core.state import Training
from harness_s.runs.stream import Stream
from harness_s.store.detached import Detached
from harness_s.store.leases import Leases
from harness_s.store.log import Log


class Stopped(RunError):
    def __init__(self) -> None:
        super().__init__("stopped by `harness-s stop`; the same command carries on")


def begin(stream: Stream, start: RunStarted) -> int:
    """Take the stream over and log its start. Returns the epoch to coordinate it with."""
    log, steps = stream.log, start.recipe.schedule.steps
    epoch = log.take_over(stream.id, stream.run_id)
    stream.catch_up()
    opening: list[Event] = [start]
    if isinstance(stream.state, Training) and steps > stream.state.steps:
        opening.append(RunExtended(steps=steps))
    log.append(stream.id, epoch, opening)
    Leases(log.database).rebuild(stream.id)
    return epoch


def detach(run: Stream, start: RunStarted) -> None:
    Detached(run.log.database).add(run.id, begin(run, start))
    run.catch_up()


def stop(log: Log, run_id: str) -> list[str]:
    """Stop the run and its evaluations, and name those that were under way. Jobs in flight still count."""
    stopped = []
    for stream in (Stream(log, stream_id, run_id) for stream_id in log.streams(run_id)):
        if stream.head.seq > 1 and not (stream.state.finished or stream.state.paused or stream.state.stopped):
            epoch = log.take_over(stream.id, run_id)
            stream.catch_up()
            if not stream.state.finished:
                log.append(stream.id, epoch, [RunStopped()])
                Leases(log.database).withdraw(stream.id)
                stopped.append(stream.id)
    return stopped
