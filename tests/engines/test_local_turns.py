"""The `local` engine between versions of the weights, and beside a trainer."""

import asyncio

import pytest

from harness_s.engines.local import LocalEngine
from harness_s.engines.protocol import KeepsEpisodes, Request, TakesTurns, Weights

pytestmark = pytest.mark.anyio


class EngineOnGpuOne(LocalEngine):
    """A stand-in: it computes on the CPU, and takes turns as if it were on the second GPU."""

    def _gpu(self):
        return 1


@pytest.fixture
def weights(tiny_model):
    return Weights("tiny", tiny_model)


async def play(engine, weights, served, calls=3):
    async with engine.episode(weights) as sampler:
        for seed in range(calls):
            generation = await sampler.generate(Request(weights, [1, 2, 3], 2, 1.0, seed, frozenset()))
            served.append(generation.weights_digest)


async def test_episodes_on_one_version_end_before_the_next_version_is_loaded(tiny_model):
    engine, served = LocalEngine(device="cpu"), []
    assert isinstance(engine, KeepsEpisodes)
    await asyncio.gather(*(play(engine, Weights(digest, tiny_model), served) for digest in "abab"))
    assert "".join(served) == "aaaaaabbbbbb"


async def test_a_trainer_on_its_gpu_waits_for_episodes_finds_the_memory_free_and_holds_up_new_ones(weights):
    engine, served = EngineOnGpuOne(device="cpu"), []
    assert isinstance(engine, TakesTurns)
    first = asyncio.create_task(play(engine, weights, served, calls=20))
    while not (served or first.done()):
        await asyncio.sleep(0)
    async with engine.stepping_aside([0, 1]) as wants_it_back:
        assert (wants_it_back, len(served), engine.tokens_computed) == (True, 20, 0)
        second = asyncio.create_task(play(engine, weights, served))
        await asyncio.wait([second], timeout=0.3)
        assert len(served) == 20
    await asyncio.gather(first, second)
    assert len(served) == 23


async def test_the_memory_is_free_also_when_an_episode_was_cancelled_in_mid_reply(weights):
    engine = EngineOnGpuOne(device="cpu")
    endless = asyncio.create_task(engine.generate(Request(weights, [1], 60_000, 1.0, 0, frozenset())))
    while not (engine.tokens_computed or endless.done()):
        await asyncio.sleep(0.01)
    endless.cancel()
    async with engine.stepping_aside([1]):
        assert engine.tokens_computed == 0


@pytest.mark.parametrize(("kind", "stays_loaded"), [(LocalEngine, False), (EngineOnGpuOne, True)])
async def test_a_trainer_elsewhere_holds_nobody_up_and_an_idle_cpu_model_goes(weights, kind, stays_loaded):
    engine, served = kind(device="cpu"), []
    await play(engine, weights, served, calls=1)
    async with engine.episode(weights), engine.stepping_aside([0]) as wants_it_back:
        await play(engine, weights, served, calls=1)
    assert (wants_it_back, len(served)) == (False, 2)
    assert engine.tokens_computed == (4 + 2 if stays_loaded else 4)


@pytest.mark.parametrize(
    ("device", "gpus", "steps_aside"), [("cuda", [0], True), ("cuda:1", [0], False), ("cuda:1", [1], True)]
)
async def test_its_device_option_says_which_gpu_it_shares(device, gpus, steps_aside):
    async with LocalEngine(device=device).stepping_aside(gpus) as wants_it_back:
        assert wants_it_back == steps_aside
