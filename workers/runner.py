"""One delivery of one job: claim it, do it within its deadline, and record what came of it."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import anyio
from anyio.from_thread import BlockingPortal

from harness_s import plugins
from harness_s.engines.protocol import Engine, SharesMemory
from harness_s.events import types as events
from harness_s.store.leases import Lease, Leases
from harness_s.store.log import Log
from harness_s.values import to_bytes
from harness_s.workers import rollouts, routes
from harness_s.workers.heartbeat import FIRST_LEASE_SECONDS, Heartbeat
from harness_s.workers.run_context import Done, RunContext, Work

if TYPE_CHECKING:
    from harness_s.workers.updates import Trainer

logger = logging.getLogger(__name__)

_LOADING_SECONDS = 3600
_MOST_ERROR_CHARS = 500


class Runner:
    """Called from many Celery threads. Their jobs all run as coroutines on the portal's one loop."""

    def __init__(self, log: Log, portal: BlockingPortal) -> None:
        self._log, self._portal = log, portal
        self._leases = Leases(log.database)
        self._heartbeat = Heartbeat(self._leases)
        self._context = lru_cache(maxsize=8)(partial(RunContext, log))
        self._reading, self._loading = threading.Lock(), threading.Lock()
        self._engines: dict[bytes, Engine] = {}
        self._trainer: Trainer | None = None
        self._training = ThreadPoolExecutor(1, thread_name_prefix="trainer")

    def handle(self, stream_id: str, job_id: str) -> None:
        lease = self._leases.claim(stream_id, job_id, FIRST_LEASE_SECONDS)
        if lease is None:
            return
        with self._reading:
            run = self._context(lease.run_id, stream_id, lease.start_seq)
        runtime = run.recipe.runtime
        tries = 1 + runtime.restart_attempts
        if lease.attempt > tries:
            self._give_up(lease, "its worker died or hung on the last try", tries)
            return
        is_update = isinstance(lease.request, events.UpdateRequested)
        deadline = runtime.update_deadline_seconds if is_update else runtime.rollout_deadline_seconds
        try:
            with self._heartbeat.holding(lease, runtime.lease_seconds, _LOADING_SECONDS), self._loading:
                work = self._ready(run, lease.request)
            with self._heartbeat.holding(lease, runtime.lease_seconds, deadline):
                outcome, blobs = self._portal.call(_within, deadline, work)
            self._log.settle(stream_id, outcome, blobs)
        except Exception as error:
            logger.exception("try %d of %s failed", lease.attempt, job_id)
            reason = plugins.without_secrets(run.recipe, f"{type(error).__name__}: {error}")
            if lease.attempt == tries:
                self._give_up(lease, reason, tries)
            else:
                self._leases.release(lease, retry_in=2 ** (lease.attempt - 1))

    def _give_up(self, lease: Lease, reason: str, tries: int) -> None:
        error = reason[:_MOST_ERROR_CHARS]
        failure = events.JobFailed(job_id=lease.request.job_id, error=error, attempts=tries)
        self._log.settle(lease.stream_id, failure)

    def _ready(self, run: RunContext, job: events.JobRequest) -> Work:
        match job:
            case events.RolloutRequested():
                return rollouts.rollout(run, self._engine(run), job)
            case events.TransferRequested():
                return rollouts.transfer(run, job)
            case events.RouteRequested():
                return routes.route(run, job)
            case events.UpdateRequested():
                return self._update(run, job)
        raise TypeError(f"no worker knows the job {job.type}")

    def _engine(self, run: RunContext) -> Engine:
        """Runs with the same engine settings share one engine, and so one model's memory."""
        settings = to_bytes(run.recipe.engine)
        if settings not in self._engines:
            self._engines[settings] = run.plugin("engine")
        return self._engines[settings]

    def _update(self, run: RunContext, job: events.UpdateRequested) -> Work:
        from harness_s.workers.updates import Trainer

        trainer = self._trainer = self._trainer or Trainer()
        for engine in self._engines.values():
            if isinstance(engine, SharesMemory):
                engine.release()

        async def work() -> Done:
            # A thread cannot be cancelled, so the heartbeat ends the worker if this one is stuck.
            with anyio.CancelScope(shield=True):
                outcome = await asyncio.wrap_future(self._training.submit(trainer.update, run, job))
            return outcome, []

        return work


async def _within(seconds: float, work: Work) -> Done:
    with anyio.move_on_after(seconds):
        return await work()
    raise TimeoutError(f"no result within the deadline of {seconds:g} s")
