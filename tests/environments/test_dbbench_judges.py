from hashlib import md5

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_s.environments.dbbench.judges import answers_match, hash_tables, read_answers


@pytest.mark.parametrize(
    ("answers", "label", "matches"),
    [
        (["b", "a"], ["a", "b"], True),
        (["a", "a"], ["a"], True),
        (["A"], ["a"], False),
        (["a"], ["a", "b"], False),
        ('["a", "b"]', ["a", "b"], True),
        ("['a', \"it's\"]", ["a", "it's"], True),
        ("[('a',), ('b',)]", ["a", "b"], True),
        ("[a, 'b, c']", ["a", "b, c"], True),
        (" May 4, 2001 ", ["May 4 2001"], True),
        ("Home", ['"Home"'], True),
        (7, ["7.0"], True),
        (["1,200"], ["1200.004"], True),
        (["1.02"], ["1"], False),
        (["12.5 %"], ["12.5"], True),
        (["1,200%"], ["1200"], False),
        ([2, 1.001], ["1", "2"], True),
        ([1, 1], ["1"], False),
        ([1], ["1", "1"], False),
        (["1.0", "a"], ["1", "a"], False),
        (None, ["none"], True),
        ("", ["0.0"], True),
        ("[null]", ["NaN"], True),
        ([], ["none"], False),
        ("[1 + 1]", ["2"], False),
    ],
)
def test_an_answer_is_judged_against_the_label(answers, label, matches):
    assert answers_match(read_answers(answers), label) is matches


def test_an_answer_is_never_run(tmp_path):
    code = f"open({str(tmp_path / 'made')!r}, 'w')"
    assert not answers_match(read_answers(f"[{code}]"), ["a"])
    assert not list(tmp_path.iterdir())


@settings(deadline=None)
@given(st.text("[](){},'\"\\ -1ax:\0"))
def test_any_short_text_reads_as_a_list_of_texts(text):
    assert all(isinstance(value, str) for value in read_answers(f"[{text}]"))


def digest(text):
    return md5(text.encode()).hexdigest()


def test_the_hash_skips_nulls_and_ignores_the_order_of_rows():
    expected = digest(",".join(sorted([digest("é,1")[:5], digest(",b")[:5]])))
    rows = [("é", None, "1"), ("", "b", None)]
    assert hash_tables([rows]) == hash_tables([rows[::-1]]) == expected


def test_the_hash_sees_only_the_first_1024_characters():
    assert hash_tables([[("a",)] * 171]) == hash_tables([[("a",)] * 500]) != hash_tables([[("a",)] * 170])


def test_several_tables_join_their_sorted_hashes():
    tables = [[("a",)], [("b",)], []]
    assert hash_tables(tables) == "_".join(sorted(hash_tables([rows]) for rows in tables))
