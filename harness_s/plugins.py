"""Environments, engines and routers by built-in name or as `module:Class`."""

import importlib
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from harness_s.errors import UserError
from harness_s.values import sha256

Kind = Literal["environment", "engine", "router"]

BUILT_IN: dict[Kind, dict[str, str]] = {
    "environment": {
        "sql": "harness_s.environments.sql.environment:SqlEnvironment",
        "dbbench": "harness_s.environments.dbbench.environment:DBBenchEnvironment",
    },
    "engine": {"local": "harness_s.engines.local:LocalEngine"},
    "router": {"rules": "harness_s.routing.rules:RulesRouter"},
}


def find(kind: Kind, name: str) -> Any:
    module, _, attribute = BUILT_IN[kind].get(name, name).partition(":")
    if not (module and attribute):
        raise UserError(f"unknown {kind} '{name}': choose {', '.join(BUILT_IN[kind])} or give module:Class")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise UserError(f"cannot load the {kind} '{name}': {error}") from error


def build(kind: Kind, name: str, options: Mapping[str, Any]) -> Any:
    plugin = find(kind, name)
    try:
        return plugin(**options)
    except (TypeError, ValueError) as error:
        raise UserError(f"the {kind} '{name}' refuses its options: {error}") from error


def source_digest(kind: Kind, name: str) -> str | None:
    """The digest of the module that defines a user's plugin; None for a built-in one."""
    if name in BUILT_IN[kind]:
        return None
    return sha256(Path(inspect.getfile(find(kind, name))).read_bytes())
