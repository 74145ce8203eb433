import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy.exc import DBAPIError

from harness_s.errors import UserError
from harness_s.events import codec
from harness_s.events import types as events
from harness_s.store.database import SCHEMA_REVISION, Database
from harness_s.store.leases import Leases
from harness_s.store.log import Superseded
from harness_s.values import sha256
from tests.support.commands import ROOT, wait_until
from tests.support.scripted import AWKWARD_TEXT


def request(name):
    return events.RouteRequested(job_id=name, task_id="t", calibration_step=0, candidates=(), seed=0)


def failure(name, error="oops"):
    return events.JobFailed(job_id=name, error=error, attempts=1)


def open_jobs(log, *names):
    epoch = log.take_over("run", "run")
    log.append("run", epoch, [request(name) for name in names])
    return epoch


@pytest.mark.parametrize("table", ["events", "blobs"])
@pytest.mark.parametrize("statement", ["UPDATE {} SET {} = 'x'", "DELETE FROM {}", "TRUNCATE {}"])
def test_postgres_refuses_to_change_the_log(log, table, statement):
    open_jobs(log, "a")
    with pytest.raises(DBAPIError, match="append-only"):
        log.database.run(statement.format(f"harness_s.{table}", {"events": "type", "blobs": "digest"}[table]))


def test_concurrent_and_repeated_outcomes_give_one_gapless_chain_with_one_outcome_each(log):
    names = [f"job{number}" for number in range(40)]
    open_jobs(log, *names)
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda name: log.settle("run", failure(name), [b"shared"]), sorted(names * 3)))
    assert sum(won) == 40
    records, previous = list(log.read("run")), codec.GENESIS
    assert [record.seq for record in records] == list(range(1, 81))
    for record in records:
        assert record.hash == record.chained_hash(previous)
        previous = record.hash


def test_a_late_outcome_changes_nothing(log):
    open_jobs(log, "a")
    assert log.settle("run", failure("a", "first"))
    assert not log.settle("run", failure("a", "second"))
    assert [each.error for each in log.events("run", events.JobFailed)] == ["first"]


def test_an_outcome_needs_a_request_and_a_request_is_made_once(log):
    epoch = open_jobs(log, "a")
    with pytest.raises(DBAPIError, match="outcome_has_request"):
        log.settle("run", failure("never asked for"))
    with pytest.raises(DBAPIError, match="one_request_per_job"):
        log.append("run", epoch, [request("b"), request("a")])
    assert len(list(log.read("run"))) == 1


def test_a_superseded_coordinator_can_append_nothing(log):
    old = open_jobs(log, "a")
    new = log.take_over("run", "run")
    with pytest.raises(Superseded):
        log.append("run", old, [request("b")])
    log.append("run", new, [request("c")])
    assert [job.job_id for job in log.events("run", events.RouteRequested)] == ["a", "c"]


def test_any_text_and_any_bytes_come_back_as_they_went(log):
    open_jobs(log, "a")
    blob = bytes(range(256))
    log.settle("run", failure("a", AWKWARD_TEXT), [blob])
    assert log.events("run", events.JobFailed)[0].error == AWKWARD_TEXT
    assert log.blob(sha256(blob)) == blob


def test_reading_crosses_pages(log, monkeypatch):
    monkeypatch.setattr("harness_s.store.log._PAGE", 2)
    open_jobs(log, *"abcde")
    assert [record.event.job_id for record in log.read("run", after=1)] == list("bcde")


def test_a_job_has_one_holder_until_its_lease_runs_out(log):
    open_jobs(log, "a")
    leases = Leases(log.database)
    held = leases.claim("run", "a", seconds=600)
    assert (held.attempt, held.request) == (1, request("a"))
    assert leases.claim("run", "a", seconds=600) is None
    assert leases.due("run", 10, 600) == []

    leases.renew({held.id: 0.01})
    assert wait_until(lambda: leases.due("run", 10, 600)) == [("a", "model")]
    assert leases.claim("run", "a", seconds=600).attempt == 2
    leases.release(held, retry_in=0)  # by the old holder, too late
    assert leases.claim("run", "a", seconds=600) is None


def test_a_settled_job_cannot_be_claimed(log):
    open_jobs(log, "a")
    log.settle("run", failure("a"))
    assert Leases(log.database).claim("run", "a", seconds=600) is None


def test_a_lost_message_comes_due_again_and_only_the_window_is_published(log):
    open_jobs(log, *"abc")
    leases = Leases(log.database)
    assert [job for job, _ in leases.due("run", 2, lease_seconds=0.001)] == ["a", "b"]
    time.sleep(0.01)
    assert [job for job, _ in leases.due("run", 2, lease_seconds=600)] == ["a", "b"]
    assert leases.due("run", 2, lease_seconds=600) == []


def test_leases_are_rebuilt_from_the_log(log):
    open_jobs(log, *"abc")
    log.settle("run", failure("b"))
    log.database.run("DELETE FROM harness_s.open_jobs")
    Leases(log.database).rebuild("run")
    assert [job for job, _ in Leases(log.database).due("run", 10, 600)] == ["a", "c"]


def test_clients_that_start_together_migrate_once(new_database):
    program = f"from harness_s.store.database import Database; Database({new_database()!r}).migrate()"
    clients = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(3)]
    assert [client.wait() for client in clients] == [0, 0, 0]


def test_the_expected_schema_is_the_newest_migration():
    assert ScriptDirectory(str(ROOT / "migrations")).get_current_head() == SCHEMA_REVISION


def test_a_store_from_a_later_release_is_refused(log):
    log.database.run("UPDATE harness_s.alembic_version SET version_num = '9999'")
    with pytest.raises(UserError, match="newer Harness-S"):
        log.database.migrate()


def test_an_unreachable_store_is_named_without_its_password(tmp_path):
    with pytest.raises(UserError, match="cannot reach the store") as caught:
        Database(f"postgresql://me:hunter2@/db?host={tmp_path}").migrate()
    assert "hunter2" not in str(caught.value)


def test_old_event_versions_are_upcast_and_newer_ones_refused(monkeypatch):
    with pytest.raises(UserError, match="newer Harness-S"):
        codec.decode("run.paused", 2, b"{}")
    monkeypatch.setattr(events.RunPaused, "version", 2)
    monkeypatch.setitem(codec.UPCASTS, ("run.paused", 1), lambda data: {"cause": data["why"]})
    assert codec.decode("run.paused", 1, json.dumps({"why": "rain"}).encode()).cause == "rain"
