"""A DuckDB session over a copy of one run's log. Nothing done in it can reach the store."""

from contextlib import closing
from importlib.resources import files

import adbc_driver_postgresql.dbapi
import duckdb

from harness_s.store.database import Database
from harness_s.store.log import Log

# DuckDB's JSON refuses a lone surrogate, which the log keeps as an escape. Here it reads as U+FFFD.
_READABLE = r"""
CREATE TEMP MACRO readable(body) AS
    regexp_replace(replace(decode(body), '\\', '\u005c'), '\\ud[89a-f][0-9a-f]{2}', '\\ufffd', 'g')::JSON
"""

_EVENTS = """
SELECT run_id, stream_id, seq, type, read_seq, recorded_at AT TIME ZONE 'UTC' AS recorded_at, body
FROM harness_s.events JOIN harness_s.streams USING (stream_id) WHERE run_id = $1
"""
_BLOBS_PER_READ = 500


def open_session(url: str, run_id: str, *, transcripts: bool = True) -> duckdb.DuckDBPyConnection:
    """Transcripts are most of a log's text, and only the `messages` view needs them."""
    session = duckdb.connect(config={"autoinstall_known_extensions": False})
    session.execute(_READABLE)
    _copy_events(session, url, run_id)
    _copy_documents(session, url, ["tasks_blob", "transcript_blob"] if transcripts else ["tasks_blob"])
    session.execute((files("harness_s.sql") / "views.sql").read_text(encoding="utf-8"))
    return session


def _copy_events(session: duckdb.DuckDBPyConnection, url: str, run_id: str) -> None:
    with adbc_driver_postgresql.dbapi.connect(url) as store, store.cursor() as cursor:
        # Binding a parameter would take pyarrow, so the argument travels as hex digits.
        cursor.execute(_EVENTS.replace("$1", f"convert_from('\\x{run_id.encode().hex()}', 'UTF8')"))
        session.register("arriving", cursor.fetch_arrow())
        session.execute(  # the job's id comes from the body, which the hash chain covers
            """CREATE TABLE events AS SELECT *, data ->> 'job_id' AS job_id
               FROM (SELECT * EXCLUDE (body), readable(body) AS data FROM arriving)"""
        )
        session.unregister("arriving")


def _copy_documents(session: duckdb.DuckDBPyConnection, url: str, keys: list[str]) -> None:
    """A damaged blob is left out, so that the rest of such a log can still be examined."""
    [(digests,)] = session.execute(
        "SELECT list(DISTINCT blob) FROM (SELECT unnest(data ->> $keys) AS blob FROM events) WHERE blob > ''",
        {"keys": [f"$.{key}" for key in keys]},
    ).fetchall()
    session.execute("CREATE TABLE documents (digest TEXT, data JSON)")
    with closing(Database(url)) as database:
        log = Log(database)
        for start in range(0, len(digests), _BLOBS_PER_READ):
            contents = log.blobs(log.sound_blobs(digests[start : start + _BLOBS_PER_READ]))
            session.execute(
                "INSERT INTO documents SELECT digest, readable(body) FROM "
                "(SELECT unnest($digests::TEXT[]) AS digest, unnest($bodies::BLOB[]) AS body)",
                {"digests": list(contents), "bodies": list(contents.values())},
            )
