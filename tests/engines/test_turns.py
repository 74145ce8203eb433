import asyncio
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_s.engines.turns import ASIDE, OwnSeats, Seat, Turns, admit

pytestmark = pytest.mark.anyio

SERVERS = ("x", "y", "z")


class Hall:
    """The policy, applied after every arrival and departure."""

    def __init__(self, servers=SERVERS):
        self.servers, self.seats, self.last, self.arrivals = servers, {}, {}, 0

    def arrive(self, cohorts, choices=None):
        for cohort in cohorts:
            self.arrivals += 1
            self.seats[str(self.arrivals)] = Seat(str(self.arrivals), cohort, choices or self.servers)
            self._settle()
        return str(self.arrivals)

    def leave(self, seats):
        for seat in seats:
            del self.seats[seat.id]
        self._settle()

    def on(self, *servers):
        return [seat for seat in self.seats.values() if seat.server in servers]

    def cohorts(self, server):
        return "".join(seat.cohort for seat in self.on(server))

    def _settle(self):
        for seat in admit(list(self.seats.values()), self.last):
            self.seats[seat.id], self.last[seat.server] = seat, seat.cohort


choices = st.lists(st.sampled_from(SERVERS), min_size=1, unique=True).map(tuple)
histories = st.lists(st.tuples(st.sampled_from("abc"), choices) | st.integers(0, 20), max_size=60)


def play(history):
    hall = Hall()
    for move in history:
        if isinstance(move, tuple):
            hall.arrive(*move)
        elif seated := hall.on(*SERVERS):
            hall.leave([seated[move % len(seated)]])
        yield hall


@settings(max_examples=300)
@given(histories)
def test_a_server_holds_one_cohort_and_never_idles_while_somebody_waits_for_it(history):
    for hall in play(history):
        assert all(len(set(hall.cohorts(server))) <= 1 for server in SERVERS)
        assert all(seat.server in seat.choices for seat in hall.on(*SERVERS))
        assert all(hall.on(server) for seat in hall.on(None) for server in seat.choices)


@settings(max_examples=200)
@given(histories, st.lists(st.tuples(st.sampled_from("abc"), choices), min_size=1, max_size=5))
def test_nobody_starves_under_endless_arrivals(history, crowd):
    *_, hall = Hall(), *play(history)
    latecomer = hall.arrive("d")
    for _ in range(len(hall.seats)):
        older = hall.on(*SERVERS)
        if hall.seats[latecomer].server:
            break
        for move in crowd:
            hall.arrive(*move)
        hall.leave(older)
    assert hall.seats[latecomer].server


def test_a_newcomer_joins_the_admitted_cohort_only_while_no_other_waits():
    hall = Hall(("x",))
    hall.arrive("aabab")
    assert (hall.cohorts("x"), hall.cohorts(None)) == ("aa", "bab")
    hall.leave(hall.on("x"))
    assert (hall.cohorts("x"), hall.cohorts(None)) == ("bb", "a")


def test_an_idle_server_that_need_not_switch_comes_first_and_then_all_are_used():
    hall = Hall()
    hall.last = {"x": "a", "y": "b", "z": "a"}
    assert hall.seats[hall.arrive("b")].server == "y"
    hall.arrive("b" * 8)
    assert [hall.cohorts(server) for server in SERVERS] == ["bbb"] * 3


def test_the_first_server_to_drain_does_not_get_a_whole_step():
    hall = Hall()
    hall.arrive("aaa" + "b" * 30)
    for server in SERVERS:
        hall.leave(hall.on(server))
    assert Counter(seat.server for seat in hall.seats.values()) == {"x": 11, "y": 11, "z": 8}


def test_a_trainer_s_second_host_joins_the_first_though_episodes_wait():
    hall = Hall(("x",))
    hall.arrive([ASIDE, "a", ASIDE])
    assert (hall.cohorts("x"), hall.cohorts(None)) == (ASIDE * 2, "a")


async def test_cohorts_take_turns_and_a_cancelled_waiter_leaves_no_trace():
    turns, order = Turns(), []

    async def episode(cohort):
        async with turns.seat(cohort, ["x"]):
            order.append(cohort)

    async with turns.seat("a", ["x"]):
        waiters = [asyncio.create_task(episode(cohort)) for cohort in "cbab"]
        await asyncio.sleep(0.01)
        waiters[0].cancel()
        assert order == []
    await asyncio.gather(*waiters[1:])
    assert order == ["b", "b", "a"]


async def test_stepping_aside_waits_for_episodes_and_admits_none_on_those_servers():
    turns, inside, done = Turns(), asyncio.Event(), asyncio.Event()

    async def train():
        async with turns.aside(["x", "y"]):
            inside.set()
            await done.wait()

    async with turns.seat("a", ["y"]):
        trainer = asyncio.create_task(train())
        await asyncio.sleep(0.01)
        assert not inside.is_set()
    await inside.wait()
    async with turns.seat("a", SERVERS) as server:
        assert server == "z"
    done.set()
    await trainer
    async with turns.seat("a", ["x"]) as server:
        assert server == "x"


async def test_an_outage_fails_those_who_wait_and_nobody_after():
    class FailingOnce(OwnSeats):
        failed = False

        async def sync(self, mine):
            if not self.failed:
                self.failed = True
                raise ConnectionError("the store is down")
            return await super().sync(mine)

    turns = Turns(FailingOnce())
    with pytest.raises(ConnectionError):
        async with turns.seat("a", ["x"]):
            pass
    async with turns.seat("b", ["x"]) as server:
        assert server == "x"
