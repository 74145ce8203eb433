"""A client's side of the Postgres that belongs to a run directory.

Each client holds a shared lock on one file, and the supervisor stops the server once it can lock that
file alone. The kernel drops the locks of a killed process, so nothing outlives its last client.
"""

import fcntl
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import quote

from harness_s.errors import UserError

START_SECONDS = 120
STOP_SECONDS = 15
POLL_SECONDS = 0.05
USER = "harness_s"


class Home:
    """The files through which clients and supervisor find each other."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data = folder / "postgres"
        self.clients_lock = folder / "clients.lock"
        self.supervisor_lock = folder / "supervisor.lock"
        self.address = folder / "address"  # names the socket's folder
        self.log = folder / "postgres.log"

    def supervised(self) -> bool:
        with self.supervisor_lock.open("a") as lock:
            return not try_lock(lock, fcntl.LOCK_SH)

    def socket_folder(self) -> Path | None:
        try:
            return Path(self.address.read_text())
        except FileNotFoundError:
            return None

    def url(self) -> str | None:
        """While this home's own server accepts connections. A copied home's address names another's."""
        import psycopg

        socket = self.socket_folder()
        if socket is None or not self.supervised() or not self.owns(socket):
            return None
        url = f"postgresql:///postgres?host={quote(str(socket), safe='')}&port=5432&user={USER}"
        try:
            psycopg.connect(url).close()
        except psycopg.OperationalError:
            return None
        return url

    def owns(self, socket: Path) -> bool:
        return socket.name.startswith(self.socket_prefix)

    @property
    def socket_prefix(self) -> str:
        identity = self.folder.stat()
        return f"harness-s-{identity.st_dev:x}-{identity.st_ino:x}-"


def try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def embedded_postgres(folder: Path) -> Iterator[str]:
    """The URL of the folder's server, which runs for as long as this or any other client needs it."""
    home = Home(folder.resolve())
    home.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with home.clients_lock.open("a") as membership:
        fcntl.flock(membership, fcntl.LOCK_SH)  # waits for a server that is shutting down
        try:
            yield _wait_for_server(home)
        finally:
            if try_lock(membership, fcntl.LOCK_EX):
                fcntl.flock(membership, fcntl.LOCK_UN)
                deadline = time.monotonic() + STOP_SECONDS
                while home.supervised() and time.monotonic() < deadline:
                    time.sleep(POLL_SECONDS)


def _wait_for_server(home: Home) -> str:
    deadline, supervisor = time.monotonic() + START_SECONDS, None
    while (url := home.url()) is None:
        status = supervisor.poll() if supervisor else 0
        if status or time.monotonic() > deadline:
            last_words = "".join(home.log.read_text(errors="replace").strip().splitlines()[-1:])
            raise UserError(f"the embedded Postgres did not start: {last_words} (see {home.log})")
        if status == 0 and not home.supervised():
            with home.log.open("a") as log:
                # In a session of its own, so that killing one client's process group harms no other client.
                supervisor = subprocess.Popen(
                    [sys.executable, "-P", "-m", "harness_s.store.supervisor", str(home.folder)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        time.sleep(POLL_SECONDS)
    return url
