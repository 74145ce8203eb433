"""Keeps a worker's membership and leases alive, and ends a worker whose job cannot be stopped."""

import faulthandler
import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from uuid import UUID

from sqlalchemy.exc import SQLAlchemyError

from harness_s.store.leases import Lease, Leases
from harness_s.store.roster import Membership

logger = logging.getLogger(__name__)

FIRST_LEASE_SECONDS = 10  # of a claim, made before the run's own setting is known
_BEATS_PER_LEASE = 5


@dataclass(frozen=True)
class _Held:
    lease_seconds: float
    hopeless_at: float


class Heartbeat:
    def __init__(self, leases: Leases, membership: Membership | None = None) -> None:
        self._leases, self._membership = leases, membership
        self._held: dict[UUID, _Held] = {}
        self._lock = threading.Lock()
        self._exit_at: float | None = None
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()

    @contextmanager
    def holding(self, lease: Lease, lease_seconds: float, deadline_seconds: float) -> Iterator[None]:
        """Work that outlasts its deadline by a lease is blocked, and only the process's end stops it."""
        # In whole seconds, since setting the watchdog anew starts a thread and holds up all others.
        hopeless_at = math.ceil(time.monotonic() + deadline_seconds + lease_seconds)
        with self._lock:
            self._held[lease.id] = _Held(lease_seconds, hopeless_at)
            self._set_watchdog()
        try:
            yield
        finally:
            with self._lock:
                del self._held[lease.id]
                self._set_watchdog()

    def _set_watchdog(self) -> None:
        # faulthandler works while Python is stuck, and prints where.
        exit_at = min((held.hopeless_at for held in self._held.values()), default=None)
        if exit_at is None:
            faulthandler.cancel_dump_traceback_later()
        elif exit_at != self._exit_at:
            faulthandler.dump_traceback_later(max(exit_at - time.monotonic(), 0.01), exit=True, file=2)
        self._exit_at = exit_at

    def _beat(self) -> None:
        last_beat = 0.0
        while True:
            time.sleep(0.2)
            seconds = {lease: held.lease_seconds for lease, held in self._held.copy().items()}
            interval = min([FIRST_LEASE_SECONDS, *seconds.values()]) / _BEATS_PER_LEASE
            if time.monotonic() - last_beat > interval:
                last_beat = time.monotonic()
                try:
                    if seconds:
                        self._leases.renew(seconds)
                    if self._membership:
                        self._membership.renew()
                except SQLAlchemyError as error:
                    logger.warning("could not renew leases: %s", error)
