"""Keeps a worker's leases alive, each until its job's deadline."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from sqlalchemy.exc import SQLAlchemyError

from harness_s.store.leases import Lease, Leases

logger = logging.getLogger(__name__)

_BEATS_PER_LEASE = 5


class Heartbeat:
    def __init__(self, leases: Leases) -> None:
        self._leases = leases
        self._held: dict[UUID, tuple[float, float]] = {}  # each lease's length and deadline
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()

    @contextmanager
    def holding(self, lease: Lease, lease_seconds: float, deadline_seconds: float) -> Iterator[None]:
        self._held[lease.id] = lease_seconds, time.monotonic() + deadline_seconds
        try:
            yield
        finally:
            del self._held[lease.id]

    def _beat(self) -> None:
        last_beat = 0.0
        while True:
            time.sleep(0.2)
            now = time.monotonic()
            live = {
                lease: seconds for lease, (seconds, deadline) in self._held.copy().items() if now < deadline
            }
            if live and now - last_beat > min(live.values()) / _BEATS_PER_LEASE:
                last_beat = now
                try:
                    self._leases.renew(live)
                except SQLAlchemyError as error:
                    logger.warning("could not renew leases: %s", error)
