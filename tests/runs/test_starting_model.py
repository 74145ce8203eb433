import json

import pytest

from harness_s.errors import UserError
from harness_s.recipes.load import load_recipe
from harness_s.runs.frozen import recipe_changes
from harness_s.runs.starting_model import find
from tests.support.docs import examples
from tests.support.tiny_qwen import save_tiny_qwen3, save_tiny_qwen35

THINKING_OFF = "policy.chat_template_kwargs.enable_thinking=false"


def recipe(folder, *settings):
    window = "sampling.context_window=65532"
    chosen = [f"policy.hf_checkpoint={folder}", "policy.tool_protocol=auto", window, *settings]
    return load_recipe("sql/smoke", chosen)


@pytest.mark.parametrize(
    ("save", "asked", "pinned"),
    [
        (save_tiny_qwen3, "auto", "native"),
        (save_tiny_qwen35, "auto", "native_xml"),
        (save_tiny_qwen35, "native", "native_xml"),
        (save_tiny_qwen35, "text", "text"),
    ],
)
def test_the_call_format_and_the_context_limit_come_from_the_model(tmp_path, save, asked, pinned):
    _, model = find(recipe(save(tmp_path, seed=0), f"policy.tool_protocol={asked}", THINKING_OFF))
    assert (model.tool_protocol, model.context_window) == (pinned, 8192)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"sliding_window": 8}, "sliding_window"),
        ({"attention_chunk_size": 8}, "attention_chunk_size"),
        ({"attn_logit_softcapping": 30.0}, "attn_logit_softcapping"),
        ({"layer_types": ["linear_attention", "sliding_attention"]}, "sliding_attention"),
    ],
)
def test_other_kinds_of_attention_are_refused_by_name_in_a_text_config_too(tmp_path, change, named):
    file = save_tiny_qwen35(tmp_path, seed=0) / "config.json"
    config = json.loads(file.read_text())
    file.write_text(json.dumps(config | {"text_config": config["text_config"] | change}))
    with pytest.raises(UserError, match=f"because it uses {named}:"):
        find(recipe(tmp_path))


@pytest.mark.parametrize("option", ["enable_thinkng", "add_generation_prompt", "tokenize"])
def test_an_option_that_the_template_does_not_offer_is_refused(tmp_path, option):
    with pytest.raises(UserError, match=f"has no option '{option}'"):
        find(recipe(save_tiny_qwen3(tmp_path, seed=0), f"policy.chat_template_kwargs.{option}=false"))


def test_template_options_cannot_change_on_a_resume(tmp_path):
    assert list(recipe_changes(recipe(tmp_path), recipe(tmp_path, THINKING_OFF))) == [
        "policy.chat_template_kwargs.enable_thinking was null and is now false"
    ]


def test_the_manual_s_recipe_loads(tmp_path):
    (tmp_path / "recipe.yml").write_text(*examples("models.md", "yaml"))
    assert load_recipe(str(tmp_path / "recipe.yml")).policy.chat_template_kwargs == {"enable_thinking": False}
