"""Putting weights on a server, and confirming that they arrived.

A server's `weight_version` is all the state there is: a digest once those full weights are confirmed, and
something else at any other time. So whoever comes next can finish what a dead worker began.
"""

import asyncio
import logging
import math
import uuid
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

from harness_s.engines.protocol import Weights
from harness_s.engines.sglang import folders
from harness_s.engines.sglang.client import Client, Refused, Switched
from harness_s.engines.sglang.options import SglangOptions
from harness_s.events.types import Probe

logger = logging.getLogger(__name__)

# Of the mean gap between log-probabilities, in nats.
_FLOAT32_TOLERANCE, _HALF_TOLERANCE = 0.005, 0.2
_RELEASE_RETRIES = 10


class Publisher:
    def __init__(self, client: Client, options: SglangOptions, float32: bool) -> None:
        """`float32` says that both the server and the trainer compute in it."""
        self._client, self._options, self._float32 = client, options, float32

    async def publish(self, weights: Weights) -> None:
        base = weights.base or weights
        if await self._client.version() != base.digest:
            await self._load_full(base)
        if weights.base:
            await self._load_adapter(weights, base.digest)

    async def _load_full(self, weights: Weights) -> None:
        client, reference = self._client, await self._reference(weights)
        draft = f"unconfirmed-{uuid.uuid4().hex}"
        await client.label(draft)
        await client.order("/resume_memory_occupation")  # does nothing unless it was released
        await self._unload_adapters(keep=0)
        if self._options.scramble:
            # A load that skips tensors reports success, and one step moves the weights by less than the
            # probe can see. Over noise, a skipped tensor shows.
            await client.order("/weights_checker", action="reset_tensors")
            await client.label(draft)  # over any label that a late worker has set meanwhile
        await self._load(
            weights, "/update_weights_from_disk", model_path=str(weights.path), weight_version=draft
        )
        self._confirm(weights, reference, await self._score(reference, draft, None))
        await client.label(weights.digest)
        if await client.model_path() != str(weights.path):  # this worker was the late one
            await client.label(draft)
            raise Switched(f"{client.url} was given other weights while it was being probed")

    async def _load_adapter(self, weights: Weights, version: str) -> None:
        name, reference = weights.digest, await self._reference(weights)
        if name not in await self._client.adapters():
            await self._unload_adapters(keep=self._options.max_adapters - 1)
            await self._load(weights, "/load_lora_adapter", lora_name=name, lora_path=str(weights.path))
        try:
            logprobs = await self._score(reference, version, name)
            unchanged = logprobs == await self._score(reference, version, None)
            if unchanged and await asyncio.to_thread(folders.is_trained, weights.path):
                raise Refused(
                    f"the adapter in {weights.path} changes nothing on {self._client.url}: "
                    "its tensors have names or target modules that the server does not apply"
                )
            self._confirm(weights, reference, logprobs)
        except Refused:
            await self._client.order("/unload_lora_adapter", lora_name=name)
            raise

    async def _load(self, weights: Weights, route: str, **body: object) -> None:
        try:
            await self._client.order(route, **body)
        except Refused as error:
            raise Refused(
                f"cannot load {weights.path}, which the server must be able to read under that path: {error}"
            ) from error

    async def _unload_adapters(self, keep: int) -> None:
        for name in (await self._client.adapters())[::-1][keep:]:
            await self._client.order("/unload_lora_adapter", lora_name=name)

    async def _reference(self, weights: Weights) -> Probe:
        reference = await asyncio.to_thread(folders.reference, weights, self._float32)
        folders.check_ids(weights, reference.ids)
        return reference

    async def _score(self, reference: Probe, version: str, adapter: str | None) -> list[float]:
        reply = await self._client.generate(
            version,
            adapter,
            input_ids=reference.ids,
            sampling_params={"max_new_tokens": 0, "temperature": 1},
            logprob_start_len=0,
        )
        if reply.finish["type"] == "abort":
            raise Switched(f"{self._client.url} aborted the probe: {reply.finish['message']}")
        return reply.prompt_logprobs

    def _confirm(self, weights: Weights, reference: Probe, logprobs: Sequence[float | None]) -> None:
        tolerance = self._options.probe_tolerance or (
            _FLOAT32_TOLERANCE if self._float32 else _HALF_TOLERANCE
        )
        pairs = zip(logprobs, reference.logprobs, strict=True)
        gap = fmean(
            math.nan if got is None else abs(got - wanted) for got, wanted in pairs
        )  # JSON has no NaN
        if not gap <= tolerance:
            raise Refused(
                f"{self._client.url} fails the probe of {weights.path}: its log-probabilities are off by "
                f"{gap:.2g} on average, and {tolerance:g} is allowed. Tensors are missing or misnamed, "
                "or the server was started with another model"
            )
        logger.info("%s serves %s, within %.2g of the reference", self._client.url, weights.digest[:12], gap)


async def release(client: Client) -> None:
    """Free the server's GPU memory, weights included. Publishing takes it back."""
    await client.label("released", abort=True)
    for _ in range(_RELEASE_RETRIES):
        with suppress(Refused):  # until the aborted requests have left its scheduler
            return await client.order("/release_memory_occupation")
        await asyncio.sleep(1)
    return await client.order("/release_memory_occupation")
