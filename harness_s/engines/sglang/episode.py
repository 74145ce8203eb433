"""One episode's calls. They stay on one server for as long as it serves them."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack

from harness_s.engines.protocol import ContextFull, Generation, Request, Weights
from harness_s.engines.sglang import folders
from harness_s.engines.sglang.client import Refused, Switched, Unreachable
from harness_s.engines.sglang.server import Server, Serving, check_context
from harness_s.engines.turns import Turns
from harness_s.recipes.schema import Recipe

logger = logging.getLogger(__name__)

_MOST_SETBACKS = 5  # in a row, without a new token
_PAUSE_SECONDS = 1.0
# Spelled out, or the server's own defaults would apply.
_WHOLE_DISTRIBUTION = {
    "top_p": 1,
    "top_k": -1,
    "min_p": 0,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,
    "min_new_tokens": 0,
    "stop": None,
    "ignore_eos": False,
}


class Episode:
    def __init__(
        self,
        weights: Weights,
        servers: Mapping[str, Server],
        turns: Turns,
        recipe: Recipe | None,
        wait_seconds: float,
    ) -> None:
        self._weights, self._base = weights, weights.base or weights
        self._servers, self._turns, self._recipe, self._wait_seconds = servers, turns, recipe, wait_seconds
        self._seat = AsyncExitStack()
        self._place: tuple[Server, Serving] | None = None

    async def generate(self, request: Request) -> Generation:
        """A reply that is cut off goes on where it ended. A seed's draws depend only on the position."""
        if request.weights.digest != self._weights.digest:
            raise ValueError("all of an episode's calls must ask for the weights that it began with")
        folders.check_ids(self._weights, request.prompt)
        ids: list[int] = []
        logprobs: list[float] = []
        setbacks = 0
        while len(ids) < request.max_tokens and request.stop_ids.isdisjoint(ids[-1:]):
            server, serving = await self.sit()
            check_context(serving.client, serving.abilities, len(request.prompt) + request.max_tokens)
            if len(request.prompt) + len(ids) > serving.abilities.longest_prompt:
                if not ids:
                    raise ContextFull(
                        f"{server.name} takes {serving.abilities.longest_prompt} tokens at most"
                    )
                break
            try:
                more_ids, more_logprobs = await self._continue(serving, request, ids)
            except (Unreachable, Switched) as error:
                if (setbacks := setbacks + 1) == _MOST_SETBACKS:
                    raise
                await self._move_on(server, error)
            else:
                ids, logprobs, setbacks = ids + more_ids, logprobs + more_logprobs, 0
        return Generation(ids, logprobs, not request.stop_ids.isdisjoint(ids[-1:]), self._weights.digest)

    async def sit(self) -> tuple[Server, Serving]:
        """On the first server that takes the weights. It waits for those that are down, but not for ever."""
        willing, down_since = dict(self._servers), None
        while self._place is None:
            choices = [name for name, server in willing.items() if server.promising] or list(willing)
            # Adapters of one base share a server.
            server = willing[
                await self._seat.enter_async_context(self._turns.seat(self._base.digest, choices))
            ]
            try:
                self._place = server, await server.serve(self._weights, self._recipe)
            except Refused as error:
                del willing[server.name]
                await self._move_on(server, error)
                if not willing:
                    raise
            except (Unreachable, Switched) as error:
                await self._move_on(server, error)
                down_since = down_since or time.monotonic()
                if time.monotonic() > down_since + self._wait_seconds:
                    raise Unreachable(f"no SGLang server for {self._wait_seconds:g} s: {error}") from error
                await asyncio.sleep(_PAUSE_SECONDS)
        return self._place

    async def leave(self) -> None:
        self._place = None
        await self._seat.aclose()

    async def _move_on(self, server: Server, error: Exception) -> None:
        if server.promising:  # once, and not for every episode
            logger.warning("%s", error)
        server.shun()
        await self.leave()

    async def _continue(
        self, serving: Serving, request: Request, ids: Sequence[int]
    ) -> tuple[list[int], list[float]]:
        """The server also stops at an abort, and at the end-of-text ids in the model's files."""
        reply = await serving.client.generate(
            self._base.digest,
            self._weights.digest if self._weights.base else None,
            input_ids=[*request.prompt, *ids],
            sampling_params=_WHOLE_DISTRIBUTION
            | {
                "max_new_tokens": request.max_tokens - len(ids),
                "temperature": request.temperature,
                "sampling_seed": request.seed,
                "stop_token_ids": sorted(request.stop_ids),
            },
        )
        if not reply.ids:
            raise Unreachable(f"{serving.client.url} gave no token: {reply.finish}")
        if None in reply.logprobs:  # JSON has no NaN
            raise FloatingPointError(f"{serving.client.url} gave log-probabilities that are not finite")
        return reply.ids, reply.logprobs
