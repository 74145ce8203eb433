"""What a router is. Its advice is logged, and the ranking follows from that by exact arithmetic."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from harness_s.events.types import CalibrationCompleted, Neighbour


@dataclass(frozen=True)
class Query:
    """All that a router may know. Test outcomes are not in it."""

    instruction: str
    validation: Mapping[str, str]  # instructions, by task id
    calibration: CalibrationCompleted
    candidates: tuple[str, ...]
    neighbours: int  # the most to name
    seed: int


@dataclass(frozen=True)
class Advice:
    neighbours: tuple[Neighbour, ...] = ()
    # By harness; one left out scores 0. Without scores, success on the neighbours is the score.
    scores: Mapping[str, float] | None = None


class Router(Protocol):
    async def advise(self, query: Query) -> Advice: ...
