"""Publishing, aborts and limits, on a server that the user runs."""

import asyncio
from dataclasses import replace

import pytest
import torch

from harness_s.engines.protocol import ContextFull
from harness_s.engines.sglang.client import Client, Refused
from harness_s.events.types import Probe
from harness_s.store.roster import Membership
from harness_s.store.seats import StoreSeats
from tests.engines.contract import assert_served, random_adapter, request_for, weights_in, with_tensors
from tests.support.simulation import recipe
from tests.support.tiny_model import load_plain, plain_logprobs, save_tiny_model

pytestmark = pytest.mark.anyio

MISSED = "model.layers.1.mlp.down_proj.weight"


@pytest.fixture
def ask(tiny_model):
    return request_for(weights_in(tiny_model))


def probe_of(folder):
    ids = range(20, 52)
    return Probe(ids=ids, logprobs=plain_logprobs(load_plain(folder), list(ids)).tolist())


async def until(condition):
    while not await asyncio.to_thread(condition):
        await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    "damage",
    [
        lambda tensors: {name: tensor for name, tensor in tensors.items() if name != MISSED},
        lambda tensors: {f"base_model.model.{name}": tensor for name, tensor in tensors.items()},
    ],
    ids=["partial", "misnamed"],
)
async def test_a_checkpoint_that_does_not_fully_load_is_refused_however_small_the_step(
    server, ask, tmp_path, damage
):
    stepped = with_tensors(
        ask.weights.path, tmp_path / "stepped", lambda old: {name: each + 1e-6 for name, each in old.items()}
    )
    damaged = weights_in(with_tensors(stepped, tmp_path / "damaged", damage), probe=probe_of(stepped))
    engine = server.engine()
    await engine.generate(ask)
    with pytest.raises(Refused, match="fails the probe"):
        await engine.generate(replace(ask, weights=damaged))
    assert server.version.startswith("unconfirmed")

    sound = replace(ask, weights=weights_in(stepped, probe=probe_of(stepped)))
    assert_served(sound, await engine.generate(sound))
    assert server.version == sound.weights.digest


async def test_weights_that_the_server_cannot_read_are_refused_with_the_cause(server, ask, tmp_path):
    (tmp_path / "config.json").write_text((ask.weights.path / "config.json").read_text())
    absent = replace(ask.weights, digest="absent", path=tmp_path, probe=probe_of(ask.weights.path))
    with pytest.raises(Refused, match="must be able to read"):
        await server.engine().generate(replace(ask, weights=absent))
    assert_served(ask, await server.engine().generate(ask))


async def test_an_adapter_that_changes_nothing_is_refused_unless_it_is_untrained(server, ask, tmp_path):
    trained, probe = random_adapter(tmp_path / "trained", ask.weights, 0), probe_of(ask.weights.path)

    def changed(name, change):
        return replace(
            ask, weights=weights_in(with_tensors(trained.path, tmp_path / name, change), ask.weights, probe)
        )

    misnamed = changed(
        "misnamed", lambda old: {name.replace("layers", "blocks"): each for name, each in old.items()}
    )
    untrained = changed("untrained", lambda old: {name: torch.zeros_like(each) for name, each in old.items()})
    with pytest.raises(Refused, match="changes nothing"):
        await server.engine().generate(misnamed)
    assert misnamed.weights.digest not in server.adapters
    assert_served(untrained, await server.engine().generate(untrained))


async def test_adapters_stay_bounded_and_one_that_was_dropped_in_mid_episode_returns(server, ask, tmp_path):
    engine = server.engine(max_adapters=2)
    first, *others = [
        replace(ask, weights=random_adapter(tmp_path / str(n), ask.weights, 10 + n)) for n in range(5)
    ]
    async with engine.episode(first.weights) as episode:
        for request in others:
            assert_served(request, await engine.generate(request))
            assert len(server.adapters) <= 2
        assert server.adapters == [request.weights.digest for request in others[-2:]]
        assert_served(first, await episode.generate(first))


async def test_a_reply_goes_on_after_an_abort(server, ask, monkeypatch):
    engine, long = server.engine(), replace(ask, max_tokens=400)
    unbroken = await engine.generate(long)
    finishes, generate = [], Client.generate

    async def noting(*arguments, **body):
        reply = await generate(*arguments, **body)
        finishes.append(reply.finish["type"])
        return reply

    monkeypatch.setattr(Client, "generate", noting)
    reply = asyncio.create_task(engine.generate(long))
    while not (reply.done() or "abort" in finishes):
        await asyncio.to_thread(server.post, "/abort_request", abort_all=True)
        await asyncio.sleep(0.1)
    assert (await reply).ids == unbroken.ids
    assert "abort" in finishes
    assert_served(long, reply.result())


async def test_weights_that_were_switched_behind_an_episode_s_back_never_count(server, ask, tmp_path):
    other = replace(ask, weights=weights_in(save_tiny_model(tmp_path, seed=1)))
    async with server.engine().episode(ask.weights) as episode:
        await server.engine().generate(other)  # it shares no seats with the first
        assert_served(ask, await episode.generate(ask))


async def test_two_workers_share_a_server_and_one_resumes_what_the_other_released(server, ask, tmp_path, log):
    engines = [server.engine(takes_turns=True) for _ in range(2)]
    members = [Membership(log.database, ["rollout"], 1) for _ in engines]
    log.database.run("UPDATE harness_s.workers SET alive_until = now() + interval '1 hour'")
    for engine, member in zip(engines, members, strict=True):
        engine.share(StoreSeats(log.database, member.id))
    requests = [ask, ask, replace(ask, weights=weights_in(save_tiny_model(tmp_path, seed=1)))] * 4
    generations = await asyncio.gather(*(engines[n % 2].generate(each) for n, each in enumerate(requests)))
    for request, generation in zip(requests, generations, strict=True):
        assert_served(request, generation)

    async with engines[0].stepping_aside([0]) as wanted_back:
        assert (wanted_back, server.version) == (True, "released")
        waiting = asyncio.create_task(engines[1].generate(ask))
        await until(lambda: log.database.run("SELECT 1 FROM harness_s.seats WHERE server IS NULL"))
        assert server.version == "released"
        # As if that worker had died.
        log.database.run(
            "UPDATE harness_s.workers SET alive_until = now() WHERE worker_id = :id", id=members[0].id
        )
        assert_served(ask, await waiting)


async def test_the_end_of_the_context_is_a_task_failure_and_a_small_context_is_not(server, ask):
    engine = server.engine()
    fits = replace(ask, prompt=[7] * 506, max_tokens=6)
    assert_served(fits, await engine.generate(fits))
    with pytest.raises(ContextFull):
        await engine.generate(replace(ask, prompt=[7] * 507, max_tokens=5))
    with pytest.raises(Refused, match="holds 512 tokens, and the run needs 513"):
        await engine.generate(replace(ask, prompt=[7] * 507, max_tokens=6))


async def test_an_id_outside_the_vocabulary_never_reaches_the_server(server, ask):
    with pytest.raises(ValueError, match="vocabulary"):
        await server.engine().generate(replace(ask, prompt=[5, 100_000]))
    assert_served(ask, await server.engine().generate(ask))


async def test_the_doctor_finds_each_fault(server):
    async def remedies(settings, **options):
        engine = server.engine(**options)
        engine.configure(recipe(**{"sampling": {"context_window": 512}} | settings))
        return " ".join(finding.remedy for finding in await engine.diagnose() if finding.remedy)

    assert await remedies({"trainer": {"lora": {"rank": 8}}}) == ""
    assert "--api-key" in await remedies({}, api_key="wrong")
    assert "--admin-api-key" in await remedies({}, admin_api_key="wrong")
    assert "--context-length" in await remedies({"sampling": {"context_window": 513}})
    assert "--max-lora-rank 9" in await remedies({"trainer": {"lora": {"rank": 9}}})
    assert "--enable-memory-saver" in await remedies({}, takes_turns=True)
