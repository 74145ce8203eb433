"""One line of a `sql` task file."""

import re
import sqlite3
import time
from contextlib import closing
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from harness_s.environments.sqlite_sandbox import CPU_SECONDS, RESULT_ROWS, build_database, quote

Cell = str | int | float | None


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    name: str = Field(min_length=1)
    columns: list[str] = Field(min_length=1)
    rows: list[list[Cell]]

    @model_validator(mode="after")
    def _is_rectangular(self) -> Self:
        for number, row in enumerate(self.rows, start=1):
            if len(row) != len(self.columns):
                raise ValueError(f"row {number} has {len(row)} cells for {len(self.columns)} columns")
        return self

    def declarations(self) -> list[tuple[str, str]]:
        """A column with any text is TEXT, and the others keep their numbers as they are."""
        declared = []
        for index, column in enumerate(self.columns):
            kinds = {type(row[index]) for row in self.rows}
            declared.append((column, "TEXT" if str in kinds else "REAL" if float in kinds else "INTEGER"))
        return declared

    def heading(self) -> str:
        return f"Table {_as_written(self.name)}({', '.join(map(_as_written, self.columns))})"


class Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)  # users' own extra keys are ignored

    question: str = Field(min_length=1)
    tables: list[Table] = Field(min_length=1)
    sql: str | None = None
    answer: list[list[Cell]] | None = None
    ordered: bool = False
    family: str | None = None

    def database(self) -> bytes:
        return build_database((table.name, table.declarations(), table.rows) for table in self.tables)

    def check(self) -> None:
        """Raise ValueError unless the tables build and the reference query reads rows from them."""
        if not self.sql and self.answer is None:
            raise ValueError("give the reference query as 'sql', or its rows as 'answer'")
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.deserialize(self.database())
            connection.execute("PRAGMA query_only = ON")
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            deadline = time.process_time() + CPU_SECONDS
            connection.set_progress_handler(lambda: time.process_time() > deadline, 1000)
            try:
                cursor = connection.execute(self.sql or "SELECT 1")
                if not cursor.description or len(cursor.fetchmany(RESULT_ROWS + 1)) > RESULT_ROWS:
                    raise ValueError(f"its 'sql' must be a query of at most {RESULT_ROWS} rows")
            except sqlite3.Error as error:
                raise ValueError(f"its 'sql' fails: {error}") from error


def _as_written(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d]\w*", name) else quote(name)
