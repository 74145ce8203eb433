"""Runs untrusted SQL on an in-memory SQLite database, in a helper process, under limits.

A database is its serialised bytes, so helpers hold no state and any of them can be killed.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass

import anyio
import anyio.to_process
from anyio.lowlevel import RunVar

Cell = str | int | float | bytes | None
Setup = Callable[[sqlite3.Connection], None]

CPU_SECONDS = 2.0
HEAP_BYTES = 256 * 2**20
DATABASE_BYTES = 64 * 2**20
STATEMENT_BYTES = 100_000
VALUE_BYTES = 1_000_000
RESULT_BYTES = 4_000_000
RESULT_ROWS = 100_000
# SQLite checks the clock between operations only; this ends a single operation that never returns.
KILL_SECONDS = 20.0

_READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_SCHEMA_PRAGMAS = {"table_info", "table_list", "table_xinfo"}
_helpers: RunVar[anyio.CapacityLimiter] = RunVar("sqlite_helpers")


@dataclass(frozen=True)
class Result:
    columns: tuple[str, ...] = ()
    rows: tuple[tuple[Cell, ...], ...] = ()
    changed: int = 0
    database: bytes | None = None  # the new database, after a statement that may write
    error: str | None = None
    error_kind: str | None = None  # syntax, unknown_table, unknown_column, forbidden, limit or other


class _OverLimit(Exception):
    pass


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
        for name, columns, rows in tables:
            declared = ", ".join(f"{quote(column)} {declaration}" for column, declaration in columns)
            try:
                connection.execute(f"CREATE TABLE {quote(name)} ({declared})")
                connection.executemany(f"INSERT INTO {quote(name)} VALUES ({','.join('?' * len(columns))})", rows)
            except (sqlite3.Error, OverflowError) as error:
                raise ValueError(f"table '{name}': {error}") from error
        database = connection.serialize()
    if len(database) > DATABASE_BYTES:
        raise ValueError(f"the tables take more than {DATABASE_BYTES // 2**20} MB")
    return database


async def execute(database: bytes, statement: str, *, writable: bool = False, setup: Setup | None = None) -> Result:
    """Run one statement. `setup`, a module-level function, adds functions and collations first."""
    if (helpers := _helpers.get(None)) is None:
        helpers = anyio.CapacityLimiter(min(os.cpu_count() or 1, 8))
        _helpers.set(helpers)
    async with helpers:
        # Only the statement is on the clock: a helper that is slow to start is not the policy's doing.
        await anyio.to_process.run_sync(_warm_up, setup)
        with anyio.move_on_after(KILL_SECONDS):
            return await anyio.to_process.run_sync(
                _execute, database, statement, writable, setup, cancellable=True
            )
    return Result(error="the statement ran too long", error_kind="limit")


def _warm_up(setup: Setup | None) -> None:
    """Receiving this call makes a helper import what the statement needs."""


def _execute(database: bytes, statement: str, writable: bool, setup: Setup | None) -> Result:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        connection.deserialize(database)
        if setup:
            setup(connection)
        _restrict(connection, writable)
        try:
            cursor = connection.execute(statement)
            rows = _fetch(cursor)
        except (sqlite3.Error, MemoryError, ValueError, _OverLimit) as error:
            return _failure(error)
        connection.set_authorizer(None)
        connection.set_progress_handler(None, 0)
        return Result(
            columns=tuple(column[0] for column in cursor.description or ()),
            rows=rows,
            changed=max(cursor.rowcount, 0),
            database=connection.serialize() if writable else None,
        )


def _restrict(connection: sqlite3.Connection, writable: bool) -> None:
    def authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
        if action == sqlite3.SQLITE_PRAGMA:
            allowed = (first or "").lower() in _SCHEMA_PRAGMAS
        elif action == sqlite3.SQLITE_FUNCTION:
            allowed = second not in ("load_extension", "fts3_tokenizer")
        else:
            allowed = action in _READS or (writable and action != sqlite3.SQLITE_ATTACH)
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    (page_size,) = connection.execute("PRAGMA page_size").fetchone()
    connection.execute(f"PRAGMA max_page_count = {DATABASE_BYTES // page_size}")
    connection.execute(f"PRAGMA hard_heap_limit = {HEAP_BYTES}")
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, VALUE_BYTES)
    connection.setlimit(sqlite3.SQLITE_LIMIT_SQL_LENGTH, STATEMENT_BYTES)
    connection.set_authorizer(authorize)
    deadline = time.process_time() + CPU_SECONDS
    connection.set_progress_handler(lambda: time.process_time() > deadline, 1000)


def _fetch(cursor: sqlite3.Cursor) -> tuple[tuple[Cell, ...], ...]:
    rows, size = [], 0
    for row in cursor:
        rows.append(row)
        size += sum(len(cell) if isinstance(cell, str | bytes) else 8 for cell in row)
        if size > RESULT_BYTES or len(rows) > RESULT_ROWS:
            raise _OverLimit("the result is too large")
    return tuple(rows)


_KINDS = {
    "syntax": ("syntax error", "unrecognized token", "incomplete input", "one statement at a time"),
    "unknown_table": ("no such table",),
    "unknown_column": ("no such column", "has no column named"),
    "forbidden": ("not authorized", "authorization denied", "too many attached"),
    "limit": ("ran too long", "too big", "too large", "is full", "out of memory"),
}


def _failure(error: Exception) -> Result:
    message = "out of memory" if isinstance(error, MemoryError) else str(error)
    if message == "interrupted":
        message = "the statement ran too long"
    kind = next((kind for kind, signs in _KINDS.items() if any(sign in message for sign in signs)), "other")
    return Result(error=message, error_kind=kind)
