"""One rank's process. It makes the calls that its worker sends over a private socket, and ends with it."""

import os
import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from multiprocessing.connection import Connection
from typing import Any

from harness_s.allocator import tune_allocator
from harness_s.errors import UserError

_BEAT_SECONDS = 1


class Rank:
    def __init__(self) -> None:
        self._learner: Any = None

    def call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        from harness_s.training import group
        from harness_s.training.learner import Learner

        if method == "join":
            [self._place] = arguments
            return group.join(self._place)
        if method == "load":
            model, recipe = arguments
            self._learner = Learner(model, recipe, self._place.device)
            return None
        return getattr(self._learner, method)(*arguments)


def serve(worker: Connection) -> None:
    """Answers ("done", result) or ("failed", error). Until then it says ("alive", None) each second."""
    rank, thread = Rank(), ThreadPoolExecutor(1)
    while True:
        call = thread.submit(rank.call, *worker.recv())
        while not wait([call], _BEAT_SECONDS).done:
            worker.send(("alive", None))
        if (error := call.exception()) is None:
            worker.send(("done", call.result()))
        elif isinstance(error, FloatingPointError | UserError):
            worker.send(("failed", error))
        else:
            traceback.print_exception(error)
            worker.send(("failed", RuntimeError(f"a rank failed: {type(error).__name__}: {error}")))


if __name__ == "__main__":
    # These may reach the whole process group, and the worker answers them by finishing its update.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    tune_allocator()
    try:
        serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):  # the worker has gone
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(1)  # without waiting for a call that may never return
