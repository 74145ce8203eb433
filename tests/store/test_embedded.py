import shutil
import stat
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg
import pytest

from harness_s.errors import UserError
from harness_s.store.embedded import Home, embedded_postgres
from tests.support.commands import processes_in, wait_until


def query(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeded")
    with embedded_postgres(folder) as url:
        query(url, "CREATE TABLE kept AS SELECT 42 AS answer")
    return folder


@pytest.fixture
def folder(seeded, tmp_path):
    """A copy, with spaces and accents in a long path, under a folder that only its owner may enter."""
    tmp_path.chmod(0o700)
    return Path(shutil.copytree(seeded, tmp_path / ("my rüns " * 12) / "it's here"))


def test_the_server_is_private_and_leaves_nothing_behind(folder, tmp_path):
    with embedded_postgres(folder) as url:
        socket = Home(folder).socket_folder()
        assert query(url, "SELECT answer FROM kept") == 42
        assert query(url, "SHOW listen_addresses") == ""
        assert query(url, "SHOW fsync") == "on"
        assert query(url, "SHOW server_version").startswith("18.")
        assert stat.S_IMODE(socket.stat().st_mode) == 0o700
        assert processes_in(folder)
    assert not processes_in(folder)
    assert not socket.exists()
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700


def test_the_server_stays_until_its_last_client_has_gone(folder):
    with ExitStack() as second:
        with embedded_postgres(folder) as first_url:
            url = second.enter_context(embedded_postgres(folder))
            assert url == first_url
        assert query(url, "SELECT answer FROM kept") == 42
    assert not processes_in(folder)


def test_the_server_goes_when_its_only_client_is_killed(folder):
    program = (
        "import sys, pathlib; from harness_s.store.embedded import embedded_postgres\n"
        "with embedded_postgres(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as client:
        assert client.stdout.readline()
        client.kill()
    assert wait_until(lambda: not processes_in(folder))


def test_a_killed_server_comes_back_at_the_same_address_with_its_data(folder):
    def answer():
        with suppress(psycopg.OperationalError):
            return query(url, "SELECT max(answer) FROM kept")

    with embedded_postgres(folder) as url:
        query(url, "INSERT INTO kept VALUES (43)")
        for process in processes_in(folder):
            if process.name() == "postgres":
                process.kill()
        assert wait_until(answer) == 43


def test_the_next_client_recovers_from_a_killed_supervisor(folder):
    with embedded_postgres(folder) as url:
        query(url, "INSERT INTO kept VALUES (43)")
        old_socket = Home(folder).socket_folder()
        [supervisor] = [process for process in processes_in(folder) if process.name() != "postgres"]
        supervisor.kill()
        wait_until(lambda: not processes_in(folder))
    with embedded_postgres(folder) as url:
        assert query(url, "SELECT max(answer) FROM kept") == 43
    assert not old_socket.exists()


def test_a_copy_of_a_live_folder_gets_a_server_of_its_own(folder, tmp_path):
    with embedded_postgres(folder) as url:
        query(url, "CHECKPOINT")
        with embedded_postgres(Path(shutil.copytree(folder, tmp_path / "copy"))) as copy_url:
            query(copy_url, "DELETE FROM kept")
        assert query(url, "SELECT count(*) FROM kept") == 1


def test_a_server_that_cannot_start_says_why(folder):
    (folder / "postgres" / "PG_VERSION").write_text("9\n")
    with pytest.raises(UserError, match=r"did not start.*version 9"), embedded_postgres(folder):
        pass
