"""`Trainer` on a real store: its turns with the devices, and how hosts meet."""

import math
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest

from harness_s.errors import RunError, UserError
from harness_s.events import types as events
from harness_s.events.trajectory import Segment, encode_segments
from harness_s.hardware import trainer_gpus
from harness_s.store import crews
from harness_s.store.roster import Membership
from harness_s.training.checkpoints import weights_digest
from harness_s.values import sha256
from harness_s.workers import crew, meeting
from harness_s.workers.run_context import RunContext
from harness_s.workers.updates import Trainer
from tests.support.commands import wait_until
from tests.support.simulation import run_created
from tests.support.tiny_model import load_plain, plain_logprobs
from tests.training.bodies import bytes_held


@pytest.fixture
def new_run(log, tiny_model, tmp_path):
    def create(name="run", lr=1e-3, **trainer):
        created = run_created(optimizer={"lr": lr}, trainer={"device": "cpu"} | trainer)
        model = created.model.model_copy(update={"weights_digest": weights_digest(tiny_model)})
        started = events.RunStarted(
            recipe=created.recipe,
            run_dir=str(tmp_path / name),
            model_path=str(tiny_model),
            libraries={},
            user_code={},
        )
        log.append(name, log.take_over(name, name), [created.model_copy(update={"model": model}), started])
        return RunContext(log, name, name, 2)

    return create


def request(run, step, parent=None, logprob=-5.0):
    blob = encode_segments([Segment([5, 6, 7, step], [False, False, True, True], [logprob] * 2)])
    member = events.GroupMember(rollout_id="r", tokens_blob=sha256(blob), advantage=1.0)
    job = events.UpdateRequested(
        job_id=f"update/{step}",
        step=step,
        parent_digest=(parent or run.created.model).weights_digest,
        groups=[events.Group(task_id="t", members=[member], transfers=[], transfers_skipped=0)],
        save_restart_point=False,
    )
    run.log.append(run.run_id, 1, [job], blobs=[blob])
    return job


def test_a_trainer_that_shares_its_room_leaves_it_empty_and_stays_resident(new_run):
    seen = []

    @contextmanager
    def room(run, gpus):
        yield True
        seen.append((run.run_id, list(gpus), bytes_held(trainer._host.learner)))

    run, trainer = new_run(zero_stage=2), Trainer(room=room)
    first = trainer.update(run, request(run, 1))
    run.log.settle("run", first)
    second = trainer.update(run, job := request(run, 2, first))
    assert seen == [("run", [], 0)] * 2
    assert (second.rebuilt, trainer.resident_run) == (None, "run")
    expected = plain_logprobs(load_plain(run.weights(second.weights_digest).path), second.probe.ids)
    assert second.probe.logprobs == pytest.approx(expected.tolist(), abs=1e-4)
    assert {"entropy", "mean_drift", "clip_fraction", "grad_norm"} <= second.metrics.keys()

    again = trainer.update(run, job)  # as when the first outcome was lost
    assert again.rebuilt == events.Rebuilt(from_step=0, reached_digest=first.weights_digest)
    assert again.weights_digest == second.weights_digest
    trainer.close()
    assert trainer.resident_run is None


@pytest.mark.parametrize(
    ("lr", "logprob", "cause"),
    [(1e-3, math.nan, "the loss is nan"), (1e39, -5.0, "left a value"), (1e12, -5.0, "log-probabilities")],
)
def test_nothing_is_written_of_an_update_that_is_not_finite(new_run, tmp_path, lr, logprob, cause):
    run, trainer = new_run(lr=lr), Trainer()
    with pytest.raises(FloatingPointError, match=cause):
        trainer.update(run, request(run, 1, logprob=logprob))
    assert not list(tmp_path.rglob("*.safetensors"))
    assert trainer.resident_run is None


def test_an_idle_trainer_imports_no_torch(log):
    script = """
import sys
from harness_s.store.database import Database
from harness_s.store.log import Log
from harness_s.store.roster import Membership
from harness_s.workers.updates import Trainer

database = Database(sys.argv[1])
trainer = Trainer(Membership(database, ["train"], 1))
trainer.follow(Log(database), None)
trainer.close()
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script, log.database.url]).returncode == 0


def test_more_ranks_than_gpus_are_refused():
    assert not trainer_gpus("cpu", 4)
    with pytest.raises(UserError, match=r"trainer\.ranks is 64, counted from cuda:1, but PyTorch sees"):
        trainer_gpus("cuda:1", 64)


def test_a_host_listens_on_the_address_that_it_was_given(new_run, monkeypatch):
    run = new_run()
    with meeting.listen(run) as listener:
        assert listener.getsockname()[0] == "127.0.0.1"  # this store is reached by a Unix socket
    monkeypatch.setenv(meeting.HOST_ADDRESS, "127.0.0.2")
    with meeting.listen(run) as listener:
        assert listener.getsockname()[0] == "127.0.0.2"
    monkeypatch.setenv(meeting.HOST_ADDRESS, "gpu-7")
    with pytest.raises(UserError, match="must be an IP address of this host, not 'gpu-7'"):
        meeting.listen(run)


def test_a_follower_says_why_it_cannot_meet_its_leader(new_run):
    run = new_run()
    with meeting.listen(run) as listener:
        address = listener.getsockname()
        meeting.check_reach(run, socket.gethostname(), address)
        with pytest.raises(UserError, match=r"elsewhere offers the trainer only 127\.0\.0\.1"):
            meeting.check_reach(run, "elsewhere", address)
    with pytest.raises(UserError, match=r"cannot reach .* check its firewall"):
        meeting.check_reach(run, socket.gethostname(), address)


def test_too_few_hosts_fail_the_update_and_say_so(new_run, log):
    run = new_run(hosts=2, wait_for_hosts_seconds=0.3)
    Membership(log.database, ["rollout"], 1)
    with pytest.raises(RunError, match=r"trainer\.hosts is 2, .* too few workers \(1\) for 0.3 s"):
        Trainer(Membership(log.database, ["train"], 1)).update(run, request(run, 1))


class StandIn:
    """For a host and its learner, to test only how hosts meet. Its `probe` waits for the whole crew."""

    loaded_by = None

    def __init__(self, log, barriers):
        self.log, self.member, self._barriers = log, Membership(log.database, ["train"], 1), barriers
        self.learner, self.served = self, []

    @contextmanager
    def turn(self, run, watch):
        self._run, self.check = run, watch
        yield
        self.served.append(run.run_id)

    def probe(self):
        self._barriers[self._run.run_id].wait(timeout=120)

    def lead(self, run):
        with crew.leading(run, self, self.member.id) as leader:
            leader.probe()

    def follow(self):
        return crew.follow(self.log, partial(RunContext, self.log), self, self.member.id)


def test_runs_that_all_want_every_host_take_turns(new_run, log):
    runs = [new_run(f"run{number}", hosts=3) for number in range(3)]
    barriers = {run.run_id: threading.Barrier(3) for run in runs}
    hosts = [StandIn(log, barriers) for _ in runs]

    def work(each, run):
        for _ in range(3):
            each.member.renew()
            each.lead(run)
        while len(each.served) < 9:
            each.member.renew()
            each.follow()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, hosts, runs))
    assert hosts[0].served == hosts[1].served == hosts[2].served
    assert sorted(hosts[0].served) == sorted([run.run_id for run in runs] * 3)


@pytest.mark.parametrize(("fault", "cause"), [("dies", "hosts has died"), ("fails", "KeyError: 'run'")])
def test_a_follower_that_dies_or_fails_ends_the_try(new_run, log, fault, cause):
    run, leader, follower = new_run(hosts=2), StandIn(log, {}), StandIn(log, {})
    leader.probe = lambda: wait_until(lambda: not leader.check())  # as ranks that wait for the others
    with ThreadPoolExecutor(1) as thread:
        leading = thread.submit(leader.lead, run)
        called = wait_until(lambda: crews.oldest_for(log.database, follower.member.id))
        if fault == "dies":
            called.arrive(follower.member.id, None)
            follower.member.leave()
        else:
            follower.follow()
        with pytest.raises(RunError, match=cause):
            leading.result()
    assert not follower.follow()


def test_a_follower_lets_go_when_its_leader_dies(new_run, log):
    run, leader, follower = new_run(hosts=2), StandIn(log, {}), StandIn(log, {})
    called = crews.call_up(log.database, run.run_id, 2, [leader.member.id, follower.member.id])
    with ThreadPoolExecutor(1) as thread:
        following = thread.submit(follower.follow)
        wait_until(lambda: called.progress().arrived)
        leader.member.leave()
        assert following.result()
    assert "hosts has died" in called.progress().error
    assert follower.served == []
