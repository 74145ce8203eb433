"""The parts as a cluster has them, on one machine. Only the engine is a stand-in."""

import json
import re

import psutil
import pytest
import redis
import torch

from tests.support.commands import background, harness_s, wait_until
from tests.support.scripted import sampled_seeds
from tests.support.servers import postgres_over_tcp, valkey
from tests.support.tiny_model import load_plain


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    with valkey() as broker, postgres_over_tcp(tmp_path_factory.mktemp("tcp")) as store:
        yield {"HARNESS_S_DATABASE_URL": store, "HARNESS_S_BROKER_URL": broker}


def parameters(folder):
    return torch.nn.utils.parameters_to_vector(load_plain(folder).parameters()).detach()


def jobs_by_pid(run):
    return {worker["pid"]: worker["jobs"] for worker in run.json("status")["workers"]}


def test_two_ranks_make_the_one_rank_update_while_a_worker_dies_and_another_joins(
    services, new_run, cluster, tiny_model
):
    # Small packs give both ranks work. Small steps keep one update's rounding out of the next one's gradient.
    settings = ("trainer={device: cpu, micro_batch_tokens: 100}", "optimizer.lr=1e-4")
    unbroken = new_run(cluster, *settings)
    unbroken.train()
    run = new_run(services, *settings, "trainer={ranks: 2, zero_stage: 2}")
    (run.control / "hold").write_text("60")
    sampler = ("worker", "--queues", "rollout,model", "--concurrency", 2)
    with (
        background("worker", "--queues", "train", env=services) as trainer,
        background(*sampler, env=services) as doomed,
        background(*sampler, env=services) as survivor,
        run.training() as training,
    ):
        wait_until(lambda: len(sampled_seeds(run.control)) >= 60)
        wait_until(lambda: jobs_by_pid(run) == {trainer.pid: 0, doomed.pid: 2, survivor.pid: 2})
        assert len(psutil.Process(trainer.pid).children()) == 2
        doomed.kill()
        with background(*sampler, env=services) as newcomer:
            wait_until(lambda: jobs_by_pid(run).get(newcomer.pid))
            (run.control / "hold").unlink()
            assert training.wait() == 0
    assert not run.events("job.failed")
    run("replay")

    for two, one in zip(run.events("update.completed"), unbroken.events("update.completed"), strict=True):
        assert two["rebuilt"] is None  # the ranks stayed resident
        for name in ("loss", "grad_norm", "entropy", "policy_tokens"):
            assert two["metrics"][name] == pytest.approx(one["metrics"][name], rel=1e-4)
    expected = parameters(unbroken.dir / "checkpoints/final")
    gap = (parameters(run.dir / "checkpoints/final") - expected).norm() / (
        expected - parameters(tiny_model)
    ).norm()
    print(f"two ranks differ from one by {gap:.1e} of the distance trained")
    assert 0 < gap < 1e-3


def test_a_message_is_json_and_holds_only_the_ids(services, new_run):
    run = new_run(services)
    with run.training(), redis.from_url(services["HARNESS_S_BROKER_URL"]) as broker:
        message = json.loads(wait_until(lambda: broker.lindex("harness_s_rollout", 0)))
    assert message["content-type"] == "application/json"
    assert re.fullmatch(r"\('run-of-[\w-]+', 'validation/0/[\w/]+'\)", message["headers"]["argsrepr"])


@pytest.mark.parametrize(
    ("variable", "subject"), [("HARNESS_S_DATABASE_URL", "store"), ("HARNESS_S_BROKER_URL", "broker")]
)
def test_the_doctor_names_a_wrong_password_s_service_and_not_the_password(services, variable, subject):
    env = services | {variable: re.sub(r":\w+@", ":mistaken@", services[variable])}
    output = harness_s("doctor", "--json", env=env, status=1).stdout
    [finding] = [each for each in json.loads(output)["findings"] if each["subject"] == subject]
    assert "password" in finding["text"]
    assert variable in finding["remedy"]
    assert "mistaken" not in output
