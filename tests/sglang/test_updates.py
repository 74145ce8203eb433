"""SGLang samples, DeepSpeed updates, the server takes the new weights, and the two agree."""

from contextlib import closing
from dataclasses import replace

import pytest

from harness_s.events.trajectory import Segment
from harness_s.training.learner import Learner
from harness_s.training.samples import TaskBatch, weigh
from tests.engines.contract import generate_all, request_for, weights_in
from tests.sglang.servers import LORA, serving
from tests.support.simulation import recipe
from tests.support.tiny_qwen import save_tiny_qwen3, save_tiny_qwen35

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module", params=["Llama", "Qwen3", "Qwen3.5"])
def served(request, tmp_path_factory):
    if request.param == "Llama":
        yield request.param, request.getfixturevalue("server"), request.getfixturevalue("tiny_model")
        return
    save = {"Qwen3": save_tiny_qwen3, "Qwen3.5": save_tiny_qwen35}[request.param]
    model = save(tmp_path_factory.mktemp("qwen"), seed=0)
    flags = [*LORA, "--lora-strict-loading", "--skip-server-warmup"]  # the warm-up would send an image
    with serving(model, tmp_path_factory.mktemp("sglang") / "log", *flags) as server:
        yield request.param, server, model


async def sample_group(engine, weights, temperature):
    """Eight rollouts of two turns, with advantages that alternate."""
    first = [replace(request_for(weights), temperature=temperature, seed=seed) for seed in range(8)]
    segments = [Segment() for _ in first]
    for context in (first[0].prompt, [5, 6]):
        for segment in segments:
            segment.add_context(context)
        requests = [
            replace(each, prompt=tuple(segment.ids)) for each, segment in zip(first, segments, strict=True)
        ]
        for segment, generation in zip(segments, await generate_all(engine, requests), strict=True):
            segment.add_reply(generation.ids, generation.logprobs)
    return weigh([TaskBatch([([segment], (-1.0) ** n) for n, segment in enumerate(segments)])], 0)


@pytest.mark.parametrize("temperature", [1.0, 0.6])
@pytest.mark.parametrize("lora", [None, {"rank": 4, "alpha": 8}], ids=["full", "lora"])
async def test_the_server_agrees_with_the_trainer_after_an_update(
    served, lora, temperature, tmp_path, record_property
):
    architecture, server, model = served
    settings = recipe(
        sampling={"temperature": temperature, "context_window": 512},
        optimizer={"lr": 0.003},
        trainer={"device": "cpu", "lora": lora},
    )
    engine, start = server.engine(), weights_in(model)
    engine.configure(settings)
    with closing(Learner(model, settings)) as learner:
        # An update measures the gap between the logged log-probabilities and its own, before it steps.
        before = learner.update(await sample_group(engine, start, temperature)).max_drift
        learner.export(tmp_path)
        updated = weights_in(tmp_path, start if lora else None, learner.probe())
        after = learner.update(await sample_group(engine, updated, temperature)).max_drift
        stale = learner.update(await sample_group(engine, updated, temperature)).max_drift
    record_property(
        "gap",
        f"{architecture:7} {'LoRA' if lora else 'full'} at temperature {temperature}: "
        f"{before:.1e} at the start, {after:.1e} after an update, {stale:.1e} when one update behind",
    )
    assert max(before, after) < 1e-3
    assert stale > 0.05
