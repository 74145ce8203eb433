"""A stand-in for SGLang's compiled kernels, so that it imports. A kernel that is called fails loudly."""

import numpy as np
import torch


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*arguments, **options):
        raise NotImplementedError(f"sgl_kernel.{name} is not available on this CPU")

    return missing


def _hash(seeds, positions, columns):
    """For `sampling_seed`. Any well-mixed hash will do, though the draws differ from a GPU's."""
    rows = [
        np.random.default_rng([seed % 2**64, position]).integers(0, 2**32, int(columns.max()) + 1)
        for seed, position in zip(seeds.tolist(), positions.tolist(), strict=True)
    ]
    return torch.from_numpy(np.stack(rows))[:, columns]


_library = torch.library.Library("sgl_kernel", "FRAGMENT")
_library.define("murmur_hash32_cpu(Tensor seed, Tensor positions, Tensor cols) -> Tensor")
_library.impl("murmur_hash32_cpu", _hash, "CPU")
