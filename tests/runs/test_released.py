"""A log as an earlier release wrote it, in its tables, with pauses, rescues, transfers and prunings."""

import gzip
import json
from contextlib import closing
from importlib.resources import files
from pathlib import Path

from alembic import command, config

from harness_s.events import types as events
from harness_s.runs.replay import replay
from harness_s.store.database import Database
from harness_s.store.log import Log
from harness_s.values import sha256
from tests.support.simulation import BLOB, Simulation, write


def restore(database, revision):
    settings = config.Config()
    settings.set_main_option("script_location", str(files("harness_s.migrations")))
    with database.setting_up() as connection:
        connection.exec_driver_sql("CREATE SCHEMA harness_s")
        settings.attributes["connection"] = connection
        command.upgrade(settings, revision)
    database.run("INSERT INTO harness_s.streams VALUES ('run', 'run', 1)")
    database.run("INSERT INTO harness_s.blobs VALUES (:digest, :data)", digest=sha256(BLOB), data=BLOB)
    with gzip.open(Path(__file__).parent / f"released/schema_{revision}.jsonl.gz") as lines:
        rows = list(map(json.loads, lines))
    for row in rows:
        database.run(
            """INSERT INTO harness_s.events
                   (stream_id, type, version, read_seq, epoch, requests, settles, body)
               VALUES ('run', :type, :version, :read_seq, :epoch, :requests, :settles, :body)""",
            **row | {"body": row["body"].encode()},
        )
    return rows


def test_it_migrates_replays_and_carries_on(new_database):
    with closing(Database(new_database())) as database:
        rows = restore(database, "0001")
        database.migrate()
        log = Log(database)
        assert replay(log, "run")[0].head == rows[-1]["hash"]

        first, *rest = log.read("run")
        run = Simulation(first.event)
        for record in rest:
            run.add(record.event, record.read_seq)
        run.add(events.RunExtended(steps=5))
        write(log, run.run().entries[len(rows) :])
        assert [each.step for each in log.events("run", events.CalibrationCompleted)] == [0, 2, 4]
        assert replay(log, "run")[0].events == len(run.entries)
