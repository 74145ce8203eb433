"""A small random Qwen3.5, sampled by the `local` engine and trained, with a stand-in for its rewards."""

import json

import pytest

from tests.support.tiny_qwen import save_tiny_qwen35


@pytest.mark.parametrize(("lora", "thinks"), [(None, True), ({"rank": 4}, False)], ids=["full", "lora"])
def test_the_engine_serves_what_the_trainer_exports(new_run, cluster, tmp_path, lora, thinks):
    run = new_run(cluster)
    model = save_tiny_qwen35(tmp_path, seed=0)
    changes = {
        "environment": "tests.sglang.coin:CoinEnvironment",
        "method": "grpo",
        "policy": {"hf_checkpoint": str(model), "chat_template_kwargs": {"enable_thinking": thinks}},
        "engine": {"name": "local"},
        "trainer": {"lora": lora},
        "sampling": {"group_size": 2, "max_tokens": 8, "max_model_calls": 1, "temperature": 0.6},
        "schedule": {"steps": 2, "batch_size": 1, "validation_steps": [0]},
        "transfer": {},
        "runtime": {},
    }
    run.recipe.write_text(json.dumps(json.loads(run.recipe.read_text()) | changes))
    run.train()

    assert run.events("run.created")[0]["model"]["tool_protocol"] == "native_xml"
    replies = run.sql("SELECT content FROM messages WHERE role = 'assistant'")
    assert {reply["content"].startswith("<think>\n") for reply in replies} == {thinks}
    first, second = (update["metrics"] for update in run.events("update.completed"))
    assert min(first["grad_norm"], second["grad_norm"]) > 0
    assert max(first["max_drift"], second["max_drift"]) < 1e-4
