"""Who has a turn on which inference server. It sits beside the log."""

from alembic import op

revision = "0003"
down_revision = "0002"

_TABLES = """
CREATE TABLE harness_s.seats (
    seat_id   text PRIMARY KEY,
    ticket    bigint GENERATED ALWAYS AS IDENTITY,
    worker_id uuid NOT NULL REFERENCES harness_s.workers ON DELETE CASCADE,
    client_id uuid NOT NULL,  -- one of the worker's engines
    cohort    text NOT NULL,
    choices   text[] NOT NULL,
    server    text            -- null while it waits
);

-- One row. An admission counts only if no other was made since the seats were read.
CREATE TABLE harness_s.seating (admissions bigint NOT NULL, last_cohort jsonb NOT NULL);
INSERT INTO harness_s.seating VALUES (0, '{}');
"""


def upgrade() -> None:
    op.get_bind().exec_driver_sql(_TABLES)
