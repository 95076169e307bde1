"""What the preemption loop needs done by the clock rather than on events."""

import asyncio
import itertools
import time
from collections import Counter
from contextlib import suppress

from priority_operator.client.api import ApiError
from priority_operator.client.pods import nominate
from priority_operator.controller.context import Context
from priority_operator.controller.preemption.agenda import Agenda
from priority_operator.controller.preemption.board import Board
from priority_operator.controller.preemption.executor import Executor
from priority_operator.controller.preemption.journal import Journal
from priority_operator.controller.preemption.recovery import resume_flights

_TICK = 2.0
_TICKS_PER_REPAIR = 5
_TICKS_PER_RECHECK = 30


class Housekeeper:
    def __init__(
        self, context: Context, board: Board, agenda: Agenda, journal: Journal, executor: Executor
    ) -> None:
        self._context, self._cluster, self._metrics = context, context.cluster, context.metrics
        self._board, self._agenda, self._journal, self._executor = board, agenda, journal, executor

    async def run(self) -> None:
        try:
            for tick in itertools.count(1):
                await self._context.cache.fresh.wait()
                if tick % _TICKS_PER_RECHECK == 0:  # denials lapse and Events expire even in a quiet cluster
                    self._agenda.changes += 1
                    self._context.wake.set()
                if tick % _TICKS_PER_REPAIR == 0:
                    self.take_up_open_records()  # a deposed leader's last write can arrive late
                    self._journal.save_what_is_missing()
                self._measure()
                await self._clear_idle_nominations()
                await asyncio.sleep(_TICK)
        finally:
            self._metrics.waiting.clear()
            self._metrics.in_flight.set(0)

    def take_up_open_records(self) -> None:
        for flight in resume_flights(self._cluster, self._journal, self._board, time.time()):
            self._executor.launch(flight)

    def _measure(self) -> None:
        self._metrics.in_flight.set(len(self._board.flights))
        self._metrics.waiting.clear()
        for reason, count in Counter(refusal.reason for refusal in self._agenda.refusals.values()).items():
            self._metrics.waiting.labels(reason.name).set(count)

    async def _clear_idle_nominations(self) -> None:
        for uid in list(self._cluster.nominated):
            pod = self._cluster.nominated.get(uid)
            idle = pod and uid not in self._board.flights and pod.key not in self._agenda
            if pod and idle and pod.waiting and pod.waiting.nominated_by_us:
                with suppress(ApiError):  # the next tick tries again
                    await nominate(self._context.api, pod, "")
