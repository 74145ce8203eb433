"""The same guarantees for less: indexes without nulls, and checks once a statement instead of once a row."""

from alembic import op

revision = "0005"
down_revision = "0004"

# A foreign key costs a query and a row lock for each event. The triggers below take their place.
_KEYS = """
ALTER TABLE harness_s.events
    DROP CONSTRAINT events_stream_id_fkey,
    DROP CONSTRAINT outcome_has_request,
    DROP CONSTRAINT one_request_per_job,
    DROP CONSTRAINT one_outcome_per_job;
CREATE UNIQUE INDEX one_request_per_job ON harness_s.events (stream_id, requests) WHERE requests IS NOT NULL;
CREATE UNIQUE INDEX one_outcome_per_job ON harness_s.events (stream_id, settles) WHERE settles IS NOT NULL;
CREATE TRIGGER append_only BEFORE UPDATE OF stream_id OR DELETE OR TRUNCATE ON harness_s.streams
    EXECUTE FUNCTION harness_s.refuse();

-- A hash index keeps four bytes of a digest, where a B-tree keeps all 64.
ALTER TABLE harness_s.blobs
    DROP CONSTRAINT blobs_pkey, ADD CONSTRAINT one_blob_per_digest EXCLUDE USING hash (digest WITH =);

DROP INDEX harness_s.events_by_type, harness_s.open_jobs_in_order, harness_s.open_jobs_by_lease;
CREATE INDEX events_by_type ON harness_s.events (stream_id, type);  -- equal keys are stored once
CREATE INDEX open_jobs_by_lease ON harness_s.open_jobs (lease) WHERE lease IS NOT NULL;
"""

_CHAIN = """
CREATE OR REPLACE FUNCTION harness_s.chain() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    current_epoch integer;
    head record;
BEGIN
    SELECT seq, hash, epoch, xmin INTO head FROM harness_s.events WHERE stream_id = NEW.stream_id
        ORDER BY seq DESC LIMIT 1;
    -- After a row of its own under the same epoch, a transaction holds the lock and has been checked.
    IF head.xmin IS DISTINCT FROM pg_current_xact_id()::xid OR head.epoch IS DISTINCT FROM NEW.epoch THEN
        SELECT epoch INTO current_epoch FROM harness_s.streams WHERE stream_id = NEW.stream_id
            FOR NO KEY UPDATE;
        IF NOT FOUND THEN
            RAISE foreign_key_violation USING MESSAGE = 'there is no stream ' || NEW.stream_id;
        ELSIF NEW.epoch <> current_epoch THEN
            RAISE 'another coordinator has taken over' USING ERRCODE = 'HS001';
        END IF;
        SELECT seq, hash, epoch, xmin INTO head FROM harness_s.events WHERE stream_id = NEW.stream_id
            ORDER BY seq DESC LIMIT 1;
    END IF;
    NEW.seq := coalesce(head.seq, 0) + 1;
    NEW.hash := sha256(
        coalesce(head.hash, decode(repeat('00', 32), 'hex'))
        || convert_to(concat(NEW.seq, '|', NEW.type, '|', NEW.version, '|', NEW.read_seq, '|'), 'UTF8')
        || NEW.body
    );
    RETURN NEW;
END $$;
"""

# A session keeps its plans, and one made for a young log must not scan the old one that it becomes.
_JOBS = """
DROP TRIGGER track_jobs ON harness_s.events;
CREATE OR REPLACE FUNCTION harness_s.track_jobs() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    batch record;
BEGIN
    INSERT INTO harness_s.open_jobs (stream_id, job_id, seq)
    SELECT stream_id, requests, seq FROM added WHERE requests IS NOT NULL;
    FOR batch IN SELECT stream_id, array_agg(settles) AS jobs FROM added WHERE settles IS NOT NULL GROUP BY 1
    LOOP
        IF EXISTS (SELECT FROM unnest(batch.jobs) AS job WHERE (
            SELECT seq FROM harness_s.events WHERE stream_id = batch.stream_id AND requests = job) IS NULL)
        THEN
            RAISE foreign_key_violation USING MESSAGE = 'outcome_has_request: no event asks for this job';
        END IF;
        DELETE FROM harness_s.open_jobs WHERE stream_id = batch.stream_id AND job_id = ANY(batch.jobs);
        PERFORM pg_notify('harness_s', batch.stream_id);
    END LOOP;
    RETURN NULL;
END $$;
CREATE TRIGGER track_jobs AFTER INSERT ON harness_s.events REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION harness_s.track_jobs();
"""


def upgrade() -> None:
    for script in (_KEYS, _CHAIN, _JOBS):
        op.get_bind().exec_driver_sql(script)
