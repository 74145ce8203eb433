"""The model that is timed, and the devices that it is timed on."""

from collections.abc import Callable
from pathlib import Path

import torch

from harness_s.recipes.load import load_recipe
from harness_s.runs import starting_model


def model_folder() -> Path:
    return starting_model.find(load_recipe("sql/quickstart"))[0]


def on_each_device(measure: Callable[[str], dict[str, object]]) -> dict[str, object]:
    """The CPU's figures, with the GPU's under `gpu` if there is one."""
    figures = measure("cpu") | {"threads": torch.get_num_threads()}
    if torch.cuda.is_available():
        figures["gpu"] = measure("cuda") | {"card": torch.cuda.get_device_name()}
    return figures
