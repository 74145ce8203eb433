import json
import shutil

import pytest

from harness_s.harness.pool import write_catalog
from tests.support.commands import ROOT, harness_s
from tests.support.tiny_model import save_tiny_model


def refusal(run, *more):
    result = run.train(*more, status=2)
    assert result.stdout == ""
    [line] = result.stderr.splitlines()
    return line


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("shedule.steps=1", "unknown key 'shedule'"),
        ("tasks.test={folder}/gone.jsonl", "gone.jsonl: No such file"),
        ("tasks.test={folder}/bad.jsonl", "bad.jsonl, line 2: 'word' is missing"),
        ("tasks.test={folder}/train.jsonl", "the splits overlap"),
        ("pool.members=[wise]", "the pool is too small"),
        ("policy.hf_checkpoint=./no-model", "there is no folder"),
    ],
)
def test_a_mistake_gets_one_message_before_anything_is_made(new_run, setting, message):
    run = new_run()
    (run.recipe.parent / "bad.jsonl").write_text('{"instruction": "a", "word": "a"}\n{"instruction": "b"}\n')
    assert message in refusal(run, "--set", setting.format(folder=run.recipe.parent))
    assert not run.dir.exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: (model / "chat_template.jinja").unlink(), "has no chat template"),
        (lambda model: (model / "model.safetensors").write_text("?"), "are damaged"),
        (lambda model: (model / "config.json").write_text('{"sliding_window": 8}'), "full attention"),
    ],
)
def test_a_model_that_cannot_be_trained_is_refused(new_run, tiny_model, tmp_path, damage, message):
    damage(shutil.copytree(tiny_model, tmp_path / "model"))
    assert message in refusal(new_run(), "--set", f"policy.hf_checkpoint={tmp_path / 'model'}")


def test_a_resume_names_what_changed_and_accepts_what_only_moved(new_run, cluster, tmp_path):
    run = new_run(cluster)
    harness_s("prepare", *run.arguments, env=cluster)
    assert "optimizer.lr was 0.01 and is now 0.02" in refusal(run, "--set", "optimizer.lr=0.02")
    assert "seed was 0" in refusal(run, "--set", "seed=1", "--dry-run")
    assert "other weights" in refusal(
        run, "--set", f"policy.hf_checkpoint={save_tiny_model(tmp_path / 'other', 1)}"
    )

    moved = shutil.copytree(run.recipe.parent, tmp_path / "moved")
    harness_s("prepare", "--config", moved / "recipe.json", "--run-dir", run.dir, env=cluster)

    append(run.recipe.parent / "train.jsonl", '{"id": "new", "instruction": "x", "word": "x"}\n')
    append(run.recipe.parent / "pool/wise/harness.yml", "\ndescription: edited")
    write_catalog(run.recipe.parent / "pool")
    assert "the train tasks changed, first at 'new'; the pool's harness 'wise' changed" in refusal(run)
    assert len(run.events()) == 1


def test_a_dry_run_prints_the_plan_and_makes_nothing(tmp_path):
    plan = harness_s("train", "--config", "sql/smoke", "--run-dir", tmp_path / "run", "--dry-run").stdout
    assert "64 base, up to 64 rescue, 36 validation" in plan
    assert "there is no run in" in harness_s("status", "--run-dir", tmp_path / "run", status=2).stderr
    assert not (tmp_path / "run").exists()


def test_check_pool_passes_the_shipped_pools_and_catches_an_edit(tmp_path):
    assert "h0 and 19 siblings" in harness_s("check-pool").stdout
    pool = shutil.copytree(ROOT / "harness_pool/sql", tmp_path / "pool")
    append(pool / "count/harness.yml", "# a note\n")
    assert "count/harness.yml does not match" in harness_s("check-pool", pool, status=2).stderr
    harness_s("check-pool", pool, "--update")
    assert "does not fit" in harness_s("check-pool", pool, "--environment", "dbbench", status=2).stderr


def test_check_tasks_counts_records_from_zero(tmp_path):
    record = {
        "question": "How many?",
        "tables": [{"name": "t", "columns": ["a"], "rows": [[7]]}],
        "sql": "SELECT a FROM t",
    }
    (tmp_path / "tasks.jsonl").write_text(
        "\n\n".join(json.dumps(record | {"answer": [[n]]}) for n in (7, 8, 7))
    )
    result = harness_s("check-tasks", "--environment", "sql", tmp_path / "tasks.jsonl", "--json", status=1)
    assert json.loads(result.stdout) == {"total": 3, "passed": 2, "failed": [1]}


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ({"HARNESS_S_BROKER_URL": "no-such-scheme://broker"}, [], "cannot use the broker"),
        ({"HARNESS_S_DATABASE_URL": "mysql://store"}, [], "must start with postgresql://"),
        ({}, ["trainer.device=cuda:99"], "trainer.device is cuda:99"),
    ],
)
def test_a_setting_that_this_machine_cannot_meet_is_refused_before_any_job(
    new_run, cluster, env, settings, message
):
    assert message in refusal(new_run(cluster | env, *settings), "--worker")
