"""The bodies of `tests/gpu`, on the CPU."""

import pytest

from harness_s.training import head
from tests.training import bodies


@pytest.mark.parametrize("trainer", bodies.LAYOUTS, ids=str)
@pytest.mark.parametrize("body", bodies.FOR_EACH_LAYOUT)
def test_each_layout(body, tiny_model, tmp_path, trainer):
    body("cpu", tiny_model, tmp_path, trainer)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_local_engine_agrees_with_the_trainer(tiny_model, tmp_path, dtype):
    bodies.the_local_engine_agrees_with_the_trainer("cpu", tiny_model, tmp_path, dtype)


def test_a_long_sequence_makes_no_large_tensor(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(head, "MOST_LOGITS", 2**20)
    bodies.a_long_sequence_makes_no_large_tensor("cpu", tiny_model, tmp_path, 4092, 5000, "bfloat16")
