"""Turns a MySQL statement into one for SQLite. It runs in a sandbox helper, under the statement's limits."""

import sqlite3

from sqlglot import exp
from sqlglot.errors import UnsupportedError

from harness_s.environments.dbbench.expressions import to_sqlite
from harness_s.environments.dbbench.grouping import apply_grouping_rules
from harness_s.environments.dbbench.introspection import inline_catalog, show
from harness_s.environments.dbbench.names import read_schema, resolve_names
from harness_s.environments.dbbench.parsing import parse
from harness_s.environments.sqlite_sandbox import Refused


def translate(connection: sqlite3.Connection, query: str) -> str:
    statement = parse(query)
    schema = read_schema(connection)
    if isinstance(statement, exp.Transaction | exp.Commit | exp.Rollback):
        return ""  # the benchmark commits after every statement
    if isinstance(statement, exp.Show | exp.Describe):
        return to_sqlite(show(statement, schema))
    try:
        _drop_dual(statement)
        inline_catalog(statement, schema)
        resolve_names(statement, schema)
        for select in list(statement.find_all(exp.Select)):
            apply_grouping_rules(select)
        return to_sqlite(_reshape(statement))
    except RecursionError as error:
        raise Refused("the statement is nested too deeply", "limit") from error
    except UnsupportedError as error:
        raise Refused(str(error), "other") from error


def _drop_dual(statement: exp.Expr) -> None:
    for source in list(statement.find_all(exp.From)):
        if source.name.lower() == "dual":
            source.pop()


def _reshape(statement: exp.Expr) -> exp.Expr:
    match statement:
        case exp.Subquery():
            return statement.unnest()
        case exp.TruncateTable():
            return exp.Delete(this=statement.expressions[0])
        case exp.Insert():
            statement.set("conflict", None)  # the tables have no keys, so no row is a duplicate
        case exp.Update():
            _assign_in_order(statement)
            _move_limit(statement)
        case exp.Delete():
            _move_limit(statement)
    return statement


def _assign_in_order(update: exp.Update) -> None:
    """In MySQL an assignment sees the ones before it; in SQLite all see the old row."""
    assigned: dict[str, exp.Expr] = {}
    for assignment in update.expressions:
        for column in list(assignment.expression.find_all(exp.Column)):
            if column.name in assigned and not column.find_ancestor(exp.Select):
                column.replace(exp.cast(assigned[column.name], exp.DType.CHAR))
        assigned[assignment.this.name] = assignment.expression


def _move_limit(write: exp.Update | exp.Delete) -> None:
    """Most builds of SQLite take no ORDER BY or LIMIT on a write, so a subquery picks the rows."""
    if write.this.args.get("joins") or write.args.get("tables"):
        raise Refused("a write that joins tables is not supported; use a subquery", "other")
    if write.args.get("order") or write.args.get("limit"):
        chosen = exp.select("_rowid_").from_(write.this.copy())
        for clause in ("where", "order", "limit"):
            chosen.set(clause, write.args.pop(clause, None))
        write.set("where", exp.Where(this=exp.column("_rowid_").isin(query=chosen)))
