"""MySQL's rules for names, as on Linux: case counts in a table's name and not in a column's."""

import sqlite3

from sqlglot import exp

from harness_s.environments.dbbench.functions import DATABASE
from harness_s.environments.sqlite_sandbox import Refused, quote

Schema = dict[str, list[str]]  # each table's columns

CATALOG = "information_schema"


def read_schema(connection: sqlite3.Connection) -> Schema:
    tables = connection.execute(
        "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name"
    )
    return {
        table: [column for _, column, *_ in connection.execute(f"PRAGMA table_info({quote(table)})")]
        for (table,) in tables.fetchall()
    }


def columns_of(table: str, schema: Schema) -> list[str]:
    if table not in schema:
        raise Refused(f"no such table: {table}", "unknown_table")
    return schema[table]


def resolve_names(statement: exp.Expr, schema: Schema) -> None:
    """Refuse the names that only SQLite would find, and respell those that only MySQL would."""
    tables = list(statement.find_all(exp.Table))
    common_tables = {cte.alias for cte in statement.find_all(exp.CTE)}
    for table in tables:
        if table.db == DATABASE:
            table.set("db", None)
        if table.db:
            raise Refused(f"no such table: {table.db}.{table.name}", "unknown_table")
        if table.name not in common_tables and not _may_be_absent(table):
            columns_of(table.name, schema)

    # SQLite ignores the case of ASCII letters only.
    spellings = {name.lower(): name for table in tables for name in schema.get(table.name, ())}
    for identifier in statement.find_all(exp.Identifier):
        if identifier.arg_key != "table" and not isinstance(identifier.parent, exp.Table | exp.TableAlias):
            identifier.set("this", spellings.get(identifier.name.lower(), identifier.name))

    sources = {source.alias_or_name for source in statement.find_all(exp.Table, exp.Subquery)}
    aliases = list(statement.find_all(exp.Alias))
    for column in statement.find_all(exp.Column):
        column.set("db", None)
        if column.table and column.table not in sources:
            raise Refused(f"no such column: {column.table}.{column.name}", "unknown_column")
        if column.name.lower() not in spellings and _only_sqlite_sees(column, aliases):
            raise Refused(f"no such column: {column.name}", "unknown_column")


def _may_be_absent(table: exp.Table) -> bool:
    owner = table.parent.parent if isinstance(table.parent, exp.Schema) else table.parent
    if isinstance(owner, exp.Drop):
        return bool(owner.args.get("exists"))
    return isinstance(owner, exp.Create | exp.AlterRename)


def _only_sqlite_sees(column: exp.Column, aliases: list[exp.Alias]) -> bool:
    """SQLite has a hidden row number, and lets WHERE use the aliases of its own SELECT."""
    name = column.name.lower()
    definers = [alias.parent for alias in aliases if alias.alias.lower() == name]
    if not definers:
        return name in ("rowid", "_rowid_", "oid")
    clause = column.find_ancestor(exp.Where, exp.Select)
    return isinstance(clause, exp.Where) and all(select is clause.parent for select in definers)
