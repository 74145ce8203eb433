"""What a rollout leaves behind: its exact tokens, and a transcript for people and for transfer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import safetensors.numpy

from harness_s.values import Value

StopReason = Literal["done", "model_call_limit", "action_limit", "reply_too_long", "context_full"]


class Message(Value):
    role: Literal["system", "user", "assistant", "tool"]
    content: str


class Call(Value):
    tool: str
    arguments: dict[str, Any]


class Observation(Value):
    text: str
    error: str | None = None  # the kind of error, for hooks and memory
    done: bool = False


class Action(Value):
    """A call that reached the environment, and its answer before any harness reshaped it."""

    call: Call
    observation: Observation


class Transcript(Value):
    prompt: str
    messages: tuple[Message, ...]
    actions: tuple[Action, ...]
    harness_tools: tuple[str, ...] = ()  # the harness's own tools that the policy called


@dataclass
class Segment:
    """One unbroken context. Rewriting the history starts another."""

    ids: list[int] = field(default_factory=list)
    mask: list[bool] = field(default_factory=list)  # true where the policy chose the token
    logprobs: list[float] = field(default_factory=list)  # the sampler's, one per policy token

    def add_context(self, ids: Sequence[int]) -> None:
        self.ids += ids
        self.mask += [False] * len(ids)

    def add_reply(self, ids: Sequence[int], logprobs: Sequence[float]) -> None:
        self.ids += ids
        self.mask += [True] * len(ids)
        self.logprobs += logprobs


_DTYPES = {"ids": np.int32, "mask": np.bool_, "logprobs": np.float32}


def encode_segments(segments: Sequence[Segment]) -> bytes:
    return safetensors.numpy.save(
        {
            f"{index}.{name}": np.array(getattr(segment, name), dtype=dtype)
            for index, segment in enumerate(segments)
            for name, dtype in _DTYPES.items()
        }
    )


def decode_segments(data: bytes) -> list[Segment]:
    arrays = safetensors.numpy.load(data)
    return [
        Segment(**{name: arrays[f"{index}.{name}"].tolist() for name in _DTYPES})
        for index in range(len(arrays) // len(_DTYPES))
    ]
