"""The workers that make one try of an update together. Like leases, this sits beside the log."""

from alembic import op

revision = "0004"
down_revision = "0003"

_TABLES = """
CREATE TABLE harness_s.crews (
    crew_id   bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_id    text NOT NULL,
    start_seq bigint NOT NULL,
    workers   uuid[] NOT NULL,               -- in the order of their ranks; the first leads
    arrived   jsonb NOT NULL DEFAULT '{}',   -- by worker: the crew that loaded the learner it holds
    orders    jsonb NOT NULL DEFAULT '[]',
    ended_at  timestamptz,
    error     text
);
CREATE INDEX open_crews ON harness_s.crews (crew_id) WHERE ended_at IS NULL;
"""


def upgrade() -> None:
    op.get_bind().exec_driver_sql(_TABLES)
