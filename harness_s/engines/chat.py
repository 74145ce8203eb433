"""Messages to token ids, through the model's own chat template."""

import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness_s.events.trajectory import Message

# Stands in rendered text for a span that must not be read as a control token. No input can guess it.
_MARK = secrets.token_hex(16)
_DUMMY_OPENING = (Message(role="system", content="."), Message(role="user", content="."))


class Chat:
    def __init__(self, model: Path) -> None:
        from transformers import AutoTokenizer, GenerationConfig

        self._tokenizer: Any = AutoTokenizer.from_pretrained(model)
        ends = [self._tokenizer.eos_token_id]
        if (model / "generation_config.json").exists():
            more = GenerationConfig.from_pretrained(model).eos_token_id
            ends += more if isinstance(more, list) else [more]
        self.stop_ids: frozenset[int] = frozenset(end for end in ends if end is not None)
        self._controls = [t.content for t in self._tokenizer.added_tokens_decoder.values() if t.special]
        self._control = re.compile("|".join(map(re.escape, self._controls)) or "(?!)")

    def start(self, messages: Sequence[Message], tools: list[dict[str, Any]] | None) -> list[int]:
        return self._encode_rendered(self._render(self._escaped(messages), tools))

    def continue_with(self, messages: Sequence[Message], *, reply_ended: bool) -> list[int]:
        """The ids that follow a sampled reply: these messages, and the start of the next reply.

        Templates may rewrite earlier turns, so the messages are rendered after a dummy conversation.
        """
        reply = {"role": "assistant", "content": f"{_MARK}reply"}
        rendered = self._render([*self._escaped(_DUMMY_OPENING), reply, *self._escaped(messages)], None)
        ids = self._encode_rendered(rendered.partition(reply["content"])[2])
        if reply_ended:
            end = next((index for index, token in enumerate(ids) if token in self.stop_ids), -1)
            return ids[end + 1 :]
        return ids

    def encode(self, text: str) -> list[int]:
        """As plain text, whatever control tokens it spells."""
        return list(self._tokenizer.encode(_valid(text), add_special_tokens=False, split_special_tokens=True))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def _escaped(self, messages: Sequence[Message]) -> list[dict[str, str]]:
        def hide(control: re.Match[str]) -> str:
            return f"{_MARK}{self._controls.index(control[0])}{_MARK}"

        return [{"role": m.role, "content": self._control.sub(hide, _valid(m.content))} for m in messages]

    def _render(self, messages: list[dict[str, str]], tools: list[dict[str, Any]] | None) -> str:
        return str(
            self._tokenizer.apply_chat_template(
                messages, tools=tools, tokenize=False, add_generation_prompt=True
            )
        )

    def _encode_rendered(self, text: str) -> list[int]:
        ids: list[int] = []
        for index, piece in enumerate(text.split(_MARK)):
            if index % 2:
                ids += self.encode(self._controls[int(piece)])
            else:
                ids += self._tokenizer.encode(piece, add_special_tokens=False)
        return ids


def _valid(text: str) -> str:
    """Tokenizers refuse lone surrogates."""
    return text.encode(errors="replace").decode()
