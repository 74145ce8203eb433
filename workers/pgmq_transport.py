"""Kombu's pgmq transport, made to connect to exactly the store's URL."""

from collections.abc import Iterable
from typing import Any

import psycopg
from kombu.transport import pgmq
from pgmq import PGMQueue
from pgmq.install import get_embedded_install_sql
from psycopg_pool import ConnectionPool

from harness_s.store.database import Database


class _Client(PGMQueue):  # type: ignore[no-untyped-call]
    """pgmq rebuilds a URL from five of its parts. That loses a socket's folder and `sslmode`."""

    def __init__(self, url: str) -> None:
        self._url = url
        super().__init__(conn_string=None, init_extension=False)

    def _init_pool(self) -> None:
        self.pool = ConnectionPool(self._url, min_size=1, max_size=2, timeout=5, open=True)
        self._own_pool = True


class Channel(pgmq.Channel):
    """`install` has made the queues and their triggers. Workers that did so together could deadlock."""

    def _new_queue(self, queue: str, **_: Any) -> None:
        pass

    def _maybe_enable_notify(self, queue: str, queue_name: str | None = None) -> None:
        self.connection._register_notify_queue(self._queue_name(queue))


class Transport(pgmq.Transport):
    Channel = Channel
    client: Any

    def _create_pgmq_client(self) -> PGMQueue:
        return _Client(self.client.transport_options["conn_string"])

    def _get_notify_waiter(self) -> Any:
        self._notify_waiter: Any = self._notify_waiter or pgmq._NotifyWaiter(
            self.client.transport_options["conn_string"]
        )
        return self._notify_waiter


def install(database: Database, queues: Iterable[str]) -> None:
    """As plain SQL, so that the server needs no extension."""
    with database.setting_up() as transaction:
        connection = transaction.connection.driver_connection
        assert isinstance(connection, psycopg.Connection)
        if not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'pgmq'").fetchall():
            connection.execute(get_embedded_install_sql())
        # Postgres empties this table after a crash, and without its row a queue wakes nobody.
        ready = {name for (name,) in connection.execute("SELECT queue_name FROM pgmq.notify_insert_throttle")}
        for queue in sorted(set(queues) - ready):
            connection.execute("SELECT pgmq.create(%s)", [queue])
            connection.execute("SELECT pgmq.enable_notify_insert(%s, 0)", [queue])
