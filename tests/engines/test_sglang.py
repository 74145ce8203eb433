"""Named servers that misbehave. They are stand-ins; tests/sglang has the real ones."""

import asyncio
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace

import anyio
import pytest

from harness_s import plugins
from harness_s.engines.protocol import ContextFull, Generation, Request
from harness_s.engines.sglang import episode
from harness_s.engines.sglang.client import Client, Refused, Switched, Unreachable
from harness_s.engines.sglang.engine import SglangEngine
from harness_s.engines.sglang.options import SglangOptions
from harness_s.errors import UserError
from harness_s.harness.agent import Agent
from harness_s.harness.spec import Harness
from tests.support.docs import page
from tests.support.playing import rules_for
from tests.support.scripted import WordEpisode
from tests.support.simulation import recipe
from tests.support.stand_in_sglang import CONTEXT, StandIn, write_weights

pytestmark = pytest.mark.anyio

LOAD = "/update_weights_from_disk"
NAMED = {"servers": "http://127.0.0.1:1", "admin_api_key": "admin"}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(episode, "_PAUSE_SECONDS", 0.01)


@pytest.fixture
def server():
    with closing(StandIn()) as server:
        yield server


@pytest.fixture
def second():
    with closing(StandIn()) as server:
        yield server


@pytest.fixture
def ask(tmp_path):
    return Request(write_weights(tmp_path / "v1", -1.0), [7, 7, 7], 4, 1.0, seed=5, stop_ids=frozenset())


WHOLE = Generation([3, 4, 5, 6], [-1.0] * 4, False, "v1")


def engine_for(*servers, **options):
    urls = ", ".join(server.url for server in servers)
    return SglangEngine(**{"servers": urls, "api_key": "key", "admin_api_key": "admin"} | options)


def abort_after(tokens):
    def fault(meta):
        meta["finish_reason"] = {"type": "abort", "message": "Aborted"}
        del meta["output_token_logprobs"][tokens:]

    return fault


def span_versions(meta):
    meta["weight_versions"].insert(0, {"version": "v0", "start": 0, "end": 1})
    meta["output_token_logprobs"][0][0] = -7.0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give either 'servers'"),
        (NAMED | {"python": "python"}, "give either 'servers'"),
        (NAMED | {"servers": ""}, "one or more URLs"),
        (NAMED | {"servers": "localhost:30000"}, "one or more URLs"),
        (NAMED | {"servers": "http://me:hunter2@localhost"}, "no password"),
        (NAMED | {"servers": "http://localhost:port"}, "one or more URLs"),
        (NAMED | {"admin_api_key": ""}, "'admin_api_key' is missing"),
        (NAMED | {"api_key": "hunter2\n"}, "printable ASCII"),
        (NAMED | {"gpus": [0]}, "'gpus' goes with 'python' only"),
        ({"python": "python", "api_key": "hunter2"}, "'api_key' goes with 'servers' only"),
        ({"python": "python", "gpus": [1, 1]}, "twice"),
    ],
)
def test_bad_options_are_named_and_no_secret_is(options, message):
    with pytest.raises(UserError, match=message) as raised:
        plugins.build("engine", "sglang", options)
    assert "hunter2" not in f"{raised.value} {raised.value.__cause__}"


def test_every_option_is_documented():
    assert [name for name in SglangOptions.model_fields if f"`{name}`" not in page("sglang.md")] == []


def test_building_an_engine_imports_no_torch():
    code = "import sys; from harness_s import plugins; plugins.build('engine', 'sglang', {'python': 'x'})"
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}; print(*sys.modules)"], text=True
    ).split()
    assert "harness_s.engines.sglang.engine" in loaded
    assert "torch" not in loaded


async def test_many_episodes_load_each_server_once_share_them_evenly_and_stay(server, second, ask):
    engine, all_seated = engine_for(server, second), asyncio.Barrier(12)

    async def play(seed):
        async with engine.episode(ask.weights) as sampler:
            await all_seated.wait()
            return [await sampler.generate(replace(ask, seed=seed)) for _ in range(3)]

    assert await asyncio.gather(*map(play, range(12))) == [[WHOLE] * 3] * 12
    for each in (server, second):
        seeds = {body["sampling_params"]["sampling_seed"] for body in each.samples}
        assert (len(each.bodies(LOAD)), len(seeds), len(each.samples)) == (1, 6, 18)


async def test_an_aborted_reply_goes_on_where_it_ended(server, ask):
    server.faults = [abort_after(1), abort_after(0), abort_after(2)]
    assert await engine_for(server).generate(ask) == WHOLE
    assert [body["input_ids"][3:] for body in server.samples] == [[], [3], [3], [3, 4, 5]]


async def test_a_reply_that_is_aborted_at_the_end_of_the_context_ends_there(server, ask):
    server.faults = [abort_after(2)]
    generation = await engine_for(server).generate(replace(ask, prompt=[7] * (CONTEXT - 6), max_tokens=6))
    assert (len(generation.ids), generation.stopped) == (2, False)


async def test_a_reply_that_spans_versions_is_sampled_again(server, ask):
    server.faults = [span_versions]
    assert await engine_for(server).generate(ask) == WHOLE


async def test_a_worker_that_stalls_after_its_probe_does_not_label_another_s_weights(
    server, ask, tmp_path, monkeypatch
):
    others, label = [replace(ask, weights=write_weights(tmp_path / "v2", -1.001))], Client.label

    async def late(client, version):
        if version == "v1" and others:
            await engine_for(server).generate(others.pop())
        await label(client, version)

    monkeypatch.setattr(Client, "label", late)
    assert await engine_for(server).generate(ask) == WHOLE
    assert len(server.bodies(LOAD)) == 3


@pytest.mark.parametrize(("fault", "error"), [(abort_after(0), Unreachable), (span_versions, Switched)])
async def test_a_fault_that_never_ends_is_an_error(server, ask, fault, error):
    server.faults = [fault] * 100
    with pytest.raises(error):
        await engine_for(server).generate(ask)
    assert len(server.samples) == 5


async def test_a_logprob_that_is_not_a_number_is_an_error(server, ask):
    server.faults = [lambda meta: meta.update(output_token_logprobs=[[None, 3, None]])]
    with pytest.raises(FloatingPointError):
        await engine_for(server).generate(ask)


async def test_an_episode_moves_on_when_its_server_dies(server, second, ask):
    def die(meta):
        server.down = True
        raise ConnectionError

    server.faults = [die]
    assert await engine_for(server, second).generate(ask) == WHOLE
    assert (len(server.samples), len(second.samples)) == (1, 1)


@pytest.mark.parametrize("lora", [False, True])
async def test_a_server_that_restarts_in_mid_episode_catches_up(server, ask, tmp_path, lora):
    weights = write_weights(tmp_path / "v2", -2.0, base=ask.weights if lora else None)
    ask = replace(ask, weights=weights)
    async with engine_for(server).episode(weights) as sampler:
        before = await sampler.generate(ask)
        server.restart()
        assert await sampler.generate(ask) == before == Generation(WHOLE.ids, [-2.0] * 4, False, "v2")


async def test_a_server_is_awaited_but_not_for_ever(server, ask):
    server.down = True
    with pytest.raises(Unreachable, match=r"no SGLang server for 0\.05 s.*does not answer"):
        await engine_for(server, wait_seconds=0.05).generate(ask)
    [finding] = await engine_for(server).diagnose()
    assert "start SGLang" in finding.remedy

    waiting = asyncio.create_task(engine_for(server).generate(ask))
    await asyncio.sleep(0.1)
    server.down = False
    assert await waiting == WHOLE


async def test_a_server_that_fails_the_probe_is_tried_once_and_passed_over(server, second, ask):
    server.noise = 0.01
    engine = engine_for(server, second)
    assert await asyncio.gather(*map(engine.generate, [ask] * 8)) == [WHOLE] * 8
    assert (len(server.bodies(LOAD)), server.samples) == (1, [])
    assert server.version.startswith("unconfirmed")


@pytest.mark.parametrize(("on_server", "in_trainer"), [("bfloat16", "float32"), ("float32", "bfloat16")])
async def test_the_probe_allows_for_half_precision_on_either_side(server, ask, on_server, in_trainer):
    engine = engine_for(server)
    engine.configure(recipe(trainer={"dtype": in_trainer}))
    server.dtype, server.noise = on_server, 0.5
    with pytest.raises(Refused, match=r"off by 0\.5 on average, and 0\.2 is allowed"):
        await engine.generate(ask)
    server.noise = 0.1
    assert (await engine.generate(ask)).ids == WHOLE.ids


@pytest.mark.parametrize("option", ["api_key", "admin_api_key"])
async def test_a_wrong_key_is_named_and_not_shown(server, ask, option):
    with pytest.raises(Refused, match=f"the option '{option}'") as raised:
        await engine_for(server, **{option: "hunter2"}).generate(ask)
    assert "hunter2" not in str(raised.value)


async def test_a_deadline_aborts_the_request_on_the_server(server, ask):
    arrived, over = threading.Event(), threading.Event()
    server.faults = [lambda meta: (arrived.set(), over.wait())]
    async with anyio.create_task_group() as group:
        group.start_soon(engine_for(server).generate, ask)
        await asyncio.to_thread(arrived.wait)
        group.cancel_scope.cancel()
    over.set()
    assert server.bodies("/abort_request") == [{"rid": server.samples[0]["rid"]}]
    assert {len(body["rid"]) for body in server.bodies("/generate")} == {32}


async def test_a_window_as_large_as_the_model_s_is_served_and_a_smaller_server_is_refused(
    server, ask, tmp_path
):
    engine = engine_for(server)
    engine.configure(recipe())
    with pytest.raises(ContextFull):
        await engine.generate(replace(ask, prompt=[7] * (CONTEXT - 4)))
    assert [finding.remedy for finding in await engine.diagnose()] == [None] * 3

    longer = write_weights(tmp_path / "longer", -1.0)
    (longer.path / "config.json").write_text(
        '{"text_config": {"vocab_size": 100, "max_position_embeddings": 99}}'
    )
    with pytest.raises(Refused, match="holds 64 tokens, and the run needs 99"):
        await engine.generate(replace(ask, weights=longer))


async def test_a_prompt_that_the_engine_cannot_take_ends_the_episode_as_a_task_failure(chat):
    async def policy(context, max_tokens):
        raise ContextFull

    attempt = await Agent(rules_for(chat), Harness(), WordEpisode("Say hello", "hello"), policy).run()
    assert attempt.stop_reason == "context_full"


@pytest.mark.parametrize("prompt", [[], [-1], [3, 100]])
async def test_ids_outside_the_vocabulary_are_never_sent(server, ask, prompt):
    with pytest.raises(ValueError, match="vocabulary of 100"):
        await engine_for(server).generate(replace(ask, prompt=prompt))
    assert server.samples == []


async def test_a_trainer_s_turn_frees_the_servers_that_are_up_and_the_next_episode_reloads(
    server, second, ask
):
    async with engine_for(server).stepping_aside([0]) as wanted_back:
        assert (wanted_back, server.calls) == (False, [])

    engine = engine_for(server, second, takes_turns=True)
    server.busy, second.down = 1, True
    await engine.generate(ask)
    async with engine.stepping_aside([0]) as wanted_back:
        waiting = asyncio.create_task(engine.generate(ask))
        await asyncio.sleep(0.05)
        assert (wanted_back, server.released, waiting.done()) == (True, True, False)
    assert await waiting == WHOLE
    assert len(server.bodies(LOAD)) == 2
