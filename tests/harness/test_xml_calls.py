"""Qwen3.5's form of a tool call."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_s.environments.protocol import Tool
from harness_s.events.trajectory import Call
from harness_s.harness.calls import BadCall, call_protocol
from harness_s.values import to_bytes

RUN = Tool("run", "", {"code": {"type": "string"}})
MOVE = Tool("move", "", {"x": {"type": "integer"}, "y": {"type": "integer"}})
TOOLS = [RUN, MOVE, Tool("wait", "", {})]
CALLS = call_protocol("native_xml", TOOLS)


def xml(name, **texts):
    parameters = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in texts.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def run(code):
    return Call(tool="run", arguments={"code": code})


def test_a_call_is_written_in_the_template_s_form():
    call = Call(tool="move", arguments={"x": [1, "é"], "y": True})
    assert CALLS.write(call) == xml("move", x='[1, "é"]', y="True")


def test_several_calls_are_read_in_order_from_among_other_words():
    reply = f"First this.\n\n{xml('move', y=2, x=1)}\n{xml('wait')} and then {xml('run', code='ls')} Done."
    assert CALLS.read(reply) == [
        Call(tool="move", arguments={"x": 1, "y": 2}),
        Call(tool="wait", arguments={}),
        run("ls"),
    ]


def test_a_call_on_one_line_is_read_too():
    reply = xml("move", x=1, y=2).replace("\n", "")
    assert CALLS.read(reply) == [Call(tool="move", arguments={"x": 1, "y": 2})]


@pytest.mark.parametrize(
    "code",
    [
        "",
        "\n\n    if a < b and c > d:\r\n\t\tprint('&amp;', \"\\n\")  \n\n",
        "reply.split('</think>')[1].split('<think>')",
        "['<tool_call>', '</tool_call>', '<function=f>', '</function>', '<parameter=p>', '</parameter>']",
    ],
)
def test_code_keeps_its_exact_text(code):
    assert CALLS.read(f"<think>\nHm.\n</think>\n\n{xml('run', code=code)}") == [run(code)]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        *(({"type": "string"}, text, text) for text in ("12", "null", "True", '"a"', "[1]")),
        ({"type": "integer"}, " -12 ", -12),
        ({"type": "number"}, "1.5", 1.5),
        ({"type": "number"}, "2", 2),
        ({"type": "boolean"}, "false", False),
        ({"type": "boolean"}, "True", True),
        ({"type": "array"}, '["a", 1]', ["a", 1]),
        ({"type": "object"}, '{"a": null}', {"a": None}),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "12", "12"),
        ({"anyOf": [{"type": "string"}, {"type": "array"}]}, "[1]", [1]),
        ({"anyOf": [{"type": "string"}, {"type": "array"}]}, "1", "1"),
        ({}, "12", 12),
        # What does not fit stays text, and the tool says what is wrong with it.
        *(({"type": "integer"}, text, text) for text in ("twelve", "true", "9" * 5000)),
        *(({"type": "number"}, text, text) for text in ("NaN", "1e999")),
        *(({"type": "array"}, text, text) for text in ("[1,", "[" * 300 + "]" * 300, "[" * 9999)),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_schema_gives_an_argument_its_type(schema, text, value):
    [call] = call_protocol("native_xml", [Tool("f", "", {"a": schema})]).read(xml("f", a=text))
    assert (call.arguments["a"], type(call.arguments["a"])) == (value, type(value))


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (xml("run", code="ls")[:-3], "No tool was called"),
        (f"<think>\n{xml('wait')}", "No tool was called"),
        (f"{xml('wait')}</think>No.", "No tool was called"),
        ('<tool_call>{"name": "wait", "arguments": {}}</tool_call>', "in this form:\n<function="),
        (xml("run", code="ls").replace("</parameter>", ""), "malformed"),
        (xml("move", x=1, y=2).replace("=y", "=x"), "each argument once"),
        (xml("run", code="a").replace("</function>", "") + xml("run", code="b"), "malformed"),
        (xml("move", x=1), "takes exactly these arguments: x, y"),
        (xml("wait") + xml("fly"), "no tool 'fly'"),
    ],
)
def test_a_bad_call_gets_a_complaint(reply, complaint):
    with pytest.raises(BadCall, match=complaint):
        CALLS.read(reply)


texts = st.lists(
    st.sampled_from(["\n", " ", "<think>", "</think>", "\udc80", "1", '"', "<", ">"]) | st.text(max_size=3)
).map("".join)
numbers = st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(st.none() | st.booleans() | st.integers() | numbers | texts, st.lists, max_leaves=4)
ARGUMENTS = {
    "string": texts,
    "integer": st.integers(),
    "number": numbers,
    "boolean": st.booleans(),
    "array": st.lists(values, max_size=3),
    "object": st.dictionaries(texts, values, max_size=3),
}


@pytest.mark.parametrize("protocol", ["native", "native_xml"])
@given(st.lists(st.fixed_dictionaries(ARGUMENTS), min_size=1, max_size=3))
def test_written_calls_read_back(protocol, arguments):
    calls = call_protocol(protocol, [Tool("f", "", {kind: {"type": kind} for kind in ARGUMENTS})])
    written = [Call(tool="f", arguments=each) for each in arguments]
    assert calls.read("\n".join(map(calls.write, written))) == written


TAGS = ["tool_call", "think", "function", "parameter", "function=move", "parameter=x", "parameter="]
scraps = st.sampled_from([*(f"<{end}{tag}>" for tag in TAGS for end in ("", "/")), "", "\0", "\udc80", "NaN"])


@settings(max_examples=400)
@pytest.mark.parametrize("protocol", ["native", "native_xml"])
@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 12), scraps), max_size=4))
def test_a_damaged_reply_is_a_bad_call_or_calls_that_the_log_can_hold(protocol, damage):
    calls = call_protocol(protocol, TOOLS)
    reply = calls.write(Call(tool="move", arguments={"x": 1, "y": [2.5]})) + calls.write(run("a\nb"))
    for place, length, scrap in damage:
        reply = reply[:place] + scrap + reply[place + length :]
    try:
        found = calls.read(reply)
    except BadCall as complaint:
        assert str(complaint)
    else:
        assert found
        assert [Call(**each) for each in json.loads(to_bytes(found))] == found
