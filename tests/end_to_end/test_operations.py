import json
import shutil
import subprocess
import threading
import time

import pytest
from safetensors.torch import load_file, save_file

from harness_s.training.checkpoints import weights_digest
from tests.support.commands import background, digests, harness_s, processes_in, wait_until
from tests.support.scripted import sampled_seeds


def hold(run, samples):
    (run.control / "hold").write_text(str(samples))


def release(run):
    (run.control / "hold").unlink()


def held_jobs(run, samples):
    """Wait until the engine, held at that many samples, has got there."""
    wait_until(lambda: len(sampled_seeds(run.control)) >= samples)
    return wait_until(lambda: run.json("status")["queues"]["rollout"]["running"])


def wait_for(run, state):
    return wait_until(lambda: (status := run.json("status"))["state"] == state and status)


def sampled_once(run):
    return len(sampled_seeds(run.control)) == len(set(sampled_seeds(run.control)))


def test_detached_runs_share_a_store_and_its_workers_without_mixing_weights(new_run, cluster, unbroken):
    same, other = new_run(cluster), new_run(cluster, "seed=1")
    for run in (same, other):
        hold(run, 40)
        assert "goes on by itself" in run.train("--detach").stdout
        assert run.json("status")["state"] == "running"
    for run in (same, other):
        release(run)
    for run in (same, other):
        wait_for(run, "finished")
        run("replay")
        versions = [run.events("run.created")[0]["model"]["weights_digest"], *digests(run)]
        assert all(
            each["weights_digest"] == versions[each["policy_version"]]
            for each in run.events("rollout.completed")
        )
        wait_until((run.dir / "checkpoints/final").exists)
    assert digests(same) == digests(unbroken)
    assert not set(digests(other)) & set(digests(same))


def test_a_detached_run_waits_for_a_worker_and_outlives_one_that_drains_and_one_that_dies(
    new_run, new_database, unbroken
):
    run = new_run({"HARNESS_S_DATABASE_URL": new_database()})
    hold(run, 10)
    run.train("--detach")
    assert run.json("status")["phase"] == "waiting for a worker with the model queue"
    with background("worker", "--concurrency", 4, env=run.env) as draining:
        wait_until(lambda: len(sampled_seeds(run.control)) >= 10)
        wait_until(lambda: run.json("status")["workers"][0]["jobs"] == 4)
        done = len(run.events("rollout.completed"))
        draining.terminate()
        wait_until(lambda: run.json("status")["workers"][0]["draining"])
        release(run)
        assert draining.wait() == 0
    assert len(run.events("rollout.completed")) == done + 4
    assert run.json("status")["workers"] == []
    assert sampled_once(run)

    hold(run, 30)
    with background("worker", "--queues", "model,rollout", env=run.env):
        held_jobs(run, 30)
    release(run)
    with background("worker", env=run.env):
        wait_for(run, "finished")
    assert digests(run) == digests(unbroken)
    assert len(run.events("run.started")) == 1
    run("replay")


def test_stop_ends_a_detached_run_and_the_same_command_carries_on(new_run, cluster, unbroken):
    run = new_run(cluster)
    hold(run, 60)
    run.train("--detach")
    held_jobs(run, 60)
    status, shown = run.json("status"), run("status").stdout
    assert sorted(worker["queues"] for worker in status["workers"]) == [["rollout", "model"], ["train"]]
    assert [worker["trains"] for worker in status["workers"] if worker["trains"]] == [status["run"]]
    assert status["throughput"]["tokens_per_second"] > 0
    assert status["seconds_left"] > 0
    for line in ("rollouts a minute", "time_left", "queue rollout", "of 16 jobs", f"trains {status['run']}"):
        assert line in shown

    assert "Stopped" in run("stop").stdout
    assert "Nothing of" in run("stop").stdout
    release(run)
    wait_until(lambda: not any(each["jobs"] or each["trains"] for each in run.json("status")["workers"]))
    kinds = [event["type"] for event in run.events()]
    assert set(kinds[kinds.index("run.stopped") + 1 :]) == {"rollout.completed"}
    assert run.json("status")["state"] == "stopped"
    assert len(run("events", "--follow").stdout.splitlines()) == len(kinds)

    run.train()
    assert digests(run) == digests(unbroken)
    assert sampled_once(run)
    run("replay")


def test_with_an_embedded_store_sigterm_drains_and_detach_and_stop_work(new_run, unbroken):
    run = new_run(None, "schedule.steps=1")
    hold(run, 5)
    with run.training(stderr=subprocess.PIPE) as training:
        held_jobs(run, 5)
        training.terminate()
        wait_until(lambda: run.json("status")["workers"][0]["draining"])
        release(run)
        assert "finishing the jobs in flight" in training.communicate()[1]
        assert training.returncode == 143
    assert len(sampled_seeds(run.control)) == sum(
        each["model_calls"] for each in run.events("rollout.completed")
    )

    hold(run, 30)
    run.train("--detach")
    held_jobs(run, 30)
    run("stop")
    wait_until(lambda: run.json("status")["workers"][0]["draining"])
    release(run)
    wait_until(lambda: not processes_in(run.dir))
    assert "stopped by `harness-s stop`" in (run.dir / "train.log").read_text()

    run.train("--detach")
    wait_for(run, "finished")
    wait_until(lambda: not processes_in(run.dir))
    assert digests(run) == digests(unbroken)[:1]
    assert sampled_once(run)
    assert "Finished" in run.train("--detach").stdout


def test_a_stale_run_keeps_its_bound_and_trains_each_group_once_across_a_kill(new_run, cluster):
    whole, broken = (new_run(cluster, "schedule.max_staleness=1") for _ in range(2))
    whole.train()
    hold(broken, 110)
    with broken.training():
        held_jobs(broken, 110)
    assert 0 < len(digests(broken)) < 4
    release(broken)
    broken.train()
    assert digests(broken) == digests(whole)
    assert sampled_once(broken)
    broken("replay")
    rows = broken.sql(
        """SELECT step, list(DISTINCT policy_version) AS versions, any_value(staleness) AS staleness,
               count(*) AS trained, count(DISTINCT rollout_id) AS different
           FROM trained JOIN rollouts USING (step, rollout_id) JOIN updates USING (step)
           GROUP BY ALL ORDER BY step"""
    )
    assert [list(row.values()) for row in rows] == [
        [1, [0], 0, 8, 8],
        [2, [0], 1, 8, 8],
        [3, [1], 1, 8, 8],
        [4, [2], 1, 8, 8],
    ]
    assert {path.name for path in (broken.dir / "weights").iterdir()} <= {
        digests(whole)[1],
        digests(whole)[3],
    }
    assert "max_staleness was 1" in broken.train("--set", "schedule.max_staleness=2", status=2).stderr


def test_each_step_logs_its_figures(unbroken):
    logged = unbroken.sql("FROM updates ORDER BY step")
    counted = unbroken.sql(
        """SELECT count(*) AS rollouts, avg(reward) AS mean_reward, avg(policy_tokens) AS mean_policy_tokens,
               max(total_tokens) AS max_total_tokens, count_if(stop_reason = 'done')::INT AS stop_done
           FROM rollouts WHERE purpose IN ('base', 'rescue') GROUP BY step ORDER BY step"""
    )
    for update, event, expected in zip(logged, unbroken.events("update.completed"), counted, strict=True):
        assert {name: event["metrics"][name] for name in expected} == pytest.approx(expected)
        assert update["sampled_entropy"] == 6  # the stand-in's one log-probability
        assert update["entropy"] > 0
        assert update["grad_norm"] > 0
        assert 0 < update["clip_fraction"] < 1
        assert 0 < update["mean_drift"] < update["max_drift"]


def test_a_step_s_time_is_told_part_by_part_and_none_counts_twice(unbroken):
    logged = unbroken.sql(
        """SELECT epoch(max(recorded_at) - min(recorded_at)) AS seconds FROM events
           WHERE type IN ('step.started', 'update.completed') GROUP BY data ->> 'step' ORDER BY min(seq)"""
    )
    steps = unbroken.json("status")["step_seconds"]
    assert [(bool(step["loading"]), bool(step["saving"])) for step in steps] == [
        (True, False),
        (False, True),
        (False, False),
        (False, True),
    ]
    for step, whole in zip(steps, logged, strict=True):
        assert all(step[part] > 0 for part in ("sampling", "waiting", "training", "publishing"))
        assert sum(step.values()) - step["step"] <= whole["seconds"] + 0.01
    assert "step 4 took" in unbroken("status").stdout
    assert all(
        0 <= each["engine_seconds"] <= each["seconds"] for each in unbroken.events("rollout.completed")
    )


def test_a_nan_pauses_the_run_at_once_and_publishes_nothing(new_run, cluster, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    tensors = load_file(model / "model.safetensors")
    tensors["model.norm.weight"][0] = float("nan")
    save_file(tensors, model / "model.safetensors")
    run = new_run(cluster, f"policy.hf_checkpoint={model}")
    assert "job update/1 failed: FloatingPointError" in run.train(status=1).stderr
    assert [failure["attempts"] for failure in run.events("job.failed")] == [1]
    assert not run.events("update.completed")
    assert not list(run.dir.glob("weights/*"))


def test_hosts_that_share_no_folder_exchange_checkpoints_through_a_url(
    new_run, new_database, unbroken, tiny_model, tmp_path
):
    model, bucket = shutil.copytree(tiny_model, tmp_path / "model"), tmp_path / "bucket"
    env = {"HARNESS_S_DATABASE_URL": new_database()}
    run = new_run(env, f"policy.hf_checkpoint={model}", f"checkpoints.url={bucket.as_uri()}")
    run.train("--detach")
    name = run.json("status")["run"]
    for folder in (model, run.dir):  # out of the workers' sight
        folder.rename(f"{folder}.away")
    with (
        background(
            "worker", "--queues", "rollout,model", env=env | {"HARNESS_S_CACHE_DIR": f"{tmp_path}/one"}
        ),
        background("worker", "--queues", "train", env=env | {"HARNESS_S_CACHE_DIR": f"{tmp_path}/two"}),
    ):
        harness_s("events", "--run", name, "--follow", env=env)
        wait_until(
            lambda: not json.loads(harness_s("status", "--run", name, "--json", env=env).stdout)["detached"]
        )
        assert not run.dir.exists()
        for folder in (model, run.dir):
            shutil.move(f"{folder}.away", folder)
        assert run.json("evaluate", "--checkpoint", "final")["infrastructure_failures"] == 0
    assert digests(run) == digests(unbroken)
    kept = {digests(run)[1], digests(run)[3]}
    assert {path.name for path in bucket.glob("*/weights/*")} <= kept
    assert len(list(bucket.glob("*/restart_points/*"))) == 1
    assert {path.name for path in tmp_path.glob("one/*/weights/*")} <= kept

    run.train()
    assert weights_digest(run.dir / "checkpoints/final") == digests(run)[3]


def test_a_broken_worker_costs_no_rollout_while_a_sound_one_is_busy(new_run, new_database):
    run = new_run(
        {"HARNESS_S_DATABASE_URL": new_database(), "KNOWN": "value"}, "engine.options.token=${KNOWN}"
    )
    harness_s("prepare", *run.arguments, env=run.env)
    broken = {name: value for name, value in run.env.items() if name != "KNOWN"}
    with (
        background("worker", "--queues", "rollout", "--concurrency", 1, env=run.env),
        background("worker", "--queues", "rollout", env=broken, stderr=subprocess.PIPE) as failing,
    ):
        wait_until(lambda: len(run.json("status")["workers"]) == 2)
        hold(run, 0)
        with run.training():
            next(line for line in failing.stderr if "try 1 of" in line)
            threading.Thread(target=failing.stderr.read, daemon=True).start()
            time.sleep(6)  # longer than all of a job's retries take
            release(run)
            wait_until(lambda: run.events("calibration.completed") or run.events("job.failed"))
    assert not run.events("job.failed")
