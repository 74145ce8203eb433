"""`append`: 32 threads that record 1 KB events, against the `eventsourcing` library on the same Postgres.

Each of our calls is a worker's `Log.settle`: one outcome, durable on return. The peer saves 32 events a
call, or one. Events are built beforehand on both sides, and encoded on the clock.
"""

import random
import string
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import psycopg
from eventsourcing.application import Application
from eventsourcing.domain import DomainEvent, datetime_now_with_tzinfo

from benchmarks.stores import empty_log
from harness_s.events.codec import GENESIS
from harness_s.events.types import JobFailed, RouteRequested
from harness_s.store.embedded import embedded_postgres
from harness_s.store.leases import Leases
from harness_s.values import to_bytes

PRODUCERS, EVENT_BYTES, BATCH = 32, 1024, 32
EVENTS, SINGLE_EVENTS, ROUNDS = 16384, 2048, 3
_DURABILITY = ("fsync", "synchronous_commit")
PEER_SETTINGS = [
    {"POSTGRES_POOL_SIZE": size, "POSTGRES_ENABLE_DB_FUNCTIONS": functions}
    for size, functions in product(("1", "4", "32"), "ny")
]


class Failed(DomainEvent):
    job_id: str
    error: str
    attempts: int


def measure() -> dict[str, object]:
    outcomes = [_outcome(number) for number in range(EVENTS)]
    with TemporaryDirectory() as scratch, embedded_postgres(Path(scratch)) as url:
        with psycopg.connect(url) as server:
            if any(server.execute(f"SHOW {name}").fetchone() != ("on",) for name in _DURABILITY):
                raise RuntimeError("commits are not durable on this server")
        batched = partial(_peer_rate, url, outcomes, BATCH)
        single = partial(_peer_rate, url, outcomes[:SINGLE_EVENTS], 1)
        for_batches, for_singles = max(PEER_SETTINGS, key=batched), max(PEER_SETTINGS, key=single)
        rounds = [
            (_our_rate(url, outcomes), batched(for_batches), single(for_singles)) for _ in range(ROUNDS)
        ]
    ours, peer_batched, peer_single = map(median, zip(*rounds, strict=True))
    return {
        "ratio": round(ours / peer_batched, 2),
        "ratio_to_single_appends": round(ours / peer_single, 2),
        "events_per_second": round(ours),
        "peer_batched_events_per_second": round(peer_batched),
        "peer_single_events_per_second": round(peer_single),
        "peer_settings": {"batched": for_batches, "single": for_singles},
        "producers": PRODUCERS,
        "event_bytes": len(to_bytes(outcomes[0])),
    }


def _outcome(number: int) -> JobFailed:
    bare = JobFailed(job_id=f"route/1/task-{number:05}", error="", attempts=1)
    text = random.Random(number).choices(string.ascii_letters, k=EVENT_BYTES - len(to_bytes(bare)))
    return bare.model_copy(update={"error": "".join(text)})


def _our_rate(url: str, outcomes: Sequence[JobFailed]) -> float:
    with empty_log(url) as log:
        requests = [
            RouteRequested(job_id=each.job_id, task_id="task", calibration_step=0, candidates=(), seed=0)
            for each in outcomes
        ]
        log.append("run", log.take_over("run", "run"), requests)
        seconds = _produce(partial(log.settle, "run"), outcomes)

        previous, records = GENESIS, list(log.read("run"))
        for record in records:
            if record.hash != (previous := record.chained_hash(previous)):
                raise RuntimeError(f"the chain breaks at event {record.seq}")
        if sorted(each.body for each in records[len(requests) :]) != sorted(map(to_bytes, outcomes)):
            raise RuntimeError("the log does not hold each outcome once")
        if Leases(log.database).depths("run")["model"]["waiting"]:
            raise RuntimeError("settled jobs are still open")
    return len(outcomes) / seconds


def _peer_rate(url: str, outcomes: Sequence[JobFailed], batch: int, settings: dict[str, str]) -> float:
    """Each call starts an aggregate of its own, so no save conflicts with another."""
    saves = [_as_aggregate(outcomes[start : start + batch]) for start in range(0, len(outcomes), batch)]
    with empty_log(url) as log, closing(Application(_peer_env(log.database.url) | settings)) as application:
        seconds = _produce(application.events.put, saves)
        [(stored,)] = log.database.run("SELECT count(*) FROM application_events")
    if stored != len(outcomes):
        raise RuntimeError(f"the peer stored {stored} of {len(outcomes)} events")
    return len(outcomes) / seconds


def _as_aggregate(outcomes: Sequence[JobFailed]) -> list[Failed]:
    aggregate, now = uuid4(), datetime_now_with_tzinfo()
    return [Failed(aggregate, version, now, **dict(each)) for version, each in enumerate(outcomes, 1)]


def _peer_env(url: str) -> dict[str, str]:
    address = psycopg.conninfo.conninfo_to_dict(url)
    return {f"POSTGRES_{name.upper()}": str(address[name]) for name in ("dbname", "host", "port", "user")} | {
        "PERSISTENCE_MODULE": "eventsourcing.postgres",
        "POSTGRES_PASSWORD": "unused",
        "POSTGRES_MAX_OVERFLOW": "0",
        "POSTGRES_CONNECT_TIMEOUT": "60",
    }


def _produce(record: Callable[[Any], object], work: Sequence[object]) -> float:
    def producer(number: int) -> None:
        for each in work[number::PRODUCERS]:
            record(each)

    with ThreadPoolExecutor(PRODUCERS) as pool:
        began = time.perf_counter()
        list(pool.map(producer, range(PRODUCERS)))
        return time.perf_counter() - began
