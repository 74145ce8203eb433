"""Real processes, in which a stand-in plays SGLang; tests/sglang launches the real one."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, suppress

import psutil
import pytest

from harness_s.engines.protocol import Request
from harness_s.engines.sglang.client import Refused
from harness_s.engines.sglang.engine import SglangEngine
from tests.support.commands import ROOT, wait_until
from tests.support.simulation import recipe
from tests.support.stand_in_sglang import write_weights

pytestmark = pytest.mark.anyio

WORKER = """
import asyncio, json, pathlib, sys
from harness_s.engines.sglang.engine import SglangEngine
from tests.support.stand_in_sglang import write_weights

async def main():
    engine = SglangEngine(**json.loads(sys.argv[1]))
    async with engine.episode(write_weights(pathlib.Path(sys.argv[2]), -1.0)):
        print(flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


@pytest.fixture
def options(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, text in {
        "sglang/launch_server.py": "from tests.support.stand_in_sglang import launch; launch()",
        "sglang-1.0.1.dist-info/METADATA": "Name: sglang\nVersion: 1.0.1",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    environment = {"PYTHONPATH": f"{tmp_path}:{ROOT}", "NOTES": str(tmp_path)}
    return {"python": sys.executable, "gpus": [0], "environment": environment}


@pytest.fixture
def new_engine(options):
    with ExitStack() as engines:
        yield lambda **more: engines.enter_context(closing(SglangEngine(**options | more)))


@pytest.fixture
def launches(tmp_path):
    (tmp_path / "launches").touch()
    return lambda: [json.loads(line) for line in (tmp_path / "launches").read_text().splitlines()]


@pytest.fixture
def ask(tmp_path):
    return Request(write_weights(tmp_path / "v1", -1.0), [7, 7], 2, 1.0, seed=0, stop_ids=frozenset())


def running(launch):
    alive = []
    for pid in launch["pids"]:
        with suppress(psutil.NoSuchProcess):
            alive += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return alive


def flag(launch, name):
    return launch["arguments"][launch["arguments"].index(name) + 1]


async def test_each_group_of_gpus_gets_a_server_with_keys_that_no_process_list_shows(
    new_engine, launches, ask, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,GPU-a,GPU-b")
    engine = new_engine(
        gpus=[0, 1, 2, 3], gpus_per_server=2, memory_fraction=0.6, arguments=["--page-size", 2]
    )
    engine.configure(recipe(trainer={"lora": {"rank": 4, "target_modules": ["q_proj"]}}))
    await asyncio.gather(*map(engine.generate, [ask] * 4))
    assert sorted(each["environment"]["CUDA_VISIBLE_DEVICES"] for each in launches()) == [
        "4,5",
        "GPU-a,GPU-b",
    ]
    wanted = {"--host": "127.0.0.1", "--tp-size": "2", "--mem-fraction-static": "0.6", "--page-size": "2"}
    wanted |= {"--max-lora-rank": "4", "--lora-target-modules": "q_proj"}
    for launch in launches():
        assert {name: flag(launch, name) for name in wanted} == wanted
        assert launch["environment"]["SGLANG_HOST_IP"] == "127.0.0.1"
        shown = f"{psutil.Process(launch['pids'][0]).cmdline()} {launch['environment']}"
        assert flag(launch, "--api-key") not in shown
        assert flag(launch, "--admin-api-key") not in shown
    engine.close()
    wait_until(lambda: not any(map(running, launches())))


async def test_a_killed_server_is_cleared_away_and_launched_again(new_engine, launches, ask):
    async with new_engine().episode(ask.weights) as sampler:
        before = await sampler.generate(ask)
        os.kill(launches()[0]["pids"][0], signal.SIGKILL)
        assert await sampler.generate(ask) == before
    assert [len(running(launch)) for launch in launches()] == [0, 2]


async def test_launching_gives_up_with_the_server_s_last_words_and_no_key(
    new_engine, launches, ask, tmp_path, caplog
):
    (tmp_path / "fail").touch()
    engine = new_engine()
    for _ in range(2):
        with pytest.raises(Refused, match=r"ended 3 times in a row\. RuntimeError: out of memory") as raised:
            await engine.generate(ask)
    assert len(launches()) == 3
    assert "--api-key <key>" in str(raised.value)
    for name in ("--api-key", "--admin-api-key"):
        assert flag(launches()[-1], name) not in f"{raised.value} {caplog.text}"


async def test_a_server_that_never_gets_ready_is_stopped(new_engine, launches, ask, tmp_path):
    (tmp_path / "hang").touch()
    with pytest.raises(Refused, match="not ready within 'wait_seconds'"):
        await new_engine(wait_seconds=0.3).generate(ask)
    wait_until(lambda: not any(map(running, launches())))


def test_the_whole_tree_dies_with_a_killed_worker(options, launches, tmp_path):
    command = [sys.executable, "-c", WORKER, json.dumps(options), tmp_path / "v1"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        tree = running(launches()[0])
        worker.kill()
    assert len(tree) == 2
    wait_until(lambda: not running(launches()[0]))


async def test_only_servers_on_the_trainer_s_gpus_step_aside_and_none_starts_meanwhile(
    new_engine, launches, ask
):
    engine = new_engine(gpus=[0, 1])
    async with engine.stepping_aside([2]) as wanted_back:
        assert not wanted_back
    async with engine.stepping_aside([0]) as wanted_back:
        assert wanted_back
        await asyncio.gather(*map(engine.generate, [ask] * 4))
        [launch] = launches()
        assert launch["environment"]["CUDA_VISIBLE_DEVICES"] == "1"
        assert "--enable-memory-saver" in launch["arguments"]


@pytest.mark.parametrize(
    ("mistake", "error", "remedy"),
    [
        ({"python": "/no/such/python"}, "the option 'python'.*No such file", "install sglang"),
        ({"environment": {}}, "No module named 'sglang'", "install sglang"),
        ({"gpus": [0, 1, 2], "gpus_per_server": 2}, "3 GPUs do not divide", "'gpus_per_server'"),
    ],
)
async def test_a_mistake_is_named_at_launch_and_by_the_doctor(
    new_engine, launches, ask, mistake, error, remedy
):
    assert [finding.remedy for finding in await new_engine().diagnose()] == [None, None]
    assert remedy in "".join(finding.remedy or "" for finding in await new_engine(**mistake).diagnose())
    with pytest.raises(Refused, match=error):
        await new_engine(**mistake).generate(ask)
    assert launches() == []
