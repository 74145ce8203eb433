"""Packed blobs against plain ones, which is also how the first release stored them."""

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from harness_s.audit.session import open_session
from harness_s.events import types as events
from harness_s.events.packed import pack, unpack
from harness_s.events.rollout_blobs import token_blobs, transcript_blobs
from harness_s.events.trajectory import Message, Segment, Transcript, decode_segments, encode_segments
from harness_s.runs.replay import Breach, replay
from harness_s.values import sha256, to_bytes
from tests.runs.test_replay import as_superuser, first
from tests.support.scripted import AWKWARD_TEXT
from tests.support.simulation import Simulation, run_created, write


@st.composite
def segments(draw):
    mask = draw(st.lists(st.booleans()))
    ids = st.integers(0, draw(st.sampled_from([2**16 - 1, 2**31 - 1])))
    return Segment([draw(ids) for _ in mask], mask, [draw(st.floats(-99, 0, width=32)) for m in mask if m])


def as_released(segments):
    kinds = {"ids": np.int32, "mask": np.bool_, "logprobs": np.float32}
    arrays = {
        f"{index}.{name}": np.array(getattr(segment, name), kind)
        for index, segment in enumerate(segments)
        for name, kind in kinds.items()
    }
    return safetensors.numpy.save(arrays)


def attempt(reply):
    """Its segments and its transcript, which has a worked example."""
    turns = [("user", "Example"), ("assistant", "Worked"), ("user", AWKWARD_TEXT), ("assistant", reply)]
    messages = [Message(role=role, content=content) for role, content in turns]
    segment = Segment(list(range(300)), [False] * 300)
    segment.add_reply(list(reply.encode()), [-0.5] * len(reply))
    return [segment], Transcript(prompt="Task", messages=messages, actions=())


def packed(reply):
    tokens, transcript = attempt(reply)
    return token_blobs(tokens, shares_prompt=True), transcript_blobs(transcript, tokens, shares_prompt=True)


def plain(reply):
    tokens, transcript = attempt(reply)
    return [as_released(tokens)], [to_bytes(transcript)]


def write_one_rollout(log, tokens, transcript):
    entries = Simulation(run_created()).run().entries
    *before, (outcome, _) = entries[: first(entries, events.RolloutCompleted) + 1]
    write(log, before)
    named = {"tokens_blob": sha256(tokens[0]), "transcript_blob": sha256(transcript[0])}
    log.settle("run", outcome.model_copy(update=named), tokens + transcript)


@given(st.lists(segments(), max_size=3))
def test_segments_read_as_they_did_from_safetensors(written):
    assert decode_segments(encode_segments(written)) == decode_segments(as_released(written)) == written


@given(st.binary(), st.binary(), st.sampled_from([1, 9000]))
def test_any_content_comes_back(opening, rest, repeats):
    blobs = pack(opening * repeats + rest, len(opening) * repeats)
    stored = {sha256(blob): blob for blob in blobs}
    assert unpack(blobs[0], lambda digest: unpack(stored[digest], None)) == opening * repeats + rest


@pytest.mark.parametrize("kind", [0, 1], ids=["tokens", "transcript"])
def test_attempts_at_one_task_share_all_that_comes_before_the_first_reply(kind):
    (yes, opening), (no, same_opening) = packed("yes")[kind], packed("no")[kind]
    assert opening == same_opening
    assert yes != no
    assert len(yes) < len(opening)


@pytest.mark.parametrize("form", [packed, plain])
def test_both_forms_read_alike_and_replay(log, form):
    tokens, transcript = form("yes")
    write_one_rollout(log, tokens, transcript)
    assert decode_segments(log.blob(sha256(tokens[0]))) == attempt("yes")[0]
    assert log.blob(sha256(transcript[0])) == to_bytes(attempt("yes")[1])
    assert replay(log, "run")


@pytest.mark.parametrize("place", [0, 1], ids=["named", "shared"])
@pytest.mark.parametrize("damage", ["DELETE FROM {}", "UPDATE {} SET data = data || 'x'::bytea"])
def test_replay_notices_damage_also_to_a_shared_opening(log, place, damage):
    tokens, transcript = packed("yes")
    write_one_rollout(log, tokens, transcript)
    as_superuser(log, "ALTER TABLE harness_s.blobs DROP CONSTRAINT named_by_digest")
    as_superuser(log, f"{damage.format('harness_s.blobs')} WHERE digest = '{sha256(tokens[place])}'")
    with pytest.raises(Breach, match=f"its blob {sha256(tokens[0])[:12]} is missing or changed"):
        replay(log, "run")


@pytest.mark.parametrize("form", [packed, plain])
def test_the_messages_view_reads_both_forms(log, form):
    write_one_rollout(log, *form("yes"))
    rows = open_session(log.database.url, "run").sql("SELECT content FROM messages ORDER BY position")
    readable = AWKWARD_TEXT.replace("\udc80", "\ufffd")
    assert rows.fetchall() == [("Example",), ("Worked",), (readable,), ("yes",)]
