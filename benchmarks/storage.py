"""`storage`: what Postgres keeps for real multi-turn rollouts, against JSON Lines with the same fields.

SmolLM2 attempts `sql` tasks under shipped harnesses, through the product. The rollouts' events and blobs
are then written as they are to an empty store, so that those of several turns can be measured alone.
Two cores sample too few to fill many pages, so both sides are given the same number of copies.
"""

import gzip
import json
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, product
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.stores import empty_log
from harness_s.events.packed import opening_of
from harness_s.events.trajectory import decode_segments
from harness_s.events.types import RolloutCompleted, RolloutRequested
from harness_s.store.database import Database
from harness_s.store.embedded import embedded_postgres
from harness_s.store.log import Log
from harness_s.values import to_bytes
from tests.support.commands import background, harness_s

HARNESSES = ("count", "top", "error-coach", "short-context")
SETTINGS = {
    "pool.members": json.dumps(HARNESSES),
    "method": "grpo",
    "tasks.test.generate": 5,
    "evaluation.attempts": 8,
    "sampling.max_model_calls": 5,
}
RUN, COPIES = "storage", 32

_SIZES = """
SELECT relname, pg_total_relation_size(oid) FROM pg_class
WHERE relnamespace = 'harness_s'::regnamespace AND relkind = 'r'
"""


@dataclass(frozen=True)
class Rollout:
    stream_id: str
    request: RolloutRequested
    outcome: RolloutCompleted
    blobs: list[bytes]  # as stored
    line: bytes


def measure() -> dict[str, object]:
    with TemporaryDirectory() as scratch, embedded_postgres(Path(scratch, "store")) as url:
        sample(url, Path(scratch, RUN))
        return compare(url)


def sample(url: str, run_dir: Path) -> None:
    env = {"HARNESS_S_DATABASE_URL": url, "HARNESS_S_BROKER_URL": ""}
    settings = [f"--set={key}={value}" for key, value in SETTINGS.items()]

    def evaluate(harness: str) -> None:
        harness_s("evaluate", "--run-dir", run_dir, "--checkpoint=initial", "--harness", harness, env=env)

    with background("worker", "--queues=rollout", env=env, stdout=sys.stderr), ThreadPoolExecutor(2) as pool:
        harness_s("prepare", "--config=sql/quickstart", "--run-dir", run_dir, *settings, env=env)
        list(pool.map(evaluate, HARNESSES))


def compare(url: str) -> dict[str, object]:
    with closing(Database(url)) as database:
        log = Log(database)
        everything = [rollout for stream_id in log.streams(RUN) for rollout in _read(log, stream_id)]
    rollouts = [each for each in everything if each.outcome.model_calls > 1]
    lines = b"".join(each.line for each in rollouts)
    growth = _growth(url, rollouts, COPIES)
    return {
        "ratio": _ratio(rollouts, COPIES, growth),
        "ratio_of_one_copy": _ratio(rollouts, 1, _growth(url, rollouts, 1)),
        "ratio_with_single_turns": _ratio(everything, COPIES, _growth(url, everything, COPIES)),
        "rollouts": len(rollouts),
        "rollouts_with_single_turns": len(everything),
        "copies": COPIES,
        "mean_turns": round(fmean(each.outcome.model_calls for each in rollouts), 1),
        "mean_tokens": round(fmean(each.outcome.total_tokens for each in rollouts)),
        "bytes_per_rollout": {
            table: size // (COPIES * len(rollouts)) for table, size in growth.items() if size
        },
        "json_lines_bytes_per_rollout": len(lines) // len(rollouts),
        "gzipped_json_lines_bytes_per_rollout": len(gzip.compress(lines)) // len(rollouts),
        "left_out": "WAL",
    }


def _ratio(rollouts: Sequence[Rollout], copies: int, growth: dict[str, int]) -> float:
    return round(copies * sum(len(each.line) for each in rollouts) / sum(growth.values()), 2)


def _read(log: Log, stream_id: str) -> list[Rollout]:
    def stored(digest: str | None) -> list[bytes]:
        rows = log.database.run("SELECT data FROM harness_s.blobs WHERE digest = :digest", digest=digest)
        return [blob for (data,) in rows for blob in (data, *stored(opening_of(data)))]

    requests = {each.job_id: each for each in log.events(stream_id, RolloutRequested)}
    return [
        Rollout(
            stream_id,
            requests[outcome.job_id],
            outcome,
            stored(outcome.tokens_blob) + stored(outcome.transcript_blob),
            _json_line(log, requests[outcome.job_id], outcome),
        )
        for outcome in log.events(stream_id, RolloutCompleted)
    ]


def _json_line(log: Log, request: RolloutRequested, outcome: RolloutCompleted) -> bytes:
    """Each field once, and the tokens and transcript in place of their digests."""
    fields = request.model_dump() | outcome.model_dump(exclude={"tokens_blob", "transcript_blob"})
    segments = [
        {
            "ids": segment.ids,
            "mask": list(map(int, segment.mask)),
            "logprobs": [float(str(np.float32(each))) for each in segment.logprobs],
        }
        for segment in decode_segments(log.blob(outcome.tokens_blob))
    ]
    return to_bytes(fields | json.loads(log.blob(outcome.transcript_blob)) | {"segments": segments}) + b"\n"


def _growth(url: str, rollouts: Sequence[Rollout], copies: int) -> dict[str, int]:
    """By table, with its indexes, TOAST and maps. Copies differ in a byte, so they share no blob."""
    with empty_log(url) as log:
        before = dict(log.database.run(_SIZES))
        log.take_over(RUN, RUN)
        for copy, (original, members) in product(range(copies), _by_stream(rollouts).items()):
            stream_id = original.replace(RUN, f"{copy:0{len(RUN)}}")
            log.append(stream_id, log.take_over(stream_id, RUN), [each.request for each in members])
            for each in members:
                log.settle(stream_id, each.outcome, [bytes([copy]) + blob[1:] for blob in each.blobs])
        log.database.run("VACUUM harness_s.open_jobs")  # as autovacuum would
        return {table: size - before[table] for table, size in log.database.run(_SIZES)}


def _by_stream(rollouts: Sequence[Rollout]) -> dict[str, list[Rollout]]:
    return {stream_id: list(members) for stream_id, members in groupby(rollouts, attrgetter("stream_id"))}
