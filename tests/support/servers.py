"""A PostgreSQL and a Valkey as a cluster has them: on TCP ports, behind passwords."""

import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest
import redis

from harness_s.store.embedded import USER, Home
from harness_s.store.supervisor import Server
from tests.support.commands import wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def postgres_over_tcp(folder):
    """The URL of a database that belongs to an ordinary user."""
    home, port, password = Home(folder), free_port(), secrets.token_hex()
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:
        server = Server(home, Path(sockets))
        server.create()
        (home.data / "pg_hba.conf").write_text(
            "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )

        def connect():
            with suppress(psycopg.OperationalError):
                return psycopg.connect(host=sockets, port=port, user=USER, dbname="postgres", autocommit=True)

        with server.start(listen_addresses="127.0.0.1", port=str(port)) as process:
            try:
                with wait_until(connect) as admin:
                    admin.execute(f"CREATE USER researcher PASSWORD '{password}'")
                    admin.execute("CREATE DATABASE experiments OWNER researcher")
                yield f"postgresql://researcher:{password}@127.0.0.1:{port}/experiments"
            finally:
                process.send_signal(signal.SIGINT)


@contextmanager
def valkey():
    program = shutil.which("valkey-server") or shutil.which("redis-server")
    if program is None:
        pytest.skip("there is no valkey-server or redis-server; `make tools` installs one")
    port, password = free_port(), secrets.token_hex()
    url = f"redis://:{password}@127.0.0.1:{port}/0"

    def answers():
        with suppress(redis.ConnectionError), redis.from_url(url) as client:
            return client.ping()

    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--requirepass", password, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(answers)
            yield url
        finally:
            process.kill()
