"""The `local` engine on each kind of model, with and without an adapter."""

import asyncio
from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from harness_s.engines.local import LocalEngine
from harness_s.engines.protocol import Request, Weights
from tests.support.tiny_model import load_plain, plain_logprobs, save_tiny_model
from tests.support.tiny_qwen import save_tiny_qwen3, save_tiny_qwen35

pytestmark = pytest.mark.anyio

MODELS = {"llama": save_tiny_model, "qwen3": save_tiny_qwen3, "qwen3.5": save_tiny_qwen35}
# A lone token, a shared start, and prompts that take two forward passes.
PROMPTS = [[7], list(range(10, 50)), list(range(10, 27)), list(range(60, 300)) * 5, [3, 4, 5, 6, 7] * 205]


@pytest.fixture(scope="module", params=MODELS)
def base(request, tmp_path_factory):
    return Weights("base", MODELS[request.param](tmp_path_factory.mktemp("model"), seed=0))


def requests_for(weights, temperature=1.0):
    return [Request(weights, prompt, 6, temperature, n, frozenset()) for n, prompt in enumerate(PROMPTS)]


def gap(model, request, generation):
    expected = plain_logprobs(model, [*request.prompt, *generation.ids], request.temperature or 1.0)
    return (torch.tensor(generation.logprobs) - expected[len(request.prompt) - 1 :]).abs().max()


def save_adapter(base, folder):
    torch.manual_seed(1)
    config = LoraConfig(r=4, target_modules="all-linear", lora_dropout=0.5, init_lora_weights=False)
    model = get_peft_model(load_plain(base.path), config).eval()
    model.save_pretrained(folder)
    return model, Weights("adapted", folder, base)


def rename_tensors(adapter, old, new):
    file = adapter.path / "adapter_model.safetensors"
    save_file({name.replace(old, new): tensor.clone() for name, tensor in load_file(file).items()}, file)


@pytest.mark.parametrize("temperature", [0.0, 0.6])
async def test_logprobs_are_those_of_one_plain_pass(base, temperature):
    engine, requests = LocalEngine(device="cpu"), requests_for(base, temperature)
    generations, model = await asyncio.gather(*map(engine.generate, requests)), load_plain(base.path)
    for request, generation in zip(requests, generations, strict=True):
        assert len(generation.ids) == 6
        assert gap(model, request, generation) < 1e-4


async def test_a_request_samples_the_same_alone_and_in_company_and_ends_at_a_stop_token(base):
    engine, requests = LocalEngine(device="cpu"), requests_for(base)[:3]
    together = await asyncio.gather(*map(engine.generate, requests))
    alone = await engine.generate(replace(requests[1], stop_ids=frozenset([together[1].ids[3]])))
    assert alone.stopped
    assert alone.ids == together[1].ids[: together[1].ids.index(together[1].ids[3]) + 1]


async def test_a_cancelled_request_holds_up_no_other(base):
    engine, request = LocalEngine(device="cpu"), requests_for(base)[1]
    endless = asyncio.create_task(engine.generate(replace(request, max_tokens=60_000)))
    while not (engine.tokens_computed or endless.done()):
        await asyncio.sleep(0.01)
    endless.cancel()
    assert len((await engine.generate(request)).ids) == 6
    assert engine.tokens_computed < 60_000


async def test_an_adapter_and_its_base_each_serve_their_own_requests(base, tmp_path):
    adapted, adapter = save_adapter(base, tmp_path)
    models = {"adapted": adapted, "base": load_plain(base.path)}
    engine, requests = LocalEngine(device="cpu"), [*requests_for(adapter, 0.6), requests_for(base)[1]]
    generations = await asyncio.gather(*map(engine.generate, requests))
    for request, generation in zip(requests, generations, strict=True):
        assert generation.weights_digest == request.weights.digest
        assert gap(models[request.weights.digest], request, generation) < 1e-4
    assert gap(models["base"], requests[1], generations[1]) > 0.1


async def test_an_adapter_may_name_its_layers_as_the_qwen35_checkpoint_does(tmp_path):
    base = Weights("base", save_tiny_qwen35(tmp_path / "base", seed=0))
    adapted, adapter = save_adapter(base, tmp_path / "adapter")
    rename_tensors(adapter, "model.layers.", "model.language_model.layers.")
    request = requests_for(adapter)[1]
    assert gap(adapted, request, await LocalEngine(device="cpu").generate(request)) < 1e-4


async def test_an_adapter_that_does_not_fit_fails_instead_of_serving_the_base(tiny_model, tmp_path):
    _, adapter = save_adapter(Weights("base", tiny_model), tmp_path)
    rename_tensors(adapter, "layers.1.", "blocks.1.")
    with pytest.raises(Exception, match="missing adapter keys"):
        await LocalEngine(device="cpu").generate(requests_for(adapter)[0])
