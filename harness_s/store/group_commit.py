"""One statement for the many threads that want the same of the store at the same time."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Call(Generic[Item, Result]):
    def __init__(self, item: Item) -> None:
        self.item = item
        self.leads = self.answered = False
        self.result: Result
        self.asleep = threading.Lock()  # an Event would cost several times as much
        self.asleep.acquire()


class GroupCommit(Generic[Item, Result]):
    """A caller that is alone writes at once. Those that come meanwhile form the next group."""

    def __init__(self, write: Callable[[Sequence[Item]], Sequence[Result]]) -> None:
        """`write` applies all items or none, and gives a result for each."""
        self._write = write
        self._lock = threading.Lock()
        self._waiting: list[_Call[Item, Result]] = []
        self._led = False

    def submit(self, item: Item) -> Result:
        call: _Call[Item, Result] = _Call(item)
        with self._lock:
            self._waiting.append(call)
            leads, self._led = not self._led, True
        if not leads:
            call.asleep.acquire()
        if call.leads:
            self._gather()
        if leads or call.leads:
            self._lead()
        # If its group failed, each tries alone: only a bad item's own caller gets the error.
        return call.result if call.answered else self._write([item])[0]

    def _gather(self) -> None:
        """Yield for as long as that brings more callers. It waits for none that is not about to come."""
        seen = 0
        while seen < len(self._waiting):
            seen = len(self._waiting)
            time.sleep(0)

    def _lead(self) -> None:
        with self._lock:
            group, self._waiting = self._waiting, []
        try:
            for call, result in zip(group, self._write([call.item for call in group]), strict=True):
                call.result, call.answered = result, True
        except Exception:
            if len(group) == 1:
                raise
        finally:
            for call in group[1:]:
                call.asleep.release()
            self._hand_over()

    def _hand_over(self) -> None:
        with self._lock:
            self._led = bool(self._waiting)
            if self._waiting:
                self._waiting[0].leads = True
                self._waiting[0].asleep.release()
