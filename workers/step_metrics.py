"""What a step's rollouts were like: all of them, base and rescue, whether or not they were trained on."""

from collections import Counter
from statistics import fmean
from typing import get_args

from harness_s.events.trajectory import StopReason, decode_segments
from harness_s.events.types import RolloutCompleted, StepStarted, UpdateRequested
from harness_s.runs.core.jobs import Phase, phase_of
from harness_s.store.log import Log


def seconds_before_update(log: Log, run_id: str, step: int) -> dict[str, float]:
    """From the step's start to the request for its update, and from there until now."""
    started = log.ages(run_id, [StepStarted])[step - 1][2]
    requested = log.ages(run_id, [UpdateRequested])[-1][2]
    return {"sampling_seconds": round(started - requested, 3), "waiting_seconds": round(requested, 3)}


def sampling_metrics(log: Log, run_id: str, step: int) -> dict[str, float]:
    starts = list(log.read(run_id, types=[StepStarted]))
    later = log.events(run_id, RolloutCompleted, after=starts[step - 1].seq)
    rollouts = sorted(
        (each for each in later if phase_of(each.job_id) == Phase(step)), key=lambda r: r.job_id
    )
    if not rollouts:
        return {}
    tokens = log.blobs([each.tokens_blob for each in rollouts])
    surprisal = -sum(
        sum(segment.logprobs) for each in rollouts for segment in decode_segments(tokens[each.tokens_blob])
    )
    replies, contexts = [each.policy_tokens for each in rollouts], [each.total_tokens for each in rollouts]
    stops = Counter(each.stop_reason for each in rollouts)
    return {
        "rollouts": len(rollouts),
        "staleness": step - 1 - min(each.policy_version for each in rollouts),
        "mean_reward": fmean(each.reward for each in rollouts),
        "sampled_entropy": surprisal / max(sum(replies), 1),
        "mean_policy_tokens": fmean(replies),
        "max_policy_tokens": max(replies),
        "mean_total_tokens": fmean(contexts),
        "max_total_tokens": max(contexts),
        "engine_share": sum(each.engine_seconds for each in rollouts)
        / (sum(each.seconds for each in rollouts) or 1),
    } | {f"stop_{reason}": stops[reason] for reason in get_args(StopReason)}
