"""The `sglang` engine's options."""

import re
from typing import Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)

from harness_s.values import Value

_URL = r"https?://([\w.-]+|\[[\w:]+\])(:\d{1,5})?(/[\w./-]*)?"
_FOR_NAMED = {"api_key", "admin_api_key"}
_FOR_LAUNCHED = {"gpus", "gpus_per_server", "dtype", "memory_fraction", "arguments", "environment"}


class SglangOptions(Value, hide_input_in_errors=True, coerce_numbers_to_str=True):
    # Servers that the user runs.
    servers: tuple[str, ...] | None = None
    api_key: SecretStr = SecretStr("")
    admin_api_key: SecretStr = SecretStr("")

    # Servers that the worker launches.
    python: str | None = Field(default=None, min_length=1)
    gpus: tuple[NonNegativeInt, ...] | None = None  # all visible ones by default; none gives one CPU server
    gpus_per_server: PositiveInt = 1
    dtype: Literal["bfloat16", "float16", "float32"] = "bfloat16"
    memory_fraction: float | None = Field(default=None, gt=0, lt=1)
    arguments: tuple[str, ...] = ()
    environment: dict[str, str] = Field(default_factory=dict)

    takes_turns: bool | None = None  # with a trainer; by default launched servers do, and named ones do not
    max_adapters: PositiveInt = 4
    scramble: bool = True
    probe_tolerance: PositiveFloat | None = None
    wait_seconds: PositiveFloat = 900  # for a server to start or to come back

    @field_validator("servers", mode="before")
    @classmethod
    def _split(cls, servers: object) -> object:
        return servers.replace(",", " ").split() if isinstance(servers, str) else servers

    @field_validator("servers")
    @classmethod
    def _are_plain_urls(cls, servers: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if servers is None:
            return None
        if not servers or not all(re.fullmatch(_URL, url) for url in servers):
            raise ValueError("give one or more URLs such as http://host:30000, with no password or query")
        return tuple(dict.fromkeys(url.rstrip("/") for url in servers))

    @field_validator("api_key", "admin_api_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr) -> SecretStr:
        if not re.fullmatch("[!-~]*", key.get_secret_value()):
            raise ValueError("a key is printable ASCII, with no space or line break")
        return key

    @model_validator(mode="after")
    def _names_or_launches(self) -> Self:
        if (self.servers is None) == (self.python is None):
            raise ValueError("give either 'servers', which you run, or 'python', with which to launch them")
        if strays := self.model_fields_set & (_FOR_LAUNCHED if self.servers else _FOR_NAMED):
            raise ValueError(f"'{min(strays)}' goes with '{'python' if self.servers else 'servers'}' only")
        if self.servers and not self.admin_api_key:
            raise ValueError("'admin_api_key' is missing: a server takes new weights only with its admin key")
        if self.gpus and len(set(self.gpus)) < len(self.gpus):
            raise ValueError("'gpus' names a GPU twice")
        return self

    @property
    def steps_aside(self) -> bool:
        return self.servers is None if self.takes_turns is None else self.takes_turns
