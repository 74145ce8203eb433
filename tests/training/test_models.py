"""One rank, in this process: architectures, adapters, chunks of logits and what gets written."""

import json
import shutil

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from harness_s.errors import UserError
from harness_s.events.trajectory import Segment
from harness_s.training import head
from harness_s.training.checkpoints import files_digest, tokenizer_files, weights_digest
from harness_s.training.learner import Learner
from harness_s.training.loss import Objective
from harness_s.training.packing import Pack, deal, pack
from harness_s.training.policy import load_model
from harness_s.training.samples import Sample
from harness_s.training.zero import Zero
from tests.support.tiny_model import plain_logprobs
from tests.support.tiny_qwen import save_tiny_qwen3, save_tiny_qwen35
from tests.training.oracle import LORA, TEMPERATURE, assert_trains_plainly, batch, load, settings

CPU = torch.device("cpu")


def save_architecture(name, tokenizer, folder, **options):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        name, vocab_size=320, num_key_value_heads=2, initializer_range=0.2, **sizes, **options
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    for file in tokenizer_files(tokenizer):
        shutil.copy(file, folder)
    return folder


def tensors_in(folder):
    return {name: each for file in folder.glob("*.safetensors") for name, each in load_file(file).items()}


@pytest.mark.parametrize("save", [save_tiny_qwen3, save_tiny_qwen35])
@pytest.mark.parametrize("lora", [None, LORA], ids=["full", "lora"])
def test_qwen_trains_as_in_plain_pytorch_and_the_probe_is_of_the_export(tmp_path, save, lora):
    model = save(tmp_path / "model", seed=0)
    learner = Learner(model, settings(micro_batch_tokens=4096, lora=lora))
    assert_trains_plainly(learner, model, tmp_path, lora=lora, steps=2)
    probe = learner.probe()
    assert len(probe.ids) == 32
    expected = plain_logprobs(load(tmp_path / "end", lora and model), probe.ids)
    assert probe.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


def test_qwen35_is_exported_as_it_came_with_only_its_text_model_changed(tmp_path):
    model, export = save_tiny_qwen35(tmp_path / "model", seed=0), tmp_path / "export"
    before = tensors_in(model)
    stale_head = {"lm_head.weight": before["model.language_model.embed_tokens.weight"]}
    save_file(stale_head, model / "head.safetensors")
    learner = Learner(model, settings())
    learner.update(batch(1))
    learner.export(export)
    after = tensors_in(export)
    assert after.keys() == before.keys()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if name.startswith("model.language_model.")}
    assert {name.split(".")[0] for name in before.keys() - changed} == {"model", "mtp"}
    for file in model.iterdir():
        if "safetensors" not in file.name:
            assert (export / file.name).read_bytes() == file.read_bytes()
    whole = transformers.AutoModelForImageTextToText
    assert not whole.from_pretrained(export, output_loading_info=True)[1]["missing_keys"]


@pytest.mark.parametrize("zero_stage", [0, 3])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("granite", {"logits_scaling": 4.0}),
        ("cohere", {"logit_scale": 0.5}),
        ("gemma2", {"final_logit_softcapping": 2.0, "attn_logit_softcapping": None, "head_dim": 16}),
        ("phi", {}),  # its output layer has a bias
    ],
)
def test_logits_in_chunks_give_the_same_update(tiny_model, tmp_path, monkeypatch, name, options, zero_stage):
    monkeypatch.setattr(head, "MOST_LOGITS", 3 * 320)
    model = save_architecture(name, tiny_model, tmp_path / "model", **options)
    assert_trains_plainly(Learner(model, settings(zero_stage=zero_stage)), model, tmp_path, steps=1)


def test_an_unknown_way_to_rescale_logits_is_refused(tiny_model, monkeypatch):
    """A stand-in for such a model: a Llama whose logits are doubled."""
    forward = transformers.LlamaForCausalLM.forward

    def doubled(self, **inputs):
        output = forward(self, **inputs)
        output.logits *= 2
        return output

    monkeypatch.setattr(transformers.LlamaForCausalLM, "forward", doubled)
    with pytest.raises(UserError, match="rescales its logits"):
        Learner(tiny_model, settings())


def kept_for_backward(model, tokens):
    """The shapes of the tensors that one sequence's loss holds on to."""
    segment, shapes = Segment([7] * tokens, [False] + [True] * (tokens - 1), [-5.0] * (tokens - 1)), []
    [packed] = pack([Sample("policy", segment, 1.0, 1.0)], tokens)
    with torch.autograd.graph.saved_tensors_hooks(lambda each: shapes.append(each.shape), lambda _: None):
        Objective(TEMPERATURE, 0.2, 0.28).loss(model, packed, CPU)
    return shapes


def test_no_chunk_of_logits_is_kept_for_the_backward_pass(tiny_model, monkeypatch):
    model = load_model(tiny_model, settings(), CPU)
    width = model.config.vocab_size
    assert (100, width) in kept_for_backward(model, 101)  # one chunk is not computed twice
    monkeypatch.setattr(head, "MOST_LOGITS", 10 * width)
    assert not any(width in shape for shape in kept_for_backward(model, 101))


def test_gradient_checkpointing_keeps_no_layer_s_activations(tiny_model):
    def keeps_the_mlp_s(**trainer):
        return (1, 100, 64) in kept_for_backward(load_model(tiny_model, settings(**trainer), CPU), 101)

    assert keeps_the_mlp_s()
    assert not keeps_the_mlp_s(gradient_checkpointing=True)


def test_an_adapter_s_first_values_follow_from_the_seed(tiny_model, tmp_path):
    for name, seed in [("first", 1), ("again", 1), ("other", 2)]:
        torch.rand(1)
        Learner(tiny_model, settings(seed=seed, lora=LORA)).export(tmp_path / name)
    assert files_digest(tmp_path / "first") == files_digest(tmp_path / "again")
    assert weights_digest(tmp_path / "first") != weights_digest(tmp_path / "other")
    config = json.loads((tmp_path / "first/adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["r"], config["lora_alpha"]) == ("model", 3, 6)
    assert (tmp_path / "first/tokenizer.json").exists()


@pytest.mark.parametrize("target", ["qkv", "lm_head", "embed_tokens", "mlp"])
def test_an_adapter_s_target_must_be_a_linear_layer_of_the_blocks(tiny_model, target):
    with pytest.raises(UserError, match=f"no linear layer '{target}', only down_proj, gate_proj"):
        Learner(tiny_model, settings(lora={"target_modules": ["q_proj", target]}))


def test_a_restart_point_in_deepspeed_s_own_format_is_restored(tiny_model, tmp_path):
    """Release 0.1 wrote them so, from an engine around the whole model."""

    recipe = settings()
    model = load_model(tiny_model, recipe, CPU)
    zero, objective = Zero(model, recipe, CPU), Objective(TEMPERATURE, 0.2, 0.28)
    for each in pack(batch(0), 50):
        zero.backward(objective.loss(zero.engine, each, CPU)[0])
    zero.step()
    zero.engine.save_checkpoint(str(tmp_path / "old"), tag="state", save_latest=False)

    unbroken, restored = Learner(tiny_model, recipe), Learner(tiny_model, recipe)
    unbroken.update(batch(0))
    restored.restore(tmp_path / "old")
    assert restored.update(batch(1)) == unbroken.update(batch(1))
    assert restored.probe() == unbroken.probe()


def test_a_restart_point_from_before_any_update_is_a_fresh_start(tiny_model, tmp_path):
    fresh, restored = (Learner(tiny_model, settings(zero_stage=2)) for _ in range(2))
    fresh.save(tmp_path)
    restored.restore(tmp_path)
    assert restored.update(batch(0)) == fresh.update(batch(0))
    assert restored.probe() == fresh.probe()


def samples_from(sequences):
    return [Sample("policy", Segment(ids, [False] + [True] * (len(ids) - 1)), 1) for ids in sequences]


@given(st.lists(st.lists(st.integers(0, 1), min_size=2, max_size=6), min_size=1, max_size=8))
def test_without_branching_there_is_one_plain_row_for_each_longest_context(sequences):
    packs = pack(samples_from(sequences), 1, branching=False)
    contexts = {tuple(ids[:-1]) for ids in sequences}
    longest = {a for a in contexts if not any(b != a and b[: len(a)] == a for b in contexts)}
    assert sorted(tuple(each.tokens) for each in packs) == sorted(longest)
    assert all(each.visibility(CPU) is None for each in packs)
    assert sum(len(each.paths) for each in packs) == len(sequences)


@given(st.lists(st.integers(2, 99), min_size=1, max_size=12), st.integers(1, 5))
def test_ranks_get_equally_many_passes_and_nearly_equal_work(sizes, ranks):
    packs = [Pack([0] * size) for size in sizes]
    hands = deal(packs, ranks)
    assert {len(hand) for hand in hands} == {-(-len(sizes) // ranks)}
    assert sorted(id(each) for hand in hands for each in hand if not each.paths) == sorted(map(id, packs))
    work = [sum(len(each.tokens) for each in hand) for hand in hands]
    assert max(work) - min(work) <= max(sizes)
