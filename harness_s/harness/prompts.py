"""The prompt component: the system message and the worked examples that open a conversation."""

from harness_s.events.trajectory import Call, Message
from harness_s.harness.calls import CallProtocol
from harness_s.harness.spec import Example, Harness, Skill


def opening(harness: Harness, protocol: CallProtocol, task: str) -> list[Message]:
    prompt = harness.prompt
    system = _paragraphs(
        prompt.system,
        protocol.instructions(),
        *(f"Example call:\n{example.strip()}" for example in harness.tool_view.examples),
        "\n".join(f"- {rule}" for rule in prompt.rules),
        *map(_skill_entry, harness.skills),
    )
    return [
        Message(role="system", content=system),
        *(message for example in prompt.examples for message in _worked(example, protocol)),
        Message(role="user", content=_paragraphs(task, prompt.task_suffix)),
    ]


def _skill_entry(skill: Skill) -> str:
    if skill.preload:
        return skill.body
    when = f" Use it when: {skill.when_to_use}" if skill.when_to_use else ""
    return f"Skill {skill.name}: {skill.description}{when}"


def _worked(example: Example, protocol: CallProtocol) -> list[Message]:
    messages = [Message(role="user", content=example.task.strip())]
    for step in example.steps:
        call = protocol.write(Call(tool=step.tool, arguments=step.arguments))
        reply = f"{step.thought}{protocol.after_thought}{call}"
        messages.append(Message(role="assistant", content=reply.strip()))
        if step.result is not None:
            messages.append(Message(role=protocol.result_role, content=step.result.strip()))
    return messages


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(text.strip() for text in texts if text.strip())
