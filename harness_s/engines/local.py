"""The `local` engine: transformers in the worker's own process, on a CPU or with CUDA."""

import asyncio
import queue
import threading
from collections import deque
from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from harness_s.engines.protocol import Generation, Request
from harness_s.recipes.schema import Device
from harness_s.values import Value

if TYPE_CHECKING:
    from harness_s.engines.batcher import Batcher, Ticket


class LocalOptions(Value):
    device: Device = "auto"
    dtype: Literal["float32", "bfloat16"] = "float32"
    cache_tokens: PositiveInt = 65536  # keys and values kept; memory is touched only as they fill


class LocalEngine:
    """Hands requests to one thread, which batches them. Torch is imported on the first request."""

    def __init__(self, **options: object) -> None:
        self._options = LocalOptions.model_validate(options)
        self._inbox: queue.SimpleQueue[Ticket | None] = queue.SimpleQueue()  # None asks for a release
        self._thread = threading.Thread(target=self._serve, name="local-engine", daemon=True)
        self._batcher: Batcher | None = None

    @property
    def tokens_computed(self) -> int:
        """By the weights that are loaded now."""
        return self._batcher.tokens_computed if self._batcher else 0

    async def generate(self, request: Request) -> Generation:
        from harness_s.engines.batcher import Ticket

        if self._thread.ident is None:
            self._thread.start()
        ticket = Ticket(request)
        ticket.reply.set_running_or_notify_cancel()  # so that a cancelled caller cannot race the reply
        self._inbox.put(ticket)
        try:
            return await asyncio.wrap_future(ticket.reply)
        finally:
            ticket.abandoned = True

    def release(self) -> None:
        self._inbox.put(None)

    def _serve(self) -> None:
        from harness_s.hardware import release_memory

        waiting: deque[Ticket] = deque()
        while True:
            idle = not waiting and not (self._batcher and self._batcher.busy)
            if idle or not self._inbox.empty():
                if ticket := self._inbox.get():
                    waiting.append(ticket)
                elif idle:
                    self._batcher = None
                    release_memory()
                continue
            try:
                self._batcher_for(waiting).step(waiting)
            except Exception as error:
                failed = self._batcher.unanswered() if self._batcher else []
                for ticket in failed or ([waiting.popleft()] if waiting else []):
                    ticket.reply.set_exception(error)
                self._batcher = None  # its pool may hold slots that were never filled

    def _batcher_for(self, waiting: "deque[Ticket]") -> "Batcher":
        """The loaded weights while they are in use, then those of the oldest request, with a cold cache."""
        import torch

        from harness_s.engines.batcher import Batcher
        from harness_s.hardware import pick_device

        if self._batcher is None or not (
            self._batcher.busy or self._batcher.weights == waiting[0].request.weights
        ):
            self._batcher = None  # never two models in memory
            options = self._options
            self._batcher = Batcher(
                waiting[0].request.weights,
                pick_device(options.device),
                getattr(torch, options.dtype),
                options.cache_tokens,
            )
        return self._batcher
