import json

import pytest

from harness_s.errors import UserError
from harness_s.harness.pool import load_pool, write_catalog
from harness_s.harness.tool_view import misfit
from tests.support.scripted import WordEnvironment, write_pool

H0 = "prompt: {system: Base., rules: [One.]}\ncontext: {compaction: {threshold_ratio: 5e-1}}\n"


def add_skill(member, name, text):
    (member / "skills" / name).mkdir(parents=True)
    (member / "skills" / name / "SKILL.md").write_text(text, encoding="utf-8")


@pytest.fixture
def pool(tmp_path):
    members = {
        "h0": H0,
        "child": "extends: h0\nprompt: {rules: [Two.]}\n",
        "grandchild": "extends: child\nprompt: {system: Own.}\ncontext: {compaction: null}\n",
    }
    write_pool(tmp_path, members)
    add_skill(tmp_path / "child", "cafe", "---\ndescription: Café talk.\n---\nSay olé.\n")
    write_catalog(tmp_path)
    return tmp_path


def test_a_member_extends_its_parent(pool):
    members = load_pool(pool)
    assert members["child"].context.compaction.threshold_ratio == 0.5
    heir = members["grandchild"]
    assert (heir.prompt.system, heir.prompt.rules, heir.context.compaction) == (
        "Own.",
        ("One.", "Two."),
        None,
    )
    assert [(skill.name, skill.body) for skill in heir.skills] == [("cafe", "Say olé.")]
    catalog = json.loads((pool / "catalog.json").read_text())
    assert {m["id"]: m["parent"] for m in catalog["members"]} == {
        "h0": None,
        "child": "h0",
        "grandchild": "child",
    }


def test_a_subset_always_has_h0_and_may_leave_out_a_parent(pool):
    assert load_pool(pool, ["grandchild"]) == {name: load_pool(pool)[name] for name in ("h0", "grandchild")}
    with pytest.raises(UserError, match=r"no member 'chld'.*did you mean 'child'"):
        load_pool(pool, ["chld"])


def test_a_pool_saved_on_windows_is_the_same_pool(pool):
    clean = load_pool(pool)
    for file in pool.rglob("*.*"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert load_pool(pool) == clean


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda pool: (pool / "h0/harness.yml").write_text(H0 + "description: x"),
            "h0/harness.yml does not match",
        ),
        (lambda pool: (pool / "child/skills/cafe/SKILL.md").unlink(), "SKILL.md is missing"),
        (
            lambda pool: add_skill(pool / "h0", "new", "---\ndescription: x\n---\n"),
            "SKILL.md is not in catalog.json",
        ),
        (lambda pool: add_skill(pool / "h0", "new", "Only text."), "SKILL.md: expected a `description`"),
        (lambda pool: (pool / "catalog.json").unlink(), "cannot read .*catalog.json"),
    ],
)
def test_a_pool_that_departs_from_its_catalog_is_refused(pool, edit, message):
    edit(pool)
    with pytest.raises(UserError, match=message):
        load_pool(pool)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: nobody", "extends 'nobody', which is not in the pool"),
        ("extends: bad", "circle"),
        ("promt: {}", "unknown key 'promt'.*did you mean 'prompt'"),
        ("prompt:\n\tsystem: x", "line 2: not valid YAML"),
        ("prompt: {}\nprompt: {}", "duplicate key"),
        (
            "hooks: [{id: a, event: after_tool, message: x, when: {call_matches: '('}}]",
            "not a regular expression",
        ),
        (
            "hooks: [{id: a, event: after_tool, message: x, when: {memory_missing: y}}]",
            "no memory field is named 'y'",
        ),
        ("", "expected a mapping"),
    ],
)
def test_a_mistake_in_a_member_is_named_with_its_file(tmp_path, text, message):
    with pytest.raises(UserError, match=f"bad/harness.yml.*{message}"):
        write_pool(tmp_path, {"h0": H0, "bad": text})


def test_a_member_for_other_tools_does_not_fit(tmp_path):
    example = "prompt: {examples: [{task: x, steps: [{tool: run_sql, arguments: {query: y}}]}]}"
    pool = load_pool(
        write_pool(tmp_path, {"h0": H0, "a": example, "b": "tool_view: {descriptions: {fly: x}}"})
    )
    assert misfit(pool["h0"], WordEnvironment.tools) is None
    assert "no tool 'run_sql'" in misfit(pool["a"], WordEnvironment.tools)
    assert "no tool 'fly'" in misfit(pool["b"], WordEnvironment.tools)
