from harness_s.events import types as events
from harness_s.store.detached import Detached
from harness_s.store.leases import Leases
from harness_s.store.roster import Membership, live_workers
from tests.support.simulation import Simulation, run_created, run_started, write


def lapse(log, member):
    log.database.run("UPDATE harness_s.workers SET alive_until = now() WHERE worker_id = :id", id=member.id)


def test_a_run_s_updates_go_where_its_trainer_is_while_that_worker_lives(log):
    first, second = (Membership(log.database, ["train"], 1) for _ in range(2))
    Membership(log.database, ["rollout"], 1)

    def willing(run_id):
        return [member.should_train(run_id) for member in (first, second)]

    assert willing("a") == [True, True]
    first.now_trains("a")
    assert (willing("a"), willing("b")) == ([True, False], [False, True])
    second.now_trains("b")
    assert willing("c") == [True, True]
    lapse(log, first)
    assert second.should_train("a")
    assert len(live_workers(log.database)) == 2


def test_a_detached_run_has_one_coordinator_and_taking_it_over_ends_that(log):
    first, second = (Membership(log.database, ["model"], 1) for _ in range(2))
    detached, epoch = Detached(log.database), log.take_over("run", "run")
    detached.add("run", epoch)
    [earlier] = detached.adopt(first.id)
    assert detached.adopt(second.id) == []
    lapse(log, first)
    [later] = detached.adopt(first.id)  # back after an outage, beside its own superseded coordinator
    assert (earlier.epoch, later.epoch) == (epoch + 1, epoch + 2)
    first.renew()
    detached.hand_back(earlier)
    detached.remove(earlier)
    assert detached.adopt(second.id) == []
    assert detached.has("run")
    log.take_over("run", "run")
    detached.add("run", epoch)  # too late
    assert not detached.has("run")


def test_a_calibration_keeps_neither_a_step_nor_an_update_waiting(log):
    created = run_created()
    run = Simulation(created).run()
    validation = [job for job in run.all(events.RolloutRequested) if job.purpose == "validation"]
    base = [job for job in run.all(events.RolloutRequested) if job.purpose == "base"]
    later = [*base[:2], run.all(events.UpdateRequested)[0]]
    write(log, [(event, None) for event in (created, run_started(created), *validation, *later)])
    due = [job_id for job_id, _ in Leases(log.database).due("run", 3, 60)]
    assert due == [job.job_id for job in (validation[0], *later)]
    assert Leases(log.database).due("run", 3, 60) == []
