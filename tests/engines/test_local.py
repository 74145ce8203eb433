import asyncio
import shutil
from collections import Counter
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from harness_s.engines.local import LocalEngine
from harness_s.engines.protocol import Request, Weights
from tests.support.tiny_model import load_plain, plain_logprobs, save_tiny_model

pytestmark = pytest.mark.anyio


@pytest.fixture
def request_(tiny_model):
    return Request(Weights("tiny", tiny_model), list(range(10, 50)), 12, 1.0, seed=0, stop_ids=frozenset())


async def generate_all(requests, engine=None):
    engine = engine or LocalEngine(device="cpu")
    return await asyncio.gather(*map(engine.generate, requests))


def assert_matches_plain_transformers(request, generation):
    ids = [*request.prompt, *generation.ids]
    expected = plain_logprobs(load_plain(request.weights.path), ids, request.temperature or 1.0)
    assert generation.logprobs == pytest.approx(expected[len(request.prompt) - 1 :].tolist(), abs=1e-4)


def varied(request):
    """Prompts that share all, part or nothing of each other, and end at different times."""
    prompts = [
        request.prompt,
        request.prompt[:17],
        [*request.prompt[:9], 99, 98],
        [7],
        list(range(60, 300)) * 5,
    ]
    return [replace(request, prompt=prompts[n % 5], seed=n, max_tokens=3 + n) for n in range(10)]


@pytest.mark.parametrize("temperature", [0.0, 0.6, 1.0])
async def test_batched_logprobs_are_those_of_plain_transformers(request_, temperature):
    requests = varied(replace(request_, temperature=temperature))
    for request, generation in zip(requests, await generate_all(requests), strict=True):
        assert len(generation.ids) == request.max_tokens
        assert_matches_plain_transformers(request, generation)


async def test_greedy_takes_the_likeliest_tokens(request_):
    [generation] = await generate_all([replace(request_, temperature=0.0)])
    logits = load_plain(request_.weights.path)(torch.tensor([[*request_.prompt, *generation.ids]])).logits[0]
    assert generation.ids == logits[len(request_.prompt) - 1 : -1].argmax(-1).tolist()


async def test_tokens_are_drawn_from_the_model_s_distribution(request_):
    draws = await generate_all(
        replace(request_, max_tokens=1, temperature=0.4, seed=seed) for seed in range(2000)
    )
    expected = (
        load_plain(request_.weights.path)(torch.tensor([request_.prompt])).logits[0, -1] / 0.4
    ).softmax(-1)
    counts = Counter(draw.ids[0] for draw in draws)
    assert expected.max() > 0.05
    assert [counts[token] / 2000 for token in range(len(expected))] == pytest.approx(
        expected.tolist(), abs=0.03
    )


@pytest.mark.parametrize("cache_tokens", [65536, 64])
async def test_a_request_samples_the_same_alone_and_in_any_company(request_, cache_tokens):
    requests = varied(request_)
    alone = [(await generate_all([request]))[0].ids for request in requests]
    together = await generate_all(requests[::-1], LocalEngine(device="cpu", cache_tokens=cache_tokens))
    assert [generation.ids for generation in together[::-1]] == alone
    assert alone[0][:3] != alone[5][:3]  # one prompt, two seeds


async def test_a_shared_prompt_is_computed_once_and_kept_for_the_next_turn(request_):
    engine = LocalEngine(device="cpu")
    group = await generate_all((replace(request_, seed=seed) for seed in range(8)), engine)
    assert engine.tokens_computed == 39 + 8 * 12
    next_turn = replace(request_, prompt=[*request_.prompt, *group[3].ids, 5, 6], max_tokens=1)
    generation = await engine.generate(next_turn)
    assert engine.tokens_computed == 39 + 8 * 12 + 3
    assert_matches_plain_transformers(next_turn, generation)


async def test_a_stop_token_ends_the_reply_and_belongs_to_it(request_):
    [free] = await generate_all([request_])
    [stopped] = await generate_all([replace(request_, stop_ids=frozenset([free.ids[4]]))])
    assert (stopped.ids, stopped.stopped, free.stopped) == (
        free.ids[: free.ids.index(free.ids[4]) + 1],
        True,
        False,
    )


async def test_new_weights_never_meet_the_old_cache(request_, tmp_path):
    other = replace(request_, weights=Weights("other", save_tiny_model(tmp_path, seed=1)))
    requests = [request_, other, request_, other]
    for request, generation in zip(requests, await generate_all(requests), strict=True):
        assert generation.weights_digest == request.weights.digest
        assert_matches_plain_transformers(request, generation)


async def test_missing_or_broken_weights_fail_their_own_requests_only(request_, tmp_path):
    broken = shutil.copytree(request_.weights.path, tmp_path / "broken")
    tensors = load_file(broken / "model.safetensors")
    save_file({name: tensor * float("nan") for name, tensor in tensors.items()}, broken / "model.safetensors")
    (tmp_path / "empty").mkdir()
    engine = LocalEngine(device="cpu")
    with pytest.raises(FloatingPointError):
        await engine.generate(replace(request_, weights=Weights("broken", broken)))
    with pytest.raises((OSError, ValueError)):
        await engine.generate(replace(request_, weights=Weights("empty", tmp_path / "empty")))
    assert_matches_plain_transformers(request_, await engine.generate(request_))


async def test_a_cancelled_request_stops_being_computed(request_):
    engine = LocalEngine(device="cpu")
    endless = asyncio.create_task(engine.generate(replace(request_, max_tokens=60_000)))
    await engine.generate(request_)
    endless.cancel()
    await engine.generate(request_)
    before = engine.tokens_computed
    await engine.generate(request_)
    assert engine.tokens_computed - before == 12


async def test_a_released_engine_starts_cold_and_samples_the_same(request_):
    engine = LocalEngine(device="cpu")
    before = await engine.generate(request_)
    engine.release()
    assert await engine.generate(request_) == before
    assert engine.tokens_computed == 39 + 12
