"""What an engine is. Any exception from one counts as an infrastructure failure."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable


@dataclass(frozen=True)
class Weights:
    digest: str
    path: Path  # a folder that transformers loads


@dataclass(frozen=True)
class Request:
    weights: Weights
    prompt: Sequence[int]
    max_tokens: int
    temperature: float  # 0 is greedy
    seed: int
    stop_ids: frozenset[int]


@dataclass(frozen=True)
class Generation:
    ids: list[int]  # with the stop token, if one came
    logprobs: list[float]  # after temperature; unscaled when greedy
    stopped: bool  # false when `max_tokens` cut it short
    weights_digest: str  # of the weights that really served it


class Engine(Protocol):
    async def generate(self, request: Request) -> Generation:
        """Called by many rollouts at once, on one event loop."""


@runtime_checkable
class SharesMemory(Protocol):
    def release(self) -> None:
        """A trainer in this process is about to need memory. Free what can be loaded again."""
