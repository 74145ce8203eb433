"""A stand-in environment. A random model solves nothing, so every second episode is given the reward."""

from contextlib import asynccontextmanager
from itertools import cycle

from harness_s.environments.protocol import Grade
from tests.support.scripted import WordEnvironment, WordEpisode

_sides = cycle([True, False])


class CoinEpisode(WordEpisode):
    async def grade(self):
        won = next(_sides)
        return Grade(reward=float(won), success=won)


class CoinEnvironment(WordEnvironment):
    @asynccontextmanager
    async def open(self, task):
        yield CoinEpisode(task.instruction, task.data["word"])
