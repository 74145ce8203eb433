"""Servers that the engine launches itself."""

import json
from contextlib import closing, suppress
from dataclasses import replace

import psutil
import pytest

from harness_s.engines.sglang.engine import SglangEngine
from tests.engines.contract import assert_served, random_adapter, request_for, weights_in
from tests.sglang.servers import LAUNCHING
from tests.support.commands import Run, wait_until
from tests.support.scripted import write_project
from tests.support.simulation import recipe


def marked(mark):
    """Options for servers whose processes `tree` can find."""
    return LAUNCHING | {"environment": LAUNCHING["environment"] | {"TEST_MARK": str(mark)}}


def tree(mark):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TEST_MARK") == str(mark):
                found += [process, *process.children(recursive=True)]
    return list(dict.fromkeys(found))


def all_ended(processes):
    alive = psutil.wait_procs(processes, timeout=0)[1]
    return all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


@pytest.mark.anyio
async def test_a_killed_server_comes_back_and_catches_up(tiny_model, tmp_path):
    base = weights_in(tiny_model)
    ask = replace(request_for(base), weights=random_adapter(tmp_path, base, seed=0))
    with closing(SglangEngine(**marked(tmp_path))) as engine:
        engine.configure(recipe(trainer={"lora": {"rank": 4}}))
        async with engine.episode(ask.weights) as episode:
            before = await episode.generate(ask)
            first = tree(tmp_path)
            listening = [
                each.laddr.ip
                for process in first
                for each in process.net_connections()
                if each.status == "LISTEN"
            ]
            assert set(listening) == {"127.0.0.1"}
            first[0].kill()
            after = await episode.generate(ask)
        second = tree(tmp_path)
        assert len(first) == len(second) > 2
        assert all_ended(first)
    wait_until(lambda: all_ended(second))
    assert after.ids == before.ids
    assert_served(ask, after)


def test_a_whole_run_with_stale_sampling(tiny_model, tmp_path):
    path = write_project(tmp_path / "project", tiny_model)
    settings = json.loads(path.read_text()) | {
        "environment": "tests.sglang.coin:CoinEnvironment",
        "method": "grpo",
        "transfer": {"weight": 0},
        "engine": {"name": "sglang", "options": marked(tmp_path)},
        "sampling": {"group_size": 6, "max_tokens": 8, "temperature": 0.6},
    }
    path.write_text(json.dumps(settings))
    run = Run(path, tmp_path / "run", settings=["schedule.max_staleness=1"])
    run.train()
    wait_until(lambda: not tree(tmp_path))

    updates = run.events("update.completed")
    assert len({update["weights_digest"] for update in updates}) == 4
    assert updates[0]["metrics"]["max_drift"] < 1e-3
    assert run.events("job.failed") == []
    versions = run.sql(
        "SELECT DISTINCT step, policy_version FROM rollouts WHERE purpose = 'base' ORDER BY step"
    )
    assert [row["policy_version"] for row in versions] == [0, 0, 1, 2]
    run("replay")
