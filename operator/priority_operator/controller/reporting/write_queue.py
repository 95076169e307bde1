"""Writes that can wait a moment. Placing pods comes first, then records, then Events."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from priority_operator.client.api import Api, ApiError
from priority_operator.client.events import MESSAGE_LIMIT, REMIND_AFTER, Subject, post_event
from priority_operator.controller.reporting.write_lanes import Write, WriteLanes

_LULL = 0.1  # seconds without a step of any plan, after which the API server is taken to have time
_LONGEST_DELAY = 10.0  # seconds for which a write gives way to more urgent ones
_PACED_PER_SECOND = 20  # 5,000 waiting pods are told within five minutes

# Writes that may wait in each of the three queues. A burst of 5,000 preemptions fits.
_LIMIT = 20_000
RECORD_DEADLINE = 3600.0  # seconds; longer than the API server is likely to be down
EVENT_DEADLINE = REMIND_AFTER  # by then a pod that still waits is told afresh


class WriteQueue:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._busy_until = 0.0
        self._pace = asyncio.Lock()
        # A missing right or a webhook can be mended, and a record is worth waiting for that.
        self.records = WriteLanes("a record", _LIMIT, RECORD_DEADLINE, lambda _: True, self._after_plans)
        self._events = WriteLanes("an Event", _LIMIT, EVENT_DEADLINE, _is_outage, self._after_records)
        self._paced = WriteLanes("an Event", _LIMIT, EVENT_DEADLINE, _is_outage, self._at_a_pace)

    def defer(self) -> None:
        """Says that a plan is using the API server now."""
        self._busy_until = time.monotonic() + _LULL

    def event(
        self, about: Subject, reason: str, message: str, *, news: object = None, warning: bool = False
    ) -> None:
        self._events.add(about.namespace, self._posting(about, reason, message, warning, news))

    def paced_event(self, about: Subject, reason: str, message: str, *, news: object, warning: bool) -> None:
        """For Events that thousands of pods may get at once."""
        self._paced.add(about.namespace, self._posting(about, reason, message, warning, news))

    def _posting(self, about: Subject, reason: str, message: str, warning: bool, news: object) -> Write:
        message = message[:MESSAGE_LIMIT]
        return Write(partial(post_event, self._api, about, reason, message, warning, news or message))

    async def drain(self) -> None:
        await self.records.drain()
        await self._events.drain()

    async def run(self) -> None:
        """Writes go on until this is cancelled."""
        try:
            await asyncio.Future()
        finally:
            for lanes in (self.records, self._events, self._paced):
                lanes.cancel()

    def _plans_are_busy(self) -> bool:
        return time.monotonic() < self._busy_until

    async def _after_plans(self, filed_at: float) -> None:
        await _give_way(filed_at, self._plans_are_busy)

    async def _after_records(self, filed_at: float) -> None:
        await _give_way(filed_at, lambda: self._plans_are_busy() or self.records.untried > 0)

    async def _at_a_pace(self, filed_at: float) -> None:
        await self._after_records(filed_at)
        async with self._pace:
            await asyncio.sleep(1 / _PACED_PER_SECOND)


async def _give_way(filed_at: float, while_: Callable[[], bool]) -> None:
    while while_() and time.monotonic() < filed_at + _LONGEST_DELAY:
        await asyncio.sleep(_LULL / 2)


def _is_outage(error: ApiError) -> bool:
    return error.status in (0, 401, 429) or error.status >= 500
