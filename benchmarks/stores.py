"""Empty stores on a server that a benchmark has started."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from uuid import uuid4

import psycopg

from harness_s.store.database import Database
from harness_s.store.log import Log


@contextmanager
def empty_log(server_url: str) -> Iterator[Log]:
    """In a database of its own, which goes afterwards so that no later measurement pays for its upkeep."""
    name = f"benchmark_{uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        with closing(Database(server_url.replace("/postgres?", f"/{name}?"))) as database:
            database.migrate()
            yield Log(database)
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")
