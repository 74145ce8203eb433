"""Who the workers are, and the runs that were handed to them. All of it sits beside the log."""

from alembic import op

revision = "0002"
down_revision = "0001"

_TABLES = """
CREATE TABLE harness_s.workers (
    worker_id   uuid PRIMARY KEY,
    host        text NOT NULL,
    pid         integer NOT NULL,
    queues      text[] NOT NULL,
    concurrency integer NOT NULL,
    draining    boolean NOT NULL DEFAULT false,
    trains      text,  -- the run whose trainer is resident here
    alive_until timestamptz NOT NULL
);
CREATE VIEW harness_s.live_workers AS SELECT * FROM harness_s.workers WHERE alive_until > now();

ALTER TABLE harness_s.open_jobs ADD COLUMN worker_id uuid;

CREATE TABLE harness_s.detached (
    run_id    text PRIMARY KEY REFERENCES harness_s.streams,
    worker_id uuid,  -- that coordinates it, for as long as that worker lives
    adoption  uuid   -- tells its coordinator from an earlier one on the same worker
);
"""


def upgrade() -> None:
    op.get_bind().exec_driver_sql(_TABLES)
