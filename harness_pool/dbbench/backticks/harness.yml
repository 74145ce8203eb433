extends: lookup
description: For names with spaces or reserved words that are left unquoted.
tool_view:
  descriptions:
    execute_sql: Run one MySQL statement. Names go in backticks, values in single quotes.
  error_normalization:
    syntax: "{error}. Put every table and column name in backticks."
    unknown_table: "{error}. Copy the whole table name, with its capitals, into backticks."
    unknown_column: "{error}. Copy a column name from the task. Values go in single quotes."
