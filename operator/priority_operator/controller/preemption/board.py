"""The plans in flight, and their review against each new state of the cluster."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from weakref import WeakValueDictionary

from priority_operator.controller.context import Context
from priority_operator.controller.preemption.flight import Flight
from priority_operator.model.pods import Pod
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Plan
from priority_operator.planner.review import flaw

DENIAL_LASTS = 300.0
_PAUSE_PER_FLIGHT = 0.0002
_LONGEST_PAUSE = 0.03


class Board:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.flights: dict[str, Flight] = {}
        self.on_node: defaultdict[str, list[Flight]] = defaultdict(list)
        self.open_records: set[str] = set()  # until a plan's task has closed its record
        self.denied: dict[str, float] = {}  # victims whose eviction admission refused, and when
        self._asked: dict[Flight, asyncio.Future[str]] = {}
        self._has_requests = asyncio.Event()
        self._pdb_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def add(self, flight: Flight) -> None:
        self.flights[flight.plan.pod.uid] = flight
        flight.after = [each.done_evicting for each in self.on_node[flight.plan.node]]
        self.on_node[flight.plan.node].append(flight)

    def remove(self, flight: Flight) -> None:
        if not flight.ended.is_set():
            node = flight.plan.node
            self._stir(node)
            del self.flights[flight.plan.pod.uid]
            self.on_node[node].remove(flight)
            if not self.on_node[node]:
                del self.on_node[node]
            flight.done_evicting.set()
            flight.ended.set()

    def follow(self, old: Pod | None, new: Pod | None) -> None:
        """A bound pod's hold ends at once, or its room would count twice."""
        if old and (flight := self.flights.get(old.uid)):
            same = new if new and new.uid == old.uid else None
            if same and same.waiting and not same.deadline:
                flight.nomination_changes += same.nominated != old.nominated
                flight.changed.set()
            else:
                flight.bound_to = same.node if same else ""
                self._context.write_queue.defer()
                self.remove(flight)
        if pod := new or old:
            self._stir(pod.node)

    def _stir(self, node: str) -> None:
        for flight in self.on_node.get(node, ()):
            flight.changed.set()

    def pdb_lock(self, key: str) -> asyncio.Lock:
        """One plan at a time checks a PDB and spends it."""
        return self._pdb_locks.setdefault(key, asyncio.Lock())

    def draft(self, shadows: list[Plan] | None = None, min_priority: float = -(2**31)) -> Draft:
        cluster, now = self._context.cluster, time.time()
        self.denied = {uid: at for uid, at in self.denied.items() if at > now - DENIAL_LASTS}
        plans = [flight.plan for flight in self.flights.values() if flight.plan.pod.priority >= min_priority]
        return Draft(cluster, now, plans + (shadows or []), observing=shadows is not None, denied=self.denied)

    async def flaw_of(self, flight: Flight) -> str:
        """Waits for a fresh view. Plans that ask together share one draft."""
        if flight not in self._asked:
            self._asked[flight] = asyncio.get_running_loop().create_future()
            self._has_requests.set()
        return await asyncio.shield(self._asked[flight])

    async def run(self) -> None:
        while await self._has_requests.wait():
            async with self._context.time_slices.take() as lasts:
                await self._context.cache.fresh.wait()
                self._review_while(lasts)
            if not self._asked:
                self._has_requests.clear()
            # A draft costs more the more plans there are, so requests get longer to gather.
            await asyncio.sleep(min(_LONGEST_PAUSE, len(self.flights) * _PAUSE_PER_FLIGHT))

    def _review_while(self, lasts: Callable[[], bool]) -> None:
        drafts: dict[int, Draft] = {}
        # Those about to evict go first; the others only wait for a binding.
        for flight in sorted(self._asked, key=lambda each: each.done_evicting.is_set()):
            # Plans of lower priority are left out: their room is not on offer until it is really free.
            priority = flight.plan.pod.priority
            if priority not in drafts:
                drafts[priority] = self.draft(min_priority=priority)
            answer = self._asked.pop(flight)
            try:
                answer.set_result(flaw(drafts[priority], flight.plan))
            except Exception as error:  # it ends this plan, and no other
                answer.set_exception(error)
                drafts.clear()
            if not lasts():
                return
