"""Which workers are alive. What a worker holds beside the log lapses with its entry here."""

import os
import socket
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from harness_s.store.database import Database

ALIVE_SECONDS = 15


@dataclass(frozen=True)
class Worker:
    host: str
    pid: int
    queues: list[str]
    concurrency: int
    jobs: int  # in flight, of any run
    draining: bool
    trains: str | None  # the run whose trainer is resident there


def live_workers(database: Database) -> list[Worker]:
    rows = database.run(
        """SELECT host, pid, queues, concurrency,
               (SELECT count(*) FROM harness_s.open_jobs
                WHERE worker_id = worker.worker_id AND leased_until > now()),
               draining, trains
           FROM harness_s.live_workers AS worker ORDER BY host, pid"""
    )
    return [Worker(*row) for row in rows]


def forget_worker(database: Database, pid: int) -> None:
    """One of this host that is known to have ended, so that nobody waits for its entry to lapse."""
    database.run(
        "DELETE FROM harness_s.workers WHERE host = :host AND pid = :pid", host=socket.gethostname(), pid=pid
    )


class Membership:
    """This worker's entry. It lapses unless it is renewed."""

    def __init__(self, database: Database, queues: Sequence[str], concurrency: int) -> None:
        self.id, self.queues = uuid.uuid4(), tuple(queues)
        self.draining = False
        self._database, self._concurrency = database, concurrency
        self._left = False
        self.renew()

    def renew(self) -> None:
        if self._left:
            return
        self._database.run(
            """INSERT INTO harness_s.workers (worker_id, host, pid, queues, concurrency, alive_until)
               VALUES (:id, :host, :pid, :queues, :concurrency, now() + make_interval(secs => :seconds))
               ON CONFLICT (worker_id)
               DO UPDATE SET alive_until = excluded.alive_until, draining = :draining""",
            id=self.id,
            host=socket.gethostname(),
            pid=os.getpid(),
            queues=list(self.queues),
            concurrency=self._concurrency,
            draining=self.draining,
            seconds=ALIVE_SECONDS,
        )

    def now_trains(self, run_id: str | None) -> None:
        self._database.run(
            """UPDATE harness_s.workers SET trains = CASE WHEN worker_id = :id THEN CAST(:run AS text) END
               WHERE worker_id = :id OR trains = :run""",
            id=self.id,
            run=run_id,
        )

    def should_train(self, run_id: str) -> bool:
        """Not if another worker holds the run's trainer, or is free while this one holds another run's."""
        trains = dict(
            self._database.run(
                """SELECT worker_id, trains FROM harness_s.live_workers
                   WHERE 'train' = ANY(queues) AND NOT draining"""
            )
        )
        mine = trains.pop(self.id, None)
        return run_id not in trains.values() and (mine in (None, run_id) or None not in trains.values())

    def has_relief(self, stream_id: str, job_id: str, queue: str) -> bool:
        """Whether the job's latest try was this worker's, and another worker could make the next."""
        return bool(
            self._database.run(
                """SELECT 1 FROM harness_s.open_jobs AS job, harness_s.live_workers AS other
                   WHERE stream_id = :stream AND job_id = :job AND job.worker_id = :id
                       AND other.worker_id <> :id AND :queue = ANY(queues) AND NOT draining""",
                stream=stream_id,
                job=job_id,
                id=self.id,
                queue=queue,
            )
        )

    def leave(self) -> None:
        self._left = True
        self._database.run(
            "DELETE FROM harness_s.workers WHERE worker_id = :id OR alive_until < now() - interval '1 day'",
            id=self.id,
        )
