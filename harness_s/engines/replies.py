"""A request on its way through the `local` engine, and its reply as it is drawn."""

import random
from concurrent.futures import Future
from dataclasses import dataclass, field

import torch
from torch import Tensor

from harness_s.engines.protocol import Generation, Request


@dataclass(eq=False)
class Ticket:
    request: Request
    reply: Future[Generation] = field(default_factory=Future)
    abandoned: bool = False


class Draft:
    def __init__(self, ticket: Ticket) -> None:
        self.ticket, self.request = ticket, ticket.request
        self.tokens = list(self.request.prompt)
        self._logprobs: list[float] = []
        self._random = random.Random(self.request.seed)  # its own, whatever shares the batch

    def advance(self, logits_V: Tensor, weights_digest: str) -> bool:
        """Draw the next token. If it is the last, answer the ticket and give true."""
        request = self.request
        token, logprob = _draw(logits_V, request.temperature, self._random)
        self.tokens.append(token)
        self._logprobs.append(logprob)
        stopped = token in request.stop_ids
        if ended := stopped or len(self._logprobs) == request.max_tokens:
            reply = self.tokens[len(request.prompt) :]
            self.ticket.reply.set_result(Generation(reply, self._logprobs, stopped, weights_digest))
        return ended


def _draw(logits_V: Tensor, temperature: float, stream: random.Random) -> tuple[int, float]:
    logprobs_V = (logits_V / (temperature or 1.0)).log_softmax(-1)
    if temperature == 0:
        token = int(logprobs_V.argmax())
    else:
        cumulative_V = logprobs_V.exp().cumsum(-1, dtype=torch.float64)
        token = int(torch.searchsorted(cumulative_V, stream.random() * cumulative_V[-1], right=True))
    if token == len(logprobs_V) or not logprobs_V[token].isfinite():
        raise FloatingPointError("the model's logits are not finite")
    return token, float(logprobs_V[token])
