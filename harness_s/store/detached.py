"""Runs that were handed to the workers. Whoever takes such a run over by other means ends that."""

from typing import NamedTuple
from uuid import UUID

from harness_s.store.database import Database


class Adopted(NamedTuple):
    run_id: str
    epoch: int
    adoption: UUID


class Detached:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, run_id: str, epoch: int) -> None:
        self._database.run(
            """INSERT INTO harness_s.detached
               SELECT stream_id FROM harness_s.streams WHERE stream_id = :run AND epoch = :epoch""",
            run=run_id,
            epoch=epoch,
        )

    def has(self, run_id: str) -> bool:
        return bool(self._database.run("SELECT 1 FROM harness_s.detached WHERE run_id = :run", run=run_id))

    def adopt(self, worker_id: UUID) -> list[Adopted]:
        """The runs that no live worker coordinates, each with a new epoch that fences the last one off."""
        rows = self._database.run(
            """WITH adopted AS (
                   UPDATE harness_s.detached SET worker_id = :worker, adoption = gen_random_uuid()
                   WHERE worker_id IS NULL OR worker_id NOT IN (SELECT worker_id FROM harness_s.live_workers)
                   RETURNING run_id, adoption)
               UPDATE harness_s.streams SET epoch = epoch + 1 FROM adopted
               WHERE stream_id = adopted.run_id RETURNING stream_id, epoch, adoption""",
            worker=worker_id,
        )
        return [Adopted(*row) for row in rows]

    def hand_back(self, run: Adopted) -> None:
        self._database.run(
            "UPDATE harness_s.detached SET worker_id = NULL WHERE adoption = :id", id=run.adoption
        )

    def remove(self, run: Adopted) -> None:
        self._database.run("DELETE FROM harness_s.detached WHERE adoption = :id", id=run.adoption)
