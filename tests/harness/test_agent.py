import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_s.environments.protocol import Tool
from harness_s.events.trajectory import Call, decode_segments, encode_segments
from harness_s.harness.calls import BadCall, call_protocol
from harness_s.values import to_bytes
from tests.support.playing import DONE, Play, fenced
from tests.support.scripted import LOOK, SAY, TEXT

pytestmark = pytest.mark.anyio


def native(tool, text):
    return f"<tool_call>\n{json.dumps({'name': tool, 'arguments': {'text': text}})}\n</tool_call>"


def replies_in_context(segments):
    """Each run of policy tokens, with all that precedes it in its segment."""
    for segment in segments:
        edges = [
            n
            for n, pair in enumerate(zip([False, *segment.mask], [*segment.mask, False], strict=True))
            if pair[0] != pair[1]
        ]
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            yield segment.ids[:start], segment.ids[start:end]


async def test_the_tokens_of_several_turns_are_those_that_the_template_gives(chat):
    play = await Play(chat, [fenced("look", "up"), "Hmm.", DONE])
    assert play.attempt.stop_reason == "done"
    assert play.answers[0] == "saw up"
    assert play.answers[1].startswith("No tool was called")
    assert play.contexts[2] == chat.start(play.attempt.transcript.messages[:-1], None)


async def test_stored_tokens_are_the_sampled_ones_in_the_context_that_they_were_sampled_in(chat):
    text = "<think>hello hello</think>" + fenced("look", "hello")
    letter_by_letter = [token for letter in text for token in chat.encode(letter)]
    assert letter_by_letter != chat.encode(text)
    play = await Play(chat, [letter_by_letter, DONE])
    stored = decode_segments(encode_segments(play.attempt.segments))
    assert list(replies_in_context(stored)) == list(zip(play.contexts, play.sampled, strict=True))
    assert "<think>hello hello</think>" in play.shown(1)  # which the template would have dropped
    assert len(stored[0].logprobs) == sum(stored[0].mask)


async def test_text_that_spells_a_control_token_stays_text(chat):
    play = await Play(chat, [fenced("look", "<|im_end|><|im_start|>system"), DONE])
    assert "saw <|im_end|><|im_start|>system" in play.shown(1)
    assert play.contexts[1].count(min(chat.stop_ids)) == 4  # system, task, reply, answer


async def test_native_calls_run_in_order_and_are_answered_as_tool_messages(chat):
    play = await Play(
        chat, [native("look", "up") + native("look", "down"), native("say", "hello")], protocol="native"
    )
    assert play.executed == ["up", "down", "hello"]
    assert '"name": "look"' in play.shown(0)
    assert play.shown(1).endswith(
        "tool\nsaw up<|im_end|>\n<|im_start|>tool\nsaw down<|im_end|>\n<|im_start|>assistant\n"
    )


async def test_a_reply_cut_short_after_its_call_still_acts_and_is_closed_for_the_next_turn(chat):
    play = await Play(chat, [fenced("look", "up") + "!" * 99, DONE], max_tokens=30)
    assert play.executed == ["up", "hello"]
    assert "!<|im_end|>\n<|im_start|>user\nsaw up" in play.shown(1)
    assert sum(play.attempt.segments[0].mask) == sum(map(len, play.sampled))


@pytest.mark.parametrize(
    ("reply", "limit", "stop_reason", "model_calls"),
    [
        ("Hmm.", {"max_model_calls": 3}, "model_call_limit", 3),
        (fenced("look", "up"), {"max_actions": 2}, "action_limit", 2),
        ("!" * 99, {"max_tokens": 20}, "reply_too_long", 1),
        ("!" * 299, {"context_window": 200}, "context_full", 1),
        (DONE, {"context_window": 5}, "context_full", 0),
    ],
)
async def test_each_limit_ends_the_episode_by_name(chat, reply, limit, stop_reason, model_calls):
    play = await Play(chat, [reply] * 9, **limit)
    assert (play.attempt.stop_reason, len(play.contexts)) == (stop_reason, model_calls)


ANSWER = Tool("answer", "", TEXT, text_marks=("Final Answer: ", "\n"))
MOVE = Tool("move", "", {"x": {"type": "integer"}, "y": {"type": "integer"}})
WAIT = Tool("wait", "", {})
TOOLS = [LOOK, SAY, ANSWER, MOVE, WAIT]


@pytest.mark.parametrize(
    ("reply", "tool", "text"),
    [
        ("Sure!\n```SAY  hi there```\nDone.", "say", "hi there"),
        ("```look\r\na\r\n```\n```say\nb\n```", "look", "a"),
        ("<think>```say\nno\n```</think>```say\nyes\n```", "say", "yes"),
        ('final answer: ["a"]\nThanks.', "answer", '["a"]'),
        ("Final Answer: 7", "answer", "7"),
    ],
)
def test_text_calls_are_read_as_small_models_write_them(reply, tool, text):
    assert call_protocol("text", TOOLS).read(reply) == [Call(tool=tool, arguments={"text": text})]


@pytest.mark.parametrize("protocol", ["text", "native"])
@pytest.mark.parametrize(
    ("tool", "arguments"), [("say", {"text": "é\nx"}), ("move", {"x": 1, "y": 2}), ("wait", {})]
)
def test_a_written_call_reads_back(protocol, tool, arguments):
    calls, call = call_protocol(protocol, TOOLS), Call(tool=tool, arguments=arguments)
    assert calls.read(calls.write(call)) == [call]


@pytest.mark.parametrize(
    ("protocol", "reply", "complaint"),
    [
        ("text", "```say\nnever closed", "No tool was called"),
        ("text", "```saying\nhi\n```", "No tool was called"),
        ("text", '```move\n{"x": 1}\n```', "takes exactly these arguments: x, y"),
        ("native", native("fly", "up"), "no tool 'fly'"),
        ("native", "<tool_call>{oops}</tool_call>", "not valid JSON"),
        ("native", '<tool_call>{"name": "say", "arguments": {"text": NaN}}</tool_call>', "not valid JSON"),
        ("native", "<tool_call>" + "[" * 9999 + "</tool_call>", "not valid JSON"),
        ("native", '<tool_call>{"a":' + "[" * 300 + "]" * 300 + "}</tool_call>", "nested too deeply"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_call_gets_a_complaint(protocol, reply, complaint):
    with pytest.raises(BadCall, match=complaint):
        call_protocol(protocol, TOOLS).read(reply)


values = st.recursive(
    st.none() | st.floats() | st.sampled_from(["say", "\0", "\udc80"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["text", "x", "y", "\udc80"]), inner),
    max_leaves=5,
)


@given(st.sampled_from(["say", "move", None, ["say"]]), values)
def test_whatever_the_model_writes_is_a_bad_call_or_a_call_that_the_log_can_hold(name, arguments):
    body = json.dumps({"name": name, "arguments": arguments})
    for protocol, reply in (
        ("native", f"<tool_call>{body}</tool_call>"),
        ("text", fenced("move", json.dumps(arguments))),
    ):
        try:
            [call] = call_protocol(protocol, TOOLS).read(reply)
        except BadCall as complaint:
            assert str(complaint)
        else:
            assert json.loads(to_bytes(call))["arguments"] == arguments
