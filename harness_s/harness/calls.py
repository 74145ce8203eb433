"""How tool calls are written and read: natively, or as plain text for small models."""

import json
import re
from collections.abc import Sequence
from typing import Any, Literal, Protocol

from harness_s.environments.protocol import Tool
from harness_s.events.trajectory import Call
from harness_s.values import to_bytes

ProtocolName = Literal["native", "text"]


class BadCall(Exception):
    """The reply holds no usable call. The message goes back to the model."""


class CallProtocol(Protocol):
    result_role: Literal["user", "tool"]

    def schemas(self) -> list[dict[str, Any]] | None:
        """The tools, for the chat template to show."""

    def instructions(self) -> str:
        """The tools, for the system prompt to show."""

    def write(self, call: Call) -> str: ...

    def read(self, reply: str) -> list[Call]:
        """At least one call of a known tool with the right argument names, or BadCall."""


class NativeCalls:
    """JSON between <tool_call> tags, as the chat templates of Qwen and Hermes models ask for."""

    result_role: Literal["user", "tool"] = "tool"

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools

    def schemas(self) -> list[dict[str, Any]] | None:
        return [
            {
                "type": "function",
                "function": {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": {
                        "type": "object",
                        "properties": {name: dict(schema) for name, schema in tool.parameters.items()},
                        "required": list(tool.parameters),
                    },
                },
            }
            for tool in self._tools
        ]

    def instructions(self) -> str:
        return ""

    def write(self, call: Call) -> str:
        return f"<tool_call>\n{_json({'name': call.tool, 'arguments': call.arguments})}\n</tool_call>"

    def read(self, reply: str) -> list[Call]:
        blocks = [part.partition("</tool_call>") for part in _spoken(reply).split("<tool_call>")[1:]]
        bodies = [_read_object(body) for body, closed, _ in blocks if closed]
        if not bodies:
            raise BadCall("No tool was called. Call one of the tools.")
        return [checked(body.get("name"), body.get("arguments", {}), self._tools) for body in bodies]


class TextCalls:
    """One call a reply: its argument between the tool's marks, such as a ```sql fence."""

    result_role: Literal["user", "tool"] = "user"

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}

    def schemas(self) -> list[dict[str, Any]] | None:
        return None

    def instructions(self) -> str:
        return "\n".join(f"{tool.description} Write:\n{self._form(tool)}" for tool in self._tools.values())

    def write(self, call: Call) -> str:
        values = list(call.arguments.values())
        argument = values[0] if len(values) == 1 else call.arguments
        return _marked(self._tools[call.tool], argument if isinstance(argument, str) else _json(argument))

    def read(self, reply: str) -> list[Call]:
        found = [
            (place, name) for name, tool in self._tools.items() if (place := _find(tool, _spoken(reply)))
        ]
        if not found:
            raise BadCall(
                "No tool was called. Write:\n" + "\nor\n".join(map(self._form, self._tools.values()))
            )
        (_, body), name = min(found)
        parameters = self._tools[name].parameters
        arguments = dict.fromkeys(parameters, body) if len(parameters) <= 1 else _read_object(body)
        return [checked(name, arguments, list(self._tools.values()))]

    def _form(self, tool: Tool) -> str:
        return self.write(Call(tool=tool.name, arguments={name: f"<{name}>" for name in tool.parameters}))


def call_protocol(name: ProtocolName, tools: Sequence[Tool]) -> CallProtocol:
    return NativeCalls(tools) if name == "native" else TextCalls(tools)


def checked(name: object, arguments: object, tools: Sequence[Tool]) -> Call:
    tool = next((tool for tool in tools if tool.name == name), None)
    if tool is None:
        raise BadCall(f"There is no tool {name!r}. The tools are: {', '.join(tool.name for tool in tools)}.")
    if not isinstance(arguments, dict) or arguments.keys() != tool.parameters.keys():
        raise BadCall(f"{tool.name} takes exactly these arguments: {', '.join(tool.parameters)}.")
    return Call(tool=tool.name, arguments=arguments)


def _spoken(reply: str) -> str:
    """A call drafted while thinking is not a call."""
    return reply.rpartition("</think>")[2].partition("<think>")[0]


def _marks(tool: Tool) -> tuple[str, str]:
    return tool.text_marks or (f"```{tool.name}\n", "\n```")


def _marked(tool: Tool, body: str) -> str:
    opens, closes = _marks(tool)
    return f"{opens}{body}{closes}".rstrip()


def _find(tool: Tool, reply: str) -> tuple[int, str] | None:
    """Where the tool's first complete call starts, and its body."""
    opens, closes = (mark.strip() for mark in _marks(tool))
    start = re.search(re.escape(opens) + (r"\b\s*" if opens[-1].isalnum() else r"\s*"), reply, re.IGNORECASE)
    if start is None:
        return None
    body, closed, _ = (reply[start.end() :] + "\n").partition(closes or "\n")
    return (start.start(), body.strip()) if closed else None


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


_MOST_BRACKETS_DEEP = 64


def _read_object(text: str) -> dict[str, Any]:
    try:
        content = json.loads(text, strict=False)
        to_bytes(content)  # refuses NaN and infinity, which the log could not hold
    except (ValueError, RecursionError) as error:
        raise BadCall(f"The call is not valid JSON: {error}") from error
    if not isinstance(content, dict) or _deeper_than(content, _MOST_BRACKETS_DEEP):
        raise BadCall("The call must be one JSON object, not nested too deeply.")
    return content


def _deeper_than(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(child, levels - 1) for child in children)
