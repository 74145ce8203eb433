"""The commands. Each imports what it needs when it runs, so that the others stay quick."""

import logging
import signal
import sys
from pathlib import Path

import typer

from harness_s.cli import checks, reading, running, upkeep
from harness_s.errors import RunError, UserError

app = typer.Typer(
    help="Train tool-using agents with GRPO and rescue by sibling harnesses.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    running.prepare,
    running.train,
    running.evaluate,
    running.stop,
    running.worker,
    reading.status,
    reading.events,
    reading.replay,
    reading.audit,
    checks.check_pool,
    checks.check_tasks,
    upkeep.doctor,
    upkeep.migrate,
):
    app.command()(command)


def main() -> None:
    sys.path.append(str(Path.cwd()))  # for a recipe's module:Class
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="harness-s")
    except (UserError, RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, RunError) else 2)
