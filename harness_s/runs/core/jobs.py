"""The jobs of the phases under way. A phase is one calibration, one step or one evaluation."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, Self, TypeVar

from harness_s.events.types import Decision, JobFailed, JobRequest, Outcome, RolloutRequested, RunPaused

Result = TypeVar("Result", bound=Outcome)


def slot_of(job_id: str) -> str:
    """A job's identity. After a pause, a failed job is asked for again in its slot under a new id."""
    return re.sub(r"^retry\d+/", "", job_id)


class Phase(NamedTuple):
    step: int
    calibration: bool = False


@lru_cache(maxsize=2**16)  # each decision asks again, of every job under way
def phase_of(job_id: str) -> Phase:
    kind, step, *_ = re.sub(r"^(retry\d+/|transfer/)+", "", job_id).split("/", 2)
    return Phase(int(step), calibration=kind == "validation")


@dataclass(frozen=True)
class Jobs:
    requests: Mapping[str, JobRequest] = field(default_factory=dict)  # by slot, as are the outcomes
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)
    retries: int = 0
    retried: frozenset[Phase] = frozenset()  # the phases that a pause has interrupted

    @property
    def open(self) -> int:
        return len(self.requests) - len(self.outcomes)

    def with_request(self, request: JobRequest) -> Self:
        return replace(self, requests={**self.requests, slot_of(request.job_id): request})

    def with_outcome(self, outcome: Outcome) -> Self:
        return replace(self, outcomes={**self.outcomes, slot_of(outcome.job_id): outcome})

    def of(self, phase: Phase) -> Self:
        return self._only({slot for slot in self.requests if phase_of(slot) == phase}, self.retried & {phase})

    def without(self, phase: Phase) -> Self:
        return self._only({slot for slot in self.requests if phase_of(slot) != phase}, self.retried - {phase})

    def without_failures(self) -> Self:
        under_way = self.retried | set(map(phase_of, self.requests))
        open_jobs = self.requests.keys() - self.outcomes.keys()
        sealed = {phase_of(slot) for slot in open_jobs if slot.startswith("update/")}  # their batch stands
        failed = {slot for slot in self._failures() if phase_of(slot) not in sealed}
        sound = self._only(self.requests.keys() - failed, under_way)
        return replace(sound, retries=self.retries + 1)

    def unrequested(self, wanted: Iterable[JobRequest]) -> list[Decision]:
        prefix = f"retry{self.retries}/" if self.retries else ""
        missing = (job for job in wanted if job.job_id not in self.requests)
        return [job.model_copy(update={"job_id": prefix + job.job_id}) for job in missing]

    def settled(self, wanted: Iterable[JobRequest]) -> bool:
        return all(job.job_id in self.outcomes for job in wanted)

    def result(self, job: JobRequest, kind: type[Result]) -> Result | None:
        """None while the job is open, and if it failed."""
        outcome = self.outcomes.get(job.job_id)
        return outcome if isinstance(outcome, kind) else None

    def results(self, wanted: Sequence[JobRequest], kind: type[Result]) -> list[Result]:
        return [result for job in wanted if (result := self.result(job, kind))]

    def pause(self, max_null_share: float) -> list[Decision]:
        """Ask only when no job is open, so that the order of outcomes cannot matter."""
        failed = self._failures()
        rollouts = {slot for slot, job in self.requests.items() if isinstance(job, RolloutRequested)}
        if essential := sorted(failed.keys() - rollouts):
            return [RunPaused(cause=f"job {essential[0]} failed: {failed[essential[0]].error}")]
        if len(failed) > max_null_share * len(rollouts):
            [(commonest, _)] = Counter(sorted(failure.error for failure in failed.values())).most_common(1)
            return [RunPaused(cause=f"{len(failed)} of {len(rollouts)} rollouts could not run: {commonest}")]
        return []

    def _only(self, slots: Container[str], retried: frozenset[Phase]) -> Self:
        return replace(
            self,
            requests={slot: request for slot, request in self.requests.items() if slot in slots},
            outcomes={slot: outcome for slot, outcome in self.outcomes.items() if slot in slots},
            retries=self.retries if retried else 0,
            retried=retried,
        )

    def _failures(self) -> dict[str, JobFailed]:
        return {slot: outcome for slot, outcome in self.outcomes.items() if isinstance(outcome, JobFailed)}
