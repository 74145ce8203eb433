"""Group-relative advantages, in exact arithmetic so that every machine derives the same ones."""

from collections.abc import Sequence
from statistics import mean, pstdev

MIN_DEVIATION = 1e-6


def advantages(rewards: Sequence[float]) -> list[float]:
    if not rewards:
        return []
    centre, deviation = mean(rewards), max(pstdev(rewards), MIN_DEVIATION)
    return [(reward - centre) / deviation for reward in rewards]
