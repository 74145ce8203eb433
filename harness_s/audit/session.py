"""A DuckDB session over a copy of one run's log. Nothing done in it can reach the store."""

from importlib.resources import files

import adbc_driver_postgresql.dbapi
import duckdb

# DuckDB's JSON refuses a lone surrogate, which the log keeps as an escape. Here it reads as U+FFFD.
_READABLE = r"""
CREATE TEMP MACRO readable(body) AS
    regexp_replace(replace(decode(body), '\\', '\u005c'), '\\ud[89a-f][0-9a-f]{2}', '\\ufffd', 'g')::JSON
"""

_EVENTS = """
SELECT run_id, stream_id, seq, type, read_seq, recorded_at AT TIME ZONE 'UTC' AS recorded_at, body
FROM harness_s.events JOIN harness_s.streams USING (stream_id) WHERE run_id = $1
"""
_DOCUMENTS = "SELECT digest, data AS body FROM harness_s.blobs WHERE digest = ANY(string_to_array($1, ','))"


def open_session(url: str, run_id: str, *, transcripts: bool = True) -> duckdb.DuckDBPyConnection:
    """Transcripts are most of a log's text, and only the `messages` view needs them."""
    session = duckdb.connect(config={"autoinstall_known_extensions": False})
    session.execute(_READABLE)
    with adbc_driver_postgresql.dbapi.connect(url) as store, store.cursor() as cursor:

        def copy(table: str, query: str, argument: str) -> None:
            # Binding a parameter would take pyarrow, so the argument travels as hex digits.
            cursor.execute(query.replace("$1", f"convert_from('\\x{argument.encode().hex()}', 'UTF8')"))
            session.register("arriving", cursor.fetch_arrow())
            session.execute(
                f"CREATE TABLE {table} AS SELECT * EXCLUDE (body), readable(body) AS data FROM arriving"
            )
            session.unregister("arriving")

        copy("logged", _EVENTS, run_id)
        # From the body, which the hash chain covers.
        session.execute("CREATE TABLE events AS SELECT *, data ->> 'job_id' AS job_id FROM logged")
        session.execute("DROP TABLE logged")
        keys = ["tasks_blob", "transcript_blob"] if transcripts else ["tasks_blob"]
        digests = session.execute(
            "SELECT string_agg(DISTINCT blob, ',') FROM (SELECT unnest(data ->> $keys) AS blob FROM events)",
            {"keys": [f"$.{key}" for key in keys]},
        ).fetchall()[0][0]
        copy("documents", _DOCUMENTS, digests)
    session.execute((files("harness_s.sql") / "views.sql").read_text(encoding="utf-8"))
    return session
