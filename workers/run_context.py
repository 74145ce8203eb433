"""What a worker needs to know of a run, read from the log and loaded when a job first needs it."""

from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from harness_s import plugins
from harness_s.engines.chat import Chat
from harness_s.engines.protocol import Weights
from harness_s.environments.protocol import Environment, Task
from harness_s.environments.tasks import Splits, decode_splits
from harness_s.events.types import Outcome, RunCreated, RunStarted, UpdateCompleted
from harness_s.harness.agent import Rules
from harness_s.harness.spec import Harness
from harness_s.routing.protocol import Router
from harness_s.runs.frozen import read_harness
from harness_s.runs.retention import weights_path
from harness_s.store.log import Log
from harness_s.training.checkpoints import Checkpoints, weights_digest

Done = tuple[Outcome, list[bytes]]  # with the blobs that it names
# A job is made ready in a thread, where it may block, and then runs on the event loop.
Work = Callable[[], Awaitable[Done]]


class RunContext:
    """For one start of one stream. Loading blocks, so it belongs off the event loop."""

    def __init__(self, log: Log, run_id: str, stream_id: str, start_seq: int) -> None:
        self.log, self.run_id = log, run_id
        [self.created] = log.events(run_id, RunCreated)
        self.start = log.events(stream_id, RunStarted, after=start_seq - 1)[0]
        self.recipe = self.start.recipe
        self._harnesses: dict[str, Harness] = {}
        self._weights: dict[str, Weights] = {}

    @cached_property
    def splits(self) -> Splits:
        return decode_splits(self.log.blob(self.created.tasks_blob))

    @cached_property
    def tasks(self) -> Mapping[str, Task]:
        return {task.id: task for tasks in self.splits.values() for task in tasks}

    @cached_property
    def environment(self) -> Environment:
        environment: Environment = self.plugin("environment")
        return environment

    @cached_property
    def router(self) -> Router:
        router: Router = self.plugin("router")
        return router

    @cached_property
    def rules(self) -> Rules:
        sampling, model = self.recipe.sampling, self.created.model
        return Rules(
            tools=self.environment.tools,
            chat=Chat(Path(self.start.model_path), self.recipe.policy.chat_template_kwargs),
            protocol=model.tool_protocol,
            context_window=model.context_window,
            max_tokens=sampling.max_tokens,
            max_model_calls=sampling.max_model_calls,
            max_actions=sampling.max_actions,
        )

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(Path(self.start.run_dir))

    def plugin(self, kind: plugins.Kind) -> Any:
        return plugins.build(kind, *plugins.chosen(self.recipe)[kind])

    def harness(self, digest: str) -> Harness:
        if digest not in self._harnesses:
            self._harnesses[digest] = read_harness(self.log, digest)
        return self._harnesses[digest]

    def weights(self, digest: str) -> Weights:
        """Checked against the digest once, so that damaged files never serve under a sound name."""
        if digest not in self._weights:
            path = weights_path(self.created, self.start, digest)
            if weights_digest(path) != digest:
                raise OSError(f"the weights in {path} are missing or damaged")
            starting = self.created.model.weights_digest
            base = self.weights(starting) if self.recipe.trainer.lora and digest != starting else None
            updates = self.log.events(self.run_id, UpdateCompleted)
            probe = next((each.probe for each in updates if each.weights_digest == digest), None)
            self._weights[digest] = Weights(digest, path, base, probe)
        return self._weights[digest]
