"""Coordinating detached runs, each on a thread of this worker. If it dies, another adopts them."""

import logging
import threading
from uuid import UUID

from harness_s.errors import RunError, UserError, first_line
from harness_s.events.types import RunStarted
from harness_s.runs.coordinator import Broker, Coordinator
from harness_s.runs.stream import Stream
from harness_s.store.database import OUTAGES
from harness_s.store.detached import Adopted, Detached
from harness_s.store.log import Log

logger = logging.getLogger(__name__)

_POLL_SECONDS = 1
_RETRY_SECONDS = 10


class _Leaving(Exception):
    """The worker is shutting down."""


class Adoption:
    def __init__(self, log: Log, broker: Broker, worker_id: UUID) -> None:
        self._log, self._broker, self._worker_id = log, broker, worker_id
        self._detached = Detached(log.database)
        self._leaving = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._watch, name="adoption", daemon=True).start()

    def hand_back(self) -> None:
        """Returns at once: the coordinators end at their next tick."""
        self._leaving.set()

    def _watch(self) -> None:
        while not self._leaving.wait(_POLL_SECONDS):
            try:
                for run in self._detached.adopt(self._worker_id):
                    threading.Thread(target=self._keep, args=(run,), name=run.run_id, daemon=True).start()
            except OUTAGES as error:
                logger.warning("waiting for the store: %s", first_line(error))

    def _keep(self, run: Adopted) -> None:
        release = self._detached.remove if self._coordinate(run) else self._detached.hand_back
        while True:
            try:
                return release(run)
            except OUTAGES:  # until this is recorded, no other worker can adopt the run
                if self._leaving.wait(_POLL_SECONDS):
                    return None

    def _coordinate(self, run: Adopted) -> bool:
        """True if the run needs no coordinator any more, or has another."""
        try:
            stream, start = Stream(self._log, run.run_id), self._log.events(run.run_id, RunStarted)[-1]
            Coordinator(stream, start, self._broker, lambda *_: None, self._tick).run(run.epoch)
        except (RunError, OSError, UserError) as error:  # the last two come from a finished run's files
            logger.warning("%s: %s", run.run_id, error)
        except _Leaving:
            return False
        except Exception:
            logger.exception("coordinating %s failed", run.run_id)
            self._leaving.wait(_RETRY_SECONDS)
            return False
        return True

    def _tick(self) -> None:
        if self._leaving.is_set():
            raise _Leaving
