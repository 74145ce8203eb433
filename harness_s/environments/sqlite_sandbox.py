"""Runs untrusted SQL on an in-memory SQLite database, in a helper process, under limits.

A database is its serialised bytes, so helpers hold no state and any of them can be killed.
"""

import os
import re
import resource
import signal
import sqlite3
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
import anyio.to_process
from anyio.lowlevel import RunVar

Cell = str | int | float | bytes | None
Setup = Callable[[sqlite3.Connection], None]
Translate = Callable[[sqlite3.Connection, str], str]

HELPERS = min(os.cpu_count() or 1, 8)
CPU_SECONDS = 2.0
HEAP_BYTES = 256 * 2**20
GROWTH_BYTES = 2 * HEAP_BYTES  # of the whole helper, Python's own memory included
DATABASE_BYTES = 64 * 2**20
STATEMENT_BYTES = 100_000
VALUE_BYTES = 1_000_000
RESULT_BYTES = 4_000_000
RESULT_ROWS = 100_000
MESSAGE_CHARS = 1000
# SQLite checks the clock between operations only; this ends a single operation that never returns.
KILL_SECONDS = 20.0
_GRACE_SECONDS = 0.1  # SQLite gets the first chance to stop

_READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_SCHEMA_PRAGMAS = {"table_info", "table_list", "table_xinfo"}
_NEVER = {sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_CREATE_VTABLE}
_helpers: RunVar[anyio.CapacityLimiter] = RunVar("sqlite_helpers")


@dataclass(frozen=True)
class Result:
    columns: tuple[str, ...] = ()
    rows: tuple[tuple[Cell, ...], ...] = ()
    changed: int = 0
    database: bytes | None = None  # the new database, after a statement that may write
    error: str | None = None
    error_kind: str | None = None  # syntax, unknown_table, unknown_column, forbidden, limit or other


class Refused(Exception):
    """Why a statement is not run, or not run to its end. `kind` becomes `Result.error_kind`."""

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(message)
        self.kind = kind


_TOO_SLOW = Result(error="the statement ran too long", error_kind="limit")


def quote(identifier: str) -> str:
    # Backticks, because SQLite reads an unknown name in double quotes as a string.
    return "`" + identifier.replace("`", "``") + "`"


def build_database(
    tables: Iterable[tuple[str, Sequence[tuple[str, str]], Sequence[Sequence[Cell]]]],
    setup: Setup | None = None,
) -> bytes:
    """Serialise `(name, [(column, declaration)], rows)` tables, or raise ValueError."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        if setup:
            setup(connection)
        connection.execute("PRAGMA user_version = 0")  # a database without a page cannot be serialised
        for name, columns, rows in tables:
            declared = ", ".join(f"{quote(column)} {declaration}" for column, declaration in columns)
            try:
                connection.execute(f"CREATE TABLE {quote(name)} ({declared})")
                connection.executemany(
                    f"INSERT INTO {quote(name)} VALUES ({','.join('?' * len(columns))})", rows
                )
            except (sqlite3.Error, OverflowError, ValueError) as error:
                raise ValueError(f"table '{name}': {error}") from error
        database = connection.serialize()
    if len(database) > DATABASE_BYTES:
        raise ValueError(f"the tables take more than {DATABASE_BYTES // 2**20} MB")
    return database


async def execute(
    database: bytes,
    statement: str,
    *,
    writable: bool = False,
    setup: Setup | None = None,
    translate: Translate | None = None,
) -> Result:
    """Run one statement.

    `setup` adds functions and collations first. `translate` rewrites the statement for SQLite, under
    the statement's own limits. Both are module-level functions. A translation, or a function that
    `setup` added, fails the statement by raising `Refused`.
    """
    if len(statement) > STATEMENT_BYTES:
        return Result(error="the statement is too large", error_kind="limit")
    if (helpers := _helpers.get(None)) is None:
        helpers = anyio.CapacityLimiter(HELPERS)
        _helpers.set(helpers)
    async with helpers:
        # Only the statement is on the clock: a helper that is slow to start is not the policy's doing.
        await _ready_a_helper(setup, translate)
        with anyio.move_on_after(KILL_SECONDS):
            return await anyio.to_process.run_sync(
                _execute, database, statement, writable, setup, translate, CPU_SECONDS, cancellable=True
            )
    return _TOO_SLOW


async def _ready_a_helper(*functions: object) -> None:
    for _ in range(HELPERS):  # any of them may have been killed while it was idle
        with suppress(anyio.BrokenWorkerProcess):
            return await anyio.to_process.run_sync(_warm_up, *functions)
    return await anyio.to_process.run_sync(_warm_up, *functions)


def _warm_up(*functions: object) -> None:
    """Receiving this call makes a helper import what the statement needs."""


def _execute(
    database: bytes,
    statement: str,
    writable: bool,
    setup: Setup | None,
    translate: Translate | None,
    cpu_seconds: float,
) -> Result:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        connection.deserialize(database)
        if setup:
            setup(connection)
        _restrict(connection, writable)
        deadline = time.process_time() + cpu_seconds
        connection.set_progress_handler(lambda: time.process_time() > deadline, 1000)
        raised = _collect_callback_errors()
        try:
            with _interrupting_python(cpu_seconds + _GRACE_SECONDS), _bounded_growth():
                cursor = connection.execute(translate(connection, statement) if translate else statement)
                rows = _fetch(cursor)
        except Exception as error:  # whatever it is, the statement caused it
            cause = next((each for each in raised if isinstance(each, Refused)), error)
            # The timer counts ticks, so on a busy machine it can fire before the clock agrees.
            interrupted = any(isinstance(each, TimeoutError) for each in (error, *raised))
            return _TOO_SLOW if interrupted or time.process_time() > deadline else _failure(cause)
        connection.set_authorizer(None)
        connection.set_progress_handler(None, 0)
        return Result(
            columns=tuple(column[0] for column in cursor.description or ()),
            rows=rows,
            changed=connection.total_changes,
            database=connection.serialize() if writable else None,
        )


def _collect_callback_errors() -> list[BaseException | None]:
    """SQLite says only that a function written in Python failed; this learns why."""
    raised: list[BaseException | None] = []
    sqlite3.enable_callback_tracebacks(True)
    sys.unraisablehook = lambda report: raised.append(report.exc_value)
    return raised


@contextmanager
def _interrupting_python(cpu_seconds: float) -> Iterator[None]:
    """Stop a translation, function or collation written in Python, where SQLite's clock is not read."""

    def interrupt(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


@contextmanager
def _bounded_growth() -> Iterator[None]:
    """Only Linux has and enforces this; elsewhere SQLite's heap limit stands alone."""
    before = soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if (sizes := Path("/proc/self/statm")).exists():
        limit = int(sizes.read_text().split()[0]) * resource.getpagesize() + GROWTH_BYTES
        if soft == resource.RLIM_INFINITY or limit < soft:
            resource.setrlimit(resource.RLIMIT_AS, (limit, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def _restrict(connection: sqlite3.Connection, writable: bool) -> None:
    def authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
        if action == sqlite3.SQLITE_PRAGMA:
            allowed = (first or "").lower() in _SCHEMA_PRAGMAS
        elif action == sqlite3.SQLITE_FUNCTION:
            allowed = second not in ("load_extension", "fts3_tokenizer")
        else:
            allowed = action in _READS or (writable and action not in _NEVER)
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    (page_size,) = connection.execute("PRAGMA page_size").fetchone()
    connection.execute(f"PRAGMA max_page_count = {DATABASE_BYTES // page_size}")
    connection.execute(f"PRAGMA hard_heap_limit = {HEAP_BYTES}")
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, VALUE_BYTES)
    connection.setlimit(sqlite3.SQLITE_LIMIT_SQL_LENGTH, STATEMENT_BYTES)
    connection.set_authorizer(authorize)


def _fetch(cursor: sqlite3.Cursor) -> tuple[tuple[Cell, ...], ...]:
    rows, size = [], 0
    for row in cursor:
        rows.append(row)
        size += sum(len(cell) if isinstance(cell, str | bytes) else 8 for cell in row)
        if size > RESULT_BYTES or len(rows) > RESULT_ROWS:
            raise Refused("the result is too large", "limit")
    return tuple(rows)


# Matched from the start of a message, because the rest of it can quote the statement.
_KINDS = {
    "syntax": r'near ".*": syntax error|unrecognized token|incomplete input|You can only execute one'
    r"|the query contains a null|'utf-8' codec can't encode",
    "unknown_table": r"no such table",
    "unknown_column": r"no such column|table .* has no column named",
    "forbidden": r"not authorized|authorization denied|too many attached",
    "limit": r"string or blob too big|query string is too large|database or disk is full"
    r"|parser stack overflow|Recursion limit|Expression tree is too large|too many",
}


def _failure(error: Exception) -> Result:
    if isinstance(error, MemoryError):
        return Result(error="out of memory", error_kind="limit")
    message = str(error)[:MESSAGE_CHARS]
    if isinstance(error, Refused):
        return Result(error=message, error_kind=error.kind)
    kind = next((kind for kind, sign in _KINDS.items() if re.match(sign, str(error), re.DOTALL)), "other")
    return Result(error=message, error_kind=kind)
