"""Updates in plain PyTorch, one sequence at a time and with all of its logits, to hold a learner against."""

import math
from dataclasses import asdict

import pytest
import torch

from harness_s.training.advantages import advantages
from tests.support.simulation import recipe
from tests.support.tiny_model import load_plain
from tests.training.test_learner import LR, make_tasks, oracle_loss, own_logprobs, samples_of

TEMPERATURE, TRANSFER_WEIGHT = 0.6, 0.7
LORA = {"rank": 3, "alpha": 6}


def settings(lr=LR, max_grad_norm=0.5, seed=0, **trainer):
    return recipe(
        seed=seed,
        sampling={"temperature": TEMPERATURE},
        optimizer={"lr": lr, "max_grad_norm": max_grad_norm},
        trainer={"device": "cpu", "micro_batch_tokens": 50} | trainer,
    )


def batch(step):
    return samples_of(tasks_of(step), TRANSFER_WEIGHT)


def tasks_of(step):
    """The second step has one pack, and so fewer than there are ranks."""
    return make_tasks(step)[1:2] if step == 1 else make_tasks(step)


def load(folder, base=None):
    if base is None:
        return load_plain(folder)
    import peft

    return peft.PeftModel.from_pretrained(load_plain(base), folder, is_trainable=True).eval()


def trained_weights(model):
    return torch.cat([each.detach().float().flatten() for each in model.parameters() if each.requires_grad])


def train_plainly(model, steps, lr=LR, max_grad_norm=0.5):
    """Gives each step's figures."""
    trained = [each for each in model.parameters() if each.requires_grad]
    adamw, figures = torch.optim.AdamW(trained, lr=lr, betas=(0.9, 0.98), weight_decay=0.1), []
    for tasks in map(tasks_of, range(steps)):
        loss, watched = oracle_loss(model, tasks, TEMPERATURE, TRANSFER_WEIGHT), token_figures(model, tasks)
        adamw.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, max_grad_norm or math.inf)
        adamw.step()
        figures.append({"loss": loss.item(), "grad_norm": norm.item(), **watched})
    return figures


@torch.no_grad()
def token_figures(model, tasks):
    gaps, entropies = [], []
    for rollouts, rewards, _ in tasks:
        for rollout, advantage in zip(rollouts, advantages(rewards), strict=True):
            for segment in rollout if advantage else ():
                gaps.append(own_logprobs(model, segment, TEMPERATURE) - torch.tensor(segment.logprobs))
                logits = model(torch.tensor([segment.ids])).logits[0, :-1][torch.tensor(segment.mask[1:])]
                entropies.append(torch.distributions.Categorical(logits=logits / TEMPERATURE).entropy())
    gap = torch.cat(gaps)
    return {
        "max_drift": gap.abs().max().item(),
        "mean_drift": gap.abs().mean().item(),
        "entropy": torch.cat(entropies).mean().item(),
        "clip_fraction": (gap > math.log(2)).float().mean().item(),
    }


def assert_trains_plainly(learner, model, folder, *, lora=False, steps=3, max_grad_norm=0.5):
    """For a fresh learner of that model."""
    base = model if lora else None
    if lora:
        learner.export(folder / "start")
    plain = load(folder / "start" if lora else model, base)
    for step, expected in enumerate(train_plainly(plain, steps, max_grad_norm=max_grad_norm)):
        learned = asdict(learner.update(batch(step)))
        assert {name: learned[name] for name in expected} == pytest.approx(expected, rel=2e-4, abs=2e-5)
    learner.export(folder / "end")
    gaps = (trained_weights(load(folder / "end", base)) - trained_weights(plain)).abs()
    assert gaps.mean() < LR / 5_000
    assert gaps.max() < LR / 2  # Adam magnifies the rounding of a gradient that is almost zero
