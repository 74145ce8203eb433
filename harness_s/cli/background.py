"""`train --detach` where there is no standing worker to take the run: it goes on in a process of its own."""

import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from harness_s.errors import RunError
from harness_s.events.types import RunStarted
from harness_s.runs.stream import Stream


def train_in_background(run: Stream, run_dir: Path, arguments: Sequence[str]) -> None:
    """Returns once that process attends the run, or has found nothing left to do."""
    output, log, before = run_dir / "train.log", run.log, run.head.seq
    command = [
        sys.executable,
        "-P",
        "-m",
        "harness_s",
        "train",
        "--worker",
        f"--run-dir={run_dir}",
        *arguments,
    ]
    with output.open("a") as out:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=out, stderr=out, start_new_session=True
        )
    while not (log.events(run.id, RunStarted, after=before) and log.is_attended(run.id)):
        if process.poll() == 0:
            break
        if process.returncode:
            last_words = output.read_text(errors="replace").strip().rpartition("\n")[2]
            raise RunError(f"the run ended as soon as it began: {last_words} (see {output})")
        time.sleep(0.1)
    run.catch_up()
