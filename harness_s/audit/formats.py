"""A query's result as a table, JSON, CSV or Parquet. Text from users and models stays text in each."""

import csv
import json
import math
import tempfile
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TextIO

import duckdb
from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness_s.terminal import printable

Format = Literal["table", "json", "csv", "parquet"]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write(result: duckdb.DuckDBPyRelation, form: Format, out: TextIO) -> None:
    if form == "parquet":
        with tempfile.TemporaryDirectory() as scratch:
            result.to_parquet(str(file := Path(scratch, "result.parquet")))
            out.buffer.write(file.read_bytes())
        return
    columns, rows = result.columns, result.fetchall()
    if form == "json":
        print(json.dumps([_json_value(dict(zip(columns, row, strict=True))) for row in rows]), file=out)
    elif form == "csv":
        csv.writer(out).writerows([_spreadsheet_safe(cell) for cell in row] for row in [columns, *rows])
    else:
        table = Table(box=None, pad_edge=False)
        for column in columns:
            table.add_column(Text(printable(column)), overflow="fold")
        for row in rows:
            table.add_row(*(Text("" if cell is None else printable(str(cell))) for cell in row))
        Console(file=out, width=None if out.isatty() else 10_000).print(table)


def _spreadsheet_safe(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def _json_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _json_value(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(each) for each in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
