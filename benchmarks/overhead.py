"""`overhead`: rollouts through Postgres, the coordinator and a Celery worker, against a bare asyncio loop.

Both sides run the same agent loop on the same timed stand-in for an engine. A rollout is a single call,
so every second of the engine's pays for a whole job.
"""

import asyncio
import json
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from harness_s.engines.protocol import Generation, Request
from harness_s.events.types import RolloutCompleted, RolloutRequested, RunStarted
from harness_s.harness.agent import Agent
from harness_s.store.database import Database
from harness_s.store.embedded import embedded_postgres
from harness_s.store.log import Log
from harness_s.workers.run_context import RunContext
from tests.support.commands import Run, background
from tests.support.scripted import write_project
from tests.support.tiny_model import save_tiny_model

IN_FLIGHT, LATENCY_SECONDS, WAVES = 64, 1.0, 15
TEST_TASKS, GROUP = 4, 4  # as `write_project` has them
ROLLOUTS = WAVES * IN_FLIGHT


@dataclass(frozen=True)
class Traffic:
    began: float  # with the first request, so that neither side pays for loading its tokenizer
    most_at_once: int
    mean_delay: float  # from a request's end to the start of the one that takes its place


class SleepingEngine:
    """A stand-in that answers after a set time, and notes in a file when each request came and went."""

    def __init__(self, control: str, reply: list[int]) -> None:
        self._notes, self._reply = Path(control, "requests"), reply

    async def generate(self, request: Request) -> Generation:
        came = time.time()
        await asyncio.sleep(LATENCY_SECONDS)
        with self._notes.open("a") as notes:
            print(came, time.time(), file=notes)
        ids = [*self._reply, min(request.stop_ids)]
        return Generation(ids, [-1.0] * len(ids), True, request.weights.digest)

    def forget(self) -> None:
        self._notes.unlink()

    def traffic(self) -> Traffic:
        spans = [map(float, line.split()) for line in self._notes.read_text().splitlines()]
        starts, ends = map(sorted, zip(*spans, strict=True))
        most = max(count - sum(end <= start for end in ends) for count, start in enumerate(starts, 1))
        delays = [start - end for start, end in zip(starts[IN_FLIGHT:], ends, strict=False)]
        return Traffic(starts[0], most, fmean(delays))


def measure() -> dict[str, object]:
    with TemporaryDirectory() as scratch, embedded_postgres(Path(scratch, "store")) as url:
        return compare(url, Path(scratch))


def compare(url: str, folder: Path) -> dict[str, object]:
    from harness_s.engines.chat import Chat

    env = {"HARNESS_S_DATABASE_URL": url, "HARNESS_S_BROKER_URL": ""}
    model = save_tiny_model(folder / "model", seed=0)
    reply = Chat(model).encode("```say\nword\n```")
    settings = {
        "engine.name": f"{__name__}:SleepingEngine",
        "engine.options.reply": json.dumps(reply),
        "runtime.concurrency": IN_FLIGHT // GROUP,
        "runtime.lease_seconds": 30,
        "evaluation.attempts": ROLLOUTS // TEST_TASKS,
    }
    run = Run(write_project(folder, model), folder / "run", env, [f"{k}={v}" for k, v in settings.items()])
    engine = SleepingEngine(str(run.control), reply)
    # With a place to spare for an update, as `train` starts its own worker.
    with background("worker", "--concurrency", IN_FLIGHT + 1, env=env, stdout=sys.stderr):
        run("prepare", *run.arguments)
        run("evaluate", "--checkpoint=initial", "--harness=plain0")  # the worker loads its tokenizer
        engine.forget()
        run("evaluate", "--checkpoint=initial", "--harness=wise")
    run("replay")
    ours = engine.traffic()
    engine.forget()

    with closing(Database(url)) as database:
        log = Log(database)
        stream_id = next(each for each in log.streams("run") if "wise" in each)
        *_, (_, _, since_last_outcome) = log.ages(stream_id, [RolloutCompleted])
        seconds = time.time() - since_last_outcome - ours.began
        outcomes = log.events(stream_id, RolloutCompleted)
        context = RunContext(log, "run", stream_id, next(log.read(stream_id, types=[RunStarted])).seq)
        tokens = asyncio.run(_bare(context, engine, log.events(stream_id, RolloutRequested)))
        ended, bare = time.time(), engine.traffic()
    bare_seconds, most = ended - bare.began, [ours.most_at_once, bare.most_at_once]

    if max(most) > IN_FLIGHT:
        raise RuntimeError(f"the engine saw {max(most)} requests at once")
    if len(outcomes) != ROLLOUTS or sorted(tokens) != sorted(each.total_tokens for each in outcomes):
        raise RuntimeError("the two sides did not do the same work")
    return {
        "ratio": round(bare_seconds / seconds, 3),
        "rollouts_per_second": round(ROLLOUTS / seconds, 1),
        "bare_rollouts_per_second": round(ROLLOUTS / bare_seconds, 1),
        "milliseconds_between_rollouts": round(1000 * ours.mean_delay, 1),
        "bare_milliseconds_between_rollouts": round(1000 * bare.mean_delay, 1),
        "most_in_flight": most,
        "rollouts": ROLLOUTS,
        "engine": f"stand-in with {LATENCY_SECONDS:g} s latency",
    }


async def _bare(run: RunContext, engine: SleepingEngine, jobs: Sequence[RolloutRequested]) -> list[int]:
    """Nothing is recorded. It gives each rollout's number of tokens."""
    rules, tasks, environment = run.rules, run.tasks, run.environment
    harness, weights = run.harness(jobs[0].harness_blob), run.weights(jobs[0].weights_digest)
    places = asyncio.Semaphore(IN_FLIGHT)

    async def policy(job: RolloutRequested, context: Sequence[int], max_tokens: int) -> Generation:
        request = Request(weights, context, max_tokens, job.temperature, job.seed, rules.chat.stop_ids)
        return await engine.generate(request)

    async def rollout(job: RolloutRequested) -> int:
        async with places, environment.open(tasks[job.task_id]) as episode:
            attempt = await Agent(rules, harness, episode, partial(policy, job)).run()
            await episode.grade()
        return sum(len(segment.ids) for segment in attempt.segments)

    return await asyncio.gather(*map(rollout, jobs))
