extends: count
description: For errors that the model cannot read.
tool_view:
  error_normalization:
    unknown_column: "{error}. Use only the columns in brackets, and put text values in single quotes."
    unknown_table: "{error}. Use the name that follows the word Table."
    syntax: "{error}. Write one plain SELECT statement."
