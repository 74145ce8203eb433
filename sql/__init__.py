"""DuckDB views over the log."""
