"""The `sglang` engine: token in, token out, on servers that the user names or that the worker launches."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from harness_s.engines.protocol import Generation, Request, Weights
from harness_s.engines.sglang import diagnosis
from harness_s.engines.sglang.client import Client
from harness_s.engines.sglang.episode import Episode
from harness_s.engines.sglang.launching import Launcher, gpu_groups
from harness_s.engines.sglang.options import SglangOptions
from harness_s.engines.sglang.server import Server
from harness_s.engines.turns import Seats, Turns
from harness_s.findings import Finding
from harness_s.recipes.schema import Recipe


class SglangEngine:
    """Building one starts nothing and reaches nothing."""

    def __init__(self, **options: object) -> None:
        self._options = given = SglangOptions.model_validate(options)
        self._clients = [Client(url, given.api_key, given.admin_api_key) for url in given.servers or ()]
        self._launchers: list[Launcher] = []
        self._servers: dict[str, Server] = {}
        self._finding = asyncio.Lock()
        self._turns = Turns()
        self._recipe: Recipe | None = None

    def configure(self, recipe: Recipe) -> None:
        self._recipe = recipe

    def share(self, seats: Seats) -> None:
        if self._clients:  # launched servers are this worker's own
            self._turns = Turns(seats)

    async def generate(self, request: Request) -> Generation:
        async with self.episode(request.weights) as episode:
            return await episode.generate(request)

    @asynccontextmanager
    async def episode(self, weights: Weights) -> AsyncIterator[Episode]:
        servers = await self._find_servers()
        episode = Episode(weights, servers, self._turns, self._recipe, self._options.wait_seconds)
        try:
            await episode.sit()
            yield episode
        finally:
            await episode.leave()

    @asynccontextmanager
    async def stepping_aside(self, gpus: Collection[int]) -> AsyncIterator[bool]:
        """The next episode takes the memory back, whichever worker it is on, and probes the weights again."""
        names = []
        if self._options.steps_aside:
            await self._find_servers()
            names = [client.url for client in self._clients]
            names += [launcher.name for launcher in self._launchers if set(launcher.gpus) & set(gpus)]
        async with self._turns.aside(names):
            await asyncio.gather(*(self._servers[name].release() for name in names))
            yield bool(names)

    async def diagnose(self) -> list[Finding]:
        if not self._clients:
            return await diagnosis.of_launched(self._options)
        asked = (diagnosis.of_named(client, self._options, self._recipe) for client in self._clients)
        return [finding for findings in await asyncio.gather(*asked) for finding in findings]

    def close(self) -> None:
        """Stop the servers that were launched."""
        for launcher in self._launchers:
            launcher.stop()

    async def _find_servers(self) -> dict[str, Server]:
        async with self._finding:
            if not self._servers:
                if not self._clients:
                    groups = await asyncio.to_thread(gpu_groups, self._options)
                    lora = self._recipe.trainer.lora if self._recipe else None
                    self._launchers = [Launcher(self._options, gpus, lora) for gpus in groups]
                sources: list[Client | Launcher] = [*self._clients, *self._launchers]
                servers = (Server(source, self._options, self._turns) for source in sources)
                self._servers = {server.name: server for server in servers}
        return self._servers
