"""Running `harness-s` as a user does, in processes of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 600  # only so that a hang ends; nothing here is timed


def _launch(arguments, env, **options):
    command = [sys.executable, "-m", "harness_s", *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=ROOT, env=os.environ | env, text=True, start_new_session=True, **options
    )


@contextmanager
def background(*arguments, env=None, **options):
    """The command in a process group of its own, all of which is killed on the way out."""
    with _launch(arguments, env or {}, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def harness_s(*arguments, env=None, status=0):
    with background(*arguments, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        out, err = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == status, err
    assert "Traceback" not in err, err
    return subprocess.CompletedProcess(arguments, status, out, err)


class Run:
    def __init__(self, recipe, run_dir, env=None, settings=()):
        self.recipe, self.dir, self.env = recipe, run_dir, env or {}
        self.control = Path(recipe).parent / "control"
        self.arguments = ["--config", recipe, "--run-dir", run_dir, *(f"--set={each}" for each in settings)]

    def train(self, *more, status=0):
        return harness_s("train", *self.arguments, *more, env=self.env, status=status)

    def training(self, *more, **options):
        return background("train", *self.arguments, *more, env=self.env, **options)

    def __call__(self, command, *more, status=0):
        return harness_s(command, "--run-dir", self.dir, *more, env=self.env, status=status)

    def json(self, command, *more):
        return json.loads(self(command, "--json", *more).stdout)

    def events(self, kind=None):
        events = [json.loads(line) for line in self("events").stdout.splitlines()]
        return [event["data"] for event in events if event["type"] == kind] if kind else events

    def sql(self, query):
        return json.loads(self("audit", "--format", "json", "--sql", query).stdout)


def digests(run):
    return [update["weights_digest"] for update in run.events("update.completed")]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def processes_in(folder):
    """The live processes that work in the folder or name it."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if any(str(folder) in text for text in [process.cwd(), *process.cmdline()]):
                found.append(process)
    return found
