"""DeepSpeed with packed prefix trees, against the objective written out in plain PyTorch."""

import math
import random
import statistics

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness_s.engines.local import LocalEngine
from harness_s.engines.protocol import Request, Weights
from harness_s.events.trajectory import Segment
from harness_s.training.advantages import advantages
from harness_s.training.learner import Learner
from harness_s.training.loss import Objective
from harness_s.training.packing import pack
from harness_s.training.samples import Sample, TaskBatch, weigh
from tests.support.simulation import recipe
from tests.support.tiny_model import load_plain, plain_logprobs

LR = 1e-3


def own_logprobs(model, segment, temperature):
    return plain_logprobs(model, segment.ids, temperature)[torch.tensor(segment.mask[1:])]


def oracle_loss(model, tasks, temperature, transfer_weight):
    loss = 0
    for rollouts, rewards, transfers in tasks:
        terms = []
        for rollout, reward in zip(rollouts, rewards, strict=True):
            advantage = (reward - statistics.fmean(rewards)) / max(statistics.pstdev(rewards), 1e-6)
            for segment in rollout:
                with torch.no_grad():
                    old = own_logprobs(model, segment, temperature).exp()
                ratio = own_logprobs(model, segment, temperature).exp() / old
                weight = (old / torch.tensor(segment.logprobs).exp()).clamp(0, 2)
                terms.append(weight * torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.28) * advantage))
        if terms:
            loss = loss - torch.cat(terms).mean() / len(tasks)
        if likelihoods := [own_logprobs(model, segment, 1.0) for rollout in transfers for segment in rollout]:
            loss = loss - transfer_weight * torch.cat(likelihoods).mean() / len(tasks)
    return loss


def make_segment(stream, prompt, turns):
    segment = Segment()
    segment.add_context(prompt)
    for _ in range(turns):
        reply = [
            stream.choice([5, 6, 7]) for _ in range(stream.randint(1, 5))
        ]  # so that replies share prefixes
        segment.add_reply(reply, [stream.uniform(-8, -4) for _ in reply])
        segment.add_context([stream.randrange(300) for _ in range(3)])
    return segment


def make_tasks(seed):
    stream, tasks = random.Random(seed), []
    for rewards in ([1, 0, 0, 1, 0], [0.25, 0.5, 0.75], [1, 1, 1], []):
        prompt = [9, 9, 9, *(stream.randrange(300) for _ in range(12))]
        rollouts = [[make_segment(stream, prompt, stream.randint(1, 3))] for _ in rewards]
        for rollout in rollouts[:1]:
            rollout.append(make_segment(stream, prompt[:5], 1))  # a rewritten history
        tasks.append(
            (rollouts, rewards, [[make_segment(stream, prompt, 2)] for reward in rewards if reward == 1])
        )
    return tasks


def samples_of(tasks, transfer_weight):
    batch = [
        TaskBatch(list(zip(rollouts, advantages(rewards), strict=True)), moved)
        for rollouts, rewards, moved in tasks
    ]
    return weigh(batch, transfer_weight)


def learner_for(model, temperature=1.0, micro_batch_tokens=4096, **optimizer):
    trainer = {"device": "cpu", "micro_batch_tokens": micro_batch_tokens}
    return Learner(
        model,
        recipe(sampling={"temperature": temperature}, optimizer={"lr": LR, **optimizer}, trainer=trainer),
    )


def exported(learner, folder):
    learner.export(folder)
    return torch.nn.utils.parameters_to_vector(load_plain(folder).parameters())


@pytest.mark.parametrize(
    ("temperature", "transfer_weight", "micro_batch_tokens", "max_grad_norm"),
    [(1.0, 0.0, 4096, None), (1.0, 0.7, 1, None), (0.6, 0.7, 50, None), (1.0, 0.7, 4096, 0.5)],
)
def test_three_updates_equal_plain_pytorch(
    tiny_model, tmp_path, temperature, transfer_weight, micro_batch_tokens, max_grad_norm
):
    learner, model = (
        learner_for(tiny_model, temperature, micro_batch_tokens, max_grad_norm=max_grad_norm),
        load_plain(tiny_model),
    )
    adamw = torch.optim.AdamW(model.parameters(), lr=LR, betas=(0.9, 0.98), weight_decay=0.1)
    for step in range(3):
        tasks = make_tasks(step)
        learned = learner.update(samples_of(tasks, transfer_weight))
        loss = oracle_loss(model, tasks, temperature, transfer_weight)
        adamw.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), max_grad_norm or math.inf)
        adamw.step()
        assert (learned.loss, learned.grad_norm) == pytest.approx((loss.item(), norm.item()), rel=1e-4)
    expected = torch.nn.utils.parameters_to_vector(model.parameters())
    gaps = (exported(learner, tmp_path) - expected).abs()
    assert gaps.mean() < LR / 10_000
    assert gaps.max() < LR / 5  # Adam magnifies the rounding of a gradient that is almost zero


def test_a_restored_learner_carries_on_bit_for_bit(tiny_model, tmp_path):
    first, second = learner_for(tiny_model), learner_for(tiny_model)
    first.update(samples_of(make_tasks(0), 1))
    first.save(tmp_path / "restart")
    second.restore(tmp_path / "restart")
    for learner in (first, second):
        learner.update(samples_of(make_tasks(1), 1))
    assert torch.equal(exported(first, tmp_path / "first"), exported(second, tmp_path / "second"))


@pytest.mark.parametrize("temperature", [0.6, 1.0, 1.5])
@pytest.mark.anyio
async def test_on_policy_the_trainer_agrees_with_the_sampler(tiny_model, temperature):
    segment = Segment()
    segment.add_context([10, 11, 12])
    request = Request(Weights("tiny", tiny_model), segment.ids, 20, temperature, 0, frozenset())
    generation = await LocalEngine(device="cpu").generate(request)
    segment.add_reply(generation.ids, generation.logprobs)
    learned = learner_for(tiny_model, temperature).update([Sample("policy", segment, 1 / 20, 1.0)])
    assert learned.max_drift < 1e-4
    assert learned.loss == pytest.approx(-1, abs=1e-4)


def test_a_loss_that_is_not_finite_moves_no_weight(tiny_model, tmp_path):
    learner = learner_for(tiny_model)
    before = exported(learner, tmp_path / "before")
    with pytest.raises(FloatingPointError):
        learner.update([Sample("policy", make_segment(random.Random(0), [1, 2], 1), 1.0, math.nan)])
    assert torch.equal(exported(learner, tmp_path / "after"), before)


@pytest.mark.parametrize(
    ("ratio", "advantage", "term", "learns"),
    [
        (1.5, 1, 1.28, False),
        (1.2, 1, 1.2, True),
        (0.5, 1, 0.5, True),
        (0.5, -1, -0.8, False),
        (1.5, -1, -1.5, True),
    ],
)
def test_clipping_is_asymmetric_and_the_sampler_s_weight_stops_at_two(ratio, advantage, term, learns):
    old = torch.tensor([-3.0, -3.0])
    new = (old + math.log(ratio)).requires_grad_()
    terms = Objective(1.0, 0.2, 0.28).policy_terms(new, old, old + torch.tensor([0.0, -2.0]), advantage)
    terms.sum().backward()
    assert terms.tolist() == pytest.approx([term, 2 * term])
    assert bool(new.grad.any()) == learns


@pytest.mark.parametrize("most_tokens", [4096, 110, 40])
def test_a_group_s_prompt_is_computed_once(most_tokens):
    prompt = list(range(100))
    group = [Segment([*prompt, 200 + n, 1, 2], [False] * 100 + [True] * 3, [0.0] * 3) for n in range(8)]
    [packed] = pack([Sample("policy", segment, 1, 1) for segment in group], most_tokens)
    assert len(packed.tokens) == 100 + 8 * 2


@given(
    st.lists(st.lists(st.integers(0, 2), min_size=2, max_size=7), min_size=1, max_size=8), st.integers(1, 20)
)
def test_in_a_pack_each_token_sees_exactly_its_own_context(sequences, most_tokens):
    samples = [Sample("policy", Segment(ids, [False] + [True] * (len(ids) - 1)), 1) for ids in sequences]
    seen = []
    for packed in pack(samples, most_tokens):
        size, mask = len(packed.tokens), packed.visibility("cpu")
        visible = torch.ones(size, size, dtype=torch.bool).tril() if mask is None else mask[0, 0]
        for sample, nodes, targets in packed.targets():
            seen.append(sample.segment.ids)
            assert targets == sample.segment.ids[1:]
            for position, node in enumerate(nodes):
                assert (
                    torch.tensor(packed.tokens)[visible[node]].tolist() == sample.segment.ids[: position + 1]
                )
                assert packed.positions[node] == position
    assert sorted(seen) == sorted(sequences)


@pytest.mark.parametrize("rewards", [[], [1.0], [0.0] * 8, [0.1] * 3])
def test_equal_single_and_missing_rewards_have_no_advantage(rewards):
    assert advantages(rewards) == [0.0] * len(rewards)
    assert samples_of([([[make_segment(random.Random(0), [1], 1)] for _ in rewards], rewards, [])], 1) == []
