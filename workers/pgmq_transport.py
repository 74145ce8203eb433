"""Kombu's pgmq transport, made to connect to exactly the store's URL, and to wait no longer than it must."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import psycopg
from kombu.transport import pgmq
from pgmq import PGMQueue
from pgmq.install import get_embedded_install_sql
from psycopg_pool import ConnectionPool

from harness_s.store.database import Database
from harness_s.store.group_commit import GroupCommit


class _Connection(psycopg.Connection[Any]):
    def transaction(self, *_: Any, **__: Any) -> Any:
        """pgmq wraps each single statement in one, which triples the round trips."""
        return nullcontext()


class _Client(PGMQueue):  # type: ignore[no-untyped-call]
    """pgmq rebuilds a URL from five of its parts. That loses a socket's folder and `sslmode`."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._deletions = cache(lambda queue: GroupCommit(partial(self._delete_all, queue)))
        super().__init__(conn_string=None, init_extension=False)

    def delete(self, queue: str, msg_id: int, conn: object = None) -> bool:
        return self._deletions(queue).submit(msg_id)

    def _delete_all(self, queue: str, msg_ids: Sequence[int]) -> list[bool]:
        deleted = self.delete_batch(queue, list(msg_ids))
        return [each in deleted for each in msg_ids]

    def _init_pool(self) -> None:
        self.pool = ConnectionPool(
            self._url,
            connection_class=_Connection,
            configure=_hasten,
            min_size=1,
            max_size=2,
            timeout=5,
            open=True,
        )
        self._own_pool = True


def _hasten(connection: psycopg.Connection) -> None:
    """A message that a crash loses comes due again, so none waits for the disk."""
    connection.autocommit = True
    connection.execute("SET synchronous_commit = off")


class _Waiter(pgmq._NotifyWaiter):
    """A worker with room waits for a message. A full one waits for room, of which Postgres says nothing."""

    def __init__(self, url: str, is_full: Callable[[], bool]) -> None:
        super().__init__(url)
        self._is_full, self.room_made = is_full, threading.Event()

    def wait(self, timeout: float | None) -> bool:
        if self._is_full() or self.room_made.is_set():
            self.room_made.wait(timeout)
            self.room_made.clear()
            timeout = 0  # notifications must still be read, or the server would keep them
        return super().wait(timeout)


class Channel(pgmq.Channel):
    """`install` has made the queues and their triggers. Workers that did so together could deadlock."""

    _unsent: dict[str, list[Any]] | None = None

    @contextmanager
    def together(self) -> Iterator[None]:
        """What is published meanwhile goes at the end, in one statement for each queue."""
        unsent: dict[str, list[Any]] = defaultdict(list)
        self._unsent = unsent
        try:
            yield
        finally:
            self._unsent = None
        for queue, messages in unsent.items():
            self.pgmq.send_batch(self._queue_name(queue), messages)

    def basic_ack(self, delivery_tag: str, multiple: bool = False) -> None:
        super().basic_ack(delivery_tag, multiple)  # type: ignore[no-untyped-call]
        self.connection._get_notify_waiter().room_made.set()

    def _put(self, queue: str, message: object, **options: Any) -> None:
        if self._unsent is None:
            super()._put(queue, message, **options)  # type: ignore[no-untyped-call]
        else:
            self._unsent[queue].append(message)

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
        self._notify_waiter: Any = self._notify_waiter or _Waiter(
            self.client.transport_options["conn_string"],
            is_full=lambda: not all(channel.qos.can_consume() for channel in self.channels),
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
