"""Nothing stands in here: SmolLM2-135M, the local engine, DeepSpeed, Celery and an embedded Postgres."""

from transformers import AutoModelForCausalLM

from tests.support.commands import Run, processes_in


def test_the_smoke_recipe_rescues_tasks_and_updates_the_real_model(tmp_path):
    run = Run("sql/smoke", tmp_path / "smoke")
    run.train()
    assert not processes_in(run.dir)
    assert run.json("status")["state"] == "finished"
    run("replay")

    assert run.sql("FROM rollouts WHERE reward IS NULL") == []
    assert run.sql("FROM trained JOIN rollouts USING (rollout_id) WHERE purpose = 'rescue' AND advantage > 0")
    updates = run.sql("FROM updates WHERE NOT skipped")
    assert len({update["weights_digest"] for update in updates}) == len(updates) > 1
    assert sum(update["transfer_tokens"] for update in updates) > 0
    # After the first update too, so the engine has really taken the trainer's weights.
    assert max(update["max_drift"] for update in updates) < 1e-3
    assert AutoModelForCausalLM.from_pretrained(run.dir / "checkpoints/final").num_parameters() > 134_000_000
