"""SGLang's HTTP interface, for one server."""

import asyncio
import socket
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import anyio
import httpx
from pydantic import SecretStr

_QUICK_SECONDS = 30


class Unreachable(ConnectionError):
    """The server is down or starting, or the connection broke."""


class Refused(RuntimeError):
    """The server cannot serve this, and asking again will not help."""


class Switched(RuntimeError):
    """The server no longer holds the weights that it was given."""


@dataclass(frozen=True)
class Abilities:
    context: int  # prompt and reply together
    longest_prompt: int  # a few tokens less
    whole_context: bool  # no setting and no lack of memory has made it smaller than the model's
    float32: bool
    lora_rank: int  # 0 without LoRA
    frees_memory: bool


@dataclass(frozen=True)
class Reply:
    ids: list[int]
    logprobs: list[float]
    prompt_logprobs: list[float]  # of each id after the first
    finish: Mapping[str, Any]


class Client:
    def __init__(self, url: str, api_key: SecretStr, admin_api_key: SecretStr) -> None:
        self.url, self._api_key, self._admin_api_key = url, api_key, admin_api_key

    async def ready(self) -> None:
        await self._get("/ready")

    async def version(self) -> str:
        return str((await self._get("/model_info"))["weight_version"])

    async def model_path(self) -> str:
        return str((await self._get("/model_info"))["model_path"])

    async def adapters(self) -> list[str]:
        """The least recently used comes first."""
        return [model["id"] for model in (await self._get("/v1/models"))["data"] if model["parent"]]

    async def abilities(self) -> Abilities:
        info, models = await self._get("/server_info"), await self._get("/v1/models")
        return Abilities(
            context=info["max_req_len"],
            longest_prompt=info["max_req_input_len"],
            whole_context=not info["context_length"]
            and info["max_req_len"] == models["data"][0]["max_model_len"],
            float32=info["dtype"] in ("float", "float32"),
            lora_rank=(info["max_lora_rank"] or 0) if info["enable_lora"] else 0,
            frees_memory=info["enable_memory_saver"],
        )

    async def generate(self, version: str, adapter: str | None, **body: object) -> Reply:
        """Gives only what this version of the weights computed, from the first token to the last."""
        rid = _request_id()
        body |= {"rid": rid, "lora_path": adapter, "return_logprob": True}
        try:
            meta = (await self._call("POST", "/generate", self._api_key, body, None))["meta_info"]
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True), suppress(Unreachable, Refused):
                await self.abort(rid)
            raise
        except Refused as error:
            # A reply does not name its adapter, but a server refuses a name that it does not know.
            if adapter and adapter not in await self.adapters():
                raise Switched(f"{self.url} has lost the adapter {adapter[:12]}") from error
            raise
        if others := {
            meta["weight_version"],
            *(span["version"] for span in meta.get("weight_versions", ())),
        } - {version}:
            raise Switched(f"{self.url} answered with the weights {min(others)[:12]}, not {version[:12]}")
        return Reply(
            ids=[token for _, token, _ in meta["output_token_logprobs"]],
            logprobs=[logprob for logprob, _, _ in meta["output_token_logprobs"]],
            prompt_logprobs=[logprob for logprob, _, _ in meta["input_token_logprobs"][1:]],
            finish=meta["finish_reason"],
        )

    async def abort(self, rid: str) -> None:
        await self._call("POST", "/abort_request", self._admin_api_key, {"rid": rid}, _QUICK_SECONDS)

    async def check_admin_key(self) -> None:
        await self.abort(_request_id())

    async def label(self, version: str, *, abort: bool = False) -> None:
        await self.order("/update_weight_version", new_version=version, abort_all_requests=abort)

    async def order(self, route: str, **body: object) -> None:
        await self._call("POST", route, self._admin_api_key, body, None)

    async def _get(self, route: str) -> Any:
        return await self._call("GET", route, self._api_key, None, _QUICK_SECONDS)

    async def _call(
        self, method: str, route: str, key: SecretStr, body: object, seconds: float | None
    ) -> Any:
        try:
            response = await self._http.request(
                method,
                self.url + route,
                json=body,
                headers={"Authorization": f"Bearer {key.get_secret_value()}"} if key else None,
                timeout=httpx.Timeout(seconds, connect=10),
            )
        except httpx.TransportError as error:
            raise Unreachable(f"{self.url} does not answer: {error!r}") from error
        if response.status_code in (401, 403):
            option = "api_key" if key is self._api_key else "admin_api_key"
            raise Refused(f"{self.url} does not accept the option '{option}': {response.text[:200]}")
        if not response.is_success:
            kind = Unreachable if response.is_server_error else Refused
            raise kind(f"{self.url}{route} answered {response.status_code}: {response.text[:400]}")
        return response.json() if response.content else None

    @cached_property
    def _http(self) -> httpx.AsyncClient:
        # A connection is never reused, so a broken one means a broken server and nothing needs closing.
        # A reply may take an hour, so only TCP can tell that a host has vanished.
        transport = httpx.AsyncHTTPTransport(
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            socket_options=[
                (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
                (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30),
                (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
            ],
        )
        return httpx.AsyncClient(transport=transport)


def _request_id() -> str:
    """All have one length, because an abort matches by prefix."""
    return uuid.uuid4().hex
