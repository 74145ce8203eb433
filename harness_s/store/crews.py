"""The workers that make one try of an update together, and what its leader tells the others.

Crews are numbered, and each worker serves those that name it in that order, its own among them.
So the oldest crew always gets its workers, and no two wait for each other.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from harness_s.store.database import Database

_NUMBERING_LOCK = 0x4853_0004


@dataclass(frozen=True)
class Progress:
    arrived: dict[str, int | None]  # by worker: the crew that loaded the learner it holds
    orders: list[dict[str, Any]]
    ended: bool
    error: str | None
    lost: int  # workers that are no longer alive


@dataclass(frozen=True)
class Crew:
    database: Database
    id: int
    run_id: str
    start_seq: int
    workers: list[UUID]  # in the order of their ranks; the first leads

    def progress(self) -> Progress:
        [row] = self.database.run(
            """SELECT arrived, orders, ended_at IS NOT NULL, error, cardinality(workers)
                   - (SELECT count(*) FROM harness_s.live_workers WHERE worker_id = ANY(crew.workers))
               FROM harness_s.crews AS crew WHERE crew_id = :id""",
            id=self.id,
        )
        return Progress(*row)

    def arrive(self, worker: UUID, holds: int | None) -> None:
        self._change("arrived = arrived || CAST(:entry AS jsonb)", entry=json.dumps({str(worker): holds}))

    def order(self, order: dict[str, Any]) -> None:
        self._change("orders = orders || CAST(:entry AS jsonb)", entry=json.dumps([order]))

    def end(self, error: str | None = None) -> None:
        """The first ending stands."""
        self._change("ended_at = now(), error = :error", error=error)

    def _change(self, columns: str, **values: object) -> None:
        self.database.run(
            f"UPDATE harness_s.crews SET {columns} WHERE crew_id = :id AND ended_at IS NULL",
            id=self.id,
            **values,
        )


def candidates(database: Database, leader: UUID, last_crew: int | None) -> list[UUID]:
    """The other workers that could join: that crew's, then those that hold no learner."""
    rows = database.run(
        """SELECT worker_id FROM harness_s.live_workers
           WHERE 'train' = ANY(queues) AND NOT draining AND worker_id <> :leader
           ORDER BY array_position((SELECT workers FROM harness_s.crews WHERE crew_id = :last), worker_id),
               trains IS NOT NULL, worker_id""",
        leader=leader,
        last=last_crew,
    )
    return [worker for (worker,) in rows]


def call_up(database: Database, run_id: str, start_seq: int, workers: Sequence[UUID]) -> Crew:
    database.run("DELETE FROM harness_s.crews WHERE ended_at < now() - interval '1 day'")
    # Under the lock, no crew shows before one with a lower number.
    [row] = database.run(
        """INSERT INTO harness_s.crews (run_id, start_seq, workers)
           SELECT :run, :start_seq, :workers FROM pg_advisory_xact_lock(:lock)
           RETURNING crew_id, run_id, start_seq, workers""",
        run=run_id,
        start_seq=start_seq,
        workers=list(workers),
        lock=_NUMBERING_LOCK,
    )
    return Crew(database, *row)


def oldest_for(database: Database, worker: UUID, before: int | None = None) -> Crew | None:
    rows = database.run(
        """SELECT crew_id, run_id, start_seq, workers FROM harness_s.crews
           WHERE ended_at IS NULL AND :worker = ANY(workers) AND (crew_id < :before) IS NOT FALSE
           ORDER BY crew_id LIMIT 1""",
        worker=worker,
        before=before,
    )
    return Crew(database, *rows[0]) if rows else None
