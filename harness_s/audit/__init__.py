"""Questions to the log, in DuckDB."""
