import json

import pytest

from harness_s.environments.sql.environment import SqlEnvironment, lint
from harness_s.environments.sql.generator import FAMILIES, SUBJECTS
from harness_s.environments.tasks import encode_splits, load_splits, read_task_file, reference_failures
from harness_s.errors import UserError
from harness_s.events.trajectory import Call
from harness_s.harness.pool import load_pool, shipped_pools
from harness_s.recipes.load import load_recipe
from harness_s.recipes.schema import Tasks
from harness_s.values import sha256, to_bytes

pytestmark = pytest.mark.anyio

SQL = SqlEnvironment()
PETS = {
    "name": "my pets",
    "columns": ["name", "kg"],
    "rows": [["Zoë", 4], ["Rex", 30.5], ["Tom", 4], ["Ghost", None]],
}
RECORD = {
    "question": "Which weights are known?",
    "tables": [PETS],
    "sql": "SELECT kg FROM `my pets` WHERE kg > 0",
}


async def play(task, *queries):
    async with SQL.open(task) as episode:
        observations = [
            await episode.step(Call(tool="run_sql", arguments={"query": query})) for query in queries
        ]
        return observations, (await episode.grade()).success


@pytest.mark.parametrize(
    ("query", "changes", "success"),
    [
        ("select kg as w from [my pets] where kg not null order by 1", {}, True),
        ("select kg as w from [my pets] where kg not null order by 1", {"ordered": True}, False),
        ("SELECT DISTINCT kg FROM `my pets` WHERE kg > 0", {}, False),
        ("SELECT kg, name FROM `my pets` WHERE kg > 0", {}, False),
        ("SELECT 0.1 + 0.2, 4.0", {"sql": None, "answer": [[0.3, 4]]}, True),
        ("SELECT '4'", {"sql": None, "answer": [[4]]}, False),
    ],
)
async def test_a_query_is_graded_by_its_result(query, changes, success):
    [observation], graded = await play(SQL.read_task(RECORD | changes, "t"), query)
    assert (observation.done, graded) == (True, success)


@pytest.mark.parametrize(
    ("query", "kind"),
    [
        ("SELECT grams FROM `my pets`", "unknown_column"),
        ("SELEKT", "syntax"),
        ("-- nothing", "syntax"),
        ("DELETE FROM `my pets`", "forbidden"),
        ("SELECT '\0\udc80'", "syntax"),
    ],
    ids=ascii,
)
async def test_an_error_earns_another_turn_on_untouched_tables(query, kind):
    [error, _], success = await play(SQL.read_task(RECORD, "t"), query, RECORD["sql"])
    assert (error.error, error.done, success) == (kind, False, True)


async def test_no_query_is_no_success_even_when_the_answer_is_empty():
    assert await play(SQL.read_task(RECORD | {"answer": []}, "t")) == ([], False)


async def test_the_prompt_shows_the_schema_and_neither_rows_nor_answer():
    async with SQL.open(SQL.read_task(RECORD, "t")) as episode:
        assert episode.prompt == "Table `my pets`(name, kg)\nWhich weights are known?"


def test_drafts_are_checked_without_running():
    assert lint("SELECT a FROM b") is None
    assert lint("SELECT (a FROM b").endswith("syntax error")
    assert lint("DROP TABLE b") == "Only SELECT is allowed."
    assert lint("SELECT * FROM a " + "JOIN b " * 60) is None
    assert all(lint(f"SELECT {odd}") for odd in ("(" * 5000, "{:}", "\0", "'\udc80'"))


@pytest.fixture(scope="module")
def quickstart():
    return load_splits(SQL, load_recipe("sql/quickstart").tasks)


def tables(tasks):
    return {table["name"] for task in tasks for table in task.data["tables"]}


async def test_the_quickstart_tests_every_family_on_unseen_tables(quickstart):
    assert len(quickstart["test"]) >= 24
    assert {task.data["family"] for task in quickstart["test"]} == set(FAMILIES)
    assert len(FAMILIES) >= 6
    assert not tables(quickstart["test"]) & tables([*quickstart["train"], *quickstart["validation"]])
    assert await reference_failures(SQL, quickstart["test"]) == {}


async def test_lazy_queries_solve_no_generated_task(quickstart):
    for task in quickstart["test"]:
        [table] = task.data["tables"]
        label, _, number, _ = table["columns"]
        for lazy in (
            "* FROM {}",
            "COUNT(*) FROM {}",
            f"{label} FROM {{}}",
            f"{label} FROM {{}} LIMIT 1",
            f"SUM({number}) FROM {{}}",
        ):
            assert not (await play(task, f"SELECT {lazy.format(table['name'])}"))[1]


def test_the_generator_follows_its_seed():
    assert (
        SQL.generate("train", 9, seed=1)
        == SQL.generate("train", 20, seed=1)[:9]
        != SQL.generate("train", 9, seed=2)
    )


def test_generated_tasks_never_change_because_runs_are_resumed_on_them(quickstart):
    assert sha256(encode_splits(quickstart))[:16] == "e47b76e5e6771ea9"


def test_the_pool_has_twenty_members_with_all_six_components_and_no_task_s_table():
    pool = load_pool(shipped_pools()["sql"])
    assert len(pool) == 20
    for component in ("prompt", "skills", "context", "memory", "hooks", "tool_view"):
        assert any(getattr(member, component) != getattr(pool["h0"], component) for member in pool.values())
    text = to_bytes(pool).decode()
    for subject in (subject for subjects in SUBJECTS.values() for subject in subjects):
        assert f"FROM {subject.table}" not in text
    assert len(load_recipe("sql/quickstart").pool.members) >= 12


def test_a_task_file_as_people_save_it_reads_like_a_clean_one(tmp_path):
    line = json.dumps(RECORD | {"question": "Qué\u2028?", "note": "mine"}, ensure_ascii=False)
    (tmp_path / "clean").write_text(f"{line}\n{line}\n", encoding="utf-8")
    (tmp_path / "saved").write_bytes(f"\ufeff{line} \r\n\r\n{line}".encode())
    assert read_task_file(SQL, tmp_path / "saved") == read_task_file(SQL, tmp_path / "clean")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"question": ', "not valid JSON"),
        ("[", "expected JSON Lines"),
        ("[1]", "must be a JSON object"),
        (json.dumps({"tables": [PETS], "sql": "SELECT 1"}), "'question' is missing"),
        (json.dumps(RECORD | {"sql": None}), "give the reference query"),
        (json.dumps(RECORD | {"sql": "SELECT age FROM `my pets`"}), "no such column: age"),
        (json.dumps(RECORD | {"tables": [PETS | {"rows": [["Rex"]]}]}), "row 1 has 1 cells for 2 columns"),
        (json.dumps(RECORD | {"tables": [PETS | {"columns": ["a", "A"]}]}), "duplicate column"),
        (json.dumps(RECORD | {"sql": "DELETE FROM `my pets`"}), "its 'sql' fails"),
        (json.dumps(RECORD | {"id": "a\nb"}), "'id' must be"),
    ],
    ids=range(10),
)
def test_a_bad_record_is_named_with_its_line(tmp_path, line, message):
    (tmp_path / "tasks.jsonl").write_text(f"{json.dumps(RECORD)}\n\n{line}\n")
    with pytest.raises(UserError, match=f"tasks.jsonl, line 3: .*{message}"):
        read_task_file(SQL, tmp_path / "tasks.jsonl")


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        ([{"id": 1}], [{"id": 2}], "splits overlap: the same task is in train .*line 1.* and in test"),
        ([{"id": 1}], [{"id": 1, "question": "Other?"}], "splits overlap: '1' is in train"),
        ([{"id": 1}, {"id": 1, "question": "Other?"}], [{}], "task ids repeat"),
        ([], [{}], "gives no tasks"),
    ],
)
def test_splits_must_be_separate_and_not_empty(tmp_path, train, test, message):
    for name, records in {"train": train, "test": test}.items():
        (tmp_path / name).write_text("".join(json.dumps(RECORD | record) + "\n" for record in records))
    sources = Tasks(
        train={"file": str(tmp_path / "train")},
        validation={"generate": 1},
        test={"file": str(tmp_path / "test")},
    )
    with pytest.raises(UserError, match=message):
        load_splits(SQL, sources)
