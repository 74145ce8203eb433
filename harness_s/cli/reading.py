"""Commands that only read the log. They work during a run, and need no torch."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from harness_s.cli.options import AsJson, RunDir, RunName
from harness_s.errors import UserError


def status(run_dir: RunDir = None, run: RunName = None, as_json: AsJson = False) -> None:
    """Say where a run stands, who works on it, how fast, and for how much longer."""
    from harness_s.cli import standing
    from harness_s.store.location import open_run

    with open_run(run_dir, run) as (log, run_id):
        facts = standing.gather(log, run_id)
    print(json.dumps(facts) if as_json else standing.describe(facts))


def events(
    run_dir: RunDir = None,
    run: RunName = None,
    follow: Annotated[
        bool, Option("--follow", help="Keep printing until the run finishes, pauses or stops.")
    ] = False,
) -> None:
    """Print a run's events as JSON Lines."""
    from harness_s.store.location import open_run

    with open_run(run_dir, run) as (log, run_id), log.listening() as wait:
        seq, lifecycle = 0, ""
        while True:
            for record in log.read(run_id, after=seq):
                seq, lifecycle = record.seq, record.type if record.type.startswith("run.") else lifecycle
                envelope = {
                    "seq": seq,
                    "type": record.type,
                    "version": record.version,
                    "read_seq": record.read_seq,
                }
                print(json.dumps(envelope | {"data": json.loads(record.body), "hash": record.hash.hex()}))
            sys.stdout.flush()
            if not follow or lifecycle in ("run.finished", "run.paused", "run.stopped"):
                return
            wait(0.5)


def replay(run_dir: RunDir = None, run: RunName = None) -> None:
    """Check the hash chain, and derive every decision again. Exits with 1 if either fails."""
    from harness_s.runs.replay import Breach, replay
    from harness_s.store.location import open_run

    with open_run(run_dir, run) as (log, run_id):
        try:
            for each in replay(log, run_id):
                counts = f"{each.events} events and {each.decisions} decisions"
                print(f"{each.stream_id}: {counts} hold; head {each.head}")
        except Breach as breach:
            print(f"replay failed at {breach}", file=sys.stderr)
            raise Exit(1) from breach


def audit(
    sql: Annotated[str, Option(help="One SELECT over tasks, rollouts, rescues, trained, updates and more.")],
    run_dir: RunDir = None,
    run: RunName = None,
    form: Annotated[Literal["table", "json", "csv", "parquet"], Option("--format")] = "table",
    output: Annotated[Path | None, Option(help="A file to write in place of stdout.", dir_okay=False)] = None,
) -> None:
    """Query a run's log in DuckDB."""
    import duckdb

    from harness_s.audit import formats, session
    from harness_s.store.location import open_run

    if form == "parquet" and output is None and sys.stdout.isatty():
        raise UserError("Parquet is binary: give --output, or redirect it to a file")
    try:
        if [statement.type for statement in duckdb.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
            raise UserError("--sql takes one SELECT")
        with open_run(run_dir, run) as (log, run_id):
            connection = session.open_session(log.database.url, run_id, transcripts="messages" in sql.lower())
        connection.sql(sql).create("result")  # so that a failing query never empties the output file
        with output.open("w", encoding="utf-8", newline="") if output else nullcontext(sys.stdout) as out:
            formats.write(connection.table("result"), form, out)
    except duckdb.Error as error:
        raise UserError(f"the query failed: {error}") from error
