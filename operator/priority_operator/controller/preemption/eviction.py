"""Makes a plan's room: hold it, check the plan whole, write the record, and evict."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from math import inf
from typing import Any

from msgspec.structs import replace

from priority_operator.client.api import ApiError
from priority_operator.client.pods import evict
from priority_operator.controller.context import Context
from priority_operator.controller.preemption.board import Board
from priority_operator.controller.preemption.flight import STALE, Abandoned, Flight
from priority_operator.controller.preemption.journal import Journal
from priority_operator.controller.preemption.nomination import hold_room
from priority_operator.controller.preemption.proof import covering_pdbs, pdbs_allow, rules_are_current
from priority_operator.model.pods import Pod
from priority_operator.planner.reasons import Reason

PROOF_AGE_LIMIT = 2.0
_TRIES = 6


class Eviction:
    def __init__(self, context: Context, board: Board, journal: Journal, flight: Flight) -> None:
        self._context, self._board, self._journal, self._flight = context, board, journal, flight
        self._rules_proved_at = self._pods_proved_at = -inf

    async def run(self, cautious: bool) -> None:
        """Dry runs find out first whether admission would refuse a victim, where anything might."""
        context, flight = self._context, self._flight
        flight.pending_pod(context.cluster)
        context.write_queue.defer()
        remaining = [victim.pod for victim in flight.plan.victims if not victim.evicted]
        rehearse = cautious or (len(remaining) > 1 and context.eviction_guards.may_refuse(remaining))
        _, current, *_ = await _all(
            hold_room(context, flight),
            self._prove_rules(),
            *map(self._rehearse, remaining if rehearse else ()),
        )
        if not current:
            raise Abandoned(STALE, back_off=True)
        for earlier in flight.after:
            await earlier.wait()

        pdbs = covering_pdbs(context, flight.plan)
        async with AsyncExitStack() as locks:
            for key in pdbs:
                await locks.enter_async_context(self._board.pdb_lock(key))
            if pdbs and not await pdbs_allow(context, flight.plan, pdbs):
                raise Abandoned(Reason.PDB.value, back_off=True)
            if not flight.record:
                flight.pending_pod(context.cluster)
                flight.record = self._journal.draw_up(flight.plan, time.time())
                flight.plan = replace(flight.plan, record=flight.record.name)
                self._board.open_records.add(flight.record.name)
                await self._journal.open(flight.record)
            try:
                # Evictions under one PDB would collide on its status, so they take turns.
                for group in [[victim] for victim in remaining] if pdbs else [remaining]:
                    await _all(*map(self._evict, group))
            finally:
                self._journal.evicted(flight.record, flight.evicted & {each.uid for each in remaining})
                self._journal.room_made(flight.record, flight.evicted)

    async def _rehearse(self, victim: Pod) -> None:
        try:
            await evict(self._context.api, victim, dry_run=True)
        except ApiError as error:
            if error.status not in (404, 409):
                raise self._refusal(victim, error) or error from error

    async def _evict(self, victim: Pod) -> None:
        flight = self._flight
        for attempt in range(_TRIES):
            if not await self._cleared_to_evict(victim):
                break
            self._context.write_queue.defer()
            in_doubt = victim.uid in flight.evicted
            flight.evicted.add(victim.uid)
            flight.evicted_at = time.time()
            try:
                await evict(self._context.api, victim)
                break
            except ApiError as error:
                refusal = self._refusal(victim, error)
                if not in_doubt and (refusal or 0 < error.status < 500):
                    flight.evicted.discard(victim.uid)
                # After 404 or 409 too: whether the victim is gone is for the view to say.
                if refusal or error.lacks_permission or attempt + 1 == _TRIES:
                    raise refusal or error from error
                await asyncio.sleep(error.retry_after or 0.1 * 2**attempt)
                self._rules_proved_at = -inf
        victims = (
            replace(each, evicted=True) if each.pod is victim else each for each in flight.plan.victims
        )
        flight.plan = replace(flight.plan, victims=tuple(victims))

    async def _cleared_to_evict(self, victim: Pod) -> bool:
        """True only while the plan stands, its room is held, the view is proved fresh and we lead."""
        context, flight = self._context, self._flight
        for attempt in range(_TRIES):
            await context.cache.fresh.wait()
            if not self._runs(victim):
                return False
            await hold_room(context, flight)
            if not self._proved and not await self._prove():
                await asyncio.sleep(0.05 * 2**attempt)
                continue
            if why := await self._board.flaw_of(flight):
                raise Abandoned(why)
            if not context.leadership.held:
                await asyncio.Future()  # this term is about to be cancelled
            held = flight.pending_pod(context.cluster).nominated == flight.plan.node
            if held and self._proved and context.cache.fresh.is_set():
                return self._runs(victim)
        raise Abandoned(STALE, back_off=True)

    @property
    def _pods_proved(self) -> bool:
        return (
            time.monotonic() - max(self._pods_proved_at, self._context.cache.pods_current_at)
            < PROOF_AGE_LIMIT
        )

    @property
    def _proved(self) -> bool:
        return self._pods_proved and time.monotonic() - self._rules_proved_at < PROOF_AGE_LIMIT

    async def _prove_rules(self) -> bool:
        started = time.monotonic()
        if current := await rules_are_current(self._context, self._flight.plan):
            self._rules_proved_at = started
        return current

    async def _prove(self) -> bool:
        cache, plan, started = self._context.cache, self._flight.plan, time.monotonic()
        await self._prove_rules()
        if not self._pods_proved:
            pods = (plan.pod, *(victim.pod for victim in plan.victims if not victim.evicted))
            proofs = (cache.has_object(self._context.cluster.pods, pod.key) for pod in pods)
            if all(await _all(cache.has_pods_of(plan.node), *proofs)):
                self._pods_proved_at = started
        return self._proved

    def _runs(self, victim: Pod) -> bool:
        pod = self._context.cluster.current(victim)
        return pod is not None and not pod.deadline and not pod.finished

    def _refusal(self, victim: Pod, error: ApiError) -> Abandoned | None:
        """The server's definite no to this one eviction."""
        if "DisruptionBudget" in error.causes or "PodDisruptionBudget" in str(error):
            return Abandoned(Reason.PDB.value, back_off=True)
        by_admission = "denied the request" in str(error) or error.status in (400, 403, 422)
        if by_admission and not error.lacks_permission:
            self._board.denied[victim.uid] = time.time()
            return Abandoned(Reason.EvictionDenied.value)
        return None


async def _all(*steps: Awaitable[Any]) -> list[Any]:
    """Lets every step end before a failure is raised, so that no write outlives its plan."""
    results = await asyncio.gather(*steps, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results
