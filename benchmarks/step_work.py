"""The work of `step`, and the plugins that hold our side to it."""

import random
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from harness_s.engines.chat import Chat
from harness_s.engines.local import LocalEngine
from harness_s.engines.protocol import Generation, Request
from harness_s.environments.protocol import Grade, Task
from harness_s.events.trajectory import Call, Message, Observation

PROMPTS, GROUP, SAMPLED = 4, 8, 32
LEARNING_RATE = 1e-6
_WORDS = ("the", "river", "old", "city", "stone", "keeps", "finds", "under", "market", "winter", "letter")


def opening(chat: Chat, text: str) -> list[int]:
    return chat.start([Message(role="system", content=""), Message(role="user", content=text)], None)


def texts(chat: Chat, count: int, tokens: int) -> list[str]:
    """Each makes a prompt of exactly that many tokens. They share only the chat template's."""
    stream, made = random.Random(0), []
    for number in range(count):
        text = f"{number}:"
        while len(opening(chat, text)) < tokens:
            text += f" {stream.choice(_WORDS)}"
        made.append(text)
    return made


class NeverStops(LocalEngine):
    """The real engine, deaf to stop tokens, so that each reply has its full length."""

    async def generate(self, request: Request) -> Generation:
        return await super().generate(replace(request, stop_ids=frozenset()))


@dataclass(frozen=True)
class _Verdict:
    prompt: str
    success: bool

    async def step(self, call: Call) -> Observation:
        raise NotImplementedError("there is no tool to call")

    async def grade(self) -> Grade:
        return Grade(reward=float(self.success), success=self.success)


class Alternating:
    """A stand-in environment. Every second attempt at a task succeeds, so each group has contrast."""

    tools = ()

    def __init__(self) -> None:
        self._attempts: Counter[str] = Counter()

    def read_task(self, record: dict[str, Any], task_id: str) -> Task:
        return Task(id=task_id, instruction=record["text"], data={})

    @asynccontextmanager
    async def open(self, task: Task) -> AsyncIterator[_Verdict]:
        self._attempts[task.id] += 1
        yield _Verdict(task.instruction, self._attempts[task.id] % 2 == 0)

    def reference(self, task: Task) -> Sequence[Call]:
        return []
