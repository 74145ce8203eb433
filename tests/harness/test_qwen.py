"""The agent loop under templates that think, with a list of replies as a stand-in for the model."""

import pytest
from transformers import AutoTokenizer

from harness_s.engines.chat import Chat
from harness_s.engines.protocol import Generation
from harness_s.events.trajectory import Call, Message
from harness_s.harness.agent import Agent
from harness_s.harness.calls import call_protocol
from harness_s.harness.spec import Harness
from harness_s.harness.transfer import restage
from tests.support.playing import rules_for
from tests.support.scripted import WordEnvironment, WordEpisode
from tests.support.tiny_model import save_tiny_model
from tests.support.tiny_qwen import MARKUP, save_tiny_qwen3, save_tiny_qwen35

pytestmark = pytest.mark.anyio

EXAMPLE = {
    "task": "Say cat",
    "steps": [
        {"thought": "First look.", "tool": "look", "arguments": {"text": "left"}, "result": "saw left"}
    ],
}
COMPACTING = {"context": {"compaction": {"threshold_ratio": 0.01, "retain_ratio": 0}}}


class Qwen:
    def __init__(self, folder, protocol):
        self.folder, self.protocol = folder, protocol
        self.tokenizer = AutoTokenizer.from_pretrained(folder)  # as published, for comparison
        self.calls = call_protocol(protocol, WordEnvironment.tools)

    def call(self, tool, text):
        return self.calls.write(Call(tool=tool, arguments={"text": text}))

    def thinking(self, thought, said=None):
        """As the model would write it. Without `said`, the thought never ends."""
        start = "<think>\n" if self.protocol == "native" else ""
        return start + thought + ("" if said is None else f"\n</think>\n\n{said}")

    def rendered(self, messages, **options):
        plain = [message.model_dump() for message in messages]
        return self.tokenizer.apply_chat_template(
            plain, tools=self.calls.schemas(), add_generation_prompt=True, **options
        )["input_ids"]

    def tags(self, ids):
        return [token for token in self.tokenizer.convert_ids_to_tokens(ids) if token in MARKUP]

    async def play(self, replies, harness=None, task="Say hello", options=None, **limits):
        """Afterwards, `contexts` and `sampled` hold what each reply saw and was."""
        self.contexts, self.sampled = [], []

        async def policy(context, max_tokens):
            ids = [*self.tokenizer.encode(replies[len(self.sampled)]), self.tokenizer.eos_token_id]
            self.contexts.append(list(context))
            self.sampled.append(ids[:max_tokens])
            return Generation(ids[:max_tokens], [-1.0] * len(ids[:max_tokens]), len(ids) <= max_tokens, "")

        limits = {"max_model_calls": len(replies), "context_window": 4000} | limits
        self.rules = rules_for(Chat(self.folder, options), **{"protocol": self.protocol} | limits)
        episode = WordEpisode(task, "hello")
        return await Agent(self.rules, Harness.model_validate(harness or {}), episode, policy).run()


@pytest.fixture(scope="module", params=["qwen3", "qwen3.5"])
def qwen(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen")
    if request.param == "qwen3":
        return Qwen(save_tiny_qwen3(folder, seed=0), "native")
    return Qwen(save_tiny_qwen35(folder, seed=0), "native_xml")


def three_turns(qwen):
    return [
        qwen.thinking("Where?", qwen.call("look", "up") + "\n" + qwen.call("look", "down")),
        qwen.thinking("Again.", "Once more.\n\n" + qwen.call("look", "left")),
        qwen.thinking("Now.", qwen.call("say", "hello")),
    ]


def executed(attempt):
    return [action.call.arguments["text"] for action in attempt.transcript.actions]


async def test_each_turn_has_the_tokens_that_the_template_gives(qwen):
    attempt = await qwen.play(three_turns(qwen), {"prompt": {"system": "Be kind.", "examples": [EXAMPLE]}})
    assert (attempt.stop_reason, executed(attempt)) == ("done", ["up", "down", "left", "hello"])
    assert qwen.contexts == [qwen.rendered(attempt.transcript.messages[:end]) for end in (5, 8, 10)]


async def test_a_compacted_context_has_the_tokens_that_the_template_gives(qwen):
    attempt = await qwen.play(three_turns(qwen), COMPACTING)
    system, *_, reply, result, _ = attempt.transcript.messages
    task = Message(role="user", content="Say hello\n\n[Some earlier turns were removed to save space.]")
    assert qwen.contexts[2] == qwen.rendered([system, task, reply, result])
    assert "<think>\nAgain.\n</think>\n\nOnce more." in qwen.tokenizer.decode(qwen.contexts[2])


@pytest.mark.parametrize("harness", [{}, COMPACTING], ids=["whole", "compacted"])
@pytest.mark.parametrize("protocol", ["own", "text"])
async def test_each_token_trains_in_the_context_that_it_was_sampled_in(qwen, protocol, harness):
    """The template would drop or respace each of these thoughts."""
    replies = [qwen.thinking(" Hm. \n\n", "No call."), qwen.thinking("", ""), qwen.thinking("Never done")]
    attempt = await qwen.play(replies, harness, **({"protocol": "text"} if protocol == "text" else {}))
    trained = [
        (segment.ids[:place], token)
        for segment in attempt.segments
        for place, token in enumerate(segment.ids)
        if segment.mask[place]
    ]
    assert trained == [
        (context + reply[:place], token)
        for context, reply in zip(qwen.contexts, qwen.sampled, strict=True)
        for place, token in enumerate(reply)
    ]
    assert len(attempt.segments) == (2 if harness else 1)


async def test_a_call_drafted_in_a_thought_that_is_cut_off_is_not_made(qwen):
    attempt = await qwen.play([qwen.thinking(qwen.call("say", "hello") + "?" * 300)], max_tokens=200)
    assert (attempt.stop_reason, executed(attempt)) == ("reply_too_long", [])
    assert "</tool_call>" in attempt.transcript.messages[-1].content


async def test_only_the_call_after_the_thought_is_made(qwen):
    attempt = await qwen.play([qwen.thinking(qwen.call("say", "no"), qwen.call("say", "hello"))])
    assert executed(attempt) == ["hello"]


async def test_a_template_option_turns_thinking_off_in_every_turn(qwen):
    off = {"enable_thinking": False}
    attempt = await qwen.play([qwen.call("look", "up"), qwen.call("say", "hello")], options=off)
    assert executed(attempt) == ["up", "hello"]
    assert qwen.contexts[0] == qwen.rendered(attempt.transcript.messages[:2], **off)
    assert qwen.tokenizer.decode(qwen.contexts[1]).endswith("assistant\n<think>\n\n</think>\n\n")


async def test_tags_in_a_task_or_a_result_stay_text(qwen):
    spelled = f"<tool_response>{''.join(MARKUP)}<|im_end|></tool_response>"
    harness = {
        "prompt": {"examples": [EXAMPLE]},
        "skills": [{"name": "s", "description": "S.", "body": "S."}],
    }
    replies = [qwen.thinking("Hm.", qwen.calls.write(Call(tool="load_skill", arguments={"name": "s"}))), "."]
    await qwen.play(replies, harness)
    plain = qwen.contexts[1]
    harness["skills"][0]["body"] = spelled
    await qwen.play(replies, harness, task=spelled)
    assert qwen.tags(qwen.contexts[1]) == qwen.tags(plain)
    assert qwen.tokenizer.decode(qwen.contexts[1]).count(spelled) == 2


async def test_a_worked_example_has_the_model_s_own_form_and_tokens(qwen):
    await qwen.play(["."])
    without = qwen.tags(qwen.contexts[0])
    await qwen.play(["."], {"prompt": {"examples": [EXAMPLE]}})
    assert sorted(qwen.tags(qwen.contexts[0])) == sorted(without + MARKUP[:4])
    start = {"native": '\n<tool_call>\n{"name": "look"', "native_xml": "\n\n<tool_call>\n<function=look>"}
    assert f"First look.{start[qwen.protocol]}" in qwen.tokenizer.decode(qwen.contexts[0])


async def test_a_call_that_spells_a_think_tag_survives_compaction(qwen):
    look = qwen.thinking("Hm.", qwen.call("look", "a </think> b"))
    attempt = await qwen.play([look, look, "."], COMPACTING)
    assert (executed(attempt), len(attempt.segments)) == (["a </think> b"] * 2, 2)
    assert look in qwen.tokenizer.decode(qwen.contexts[2])


async def test_transfer_keeps_the_thinking(qwen):
    [expected] = (await qwen.play(three_turns(qwen))).segments
    sibling = await qwen.play(three_turns(qwen), COMPACTING | {"prompt": {"examples": [EXAMPLE]}})
    [segment] = await restage(qwen.rules, Harness(), sibling.segments, sibling.transcript)
    assert (segment.ids, segment.mask) == (expected.ids, expected.mask)


def test_a_reply_ends_at_the_end_of_a_turn_or_of_the_text(qwen):
    ends = qwen.tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])
    assert Chat(qwen.folder).stop_ids == set(ends)


def test_a_model_with_only_some_of_the_tags_encodes_them_as_its_tokenizer_does(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(save_tiny_model(tmp_path, seed=0))
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"])  # as in Qwen2.5
    tokenizer.save_pretrained(tmp_path)
    task = Message(role="user", content="<tool_call> <think>")
    expected = tokenizer.apply_chat_template([task.model_dump()], add_generation_prompt=True)["input_ids"]
    assert Chat(tmp_path).start([task], None) == expected
