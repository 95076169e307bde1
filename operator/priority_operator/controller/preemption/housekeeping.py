"""What the preemption loop needs done by the clock rather than on events."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from priority_operator.client.api import ApiError
from priority_operator.client.pods import nominate
from priority_operator.controller.context import Context
from priority_operator.controller.preemption.driver import Driver
from priority_operator.controller.reporting.recorder import Recorder
from priority_operator.controller.waking import woken
from priority_operator.execution.queue import PendingQueue
from priority_operator.execution.recovery import resumed_runs
from priority_operator.execution.waiting import WorkloadWaits, waiting_reason
from priority_operator.model.pods import Pod
from priority_operator.planner.reasons import Reason

_TICK = 2.0  # seconds between updates of the gauges, and between tries to clear a nomination
_TICKS_PER_REPAIR = 5  # between looks for open records that nobody carries out
_TICKS_PER_RECHECK = 30  # between looks at refused pods in a cluster where nothing changes
_CLEARED_AT_ONCE = 16  # nominations; a withdrawn gang has thousands, and plans need the API server too


class Housekeeper:
    def __init__(
        self,
        context: Context,
        driver: Driver,
        queue: PendingQueue,
        recorder: Recorder,
        recheck: Callable[[], None],
    ) -> None:
        self._context, self._cluster, self._metrics = context, context.cluster, context.metrics
        self._driver, self._queue, self._recorder, self._recheck = driver, queue, recorder, recheck
        self._nomination_is_idle = asyncio.Event()
        self.waits = WorkloadWaits()

    def clear_nominations_now(self) -> None:
        self._nomination_is_idle.set()

    async def run(self) -> None:
        await asyncio.gather(self._tick(), self._keep_clearing())

    async def _keep_clearing(self) -> None:
        while True:
            await self._context.cache.fresh.wait()
            await self._clear_idle_nominations()
            await woken(self._nomination_is_idle, _TICK)

    async def _tick(self) -> None:
        try:
            for tick in itertools.count(1):
                await self._context.cache.fresh.wait()
                if tick % _TICKS_PER_RECHECK == 0:  # Events expire even in a quiet cluster
                    self._recheck()
                if tick % _TICKS_PER_REPAIR == 0:
                    self.take_up_open_records()  # a deposed leader's last write can arrive late
                self._measure()
                await asyncio.sleep(_TICK)
        finally:
            self._metrics.waiting.clear()
            self._metrics.held_back.clear()
            self._metrics.in_flight.set(0)
            self._metrics.detached.set(0)

    def take_up_open_records(self) -> None:
        in_flight = {record.name for run in self._driver.runs for record in run.records}
        abandoned = self._recorder.records.abandoned(in_flight)
        for run in resumed_runs(self._cluster, abandoned, self._driver, time.time()):
            self._driver.start(run)

    def _measure(self) -> None:
        metrics, now = self._metrics, time.time()
        counts, longest = Counter[Reason](), dict[Reason, float]()
        for entry in self._queue.entries.values():
            if reason := waiting_reason(entry, self._driver.run_of(entry.pod)):
                counts[reason] += 1
                seconds = self.waits.alerted_seconds(entry, reason, entry.waits_since(self._cluster), now)
                if seconds is not None:
                    longest[reason] = max(longest.get(reason, 0), seconds)
        self.waits.forget_old(now)
        metrics.in_flight.set(len(self._driver.runs))
        metrics.detached.set(len(self._cluster.detached))
        for gauge, values in ((metrics.waiting, counts), (metrics.held_back, longest)):
            gauge.clear()
            for reason, value in values.items():
                gauge.labels(reason.name).set(value)

    async def _clear_idle_nominations(self) -> None:
        uids = list(self._cluster.nominated)
        for start in range(0, len(uids), _CLEARED_AT_ONCE):
            pods = map(self._cluster.nominated.get, uids[start : start + _CLEARED_AT_ONCE])
            await asyncio.gather(*(self._clear(pod) for pod in pods if pod and self._is_idle(pod)))

    def _is_idle(self, pod: Pod) -> bool:
        entry = self._queue.entries.get(pod.uid)
        undecided = entry and not entry.refusal and not entry.backing_off
        return (
            bool(pod.waiting and pod.waiting.nominated_by_us)
            and pod.uid not in self._driver
            and not undecided
            and all(each.uid != pod.uid for each in self._driver.replacements.pods.values())
        )

    async def _clear(self, pod: Pod) -> None:
        with suppress(ApiError):  # the next tick tries again
            await nominate(self._context.api, pod, "")
