"""The log, its blobs, and the leases beside it."""

from alembic import op

revision = "0001"
down_revision = None

_TABLES = """
CREATE TABLE harness_s.streams (
    stream_id text PRIMARY KEY,
    run_id    text NOT NULL REFERENCES harness_s.streams,  -- itself, or the run that it evaluates
    epoch     integer NOT NULL DEFAULT 0
);

CREATE TABLE harness_s.events (
    stream_id   text NOT NULL REFERENCES harness_s.streams,
    seq         bigint NOT NULL,
    type        text NOT NULL,
    version     integer NOT NULL,
    read_seq    bigint CHECK (read_seq BETWEEN 1 AND seq - 1),
    body        bytea NOT NULL,
    hash        bytea NOT NULL,
    epoch       integer,  -- of the coordinator that wrote it
    requests    text,     -- the job that it asks for
    settles     text,     -- the job whose outcome it is
    recorded_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (stream_id, seq),
    CONSTRAINT one_request_per_job UNIQUE (stream_id, requests),
    CONSTRAINT one_outcome_per_job UNIQUE (stream_id, settles),
    CONSTRAINT outcome_has_request FOREIGN KEY (stream_id, settles)
        REFERENCES harness_s.events (stream_id, requests),
    CONSTRAINT outcome_or_coordinator CHECK ((settles IS NULL) <> (epoch IS NULL))
);
CREATE INDEX events_by_type ON harness_s.events (stream_id, type, seq);

CREATE TABLE harness_s.blobs (
    digest text PRIMARY KEY,
    data   bytea NOT NULL,
    CONSTRAINT named_by_digest CHECK (digest = encode(sha256(data), 'hex'))
);

CREATE TABLE harness_s.open_jobs (
    stream_id     text NOT NULL,
    job_id        text NOT NULL,
    seq           bigint NOT NULL,
    attempts      integer NOT NULL DEFAULT 0,
    lease         uuid,
    leased_until  timestamptz NOT NULL DEFAULT '-infinity',
    publications  integer NOT NULL DEFAULT 0,
    publish_after timestamptz NOT NULL DEFAULT '-infinity',
    PRIMARY KEY (stream_id, job_id)
);
CREATE INDEX open_jobs_in_order ON harness_s.open_jobs (stream_id, seq);
CREATE INDEX open_jobs_by_lease ON harness_s.open_jobs (lease);
"""

# The server numbers and hashes every row, so no client can leave a gap or break the chain.
_CHAIN = """
CREATE FUNCTION harness_s.chain() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    current_epoch integer;
    head record;
BEGIN
    SELECT epoch INTO current_epoch FROM harness_s.streams WHERE stream_id = NEW.stream_id
        FOR NO KEY UPDATE;
    IF NEW.epoch <> current_epoch THEN
        RAISE 'another coordinator has taken over' USING ERRCODE = 'HS001';
    END IF;
    SELECT seq, hash INTO head FROM harness_s.events WHERE stream_id = NEW.stream_id
        ORDER BY seq DESC LIMIT 1;
    NEW.seq := coalesce(head.seq, 0) + 1;
    NEW.hash := sha256(
        coalesce(head.hash, decode(repeat('00', 32), 'hex'))
        || convert_to(concat(NEW.seq, '|', NEW.type, '|', NEW.version, '|', NEW.read_seq, '|'), 'UTF8')
        || NEW.body
    );
    RETURN NEW;
END $$;
CREATE TRIGGER chain BEFORE INSERT ON harness_s.events FOR EACH ROW EXECUTE FUNCTION harness_s.chain();

CREATE FUNCTION harness_s.track_jobs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.requests IS NOT NULL THEN
        INSERT INTO harness_s.open_jobs (stream_id, job_id, seq)
        VALUES (NEW.stream_id, NEW.requests, NEW.seq);
    ELSIF NEW.settles IS NOT NULL THEN
        DELETE FROM harness_s.open_jobs WHERE stream_id = NEW.stream_id AND job_id = NEW.settles;
        PERFORM pg_notify('harness_s', NEW.stream_id);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER track_jobs AFTER INSERT ON harness_s.events
    FOR EACH ROW EXECUTE FUNCTION harness_s.track_jobs();
"""

_APPEND_ONLY = """
CREATE FUNCTION harness_s.refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'the log is append-only';
END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON harness_s.events
    EXECUTE FUNCTION harness_s.refuse();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON harness_s.blobs
    EXECUTE FUNCTION harness_s.refuse();
"""


def upgrade() -> None:
    for script in (_TABLES, _CHAIN, _APPEND_ONLY):
        op.get_bind().exec_driver_sql(script)
