"""Seats on servers that several workers share. They lapse with their worker."""

import asyncio
import json
import uuid
from collections.abc import Sequence
from dataclasses import asdict

from harness_s.engines.turns import Seat, admit
from harness_s.store.database import Database


class StoreSeats:
    """No lock is held between statements, so a worker that freezes keeps nobody waiting for long."""

    def __init__(self, database: Database, worker_id: uuid.UUID) -> None:
        self._database, self._worker_id, self._client_id = database, worker_id, uuid.uuid4()

    async def sync(self, mine: Sequence[Seat]) -> list[Seat]:
        return await asyncio.to_thread(self._sync, mine)

    def _sync(self, mine: Sequence[Seat]) -> list[Seat]:
        self._declare(mine)
        while True:
            admissions, last_cohort, seats = self._read()
            admitted = admit(seats, last_cohort)
            if not admitted or self._record(admitted, admissions):
                return [*seats, *admitted]

    def _declare(self, mine: Sequence[Seat]) -> None:
        self._database.run(
            """WITH mine AS (
                   SELECT * FROM jsonb_to_recordset(CAST(:mine AS jsonb))
                   AS seat (id text, cohort text, choices text[], server text)
               ), gone AS (
                   DELETE FROM harness_s.seats
                   WHERE client_id = :client AND seat_id NOT IN (SELECT id FROM mine)
               )
               INSERT INTO harness_s.seats (seat_id, worker_id, client_id, cohort, choices, server)
               SELECT id, :worker, :client, cohort, choices, server FROM mine ON CONFLICT DO NOTHING""",
            mine=json.dumps([asdict(seat) for seat in mine]),
            worker=self._worker_id,
            client=self._client_id,
        )

    def _read(self) -> tuple[int, dict[str, str], list[Seat]]:
        [(admissions, last_cohort, rows)] = self._database.run(
            """SELECT admissions, last_cohort, (
                   SELECT jsonb_agg(jsonb_build_array(seat_id, cohort, choices, server) ORDER BY ticket)
                   FROM harness_s.seats JOIN harness_s.live_workers USING (worker_id)
               ) FROM harness_s.seating"""
        )
        seats = [Seat(id, cohort, tuple(choices), server) for id, cohort, choices, server in rows or []]
        return admissions, last_cohort, seats

    def _record(self, admitted: Sequence[Seat], admissions: int) -> bool:
        """False if another client admitted somebody first."""
        return bool(
            self._database.run(
                """WITH won AS (
                       UPDATE harness_s.seating
                       SET admissions = admissions + 1, last_cohort = last_cohort || CAST(:cohorts AS jsonb)
                       WHERE admissions = :admissions RETURNING 1
                   )
                   UPDATE harness_s.seats SET server = given.value
                   FROM won, jsonb_each_text(CAST(:servers AS jsonb)) AS given
                   WHERE seat_id = given.key RETURNING 1""",
                admissions=admissions,
                cohorts=json.dumps({seat.server: seat.cohort for seat in admitted}),
                servers=json.dumps({seat.id: seat.server for seat in admitted}),
            )
        )
