"""What every engine promises. A subclass gives the fixture `engine`, which can serve `tiny_model`."""

import asyncio
import shutil
from collections import Counter
from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

from harness_s.engines.protocol import Request, Weights
from harness_s.training.checkpoints import weights_digest
from tests.support.tiny_model import load_plain, plain_logprobs, save_tiny_model


def weights_in(folder, base=None, probe=None):
    return Weights(weights_digest(folder), folder, base, probe)


def random_adapter(folder, base, seed):
    torch.manual_seed(seed)
    config = LoraConfig(
        r=4, lora_alpha=8, target_modules=["q_proj", "v_proj", "down_proj"], init_lora_weights=False
    )
    get_peft_model(load_plain(base.path), config).save_pretrained(folder)
    return weights_in(folder, base)


def with_tensors(source, folder, change):
    """A copy of a checkpoint or an adapter, with changed tensors."""
    [file] = shutil.copytree(source, folder).glob("*.safetensors")
    save_file(change(load_file(file)), file, metadata={"format": "pt"})
    return folder


def assert_served(request, generation):
    """By the weights that were asked for, as a cold model in plain transformers would."""
    weights = request.weights
    model = load_plain((weights.base or weights).path)
    model = PeftModel.from_pretrained(model, weights.path) if weights.base else model
    expected = plain_logprobs(model, [*request.prompt, *generation.ids], request.temperature or 1.0)
    assert generation.weights_digest == weights.digest
    assert generation.logprobs == pytest.approx(expected[len(request.prompt) - 1 :].tolist(), abs=1e-3)


def request_for(weights):
    return Request(weights, list(range(10, 50)), 12, 1.0, seed=0, stop_ids=frozenset())


async def generate_all(engine, requests):
    return await asyncio.gather(*map(engine.generate, requests))


@pytest.mark.anyio
class EngineContract:
    @pytest.fixture
    def ask(self, tiny_model):
        return request_for(weights_in(tiny_model))

    @pytest.mark.parametrize("temperature", [0.0, 0.6, 1.0])
    async def test_logprobs_are_after_temperature(self, engine, ask, temperature):
        requests = [
            replace(ask, prompt=ask.prompt[: 40 - 7 * n], max_tokens=3 + n, temperature=temperature, seed=n)
            for n in range(6)
        ]
        for request, generation in zip(requests, await generate_all(engine, requests), strict=True):
            assert (len(generation.ids), generation.stopped) == (request.max_tokens, False)
            assert_served(request, generation)

    async def test_greedy_takes_the_likeliest_tokens(self, engine, ask):
        ids = (await engine.generate(replace(ask, temperature=0.0))).ids
        logits = load_plain(ask.weights.path)(torch.tensor([[*ask.prompt, *ids]])).logits[0]
        assert ids == logits[len(ask.prompt) - 1 : -1].argmax(-1).tolist()

    async def test_the_whole_distribution_is_sampled_whatever_the_model_s_files_say(
        self, engine, ask, tmp_path
    ):
        narrow = shutil.copytree(ask.weights.path, tmp_path / "narrow")
        (narrow / "generation_config.json").write_text('{"do_sample": true, "top_k": 2, "top_p": 0.1}')
        requests = [replace(ask, weights=Weights("narrow", narrow), max_tokens=1, seed=n) for n in range(300)]
        counts = Counter(generation.ids[0] for generation in await generate_all(engine, requests))
        expected = (
            load_plain(narrow)(torch.tensor([ask.prompt])).logits[0, -1].softmax(-1).sort(descending=True)
        )
        for part in (slice(0, 5), slice(5, 50), slice(50, None)):
            share = sum(counts[token] for token in expected.indices[part].tolist()) / len(requests)
            assert share == pytest.approx(expected.values[part].sum().item(), abs=0.09)

    async def test_a_seed_decides_the_draws_alone_and_in_company(self, engine, ask):
        requests = [replace(ask, seed=2**47 + n) for n in range(4)]
        alone = [(await engine.generate(request)).ids for request in requests]
        assert [generation.ids for generation in await generate_all(engine, requests)] == alone
        assert len(set(map(tuple, alone))) == 4

    async def test_a_stop_token_ends_the_reply_and_belongs_to_it(self, engine, ask):
        free = (await engine.generate(ask)).ids
        stopped = await engine.generate(replace(ask, stop_ids=frozenset([free[4]])))
        assert (stopped.ids, stopped.stopped) == (free[: free.index(free[4]) + 1], True)

    async def test_the_model_s_own_end_of_text_does_not_stop_it(self, engine, ask, chat):
        requests = [replace(ask, max_tokens=40, temperature=5.0, seed=seed) for seed in range(32)]
        generations = await generate_all(engine, requests)
        assert {(len(each.ids), each.stopped) for each in generations} == {(40, False)}
        past_the_end = next(each for each in generations if chat.stop_ids & set(each.ids[:-1]))
        assert_served(requests[0], past_the_end)

    async def test_versions_that_are_wanted_at_once_never_mix(self, engine, ask, tmp_path):
        other = weights_in(save_tiny_model(tmp_path / "other", seed=1))
        adapters = [random_adapter(tmp_path / str(seed), ask.weights, seed) for seed in range(2)]
        requests = [replace(ask, weights=weights) for weights in [ask.weights, other, *adapters] * 2]
        for request, generation in zip(requests, await generate_all(engine, requests), strict=True):
            assert_served(request, generation)

    async def test_an_episode_s_turns_continue_each_other(self, engine, ask):
        async with engine.episode(ask.weights) as episode:
            for _ in range(3):
                generation = await episode.generate(ask)
                assert_served(ask, generation)
                ask = replace(ask, prompt=[*ask.prompt, *generation.ids, 5, 6])

    async def test_broken_weights_fail_their_own_requests_only(self, engine, ask, tmp_path):
        broken = with_tensors(
            ask.weights.path,
            tmp_path / "broken",
            lambda old: {name: each * torch.nan for name, each in old.items()},
        )
        with pytest.raises((FloatingPointError, ValueError)):
            await engine.generate(replace(ask, weights=weights_in(broken)))
        assert_served(ask, await engine.generate(ask))

    async def test_a_cancelled_request_keeps_no_other_weights_waiting(self, engine, ask, tmp_path):
        other = replace(ask, weights=weights_in(save_tiny_model(tmp_path, seed=1)))
        long = asyncio.create_task(engine.generate(replace(ask, max_tokens=400)))
        await engine.generate(ask)
        long.cancel()
        assert_served(other, await engine.generate(other))
        assert long.cancelled()

    async def test_it_samples_the_same_after_a_trainer_s_turn(self, engine, ask):
        before = await engine.generate(ask)
        async with engine.stepping_aside([0]):
            pass
        after = await engine.generate(ask)
        assert after.ids == before.ids
        assert_served(ask, after)
