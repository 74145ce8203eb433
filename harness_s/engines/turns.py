"""Taking turns on servers that hold one version of the weights at a time.

An episode has a seat on one server for all its calls, and seats with the same weights are a cohort. Seats
only save switches: an engine still checks which weights served each reply.
"""

import asyncio
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

ASIDE = "aside"  # the cohort of trainers. It goes first, since the hosts of one trainer wait for each other
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Seat:
    id: str
    cohort: str
    choices: tuple[str, ...]
    server: str | None = None  # None while it waits


def admit(seats: Sequence[Seat], last_cohort: Mapping[str, str]) -> list[Seat]:
    """Those of the waiting seats, which come oldest first, that get a server now.

    Cohorts go in the order of their oldest waiter. One that must wait closes a server to all that come after
    it, so that the server drains. No server takes more than an even share, or the first to drain would get a
    whole step while the others went idle.
    """
    cohort_on = {**last_cohort, **{seat.server: seat.cohort for seat in seats if seat.server}}
    load = Counter(seat.server for seat in seats)
    wanted = Counter(seat.choices for seat in seats)
    waiting = [seat for seat in seats if seat.server is None]
    closed: set[str] = set()
    admitted = []
    for cohort in dict.fromkeys([ASIDE, *(seat.cohort for seat in waiting)]):
        draining: dict[tuple[str, ...], str] = {}
        for seat in (seat for seat in waiting if seat.cohort == cohort):
            rivals = sum(count for choices, count in wanted.items() if set(choices) & set(seat.choices))
            choices = sorted(
                (server for server in seat.choices if server not in closed),
                key=lambda server: (load[server], cohort_on.get(server) != cohort),
            )
            usable = [server for server in choices if not load[server] or cohort_on[server] == cohort]
            if usable and (usable[0] == choices[0] or load[usable[0]] < rivals / len(seat.choices)):
                load[usable[0]] += 1
                cohort_on[usable[0]] = cohort
                admitted.append(replace(seat, server=usable[0]))
            elif choices:
                draining[seat.choices] = choices[0]
        closed.update(draining.values())
    return admitted


class Seats(Protocol):
    async def sync(self, mine: Sequence[Seat]) -> Iterable[Seat]:
        """Make these all the seats of this client, admit whom `admit` says, and give them as they are now."""


@runtime_checkable
class SharesServers(Protocol):
    def share(self, seats: Seats) -> None:
        """Other workers may use the same servers, and these seats are shared with them."""


class OwnSeats:
    """For servers that nobody else uses."""

    def __init__(self) -> None:
        self._last_cohort: dict[str, str] = {}

    async def sync(self, mine: Sequence[Seat]) -> Iterable[Seat]:
        admitted = admit(mine, self._last_cohort)
        self._last_cohort |= {seat.server: seat.cohort for seat in admitted if seat.server}
        return admitted


class Turns:
    """One engine's seats, on one event loop. A single task keeps them in step and wakes all who wait."""

    def __init__(self, seats: Seats | None = None) -> None:
        self._seats = seats or OwnSeats()
        self._mine: dict[str, Seat] = {}
        self._waiters: dict[str, asyncio.Future[str]] = {}
        self._changed = asyncio.Event()
        self._keeper: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def seat(self, cohort: str, servers: Iterable[str]) -> AsyncIterator[str]:
        """Wait for one of the servers, on which no other cohort is admitted until the end."""
        seat = Seat(uuid.uuid4().hex, cohort, tuple(servers))
        self._mine[seat.id] = seat
        admission = self._waiters[seat.id] = asyncio.get_running_loop().create_future()
        self._announce()
        try:
            yield await admission
        finally:
            del self._mine[seat.id]
            self._waiters.pop(seat.id, None)
            self._announce()

    @asynccontextmanager
    async def aside(self, servers: Iterable[str]) -> AsyncIterator[None]:
        """Wait until the episodes on all these servers have ended, and admit none until the end."""
        async with AsyncExitStack() as seats:
            async with asyncio.TaskGroup() as together:
                for server in servers:
                    together.create_task(seats.enter_async_context(self.seat(ASIDE, [server])))
            yield

    def _announce(self) -> None:
        if self._keeper is None or self._keeper.done():
            self._changed = asyncio.Event()  # an event belongs to the loop that first waited for it
            self._keeper = asyncio.create_task(self._keep())
        self._changed.set()

    async def _keep(self) -> None:
        while self._waiters or self._changed.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._changed.wait()
            self._changed.clear()
            try:
                seats = await self._seats.sync(list(self._mine.values()))
            except Exception as error:
                for waiter in self._waiters.values():
                    if not waiter.done():
                        waiter.set_exception(error)
                self._changed.set()  # others wait for the seats that were left meanwhile
                await asyncio.sleep(_POLL_SECONDS)
                continue
            for seat in seats:
                if seat.server and (admission := self._waiters.pop(seat.id, None)) and not admission.done():
                    self._mine[seat.id] = seat
                    admission.set_result(seat.server)
