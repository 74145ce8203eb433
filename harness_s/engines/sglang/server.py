"""One server, named or launched, as one engine sees it."""

import asyncio
import time
import uuid
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass

from harness_s.engines.protocol import Weights
from harness_s.engines.sglang import folders, publishing
from harness_s.engines.sglang.client import Abilities, Client, Refused, Unreachable
from harness_s.engines.sglang.launching import Launcher
from harness_s.engines.sglang.options import SglangOptions
from harness_s.engines.turns import Turns
from harness_s.recipes.schema import Recipe

_SHUNNED_SECONDS = 10


@dataclass(frozen=True)
class Serving:
    """A server that has just shown that it holds the weights."""

    client: Client
    abilities: Abilities


class Server:
    def __init__(self, source: Client | Launcher, options: SglangOptions, turns: Turns) -> None:
        self.name = source.name if isinstance(source, Launcher) else source.url
        self._source, self._options, self._turns = source, options, turns
        self._lock = asyncio.Lock()
        self._serving: Serving | None = None
        self._confirmed: set[str] = set()
        self._failure: tuple[float, str, Exception] | None = None  # when, and for which weights
        self._shunned_until = 0.0

    @property
    def promising(self) -> bool:
        starting = isinstance(self._source, Launcher) and self._source.starting
        return not starting and time.monotonic() > self._shunned_until

    def shun(self) -> None:
        """It failed, so others are asked first for a while. It may come back with other settings."""
        self._shunned_until = time.monotonic() + _SHUNNED_SECONDS
        self._confirmed.clear()

    async def serve(self, weights: Weights, recipe: Recipe | None) -> Serving:
        """Those who queued behind a failed attempt share its failure, and do not each try again."""
        asked = time.monotonic()
        async with self._lock:
            if self._failure and self._failure[0] > asked and self._failure[1] == weights.digest:
                raise self._failure[2]
            try:
                return await self._serve(weights, recipe)
            except (Unreachable, Refused) as error:
                self._failure = time.monotonic(), weights.digest, error
                raise

    async def release(self) -> None:
        async with self._lock:
            client = await self._source.running() if isinstance(self._source, Launcher) else self._source
            if client:
                with suppress(Unreachable):  # one that is down holds no memory
                    async with self._alone():
                        await publishing.release(client)

    async def _serve(self, weights: Weights, recipe: Recipe | None) -> Serving:
        source, base = self._source, weights.base or weights
        client = await source.start(base.path) if isinstance(source, Launcher) else source
        if self._serving and self._serving.client is client and await self._holds(client, weights):
            return self._serving
        await client.ready()
        abilities = await client.abilities()
        if recipe:
            window = recipe.sampling.context_window
            limit = folders.text_config(base).get("max_position_embeddings", window)
            check_context(client, abilities, min(window, limit))
        if weights.base and not abilities.lora_rank:
            raise Refused(f"{client.url} cannot serve an adapter: start it with --enable-lora")
        float32 = abilities.float32 and (recipe is None or recipe.trainer.dtype == "float32")
        async with self._alone():
            await publishing.Publisher(client, self._options, float32).publish(weights)
        self._confirmed.add(weights.digest)
        self._serving = Serving(client, abilities)
        return self._serving

    async def _holds(self, client: Client, weights: Weights) -> bool:
        """The server is asked every time, since another worker may have switched or released it."""
        return (
            weights.digest in self._confirmed
            and await client.version() == (weights.base or weights).digest
            and (weights.base is None or weights.digest in await client.adapters())
        )

    def _alone(self) -> AbstractAsyncContextManager[str]:
        """One worker at a time changes a server."""
        return self._turns.seat(uuid.uuid4().hex, [f"changing {self.name}"])


def check_context(client: Client, abilities: Abilities, tokens: int) -> None:
    if abilities.context < tokens:
        raise Refused(
            f"{client.url} holds {abilities.context} tokens, and the run needs {tokens}: raise the server's "
            "--context-length or its memory, or lower sampling.context_window"
        )
