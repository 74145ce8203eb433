"""Calls that share a statement must come out as they would have one by one."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sqlalchemy.exc import DBAPIError

from harness_s.events import codec
from harness_s.events.types import Neighbour, RouteCompleted
from harness_s.store.group_commit import GroupCommit
from harness_s.store.leases import Leases
from harness_s.values import sha256, to_bytes
from tests.store.test_log import failure, open_jobs, request
from tests.support.commands import wait_until
from tests.support.scripted import AWKWARD_TEXT
from tests.support.simulation import Simulation, run_created

INSERT = "INSERT INTO harness_s.events (stream_id, type, version, body, seq, hash, epoch, settles) VALUES "


def as_one_group(group_commit, calls):
    """The calls' futures. They queue, in order, behind a leader that is held up."""
    with ThreadPoolExecutor(len(calls)) as pool:
        group_commit._led, futures = True, []
        for call in calls:
            futures.append(pool.submit(call))
            wait_until(lambda: len(group_commit._waiting) == len(futures))
        group_commit._hand_over()
    return futures


def settle_together(log, outcomes):
    calls = [lambda each=each: log.settle("run", each, [each.error.encode()]) for each in outcomes]
    return as_one_group(log._outcomes("run"), calls)


def test_those_who_come_during_a_write_share_the_next_and_none_returns_before_its_own():
    groups, disk = [], threading.Event()

    def write(items):
        groups.append(sorted(items))
        disk.wait()
        return [-item for item in items]

    commits = GroupCommit(write)
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(commits.submit, 1)]
        wait_until(lambda: groups)
        futures += [pool.submit(commits.submit, item) for item in (2, 3, 4)]
        wait_until(lambda: len(commits._waiting) == 3)
        returned_early = any(future.done() for future in futures)
        disk.set()
    assert not returned_early
    assert [future.result() for future in futures] == [-1, -2, -3, -4]
    assert groups == [[1], [2, 3, 4]]


def test_a_group_of_outcomes_gives_the_log_that_single_ones_give(log):
    outcomes = [failure("a", "first"), failure("b"), failure("a", "second"), failure("c")]
    open_jobs(log, *"abcd")
    log.append("plain", log.take_over("plain", "plain"), [request(name) for name in "abcd"])

    together = [future.result() for future in settle_together(log, outcomes)]
    assert together == [log.settle("plain", each) for each in outcomes] == [True, True, False, True]
    assert list(log.read("run")) == list(log.read("plain"))
    assert log.blob(sha256(b"first")) == b"first"
    assert Leases(log.database).due("run", 10, 600) == [("d", "model")]
    commits = "SELECT DISTINCT xmin::text FROM harness_s.events WHERE stream_id = 'run' AND settles > ''"
    assert len(log.database.run(commits)) == 1


def test_a_bad_outcome_fails_alone(log):
    open_jobs(log, *"ab")
    first, bad, last = settle_together(log, [failure("a"), failure("never asked for"), failure("b")])
    assert first.result()
    assert last.result()
    assert "outcome_has_request" in str(bad.exception())


def test_a_group_of_claims_gives_each_open_job_once(log):
    open_jobs(log, *"abcd")
    leases = Leases(log.database)
    log.settle("run", failure("c"))
    leases.claim("run", "d", 600)
    calls = [lambda name=name: leases.claim("run", name, 600) for name in "abacd"]
    a, b, *refused = (future.result() for future in as_one_group(leases._claims("run", 600, None), calls))
    assert (a.request, b.request, refused) == (request("a"), request("b"), [None] * 3)
    assert a.id != b.id


def test_no_client_chooses_a_number_or_a_hash(log):
    open_jobs(log, *"ab")
    log.database.run(
        INSERT + "('run', 't', 1, '', 9, 'x', NULL, 'a'), ('run', 't', 1, '', 1, 'x', NULL, 'b')"
    )
    previous, records = codec.GENESIS, list(log.read("run"))
    assert [record.seq for record in records] == [1, 2, 3, 4]
    for record in records:
        assert record.hash == record.chained_hash(previous)
        previous = record.hash


@pytest.mark.parametrize(
    ("second_row", "refusal"),
    [
        ("('run', 't', 1, '', 0, '', NULL, 'a')", "one_outcome_per_job"),
        ("('run', 't', 1, '', 0, '', NULL, 'z')", "outcome_has_request"),
        ("('run', 't', 1, '', 0, '', 0, NULL)", "another coordinator"),
        ("('nowhere', 't', 1, '', 0, '', 1, NULL)", "no stream"),
    ],
)
def test_a_sound_row_lets_no_bad_one_in_behind_it(log, second_row, refusal):
    open_jobs(log, "a")
    with pytest.raises(DBAPIError, match=refusal):
        log.database.run(INSERT + "('run', 't', 1, '', 0, '', NULL, 'a'), " + second_row)
    assert len(list(log.read("run"))) == 1


@pytest.mark.parametrize("statement", ["DELETE FROM {}", "UPDATE {} SET stream_id = 'x', run_id = 'x'"])
def test_events_cannot_lose_their_stream(log, statement):
    open_jobs(log, "a")
    with pytest.raises(DBAPIError, match="append-only"):
        log.database.run(statement.format("harness_s.streams"))


def test_a_connection_that_was_just_ended_is_replaced_unnoticed(log):
    with psycopg.connect(log.database.url, autocommit=True) as admin:
        [(backend,)] = log.database.run("SELECT pg_backend_pid()")
        admin.execute("SELECT pg_terminate_backend(%s, 60000)", [backend])
    assert log.database.run("SELECT pg_backend_pid()") != [(backend,)]


def test_the_quick_encoding_says_what_the_plain_one_does():
    tiny = RouteCompleted(job_id="é\0😀", neighbours=[Neighbour(task_id="t", similarity=1e-7)], scores={})
    logged = [event for event, _ in Simulation(run_created()).run().entries]
    for event in [tiny, failure("a", AWKWARD_TEXT), *logged]:
        assert json.loads(codec.encode(event)) == json.loads(to_bytes(event))
    with pytest.raises(ValueError, match="not JSON compliant"):
        codec.encode(tiny.model_copy(update={"scores": {"h0": float("nan")}}))
