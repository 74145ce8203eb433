"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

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
