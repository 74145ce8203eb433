"""A training step: a group for each task, a rescue where all of it failed, then one update."""

from collections.abc import Sequence

from harness_s.events import types as events
from harness_s.events.types import Decision, Group, RolloutCompleted
from harness_s.harness.spec import H0
from harness_s.routing.ranking import rank
from harness_s.runs.core import requests
from harness_s.runs.core.state import Training
from harness_s.training.advantages import advantages
from harness_s.values import digest_of


def take_step(state: Training) -> list[Decision]:
    recipe, step = state.recipe, state.latest.step + 1
    if not state.batch:
        return [events.StepStarted(step=step, task_ids=draw_tasks(state.created, step))]

    progress = [_advance(state, task_id) for task_id in sorted(state.batch)]
    decisions = [decision for each in progress if isinstance(each, list) for decision in each]
    if decisions or state.jobs.open:
        return decisions
    update = events.UpdateRequested(
        job_id=f"update/{step}",
        step=step,
        parent_digest=state.latest.weights_digest,
        groups=tuple(each for each in progress if isinstance(each, Group)),
        save_restart_point=step == state.steps or step % recipe.checkpoints.restart_every == 0,
    )
    return state.jobs.pause(recipe.failures.max_null_share) or state.jobs.unrequested([update])


def draw_tasks(created: events.RunCreated, step: int) -> tuple[str, ...]:
    """Each epoch is a fresh shuffle, cut into whole batches, so no batch holds a task twice."""
    recipe, task_ids = created.recipe, created.task_ids["train"]
    seed = recipe.seed if recipe.train_seed is None else recipe.train_seed
    size = recipe.schedule.batch_size
    epoch, batch = divmod(step - 1, len(task_ids) // size)
    order = sorted(task_ids, key=lambda task_id: digest_of([seed, "order", epoch, task_id]))
    return tuple(order[batch * size : (batch + 1) * size])


def _advance(state: Training, task_id: str) -> list[Decision] | Group:
    """The task's final group or, until there is one, what to do towards it."""
    created, jobs = state.created, state.jobs
    rescue = state.rescues.get(task_id)
    if rescue:
        wanted = requests.rollouts(created, "rescue", state.latest, task_id, rescue.chosen)
    else:
        wanted = requests.rollouts(
            created, "base", state.latest, task_id, [H0] * created.recipe.sampling.group_size
        )
    if not jobs.settled(wanted):
        return jobs.unrequested(wanted)

    group = sorted(jobs.results(wanted, RolloutCompleted), key=lambda rollout: rollout.job_id)
    # A null is no failure, so a group with one never calls for a rescue.
    all_failed = len(group) == len(wanted) and not any(rollout.success for rollout in group)
    if all_failed and not rescue and created.recipe.method != "grpo":
        return _rescue(state, task_id, group)

    transferable = [each for each in group if each.success and rescue and created.recipe.transfer.weight]
    transfers = [_transfer(state, task_id, rollout) for rollout in transferable]
    if not jobs.settled(transfers):
        return jobs.unrequested(transfers)
    return _final_group(state, task_id, group, transfers)


def _rescue(state: Training, task_id: str, failed: Sequence[RolloutCompleted]) -> list[Decision]:
    step, size = state.latest.step + 1, len(failed)
    routing, chosen = None, (H0,) * size
    if state.created.recipe.method == "harness_s":
        assert state.calibration, "step 0 is calibrated before any step starts"
        siblings = [harness_id for harness_id in state.created.harness_blobs if harness_id != H0]
        route = requests.route(state.created, step, task_id, state.calibration.step, siblings)
        advice = state.jobs.result(route, events.RouteCompleted)
        if advice is None:
            return state.jobs.unrequested([route])
        routing = rank(state.calibration, advice, siblings)
        chosen = tuple(ranked.harness_id for ranked in routing.ranking[:size])
    failed_group = tuple(rollout.job_id for rollout in failed)
    return [
        events.RescueDecided(
            step=step, task_id=task_id, failed_group=failed_group, routing=routing, chosen=chosen
        )
    ]


def _transfer(state: Training, task_id: str, rollout: RolloutCompleted) -> events.TransferRequested:
    return events.TransferRequested(
        job_id=f"transfer/{rollout.job_id}",
        step=state.latest.step + 1,
        task_id=task_id,
        rollout_id=rollout.job_id,
        tokens_blob=rollout.tokens_blob,
        transcript_blob=rollout.transcript_blob,
        harness_blob=state.created.harness_blobs[H0],
    )


def _final_group(
    state: Training,
    task_id: str,
    group: Sequence[RolloutCompleted],
    transfers: Sequence[events.TransferRequested],
) -> Group:
    members = tuple(
        events.GroupMember(rollout_id=rollout.job_id, tokens_blob=rollout.tokens_blob, advantage=advantage)
        for rollout, advantage in zip(group, advantages([rollout.reward for rollout in group]), strict=True)
    )
    samples = tuple(
        events.TransferSample(rollout_id=job.rollout_id, tokens_blob=restaged.tokens_blob)
        for job in transfers
        if (restaged := state.jobs.result(job, events.TransferCompleted)) and restaged.tokens_blob
    )
    return Group(
        task_id=task_id, members=members, transfers=samples, transfers_skipped=len(transfers) - len(samples)
    )
