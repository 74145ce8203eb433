"""Checking a run from its log alone: the chain holds, and every decision is the one the rules derive."""

from collections import deque
from dataclasses import dataclass
from functools import reduce

from harness_s.events import types as events
from harness_s.events.codec import GENESIS, Record
from harness_s.runs.core.decide import decide
from harness_s.runs.core.evolve import evolve
from harness_s.runs.core.jobs import slot_of
from harness_s.runs.core.state import State
from harness_s.store.log import Log

_BLOBS_PER_CHECK = 2000


class Breach(Exception):
    def __init__(self, stream_id: str, seq: int, problem: str) -> None:
        super().__init__(f"{stream_id}, event {seq}: {problem}")


@dataclass(frozen=True)
class Verified:
    stream_id: str
    events: int
    decisions: int
    head: str


def replay(log: Log, run_id: str) -> list[Verified]:
    """The run and its evaluations. Raises Breach at the first event that is wrong."""
    return [_Replay(log, stream_id).run() for stream_id in log.streams(run_id)]


class _Replay:
    def __init__(self, log: Log, stream_id: str) -> None:
        self._log, self._id = log, stream_id
        self._seq, self._hash, self._decisions = 0, GENESIS, 0
        self._state: State | None = None
        # A coordinator reads its own events before it decides again, so it saw this state or a later one.
        self._earliest: tuple[int, State] | None = None
        self._outcomes_since: list[events.Event] = []
        self._owed: deque[events.Decision] = deque()  # the rest of the batch under way
        self._read_seq: int | None = None
        self._blobs: dict[str, int] = {}  # not yet checked, with an event that names each

    def run(self) -> Verified:
        for record in self._log.read(self._id):
            self._check_link(record)
            try:
                self._fold(record)
            except ValueError as error:
                raise self._breach(f"it cannot be applied: {error}") from error
            self._note_blobs(record.event)
        self._check_blobs()
        if self._owed:
            raise self._breach(f"the log ends before the {self._owed[0].type} that must follow")
        return Verified(self._id, self._seq, self._decisions, self._hash.hex())

    def _check_link(self, record: Record) -> None:
        self._seq += 1
        if record.seq != self._seq:
            raise self._breach("it is missing")
        if record.hash != record.chained_hash(self._hash):
            raise self._breach("its hash does not match its content and the event before")
        self._hash = record.hash

    def _fold(self, record: Record) -> None:
        event = record.event
        if isinstance(event, events.Decision) or self._owed:
            self._check_decision(record)
        elif isinstance(event, events.Outcome):
            self._check_outcome(event)
        elif isinstance(event, events.EvaluationCreated):
            parent = next(self._log.read(event.parent.run_id, after=event.parent.seq - 1), None)
            if parent is None or parent.hash.hex() != event.parent.hash:
                raise self._breach(f"event {event.parent.seq} of its run is not the one that it started from")
        self._state = evolve(self._state, event)
        if isinstance(event, events.Outcome):
            self._outcomes_since.append(event)
        else:
            self._earliest, self._outcomes_since = (record.seq, self._state), []

    def _state_at(self, seq: int | None) -> State:
        if seq is None or self._earliest is None or seq < self._earliest[0]:
            raise self._breach(f"it claims to follow from event {seq}, which it cannot")
        first, state = self._earliest
        return reduce(evolve, self._outcomes_since[: seq - first], state)

    def _check_decision(self, record: Record) -> None:
        if not self._owed:
            self._read_seq = record.read_seq
            self._owed.extend(decide(self._state_at(record.read_seq)))
        derived = self._owed.popleft() if self._owed else None
        if derived is None or derived.type != record.type or record.read_seq != self._read_seq:
            raise self._breach(
                f"the rules derive {derived.type if derived else 'nothing'} here, not this {record.type}"
            )
        if differing := [name for name, value in derived if getattr(record.event, name) != value]:
            raise self._breach(
                f"the rules derive another {record.type}: it differs in {', '.join(differing)}"
            )
        self._decisions += 1

    def _check_outcome(self, outcome: events.Outcome) -> None:
        slot, state = slot_of(outcome.job_id), self._state
        request = state.jobs.requests.get(slot) if state and slot not in state.jobs.outcomes else None
        if request is None or request.job_id != outcome.job_id:
            raise self._breach(f"it settles {outcome.job_id}, which is not open")

    def _note_blobs(self, event: events.Event) -> None:
        digests = [value for name, value in event if name.endswith("_blob") and value]
        for digest in [*digests, *getattr(event, "harness_blobs", {}).values()]:
            self._blobs.setdefault(digest, self._seq)
        if len(self._blobs) >= _BLOBS_PER_CHECK:
            self._check_blobs()

    def _check_blobs(self) -> None:
        if unsound := self._blobs.keys() - self._log.sound_blobs(self._blobs):
            digest = min(unsound, key=self._blobs.__getitem__)
            raise Breach(self._id, self._blobs[digest], f"its blob {digest[:12]} is missing or changed")
        self._blobs = {}

    def _breach(self, problem: str) -> Breach:
        return Breach(self._id, self._seq, problem)
