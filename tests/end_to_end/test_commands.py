import csv
import io
import json
import subprocess
import sys

import duckdb
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from harness_s.training.checkpoints import weights_digest
from tests.support.commands import ROOT, Run, background, harness_s, wait_until
from tests.support.scripted import sampled_seeds


def test_a_run_finishes_with_progress_on_stderr_and_replays(unbroken):
    status = unbroken.json("status")
    assert (status["state"], status["step"]) == ("finished", 4)
    assert "step 4/4" in unbroken.output.stderr
    assert unbroken.output.stdout.startswith("Finished 4 steps")
    assert f"{status['events']} events" in unbroken("replay").stdout
    assert [event["seq"] for event in unbroken.events()] == list(range(1, status["events"] + 1))


def test_best_and_final_are_all_that_is_kept_and_transformers_loads_them(unbroken):
    links, status = unbroken.dir / "checkpoints", unbroken.json("status")
    assert weights_digest(links / "final") == status["weights_digest"]
    kept = {(links / name).resolve() for name in ("best", "final")}
    assert set((unbroken.dir / "weights").iterdir()) == {
        path for path in kept if path.is_relative_to(unbroken.dir)
    }
    assert [path.name for path in (unbroken.dir / "restart_points").iterdir()] == [
        unbroken.events("update.completed")[-1]["restart_point"]
    ]
    for name in ("best", "final"):
        _, loading = AutoModelForCausalLM.from_pretrained(links / name, output_loading_info=True)
        assert not any(loading.values())
        assert AutoTokenizer.from_pretrained(links / name).chat_template


def test_the_views_tell_one_story(unbroken):
    [story] = unbroken.sql(
        """SELECT
            (SELECT count(*) FROM tasks WHERE split = 'train' AND instruction LIKE 'Say the %') AS train_tasks,
            (SELECT list(DISTINCT step ORDER BY step) FROM rollouts WHERE purpose = 'validation') AS calibrations,
            (SELECT list((step, task_id) ORDER BY step, task_id) FROM (
                SELECT step, task_id FROM rollouts WHERE purpose = 'base' GROUP BY ALL HAVING NOT bool_or(success)
            )) AS failed,
            (SELECT list((step, task_id) ORDER BY step, task_id) FROM rescues WHERE rank = 1 AND harness_id = 'wise') AS rescued,
            (SELECT list(DISTINCT (step > 2, calibration_step) ORDER BY (step > 2, calibration_step)) FROM rescues) AS evidence,
            (SELECT count(*) FROM trained JOIN rollouts USING (run_id, step, rollout_id)) AS trained,
            (SELECT bool_and(success = (advantage > 0)) FROM trained JOIN rollouts USING (rollout_id) WHERE advantage <> 0) AS signs,
            (SELECT count(*) FROM transfers WHERE skipped IS NULL) AS transfers,
            (SELECT count(DISTINCT weights_digest) FROM updates) AS versions"""
    )
    assert story["failed"] == story["rescued"] != []
    assert story["transfers"] == len(story["rescued"])
    assert (story["train_tasks"], story["calibrations"], story["trained"]) == (6, [0, 2], 4 * 2 * 4)
    assert (story["evidence"], story["signs"], story["versions"]) == ([[False, 0], [True, 2]], True, 4)


def test_any_text_is_queryable_and_stays_text_in_every_format(unbroken, tmp_path):
    query = "SELECT content, -1 AS number FROM messages WHERE content LIKE '=1+1%' LIMIT 1"
    text = "=1+1 \0 \ufffd \\ud800 😀 [bold] \x1b[2J"
    assert unbroken.sql(query) == [{"content": text, "number": -1}]
    as_csv = unbroken("audit", "--sql", query, "--format", "csv").stdout
    assert list(csv.reader(io.StringIO(as_csv)))[1] == [f"'{text}", "-1"]
    assert r"[bold] \x1b[2J" in unbroken("audit", "--sql", query).stdout
    unbroken("audit", "--sql", query, "--format", "parquet", "--output", tmp_path / "out.parquet")
    assert duckdb.read_parquet(str(tmp_path / "out.parquet")).fetchall() == [(text, -1)]


def test_evaluations_are_child_streams_and_are_then_read_from_the_log(unbroken):
    before = unbroken.events()
    h0, rank1 = (
        unbroken.json("evaluate", "--checkpoint", "final", "--harness", name) for name in ("h0", "rank1")
    )
    assert (rank1["avg"], rank1["pass"]) == (1, 1)
    [logged] = unbroken.sql(
        """SELECT avg(mean) AS avg, avg(solved) AS pass, sum(attempts) AS attempts FROM (
               SELECT avg(success::INT) AS mean, max(success::INT) AS solved, count(*) AS attempts FROM rollouts
               WHERE purpose = 'test' AND step = 4 AND stream_id LIKE '%/h0' GROUP BY task_id)"""
    )
    assert logged == pytest.approx({"avg": h0["avg"], "pass": h0["pass"], "attempts": 12})
    assert 0 < h0["avg"] <= h0["pass"] <= 0.5

    sampled = sampled_seeds(unbroken.control)
    assert unbroken.json("evaluate", "--checkpoint", "4") == h0
    assert sampled_seeds(unbroken.control) == sampled
    assert unbroken.events() == before  # so no test outcome can reach a router or the choice of best
    assert unbroken("replay").stdout.count("hold") == 3


def test_a_finished_run_is_left_alone_until_its_steps_grow(new_run, cluster, unbroken):
    run = new_run(cluster, "schedule.steps=3")
    run.train()
    finished = run.events()
    run.train()
    assert run.events() == finished
    run.train("--set", "schedule.steps=4", "--set", "runtime.concurrency=1")
    assert run.json("status")["weights_digest"] == unbroken.json("status")["weights_digest"]
    assert "may only grow" in run.train(status=2).stderr
    run("replay")


def test_a_step_with_nothing_to_learn_leaves_the_weights_alone(new_run, cluster, tiny_model):
    run = new_run(cluster, "method=grpo", "schedule.batch_size=1", "schedule.steps=6")
    run.train()
    steps = run.sql(
        "SELECT skipped, weights_digest, bool_or(advantage <> 0) AS contrast FROM updates JOIN trained USING (step) GROUP BY step, 1, 2 ORDER BY step"
    )
    assert {step["skipped"] for step in steps} == {True, False}
    for before, step in zip([{"weights_digest": weights_digest(tiny_model)}, *steps], steps, strict=False):
        assert (
            step["skipped"] == (not step["contrast"]) == (step["weights_digest"] == before["weights_digest"])
        )


def test_a_user_s_router_ranks_the_siblings_and_secrets_stay_out_of_the_log(new_run, cluster):
    run = new_run(
        cluster, "router.mode=tests.support.scripted:BackwardsRouter", "engine.options.token=${PATH}"
    )
    run.train()
    assert run.events("rescue.decided")[0]["chosen"] == ["wise", "plain3", "plain2", "plain1"]
    [start] = run.events("run.started")
    assert "tests.support.scripted:BackwardsRouter" in start["user_code"]
    assert start["recipe"]["engine"]["options"]["token"] == "${PATH}"


def test_reading_works_during_a_run_and_follow_ends_with_it(new_run, cluster):
    run = new_run(cluster)
    (run.control / "hold").write_text("40")
    harness_s("prepare", *run.arguments, env=cluster)
    assert run.json("status")["state"] == "prepared"
    name = run.json("status")["run"]
    with (
        run.training(),
        background("events", "--run", name, "--follow", env=cluster, stdout=subprocess.PIPE) as follower,
    ):
        wait_until(lambda: len(sampled_seeds(run.control)) >= 40)
        assert run.json("status")["state"] == "running"
        run("replay")
        assert "no final checkpoint yet" in run("evaluate", "--checkpoint", "final", status=2).stderr
        (run.control / "hold").unlink()
        followed = [json.loads(line) for line in follower.communicate()[0].splitlines()]
    assert followed == run.events()


def test_reading_needs_no_torch(unbroken):
    program = "import sys; sys.modules.update(torch=None, transformers=None); from harness_s.cli.main import main; main()"
    for command in (["status"], ["replay"], ["audit", "--sql", "FROM updates"]):
        arguments = [sys.executable, "-c", program, *command, "--run-dir", unbroken.dir]
        assert subprocess.run(arguments, cwd=ROOT, env=unbroken.env, capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "--checkpoint", "3"], "were pruned"),
        (["evaluate", "--checkpoint", "last"], "takes initial, best, final or a step from 0 to 4"),
        (["evaluate", "--harness", "wize"], "did you mean 'wise'"),
        (["audit", "--sql", "SELECT nope FROM tasks"], "nope"),
        (["audit", "--sql", "DROP VIEW tasks"], "one SELECT"),
        (["status", "--run", "other"], "no run named 'other'"),
    ],
)
def test_a_wrong_question_gets_a_message(unbroken, arguments, message):
    assert message in unbroken(*arguments, status=2).stderr


def test_a_name_in_a_shared_store_is_taken_once(unbroken, tmp_path):
    twin = Run(unbroken.recipe, tmp_path / unbroken.dir.name, unbroken.env)
    assert "already has another run" in twin.train(status=2).stderr
    harness_s("prepare", *twin.arguments, "--run", "twin", env=twin.env)
    assert twin.json("status")["run"] == "twin"
    assert "set HARNESS_S_DATABASE_URL" in harness_s("status", "--run-dir", twin.dir, status=2).stderr
