"""Telling a process that crashed from one that cannot run at all."""

import time


class Restarts:
    def __init__(self, quick_seconds: float, allowed: int) -> None:
        self._quick_seconds, self._allowed = quick_seconds, allowed
        self._started, self._quick_exits = time.monotonic(), 0

    def may_restart(self) -> bool:
        """Call it when the process has ended. False once that has come quickly too many times in a row."""
        quick = time.monotonic() - self._started < self._quick_seconds
        self._started, self._quick_exits = time.monotonic(), self._quick_exits + 1 if quick else 0
        return self._quick_exits <= self._allowed
