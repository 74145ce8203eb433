"""Where a job's time goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    def __init__(self, *parts: str) -> None:
        self._began, self._seconds = time.monotonic(), dict.fromkeys(parts, 0.0)

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self._seconds[part] += time.monotonic() - began

    def read(self) -> dict[str, float]:
        """The seconds of each part, and of the whole so far."""
        parts = {f"{part}_seconds": seconds for part, seconds in self._seconds.items()}
        return {
            name: round(each, 3)
            for name, each in (parts | {"seconds": time.monotonic() - self._began}).items()
        }
