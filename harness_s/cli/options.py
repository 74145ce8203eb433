"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from harness_s.errors import UserError

Config = Annotated[str, Option(help="A recipe's file, or a shipped name such as sql/smoke.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a recipe key. Repeatable.")
]
RunDir = Annotated[Path | None, Option(help="The run's directory.", file_okay=False)]
RunName = Annotated[str | None, Option("--run", help="The run's name in a shared store.")]
DryRun = Annotated[bool, Option("--dry-run", help="Check and print the plan, and change nothing.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
OwnWorker = Annotated[
    bool | None,
    Option("--worker/--no-worker", help="Start a worker here. By default, only with an embedded store."),
]
Queues = Annotated[str, Option(help="The kinds of job for this host, with commas.")]


def parse_queues(typed: str) -> list[str]:
    from harness_s.events.types import QUEUES

    chosen = [queue.strip() for queue in typed.split(",")]
    if unknown := set(chosen) - set(QUEUES):
        raise UserError(f"there is no queue '{min(unknown)}'; the queues are {', '.join(QUEUES)}")
    return chosen
