"""Postgres: the log, the leases beside it, and the embedded server."""
