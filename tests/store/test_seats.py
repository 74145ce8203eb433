import asyncio
from collections import Counter

import pytest

from harness_s.engines.turns import Seat, Turns
from harness_s.store.roster import Membership
from harness_s.store.seats import StoreSeats

pytestmark = pytest.mark.anyio


def join(log):
    membership = Membership(log.database, ["rollout"], 1)
    return membership, StoreSeats(log.database, membership.id)


async def servers_of(seats, *mine):
    given = {seat.id: seat.server for seat in await seats.sync(mine)}
    return [given[seat.id] for seat in mine]


async def test_workers_never_have_two_cohorts_on_one_server(log):
    workers = [Turns(join(log)[1]) for _ in range(3)]
    present, mixed = Counter(), []

    async def episode(n):
        cohort = "ab"[n % 2]
        await asyncio.sleep(n / 200)
        async with workers[n % 3].seat(cohort, ["x", "y"]) as server:
            present[server, cohort] += 1
            await asyncio.sleep(0.01)
            mixed.append(present[server, "a"] * present[server, "b"])
            present[server, cohort] -= 1

    await asyncio.gather(*map(episode, range(60)))
    assert mixed == [0] * 60
    while log.database.run("SELECT 1 FROM harness_s.seats"):
        await asyncio.sleep(0.01)


async def test_seats_lapse_with_their_worker(log):
    (dead, first), (_, second) = join(log), join(log)
    assert await servers_of(first, Seat("1", "a", ("x",))) == ["x"]
    assert await servers_of(second, Seat("2", "b", ("x",))) == [None]
    log.database.run("UPDATE harness_s.workers SET alive_until = now() WHERE worker_id = :id", id=dead.id)
    assert await servers_of(second, Seat("2", "b", ("x",))) == ["x"]
    dead.leave()
    assert log.database.run("SELECT seat_id FROM harness_s.seats") == [("2",)]


async def test_two_engines_of_one_worker_keep_their_own_seats(log):
    membership, first = join(log)
    second = StoreSeats(log.database, membership.id)
    await first.sync([Seat("1", "a", ("x",))])
    assert await servers_of(second, Seat("2", "b", ("x",))) == [None]
    await first.sync([])
    assert await servers_of(second, Seat("2", "b", ("x",))) == ["x"]


async def test_a_worker_finds_the_idle_server_where_another_left_its_weights(log):
    (_, first), (_, second) = join(log), join(log)
    assert await servers_of(first, Seat("1", "a", ("x", "y")), Seat("2", "b", ("y",))) == ["x", "y"]
    await first.sync([])
    assert await servers_of(second, Seat("3", "b", ("x", "y"))) == ["y"]
