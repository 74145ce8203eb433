import os
import signal
import sys
import threading

import anyio
import pytest

from harness_s.environments import sqlite_sandbox
from harness_s.environments.sqlite_sandbox import Refused, build_database, execute

pytestmark = pytest.mark.anyio

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


@pytest.fixture(scope="module")
async def database():
    """Being async, this keeps one event loop, and so its helper processes, for the whole module."""
    return build_database([("pet s", [("name", "TEXT"), ("le`gs", "INTEGER")], [("cat", 4), ("hen", 2)])])


def add_functions(connection):
    connection.create_function("spin", 0, lambda: any(False for _ in iter(int, 1)))
    connection.create_function("process_id", 0, os.getpid)
    connection.create_function("hang", 0, threading.Event().wait)
    connection.create_function("hoard", 0, lambda: len(bytes(4 * 2**30)))
    connection.create_collation("stuck", lambda *_: any(False for _ in iter(int, 1)))


def shout(connection, statement):
    if "please" not in statement:
        raise Refused("say please", "syntax")
    return statement.upper()


async def test_a_query_gives_columns_and_rows(database):
    result = await execute(database, "SELECT * FROM `pet s`")
    assert result.columns == ("name", "le`gs")
    assert result.rows == (("cat", 4), ("hen", 2))
    assert (result.error, result.database) == (None, None)


async def test_a_write_gives_a_new_database_and_leaves_the_old(database):
    written = await execute(database, "WITH x AS (SELECT 1) DELETE FROM `pet s`", writable=True)
    assert written.changed == 2
    assert (await execute(written.database, "SELECT count(*) FROM `pet s`")).rows == ((0,),)
    assert (await execute(database, "SELECT count(*) FROM `pet s`")).rows == ((2,),)


async def test_the_schema_can_be_read(database):
    result = await execute(database, "PRAGMA table_info(`pet s`)")
    assert [row[1] for row in result.rows] == ["name", "le`gs"]


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("SELEC 1", "syntax"),
        ("SELECT 'open", "syntax"),
        ("SELECT 1; SELECT 2", "syntax"),
        ("SELECT '\0'", "syntax"),
        ("SELECT '\ud800'", "syntax"),
        ("SELECT * FROM dogs", "unknown_table"),
        ("SELECT `syntax error` FROM `pet s`", "unknown_column"),
        ("DELETE FROM `pet s`", "forbidden"),
        ("CREATE TABLE t (a)", "forbidden"),
        ("SELECT CAST(x'ff' AS TEXT)", "other"),
        ("SELECT zeroblob(2000000)", "limit"),
        (f"{ENDLESS} SELECT i FROM n", "limit"),
        (f"{ENDLESS} SELECT zeroblob(900000) FROM n", "limit"),
        (f"{ENDLESS} SELECT zeroblob(900000) FROM n ORDER BY -i", "limit"),
        pytest.param("SELECT " + "(" * 5000 + "1" + ")" * 5000, "limit", id="deep"),
        pytest.param("SELECT 1" + " " * 200_000, "limit", id="long"),
    ],
)
async def test_a_bad_statement_is_an_error_of_its_kind(database, statement, kind):
    result = await execute(database, statement)
    assert result.error_kind == kind, result.error
    assert result.error.encode()


@pytest.mark.parametrize("writable", [False, True])
@pytest.mark.parametrize(
    "statement",
    [
        "ATTACH '{folder}/new.db' AS other",
        "VACUUM INTO '{folder}/new.db'",
        "SELECT load_extension('{folder}/new')",
        "PRAGMA temp_store_directory = '{folder}'",
        "PRAGMA max_page_count = 1000000",
        "CREATE VIRTUAL TABLE t USING fts5(a)",
    ],
)
async def test_files_and_settings_are_out_of_reach(database, tmp_path, statement, writable):
    result = await execute(database, statement.format(folder=tmp_path), writable=writable)
    assert result.error_kind == "forbidden", result.error
    assert not list(tmp_path.iterdir())


async def test_a_database_cannot_grow_without_end(database):
    result = await execute(
        database, f"CREATE TABLE t AS {ENDLESS} SELECT zeroblob(900000) FROM n", writable=True
    )
    assert (result.error_kind, result.database) == ("limit", None)


@pytest.mark.parametrize(
    "statement",
    [
        f"{ENDLESS} SELECT count(*) FROM n",
        "SELECT spin()",
        "SELECT name FROM `pet s` ORDER BY name COLLATE stuck",
    ],
)
async def test_cpu_time_is_limited(database, monkeypatch, statement):
    monkeypatch.setattr(sqlite_sandbox, "CPU_SECONDS", 0.05)
    result = await execute(database, statement, setup=add_functions)
    assert (result.error, result.error_kind) == ("the statement ran too long", "limit")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory")
async def test_pythons_memory_is_limited(database):
    assert (await execute(database, "SELECT hoard()", setup=add_functions)).error == "out of memory"


async def test_a_helper_that_hangs_is_replaced(database, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sqlite_sandbox, "KILL_SECONDS", 0.1)
        assert (await execute(database, "SELECT hang()", setup=add_functions)).error_kind == "limit"
    assert (await execute(database, "SELECT 1")).rows == ((1,),)


async def test_a_helper_that_died_while_idle_is_replaced(database):
    ((helper,),) = (await execute(database, "SELECT process_id()", setup=add_functions)).rows
    os.kill(helper, signal.SIGKILL)
    assert (await execute(database, "SELECT 1")).rows == ((1,),)


async def test_a_translation_rewrites_or_refuses(database):
    assert (await execute(database, "select 'please'", translate=shout)).rows == (("PLEASE",),)
    refused = await execute(database, "select 1", translate=shout)
    assert (refused.error, refused.error_kind) == ("say please", "syntax")


async def test_statements_at_once_get_their_own_results(database):
    results = {}

    async def select(number):
        results[number] = (await execute(database, f"SELECT {number}")).rows

    async with anyio.create_task_group() as group:
        for number in range(20):
            group.start_soon(select, number)
    assert results == {number: ((number,),) for number in range(20)}


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        ([("a", ""), ("A", "")], []),
        ([("a", "")], [(1, 2)]),
        ([("a", "")], [(2**70,)]),
        ([("a", "")], [("\ud800",)]),
    ],
)
def test_a_table_that_cannot_be_built_is_named(columns, rows):
    with pytest.raises(ValueError, match="table 'bad'"):
        build_database([("bad", columns, rows)])
