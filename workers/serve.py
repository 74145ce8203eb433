"""A Celery worker: a thread for each job in flight, and one event loop for them all."""

import os
import socket
from collections.abc import Sequence

from anyio.from_thread import start_blocking_portal

from harness_s.store.log import Log
from harness_s.workers.broker import TASK, create_app, queue_name
from harness_s.workers.runner import Runner


def serve(log: Log, queues: Sequence[str], concurrency: int) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("C_FORCE_ROOT", "1")  # Celery's warning is about pickle, which is never accepted
    app = create_app(log.database, consumes=True)
    with start_blocking_portal() as portal:
        runner = Runner(log, portal)

        def run_job(stream_id: str, job_id: str) -> None:
            runner.handle(stream_id, job_id)

        app.task(name=TASK, shared=False)(run_job)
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
