"""The agent loop on the toy environment, with a list of replies as a stand-in for the model."""

from harness_s.engines.protocol import Generation
from harness_s.harness.agent import Agent, Rules
from harness_s.harness.spec import Harness
from tests.support.scripted import WordEnvironment, WordEpisode


def fenced(tool, text):
    return f"```{tool}\n{text}\n```"


DONE = fenced("say", "hello")


def rules_for(chat, **changes):
    limits = {"context_window": 2000, "max_tokens": 300, "max_model_calls": 9, "max_actions": 9}
    return Rules(**{"tools": WordEnvironment.tools, "chat": chat, "protocol": "text", **limits, **changes})


class Play:
    """A reply is text, or exact ids. `contexts` holds what the model was shown each time."""

    def __init__(self, chat, replies, harness=None, **changes):
        self.chat, self._replies, self.contexts, self.sampled = chat, list(replies), [], []
        self._agent = Agent(
            rules_for(chat, **changes),
            Harness.model_validate(harness or {}),
            WordEpisode("Say hello", "hello"),
            self._reply,
        )

    def __await__(self):
        self.attempt = yield from self._agent.run().__await__()
        return self

    async def _reply(self, context, max_tokens):
        self.contexts.append(list(context))
        reply = self._replies.pop(0)
        ids = [*(self.chat.encode(reply) if isinstance(reply, str) else reply), min(self.chat.stop_ids)]
        self.sampled.append(ids[:max_tokens])
        return Generation(ids[:max_tokens], [-1.0] * len(ids[:max_tokens]), len(ids) <= max_tokens, "")

    def shown(self, turn):
        return self.chat.decode(self.contexts[turn])

    @property
    def answers(self):
        messages = self.attempt.transcript.messages
        start = next(
            index for index, message in enumerate(messages) if message.content.startswith("Say hello")
        )
        return [message.content for message in messages[start + 1 :] if message.role != "assistant"]

    @property
    def executed(self):
        return [action.call.arguments["text"] for action in self.attempt.transcript.actions]
