"""Which servers a worker launches, with what, and again when they die."""

import asyncio
import logging
import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harness_s.engines.sglang.client import Client, Refused, Unreachable
from harness_s.engines.sglang.options import SglangOptions
from harness_s.engines.sglang.process import Process
from harness_s.recipes.schema import Lora

logger = logging.getLogger(__name__)

_MOST_QUICK_EXITS = 3
_SETTLED_SECONDS = 300  # an exit within this time of being ready is quick, and giving up lasts as long


def gpu_groups(options: SglangOptions) -> list[tuple[int, ...]]:
    """Each server's GPUs, numbered as the worker's own torch numbers them."""
    if options.gpus == ():
        return [()]
    if not (gpus := options.gpus):
        import torch

        gpus = tuple(range(torch.cuda.device_count()))
    size = options.gpus_per_server
    if not gpus:
        raise Refused("this worker sees no GPU on which to launch SGLang")
    if len(gpus) % size:
        raise Refused(f"{len(gpus)} GPUs do not divide into servers with a 'gpus_per_server' of {size}")
    return [gpus[first : first + size] for first in range(0, len(gpus), size)]


class Launcher:
    """Keeps one server alive. It starts one only when asked, so never during a trainer's turn."""

    def __init__(self, options: SglangOptions, gpus: Sequence[int], lora: Lora | None) -> None:
        self.gpus, self._options, self._lora = gpus, options, lora
        self.name = f"SGLang on GPU {','.join(map(str, gpus))}" if gpus else "SGLang on the CPU"
        self.starting = False
        self._process: Process | None = None
        self._ready_at: float | None = None
        self._exits: list[float] = []  # the quick ones in a row
        self._last_words = ""

    async def start(self, model: Path) -> Client:
        while not (client := await self.running()):
            if (
                len(self._exits) >= _MOST_QUICK_EXITS
                and time.monotonic() < self._exits[-1] + _SETTLED_SECONDS
            ):
                raise Refused(f"{self.name} ended {len(self._exits)} times in a row. {self._last_words}")
            logger.info("launching %s", self.name)
            try:
                self._process = Process(self._python, self._arguments(model), self._environment())
            except OSError as error:
                raise Refused(f"cannot launch SGLang with the option 'python': {error}") from error
        return client

    async def running(self) -> Client | None:
        """Waits for a server that is starting, and clears away one that has died or is too slow."""
        if (process := self._process) is None:
            return None
        if not self._ready_at:
            await self._await_ready(process)
        if process.alive and self._ready_at:
            return process.client
        cause = "It was not ready within 'wait_seconds'. " if process.alive else ""
        await asyncio.to_thread(process.stop)
        now, self._last_words = time.monotonic(), cause + process.last_words()
        settled = self._ready_at and now > self._ready_at + _SETTLED_SECONDS
        self._exits = [] if settled else [*self._exits, now]
        self._process = self._ready_at = None
        logger.warning("%s ended. %s", self.name, self._last_words)
        return None

    def stop(self) -> None:
        if self._process:
            self._process.stop()
        self._process = self._ready_at = None

    async def _await_ready(self, process: Process) -> None:
        self.starting = True
        try:
            while process.alive and time.monotonic() < process.started + self._options.wait_seconds:
                with suppress(Unreachable):
                    await process.client.ready()
                    self._ready_at = time.monotonic()
                    return
                await asyncio.sleep(0.2)
        finally:
            self.starting = False

    @property
    def _python(self) -> str:
        named = str(self._options.python)
        return str(Path(shutil.which(named) or named).absolute())

    def _arguments(self, model: Path) -> list[str]:
        options = self._options
        arguments: list[object] = ["--model-path", model, "--dtype", options.dtype, "--sleep-on-idle"]
        arguments += ["--tp-size", len(self.gpus)] if self.gpus else ["--device", "cpu"]
        if self.gpus and options.steps_aside:
            arguments += ["--enable-memory-saver"]
        if options.memory_fraction:
            arguments += ["--mem-fraction-static", options.memory_fraction]
        if lora := self._lora:
            arguments += ["--enable-lora", "--lora-strict-loading", "--max-lora-rank", lora.rank]
            arguments += ["--lora-target-modules", *lora.target_modules]
            arguments += ["--max-device-loras", options.max_adapters + 1]  # the base takes a slot
        return [*map(str, arguments), *options.arguments]

    def _environment(self) -> dict[str, str]:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else range(max(self.gpus, default=0) + 1)
        if max(self.gpus, default=0) >= len(names):
            raise Refused(f"the option 'gpus' counts from 0 within CUDA_VISIBLE_DEVICES, which is {visible}")
        return {
            "CUDA_VISIBLE_DEVICES": ",".join(str(names[gpu]) for gpu in self.gpus),
            "PATH": os.pathsep.join([str(Path(self._python).parent), *os.get_exec_path()]),  # for its ninja
            "SGLANG_RETURN_ORIGINAL_LOGPROB": "false",  # or they would ignore the temperature
            **self._options.environment,
        }
