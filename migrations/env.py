"""Runs on the connection that `harness_s.store.database` hands over."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="harness_s")
with context.begin_transaction():
    context.run_migrations()
