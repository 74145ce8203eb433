"""The context component: what stays in the model's window, and the exact tokens that say so."""

from collections.abc import Sequence
from typing import Any

from harness_s.engines.chat import Chat
from harness_s.engines.protocol import Generation
from harness_s.events.trajectory import Message, Segment
from harness_s.harness.spec import Compaction, Pruning, StateInjection

_COMPACTED = "[Some earlier turns were removed to save space.]"


def prune(pruning: Pruning | None, text: str) -> str:
    if pruning is None or len(text) <= pruning.threshold_chars:
        return text
    tail_start = len(text) - pruning.tail_chars
    cut = tail_start - pruning.head_chars
    return f"{text[: pruning.head_chars]}\n[{cut} characters cut]\n{text[tail_start:]}".rstrip()


def injected_state(injection: StateInjection, state: str, last_shown: str, after_error: bool) -> str:
    due = {"never": False, "always": True, "on_change": state != last_shown, "on_error": after_error}
    return state[: injection.max_chars] if due[injection.mode] else ""


class Conversation:
    """Messages and their tokens. Sampled ids are kept as they came; only new text is ever encoded."""

    def __init__(self, chat: Chat, opening: Sequence[Message], schemas: list[dict[str, Any]] | None) -> None:
        self._chat, self._opening, self._schemas = chat, list(opening), schemas
        self._turns: list[list[Message]] = []  # each is a reply and its answers
        self._reply_ended = True
        self.messages = list(opening)
        self.segments: list[Segment] = []
        self._start_segment(self._opening)

    @property
    def ids(self) -> list[int]:
        return self.segments[-1].ids

    def add_reply(self, generation: Generation) -> str:
        self.segments[-1].add_reply(generation.ids, generation.logprobs)
        self._reply_ended = generation.stopped
        written = generation.ids[:-1] if generation.stopped else generation.ids
        text = self._chat.opened_thought + self._chat.decode(written)
        reply = Message(role="assistant", content=text)
        self._turns.append([reply])
        self.messages.append(reply)
        return text

    def add_answers(self, answers: Sequence[Message]) -> None:
        self._turns[-1] += answers
        self.messages += answers
        self.segments[-1].add_context(self._chat.continue_with(answers, reply_ended=self._reply_ended))

    def compact(self, compaction: Compaction | None, window: int) -> None:
        """Past the threshold, start a segment with the opening and the newest turns that fit."""
        if compaction is None or len(self.ids) <= compaction.threshold_ratio * window:
            return
        kept, room = 0, compaction.retain_ratio * window
        for turn in reversed(self._turns):
            room -= sum(len(self._chat.encode(message.content)) for message in turn)
            if kept and room < 0:
                break
            kept += 1
        if kept == len(self._turns):
            return
        self._turns = self._turns[-kept:]
        *before, task = self._opening
        noted = Message(role="user", content=f"{task.content}\n\n{_COMPACTED}")
        self._start_segment([*before, noted, *(message for turn in self._turns for message in turn)])

    def _start_segment(self, messages: Sequence[Message]) -> None:
        self.segments.append(Segment())
        self.segments[-1].add_context(self._chat.start(messages, self._schemas))
