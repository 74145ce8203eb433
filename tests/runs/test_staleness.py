import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_s.events import types as events
from harness_s.runs.core.evolve import evolve
from harness_s.runs.replay import replay
from harness_s.values import to_bytes
from tests.support.simulation import Simulation, by_chance, run_created, run_started, write

BOUNDS = st.integers(0, 3)


def created(max_staleness, steps=7, validation_steps=(0, 2, 3, 7), **settings):
    schedule = {"steps": steps, "batch_size": 2, "validation_steps": validation_steps}
    return run_created(schedule=schedule | {"max_staleness": max_staleness}, **settings)


def training_rollouts(run):
    return [job for job in run.all(events.RolloutRequested) if job.purpose != "validation"]


def states(run):
    state = None
    for event, _ in run.entries:
        state = evolve(state, event)
        yield state


@given(BOUNDS, st.integers())
def test_the_version_of_each_rollout_follows_from_its_step(bound, order):
    run = Simulation(created(bound), seed=order).run()
    digests = ["w0", *(update.weights_digest for update in run.all(events.UpdateCompleted))]
    assert {job.step for job in training_rollouts(run)} == set(range(1, 8))
    for job in run.all(events.RolloutRequested):
        version = job.step if job.purpose == "validation" else max(0, job.step - 1 - bound)
        assert (job.policy_version, job.weights_digest) == (version, digests[version])
    assert [job.parent_digest for job in run.all(events.UpdateRequested)] == digests[:-1]


@given(BOUNDS, st.integers())
def test_timing_changes_nothing_but_when_checkpoints_are_pruned(bound, order):
    def decisions(seed):
        run = Simulation(created(bound, transfer={"weight": 1}), seed=seed).run()
        pruned = {digest for each in run.all(events.CheckpointsPruned) for digest in each.weights}
        others = [each for each in run.all(events.Decision) if not isinstance(each, events.CheckpointsPruned)]
        return pruned, sorted(map(to_bytes, others))

    assert decisions(order) == decisions(0)


@pytest.mark.parametrize(("bound", "overlaps"), [(0, False), (1, True)])
def test_sampling_and_calibration_overlap_an_update_only_with_staleness(bound, overlaps):
    beside_an_update = {
        job.purpose
        for state in states(Simulation(created(bound)).run())
        if state.updating
        for slot, job in state.jobs.requests.items()
        if isinstance(job, events.RolloutRequested) and slot not in state.jobs.outcomes
    }
    assert beside_an_update == ({"base", "rescue", "validation"} if overlaps else set())


def test_a_rescue_reads_the_calibration_that_its_step_implies():
    run = Simulation(created(1), lambda job: False).run()
    read = {rescue.step: rescue.routing.calibration_step for rescue in run.all(events.RescueDecided)}
    assert read == {1: 0, 2: 0, 3: 0, 4: 0, 5: 2, 6: 3, 7: 3}


@given(BOUNDS, st.integers())
def test_open_jobs_pin_their_weights_and_the_rest_stays_bounded(bound, order):
    run = Simulation(created(bound, steps=12, validation_steps=(0, 1, 2, 5, 12)), seed=order).run()
    for state in states(run):
        for slot, job in state.jobs.requests.items():
            if isinstance(job, events.RolloutRequested) and slot not in state.jobs.outcomes:
                assert job.weights_digest in ("w0", *state.stored_weights)
        assert len(state.stored_weights) <= 2 * bound + 4
    assert set(run.state.stored_weights) | {"w0"} == {
        "w0",
        run.state.best.weights_digest,
        run.state.latest.weights_digest,
    }


def test_the_best_checkpoint_is_the_one_that_was_calibrated_though_training_has_moved_on():
    run = Simulation(created(2), lambda job: (job.purpose, job.step) == ("validation", 2)).run()
    assert run.state.best.step == 2
    assert run.state.best.weights_digest == run.all(events.UpdateCompleted)[1].weights_digest
    assert run.state.best.weights_digest in run.state.stored_weights


@pytest.mark.parametrize("bound", [1, 2])
def test_a_run_stopped_after_any_event_trains_each_group_exactly_once(bound):
    first = created(bound, steps=4, validation_steps=(0, 1))
    whole = Simulation(first).run()
    for stop in range(1, len(whole.entries)):
        if whole.entries[stop][1] and whole.entries[stop][1] == whole.entries[stop - 1][1]:
            continue  # a batch of decisions is one transaction
        resumed = Simulation(first, seed=stop)
        for entry in [*whole.entries[1:stop], (events.RunStopped(),), (run_started(first),)]:
            resumed.add(*entry)
        assert resumed.run().all(events.UpdateRequested) == whole.all(events.UpdateRequested)
        assert len(resumed.all(events.RolloutRequested)) == len(whole.all(events.RolloutRequested))


@pytest.mark.parametrize("order", range(4))
def test_an_outage_across_several_phases_takes_one_restart_and_replays(order, log):
    first = created(2, method="grpo")
    run = Simulation(first, lambda job: None if job.policy_version >= 2 else by_chance(job), order).run()
    assert "could not run" in run.state.paused
    run.solves = by_chance
    run.add(run_started(first))
    assert run.run().state.finished
    assert [len(group.members) for job in run.all(events.UpdateRequested) for group in job.groups] == [3] * 14
    write(log, run.entries)
    assert replay(log, "run")[0].decisions == len(run.all(events.Decision))


def test_an_extension_samples_from_the_final_weights_as_the_earlier_ones_are_gone():
    run = Simulation(created(2, steps=3)).run()
    run.add(events.RunExtended(steps=7))
    versions = {job.step: job.policy_version for job in training_rollouts(run.run())}
    assert versions == {1: 0, 2: 0, 3: 0, 4: 3, 5: 3, 6: 3, 7: 4}


def test_a_resume_leaves_alone_a_step_whose_update_is_under_way():
    def solves(job):
        return None if (job.purpose, job.step) == ("validation", 2) or "/h0/0/" in job.job_id[:12] else False

    first, reopened = created(1, failures={"max_null_share": 0.4}), []
    for order in range(12):
        run = Simulation(first, solves, order).run()
        if run.state.updating:
            sealed, before = run.state.latest.step + 1, len(run.entries)
            run.solves = by_chance
            run.add(run_started(first))
            later = [event for event, _ in run.run().entries[before:]]
            reopened.append(
                [job for job in later if getattr(job, "purpose", "") == "base" and job.step == sealed]
            )
    assert reopened
    assert not any(reopened)
