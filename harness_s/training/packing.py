"""Samples packed as a prefix tree: a token that several samples reach by the same path is computed once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import torch
from torch import Tensor

from harness_s.events.trajectory import Segment
from harness_s.training.samples import Sample

# A CPU multiplies at full speed from here on, and a larger pack only has more memory to touch.
ENOUGH_TOKENS = {"cpu": 512, "cuda": math.inf}


@dataclass
class Pack:
    """One micro-batch: a row of tree nodes in depth-first order, and each sample's path through it."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    paths: list[tuple[Sample, list[int]]] = field(default_factory=list)

    def shared_path(self, context: Sequence[int]) -> list[int]:
        last = self.paths[-1][1] if self.paths else []
        agreed = takewhile(lambda pair: self.tokens[pair[0]] == pair[1], zip(last, context, strict=False))
        return [node for node, _ in agreed]

    def has_room(self, context: Sequence[int], most_tokens: int) -> bool:
        shared = len(self.shared_path(context))
        if shared > most_tokens // 2:  # a long prompt does not count, or each pack would compute it again
            most_tokens += shared
        size = len(self.tokens) + len(context) - shared
        return shared == len(context) or size <= most_tokens

    def is_enough(self, context: Sequence[int], enough_tokens: float) -> bool:
        """Whether it has that many tokens, and a new pack for the context would repeat hardly any."""
        return len(self.tokens) >= max(enough_tokens, 16 * len(self.shared_path(context)))

    def begins(self, context: Sequence[int]) -> bool:
        return len(self.shared_path(context)) == len(self.tokens)

    def add(self, sample: Sample, context: Sequence[int]) -> None:
        shared = self.shared_path(context)
        first, new = len(self.tokens), context[len(shared) :]
        self.tokens += new
        self.positions += range(len(shared), len(context))
        self.paths.append((sample, shared + list(range(first, len(self.tokens)))))

    @property
    def branches(self) -> bool:
        return self.positions[-1] < len(self.tokens) - 1

    def last_descendants(self) -> list[int]:
        """A node is seen by itself and by the nodes after it, up to this one."""
        last = [0] * len(self.tokens)
        for _, path in self.paths:
            for node in path:
                last[node] = max(last[node], path[-1])
        return last

    def visibility(self, device: torch.device) -> Tensor | None:
        """Which nodes each node sees, as one dense mask. None for a plain causal row."""
        if not self.branches:
            return None
        nodes = torch.arange(len(self.tokens), device=device)
        viewer, last = nodes[:, None], torch.tensor(self.last_descendants(), device=device)
        return ((nodes <= viewer) & (viewer <= last))[None, None]

    def targets(self) -> Iterator[tuple[Sample, list[int], list[int]]]:
        """For each sample: the nodes that predict its policy tokens, and those tokens."""
        for sample, path in self.paths:
            places = [place for place, sampled in enumerate(sample.segment.mask) if sampled]
            yield (
                sample,
                [path[place - 1] for place in places],
                [sample.segment.ids[place] for place in places],
            )


def pack(
    samples: Sequence[Sample], most_tokens: int, *, branching: bool = True, enough_tokens: float = math.inf
) -> list[Pack]:
    """Sorting puts samples with a common prefix side by side. Without branching, no pack needs a mask."""

    def fits(last: Pack, context: Sequence[int]) -> bool:
        if not branching:
            return last.begins(context)
        return last.has_room(context, most_tokens) and not last.is_enough(context, enough_tokens)

    packs: list[Pack] = []
    for context, sample in sorted(((_context(each), each) for each in samples), key=lambda pair: pair[0]):
        if not (packs and fits(packs[-1], context)):
            packs.append(Pack())
        packs[-1].add(sample, context)
    return packs


def deal(packs: Sequence[Pack], ranks: int) -> list[list[Pack]]:
    """Equally many for each rank. ZeRO makes ranks wait for each other, so each round's are of like size."""
    if ranks == 1:
        return [list(packs)]
    hands: list[list[Pack]] = [[] for _ in range(ranks)]
    waiting = sorted(packs, key=lambda each: len(each.tokens))
    while waiting:
        for hand in sorted(hands, key=lambda hand: sum(len(each.tokens) for each in hand)):
            hand.append(waiting.pop() if waiting else blank())
    return hands


def blank() -> Pack:
    """A pass that gives every weight a gradient of zero."""
    return pack([Sample("transfer", Segment([0, 0], [False, True]), weight=0.0)], 1)[0]


def _context(sample: Sample) -> list[int]:
    """The tokens before the last policy token; nothing later bears on the loss."""
    mask = sample.segment.mask
    return sample.segment.ids[: len(mask) - 1 - mask[::-1].index(True)]
