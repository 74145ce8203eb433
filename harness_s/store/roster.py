"""Which workers are alive. What a worker holds beside the log lapses with its entry here."""

import os
import socket
import uuid
from collections.abc import Sequence

from harness_s.store.database import Database

ALIVE_SECONDS = 15


class Membership:
    """This worker's entry. It lapses unless it is renewed."""

    def __init__(self, database: Database, queues: Sequence[str], concurrency: int) -> None:
        self.id, self.queues = uuid.uuid4(), tuple(queues)
        self.draining = False
        self._database, self._concurrency = database, concurrency
        self.renew()

    def renew(self) -> None:
        self._database.run(
            """INSERT INTO harness_s.workers (worker_id, host, pid, queues, concurrency, alive_until)
               VALUES (:id, :host, :pid, :queues, :concurrency, now() + make_interval(secs => :seconds))
               ON CONFLICT (worker_id) DO UPDATE SET alive_until = excluded.alive_until, draining = :draining""",
            id=self.id,
            host=socket.gethostname(),
            pid=os.getpid(),
            queues=list(self.queues),
            concurrency=self._concurrency,
            draining=self.draining,
            seconds=ALIVE_SECONDS,
        )

    def leave(self) -> None:
        self._database.run(
            "DELETE FROM harness_s.workers WHERE worker_id = :id OR alive_until < now() - interval '1 day'",
            id=self.id,
        )
