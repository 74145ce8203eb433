"""The memory component: facts drawn from an episode's actions so far."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness_s.events.trajectory import Action, Call
from harness_s.harness.spec import Memory, MemoryField


@dataclass(frozen=True)
class History:
    actions: Sequence[Action]
    remaining_steps: int

    @property
    def last_error_kind(self) -> str | None:
        return self.actions[-1].observation.error if self.actions else None


def call_text(call: Call) -> str:
    return "\n".join(map(str, call.arguments.values()))


def recall(memory: Memory, history: History) -> dict[str, str]:
    """The fields that have a value, by name."""
    return {field.name: value for field in memory.fields if (value := _extract(field, history))}


def render(memory: Memory, history: History) -> str:
    values = recall(memory, history)
    return "\n".join(f"{f.label or f.name}: {values[f.name]}" for f in memory.fields if f.name in values)


def _extract(field: MemoryField, history: History) -> str | None:
    newest_first = [action.observation for action in reversed(history.actions)]
    match field.extractor:
        case "remaining_steps":
            return str(history.remaining_steps)
        case "last_call":
            return call_text(history.actions[-1].call) if history.actions else None
        case "last_error_kind":
            return history.last_error_kind
        case "last_error":
            return next((seen.text for seen in newest_first if seen.error), None)
        case "last_result":
            return next((seen.text for seen in newest_first if not seen.error), None)
        case "pattern":
            matches = (re.search(field.pattern or "", seen.text) for seen in newest_first)
            return next((match[match.lastindex or 0] for match in matches if match), None)
