"""SHOW, DESCRIBE and information_schema, answered as queries over constant rows."""

from collections.abc import Sequence

from sqlglot import exp

from harness_s.environments.dbbench.collation import like
from harness_s.environments.dbbench.functions import DATABASE
from harness_s.environments.dbbench.names import CATALOG, Schema, columns_of
from harness_s.environments.sqlite_sandbox import Refused

Rows = Sequence[tuple[str | int | None, ...]]

_DESCRIPTION = ("Field", "Type", "Null", "Key", "Default", "Extra")


def show(statement: exp.Show | exp.Describe, schema: Schema) -> exp.Query:
    if isinstance(statement, exp.Describe):
        if not isinstance(statement.this, exp.Table):
            raise Refused("EXPLAIN is not supported", "forbidden")
        return _constant(_DESCRIPTION, _describe(statement.this.name, schema))

    target, pattern = statement.text("target"), statement.text("like") or "%"
    match statement.name:
        case "TABLES":
            return _constant(["name"], [(table,) for table in schema if like(table, pattern, binary=True)])
        case "DATABASES":
            return _constant(["name"], [(DATABASE,), (CATALOG,)])
        case "COLUMNS":
            rows = [row for row in _describe(target, schema) if like(str(row[0]), pattern)]
            return _constant(_DESCRIPTION, rows)
        case "CREATE TABLE":
            columns = ",\n".join(f"  `{column}` text" for column in columns_of(target, schema))
            return _constant(["name", "sql"], [(target, f"CREATE TABLE `{target}` (\n{columns}\n)")])
    raise Refused(f"SHOW {statement.name} is not supported", "forbidden")


def inline_catalog(statement: exp.Expr, schema: Schema) -> None:
    """Put its rows in place of each table of information_schema."""
    for table in list(statement.find_all(exp.Table)):
        if table.db.lower() == CATALOG:
            table.replace(_catalog(table.name, schema).subquery(exp.to_identifier(table.alias_or_name)))


def _catalog(view: str, schema: Schema) -> exp.Query:
    match view.lower():
        case "tables":
            names = "table_schema table_name table_type"
            return _constant(names.split(), [(DATABASE, table, "BASE TABLE") for table in schema])
        case "columns":
            names = "table_schema table_name column_name ordinal_position data_type column_type"
            rows = [
                (DATABASE, table, column, position, "text", "text")
                for table, columns in schema.items()
                for position, column in enumerate(columns, 1)
            ]
            return _constant(names.split(), rows)
    raise Refused(f"no such table: {CATALOG}.{view}", "unknown_table")


def _describe(table: str, schema: Schema) -> Rows:
    return [(column, "text", "YES", "", None, "") for column in columns_of(table, schema)]


def _constant(names: Sequence[str], rows: Rows) -> exp.Query:
    # SQLite numbers the columns of VALUES, and needs at least one row in it.
    columns = [exp.column(f"column{number}").as_(name) for number, name in enumerate(names, 1)]
    query = exp.select(*columns).from_(exp.values(rows or [(None,) * len(names)]))
    return query if rows else query.limit(0)
