import pytest

from harness_s.events import types as events
from harness_s.runs.replay import Breach, replay
from tests.support.simulation import Simulation, run_created, write


@pytest.fixture
def entries():
    return Simulation(run_created(transfer={"weight": 1}), seed=1).run().entries


def first(entries, kind):
    return next(index for index, (event, _) in enumerate(entries) if isinstance(event, kind))


def as_superuser(log, statement):
    with log.database.setting_up() as connection:
        connection.exec_driver_sql(f"SET LOCAL session_replication_role = replica; {statement}")


def test_a_sound_log_holds_even_where_outcomes_came_between_reading_and_deciding(log, entries):
    late = [n for n, (_, read) in enumerate(entries) if read and isinstance(entries[read][0], events.Outcome)]
    assert late
    write(log, entries)
    [verified] = replay(log, "run")
    assert verified.events == len(entries)
    assert verified.decisions == sum(isinstance(event, events.Decision) for event, _ in entries)


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("UPDATE harness_s.events SET body = body || ' '::bytea WHERE seq = 20", "event 20: its hash"),
        ("UPDATE harness_s.events SET read_seq = NULL WHERE seq = 2", "event 2: its hash"),
        ("DELETE FROM harness_s.events WHERE seq = 20", "event 20: it is missing"),
        ("DELETE FROM harness_s.events WHERE seq = 1", "event 1: it is missing"),
        ("DELETE FROM harness_s.events WHERE seq > 5", "the log ends before"),
        ("DELETE FROM harness_s.blobs", "event 1: its blob"),
    ],
)
def test_tampering_is_named(log, entries, statement, problem):
    write(log, entries)
    as_superuser(log, statement)
    with pytest.raises(Breach, match=problem):
        replay(log, "run")


def test_a_forged_decision_is_caught_though_its_chain_holds(log, entries):
    index = first(entries, events.RescueDecided)
    rescue, read_seq = entries[index]
    entries[index] = rescue.model_copy(update={"chosen": rescue.chosen[::-1]}), read_seq
    write(log, entries)
    with pytest.raises(Breach, match=f"event {index + 1}: .* differs in chosen"):
        replay(log, "run")


def test_a_forged_reward_no_longer_explains_the_decisions_after_it(log, entries):
    index = first(entries, events.RolloutCompleted)
    rollout, _ = entries[index]
    entries[index] = rollout.model_copy(update={"success": not rollout.success}), None
    write(log, entries)
    with pytest.raises(Breach, match="differs in solved"):
        replay(log, "run")


@pytest.mark.parametrize("claims_to_have_read", [True, False])
def test_a_decision_that_the_rules_never_made_is_caught(log, entries, claims_to_have_read):
    extra = events.StepStarted(step=9, task_ids=("t0",))
    write(log, [*entries, (extra, len(entries) if claims_to_have_read else None)])
    with pytest.raises(Breach, match=f"event {len(entries) + 1}"):
        replay(log, "run")
