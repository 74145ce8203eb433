import copy
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_s.errors import UserError
from harness_s.events import types as events
from harness_s.runs.core.decide import decide
from harness_s.runs.core.evolve import evolve
from harness_s.values import to_bytes
from tests.support import simulation
from tests.support.simulation import Simulation, by_chance, run_created, run_started


def only(*harnesses):
    return lambda job: job.harness_id in harnesses


def groups(run):
    return [group for update in run.all(events.UpdateRequested) for group in update.groups]


def purposes(group):
    return [member.rollout_id.split("/")[0] for member in group.members]


def test_a_group_with_a_success_is_trained_on_as_it_is():
    run = Simulation(run_created(), lambda job: job.job_id.startswith(f"base/{job.step}/h0/1/")).run()
    assert not run.all(events.RescueDecided)
    assert len(groups(run)) == 8
    for group in groups(run):
        assert [member.advantage for member in group.members] == pytest.approx(
            [-(0.5**0.5), 2**0.5, -(0.5**0.5)]
        )


def test_grpo_keeps_a_failed_group():
    run = Simulation(run_created(method="grpo"), only()).run()
    assert not run.all(events.RescueDecided)
    assert [purposes(group) for group in groups(run)] == [["base"] * 3] * 8
    assert {member.advantage for group in groups(run) for member in group.members} == {0}


def test_h0_rescue_replaces_it_with_fresh_h0_attempts_once():
    run = Simulation(run_created(method="h0_rescue"), only()).run()
    assert [rescue.chosen for rescue in run.all(events.RescueDecided)] == [("h0",) * 3] * 8
    assert [purposes(group) for group in groups(run)] == [["rescue"] * 3] * 8
    seeds = [job.seed for job in run.all(events.RolloutRequested)]
    assert len(set(seeds)) == len(seeds)


@pytest.mark.parametrize("rescue_works", [True, False])
def test_harness_s_replaces_it_with_the_best_distinct_siblings(rescue_works):
    def solves(job):
        if job.purpose == "validation":
            return (job.harness_id, job.task_id) in {("h0", "v0"), ("h0", "v1"), ("e", "v0"), ("d", "v1")}
        return rescue_works and job.harness_id == "e"

    run = Simulation(run_created(), solves).run()
    assert len(run.all(events.RescueDecided)) == 8
    for rescue in run.all(events.RescueDecided):
        assert rescue.chosen == ("e", "d", "a")  # near the task, then overall, then by id; never h0
        assert rescue.failed_group == tuple(f"base/{rescue.step}/h0/{n}/{rescue.task_id}" for n in range(3))
        assert rescue.routing.calibration_step == (0 if rescue.step <= 2 else 2)
    assert [purposes(group) for group in groups(run)] == [["rescue"] * 3] * 8


def test_each_rollout_uses_the_policy_that_its_step_implies():
    run = Simulation(run_created()).run()
    digests = ["w0", *(update.weights_digest for update in run.all(events.UpdateCompleted))]
    for job in run.all(events.RolloutRequested):
        version = job.step if job.purpose == "validation" else job.step - 1
        assert (job.policy_version, job.weights_digest) == (version, digests[version])
        assert job.temperature == (0 if job.purpose == "validation" else 1)
    assert Counter(job.step for job in run.all(events.RolloutRequested) if job.purpose == "validation") == {
        0: 12,
        2: 12,
    }
    assert [job.parent_digest for job in run.all(events.UpdateRequested)] == digests[:-1]


def test_an_epoch_repeats_no_task_and_the_next_is_shuffled_anew():
    run = Simulation(run_created(schedule={"steps": 6, "batch_size": 2})).run()
    drawn = [task for step in run.all(events.StepStarted) for task in step.task_ids]
    assert len(set(drawn[:6])) == len(set(drawn[6:])) == 6
    assert drawn[:6] != drawn[6:]


def test_successful_rescues_are_offered_for_transfer_and_skips_are_counted():
    run = Simulation(run_created(transfer={"weight": 1}), only("a", "b")).run()
    for group in groups(run):
        assert [sample.rollout_id.split("/")[2] for sample in group.transfers] == ["a"]
        assert group.transfers_skipped == 1
    assert len(run.all(events.TransferRequested)) == 16
    assert not Simulation(run_created(), only("a", "b")).run().all(events.TransferRequested)
    assert not Simulation(run_created(transfer={"weight": 1}), only("h0")).run().all(events.TransferRequested)


@given(st.integers(), st.sampled_from(["grpo", "h0_rescue", "harness_s"]))
def test_timing_changes_no_decision(order, method):
    def decisions(seed):
        def solves(job):
            return None if job.seed % 23 == 0 else by_chance(job)

        run = Simulation(run_created(method=method, transfer={"weight": 1}), solves, seed).run()
        assert run.state.finished
        return sorted(map(to_bytes, run.all(events.Decision)))

    assert decisions(order) == decisions(0)


def test_a_run_stopped_after_any_event_trains_the_same_batches():
    created = run_created(schedule={"steps": 2, "batch_size": 2, "validation_steps": [0]})
    whole = Simulation(created).run()
    for stop in range(1, len(whole.entries)):
        resumed = Simulation(created, seed=stop)
        for entry in whole.entries[1:stop]:
            resumed.add(*entry)
        if whole.entries[stop][1] and whole.entries[stop][1] == whole.entries[stop - 1][1]:
            continue  # a batch of decisions is one transaction
        resumed.add(run_started(created))
        assert resumed.run().all(events.UpdateRequested) == whole.all(events.UpdateRequested)


def test_evolve_and_decide_leave_their_input_alone():
    state = None
    for event, _ in Simulation(run_created(schedule={"steps": 1, "batch_size": 2}), only("a")).run().entries:
        before = copy.deepcopy(state)
        following = evolve(state, event)
        assert decide(following) == decide(following)
        assert state == before
        state = following


def test_a_null_is_left_out_and_never_triggers_a_rescue():
    run = Simulation(
        run_created(failures={"max_null_share": 0.5}), lambda job: None if "/h0/2/" in job.job_id else False
    )
    assert not run.run().all(events.RescueDecided)
    assert [purposes(group) for group in groups(run)] == [["base"] * 2] * 8


def test_too_many_nulls_pause_the_run_and_a_restart_asks_for_only_those_again():
    created = run_created()
    run = Simulation(
        created, lambda job: None if job.step == 3 and "/h0/0/" not in job.job_id else by_chance(job)
    ).run()
    assert run.state.paused == "4 of 6 rollouts could not run: no engine"
    assert run.state.latest.step == 2

    run.solves = by_chance
    run.add(run_started(created))
    assert run.run().state.finished
    base = [job for job in run.all(events.RolloutRequested) if (job.purpose, job.step) == ("base", 3)]
    assert len(base) == 10
    assert {job.seed for job in base[6:]} < {job.seed for job in base[:6]}


@pytest.mark.parametrize("kind", [events.UpdateRequested, events.RouteRequested])
def test_a_failed_update_or_route_pauses_the_run(kind, monkeypatch):
    sound = simulation.outcome_of
    with monkeypatch.context() as patch:
        patch.setattr(
            simulation,
            "outcome_of",
            lambda job, solves: (
                events.JobFailed(job_id=job.job_id, error="boom", attempts=3)
                if isinstance(job, kind)
                else sound(job, solves)
            ),
        )
        run = Simulation(run_created(), only("a")).run()
    assert run.state.paused.endswith("failed: boom")
    run.add(run_started(run.state.created))
    assert [update.step for update in run.run().all(events.UpdateCompleted)] == [1, 2, 3, 4]


def test_only_best_and_final_survive_and_nothing_goes_before_its_successor_is_logged():
    schedule = {"steps": 5, "batch_size": 2, "validation_steps": [0, 1, 2, 3, 5]}

    def solves(job):
        return job.harness_id == "h0" and (job.step in (1, 2) or job.task_id == "v0")

    run = Simulation(run_created(schedule=schedule, checkpoints={"restart_every": 2}), solves).run()
    digests = {update.step: update.weights_digest for update in run.all(events.UpdateCompleted)}
    assert run.all(events.RunFinished)[0].best_step == 2  # of two equals, the later
    assert run.state.stored_weights == (digests[2], digests[5])
    assert run.state.restart_points == ("r5",)

    state = None
    for event, _ in run.entries:
        state = evolve(state, event)
        if state.latest.step:
            assert state.latest.weights_digest in state.stored_weights
            assert state.restart_points or state.latest.step < 2


def test_a_finished_run_can_be_extended_to_what_a_longer_one_would_have_done():
    short = Simulation(run_created(schedule={"steps": 2, "batch_size": 2, "validation_steps": [0, 3]})).run()
    short.add(events.RunExtended(steps=4))
    long = Simulation(run_created(schedule={"steps": 4, "batch_size": 2, "validation_steps": [0, 3]})).run()
    assert groups(short.run()) == groups(long)
    assert [each.step for each in short.all(events.CalibrationCompleted)] == [0, 3]


def test_rules_of_another_version_are_refused():
    with pytest.raises(UserError, match="rules version 2"):
        evolve(None, run_created().model_copy(update={"rules_version": 2}))


def evaluation(harness, calibration=None):
    created = run_created()
    return events.EvaluationCreated(
        parent=events.Parent(run_id="run", seq=1, hash=""),
        rules_version=1,
        recipe=created.recipe,
        step=0,
        weights_digest="w0",
        harness=harness,
        harness_blobs=created.harness_blobs,
        task_ids=("x0", "x1"),
        calibration=calibration,
    )


def test_an_evaluation_counts_a_null_as_a_failure_and_says_so():
    outcomes = {"test/0/h0/0/x0": True, "test/0/h0/1/x0": True, "test/0/h0/0/x1": None}
    result = Simulation(evaluation("h0"), lambda job: outcomes.get(job.job_id, False)).run().state.result
    assert (result.avg_at_k, result.pass_at_k, result.infrastructure_failures) == (2 / 6, 1 / 2, 1)


def test_an_evaluation_with_a_dead_engine_pauses_instead_of_scoring_zero():
    assert Simulation(evaluation("h0"), lambda job: None).run().state.paused


@pytest.mark.parametrize("winner", ["h0", "d"])
def test_rank1_picks_any_harness_h0_included_before_the_first_attempt(winner):
    [calibration, _] = Simulation(run_created(), only(winner)).run().all(events.CalibrationCompleted)
    run = Simulation(evaluation("rank1", calibration)).run()
    assert [job.harness_id for job in run.all(events.RolloutRequested)] == [winner] * 6
    kinds = [event.type for event, _ in run.entries]
    assert "harness.chosen" not in kinds[kinds.index("rollout.requested") :]
