"""One statement for the many threads that want the same of the store at the same time."""

import threading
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
        self._served: Sequence[_Call[Item, Result]] = ()  # and still asleep
        self._led = False

    def submit(self, item: Item) -> Result:
        call: _Call[Item, Result] = _Call(item)
        with self._lock:
            self._waiting.append(call)
            leads, self._led = not self._led, True
        if not leads:
            call.asleep.acquire()
        if leads or call.leads:
            self._lead()
        # If its group failed, each tries alone: only a bad item's own caller gets the error.
        return call.result if call.answered else self._write([item])[0]

    def _lead(self) -> None:
        with self._lock:
            group, self._waiting = self._waiting, []
            self._wake_served()
        try:
            for call, result in zip(group, self._write([call.item for call in group]), strict=True):
                call.result, call.answered = result, True
        except Exception:
            if len(group) == 1:
                raise
        finally:
            self._hand_over(group[1:])

    def _hand_over(self, served: Sequence[_Call[Item, Result]]) -> None:
        """The next leader wakes those served, so that its write is under way while they run."""
        with self._lock:
            self._served, self._led = served, bool(self._waiting)
            if self._waiting:
                self._waiting[0].leads = True
                self._waiting[0].asleep.release()
            else:
                self._wake_served()

    def _wake_served(self) -> None:
        for call in self._served:
            call.asleep.release()
        self._served = ()
