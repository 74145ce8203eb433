import math
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_s.events.types import CalibrationCompleted, Neighbour, RouteCompleted
from harness_s.routing.protocol import Query
from harness_s.routing.ranking import rank
from harness_s.routing.rules import nearest


def calibration(solved, unknown=None):
    unknown = dict.fromkeys(solved, ()) | (unknown or {})
    return CalibrationCompleted(step=0, weights_digest="", tasks=4, solved=solved, unknown=unknown)


def neighbours(instruction, validation, most=5):
    advice = nearest(Query(instruction, validation, calibration({}), (), most, seed=0))
    return {each.task_id: each.similarity for each in advice.neighbours}


def cosines_by_the_formula(instruction, validation):
    counts = {task: Counter(re.findall(r"\w+", text.casefold())) for task, text in validation.items()}
    frequency = Counter(word for words in counts.values() for word in words)

    def vector(words):
        weights = {
            word: (1 + math.log(count)) * (math.log((1 + len(counts)) / (1 + frequency[word])) + 1)
            for word, count in words.items()
            if word in frequency
        }
        return {word: weight / math.hypot(*weights.values()) for word, weight in weights.items()}

    query = vector(Counter(re.findall(r"\w+", instruction.casefold())))
    cosines = {
        task: sum(w * query.get(word, 0) for word, w in vector(words).items())
        for task, words in counts.items()
    }
    return {task: cosine for task, cosine in cosines.items() if cosine > 0}


texts = st.lists(
    st.sampled_from(["a", "A", "7", "Straße", "STRASSE", "sum", "x_y", "?!", "猫"]), max_size=6
).map(" ".join)


@given(texts, st.lists(texts, min_size=1, max_size=5))
def test_similarities_follow_the_published_formula(instruction, instructions):
    validation = {f"v{number}": text for number, text in enumerate(instructions)}
    assert neighbours(instruction, validation) == pytest.approx(
        cosines_by_the_formula(instruction, validation)
    )


def test_the_nearest_come_first_and_ties_go_by_task_id():
    validation = {"d": "red fox", "c": "fox red", "b": "red hen and more", "a": "blue", "e": "red fox"}
    assert list(neighbours("red fox", validation)) == ["c", "d", "e", "b"]
    assert list(neighbours("red fox", validation, most=2)) == ["c", "d"]


def order(evidence, near=(), scores=None):
    advice = RouteCompleted(
        job_id="", neighbours=[Neighbour(task_id=t, similarity=1) for t in near], scores=scores
    )
    return "".join(ranked.harness_id for ranked in rank(evidence, advice, list(evidence.solved)).ranking)


def test_ranking_is_by_neighbours_then_overall_then_id():
    evidence = calibration({"d": ["3"], "c": ["3"], "b": ["2", "3", "4"], "a": [], "e": ["1"]})
    assert order(evidence, near=["1"]) == "ebcda"
    assert order(evidence) == "bcdea"
    assert order(evidence, near=["1"], scores={"a": 0.2, "d": -1}) == "abced"


def test_an_infrastructure_failure_is_no_evidence_against_a_harness():
    assert order(calibration({"a": ["1"], "b": ["1"]}, unknown={"b": ["2"]}), near=["1", "2"]) == "ba"
