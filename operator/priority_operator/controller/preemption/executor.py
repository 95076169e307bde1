"""Runs each plan as a task, from its launch to its recorded outcome."""

import asyncio
import logging
from collections.abc import Callable

from priority_operator.client.api import ApiError
from priority_operator.controller.context import Context
from priority_operator.controller.preemption.binding import NOT_BOUND, await_binding
from priority_operator.controller.preemption.board import Board
from priority_operator.controller.preemption.eviction import Eviction
from priority_operator.controller.preemption.flight import Abandoned, Flight
from priority_operator.controller.preemption.journal import Journal
from priority_operator.controller.preemption.nomination import hold_room
from priority_operator.planner.review import ROOM_TAKEN, STUCK
from priority_operator.policy.record import Outcome

log = logging.getLogger(__name__)

PARALLEL_PLANS = 16


class Executor:
    def __init__(
        self,
        context: Context,
        board: Board,
        journal: Journal,
        tasks: asyncio.TaskGroup,
        on_abandoned: Callable[[Flight, Abandoned], None],
    ) -> None:
        self._context, self._board, self._journal = context, board, journal
        self._tasks, self._on_abandoned = tasks, on_abandoned
        self._slots = asyncio.Semaphore(PARALLEL_PLANS)
        self._backlog: set[Flight] = set()
        self.wants_plans = asyncio.Event()
        self.wants_plans.set()

    def launch(self, flight: Flight, cautious: bool = False) -> None:
        self._board.add(flight)
        if flight.record:
            self._board.open_records.add(flight.record.name)
        self._tasks.create_task(self._fly(flight, cautious))
        if flight.plan.victims:
            # Plans made long before their turn go stale, and miss higher pods that arrive meanwhile.
            self._backlog.add(flight)
            if len(self._backlog) >= 2 * PARALLEL_PLANS:
                self.wants_plans.clear()

    def _leave_backlog(self, flight: Flight) -> None:
        self._backlog.discard(flight)
        if len(self._backlog) <= PARALLEL_PLANS + PARALLEL_PLANS // 4:
            self.wants_plans.set()

    async def _fly(self, flight: Flight, cautious: bool) -> None:
        try:
            await self._carry_out(flight, cautious)
        except Abandoned as ending:
            self._conclude(flight, ending)
        except ApiError as error:
            self._conclude(flight, self._after_error(flight, error))
        except Exception:
            log.exception("A plan failed", extra={"pod": flight.plan.pod.key})
            self._conclude(flight, Abandoned("an internal error occurred", back_off=True))

    async def _carry_out(self, flight: Flight, cautious: bool) -> None:
        context, plan = self._context, flight.plan
        nominated = not plan.fits_now or bool(plan.pod.nominated)
        if not all(victim.evicted for victim in plan.victims):
            async with self._slots:
                await Eviction(context, self._board, self._journal, flight).run(cautious)
        elif nominated and not plan.victims:
            async with self._slots:
                if await hold_room(context, flight):
                    self._journal.room_held(plan)
        flight.done_evicting.set()
        self._leave_backlog(flight)
        await await_binding(context, self._board, flight, nominated)

    def _after_error(self, flight: Flight, error: ApiError) -> Abandoned:
        log.warning("A step of a plan failed", extra={"pod": flight.plan.pod.key, "cause": str(error)})
        if not error.lacks_permission:
            return Abandoned("the API server failed or could not be reached", back_off=True)
        self._context.metrics.denied.inc()
        why = "the operator lacks a permission; its log says which"
        self._journal.setback(flight.plan.pod, "PermissionDenied", f"Nothing is evicted: {why}.")
        return Abandoned(why, back_off=True)

    def _conclude(self, flight: Flight, ending: Abandoned) -> None:
        self._board.remove(flight)
        self._leave_backlog(flight)
        self._board.open_records.discard(flight.plan.record)
        why, record = str(ending), flight.record
        if flight.bound_to:
            if record:
                self._journal.close_bound(record, flight.bound_to, flight.evicted, flight.evicted_at)
            return
        if record:
            failed = flight.evicted and why in (ROOM_TAKEN, STUCK, NOT_BOUND)
            outcome: Outcome = "Failed" if failed else "Withdrawn"
            self._journal.close(
                record, outcome, f"{why[0].upper()}{why[1:]}.", flight.evicted, flight.evicted_at
            )
        log.debug("A plan was given up", extra={"pod": flight.plan.pod.key, "cause": why})
        self._on_abandoned(flight, ending)
