"""A Celery worker: a thread for each job in flight, and one event loop for them all."""

import os
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

from anyio.from_thread import start_blocking_portal
from celery.signals import worker_shutting_down

from harness_s.events.types import QUEUES
from harness_s.store.log import Log
from harness_s.store.roster import Membership
from harness_s.workers.adoption import Adoption
from harness_s.workers.broker import TASK, CeleryBroker, create_app, queue_name
from harness_s.workers.runner import Runner, TrainerFactory
from harness_s.workers.updates import Trainer

_QUEUES = {queue_name(queue): queue for queue in QUEUES}


def serve(log: Log, queues: Sequence[str], concurrency: int, make_trainer: TrainerFactory = Trainer) -> None:
    """Until SIGTERM, and then until the jobs in flight are done."""
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("C_FORCE_ROOT", "1")  # Celery's warning is about pickle, which is never accepted
    sys.setswitchinterval(0.0005)  # or a thread that the store has answered waits 5 ms for a busy one
    app = create_app(log.database, consumes=True)
    with ExitStack() as cleanup:
        broker = cleanup.enter_context(closing(CeleryBroker(log.database)))
        membership = Membership(log.database, queues, concurrency)
        cleanup.callback(membership.leave)
        portal = cleanup.enter_context(start_blocking_portal())
        runner = cleanup.enter_context(closing(Runner(log, portal, membership, make_trainer)))
        adoption = Adoption(log, broker, membership.id)
        if "model" in queues:
            adoption.start()

        def run_job(task: Any, stream_id: str, job_id: str) -> None:
            queue = _QUEUES[task.request.delivery_info["routing_key"]]
            if pause := _pass_on_after(membership, runner, stream_id, job_id, queue):
                time.sleep(pause)
                broker.publish(stream_id, [(job_id, queue)])
            else:
                runner.handle(stream_id, job_id)

        def drain(**_: object) -> None:
            membership.draining = True
            adoption.hand_back()

        app.task(name=TASK, shared=False, bind=True)(run_job)
        worker_shutting_down.connect(drain)
        app.Worker(
            hostname=f"harness-s-{os.getpid()}@{socket.gethostname()}",
            queues=[queue_name(queue) for queue in queues],
            pool_cls="threads",
            concurrency=concurrency,
            loglevel="WARNING",
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()


def _pass_on_after(membership: Membership, runner: Runner, stream_id: str, job_id: str, queue: str) -> float:
    """The seconds after which a job that is better done elsewhere goes back in its queue, or else 0."""
    if membership.draining or (queue == "train" and not membership.should_train(stream_id)):
        return 0.05
    # Or a broken worker, which is never busy, would use up all of the job's tries.
    failed_here = queue != "train" and runner.has_failed(stream_id, job_id)
    return 1 if failed_here and membership.has_relief(stream_id, job_id, queue) else 0
