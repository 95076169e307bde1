"""Answers the runs' requests to wake the scheduler. One wake-up serves all that have asked."""

import asyncio
import time
from math import inf

from priority_operator.client.api import ApiError
from priority_operator.client.error_log import ErrorLog
from priority_operator.client.scheduler import wake_scheduler
from priority_operator.controller.context import Context
from priority_operator.execution.actions import Result, WakeScheduler

# A wake-up has all pods tried and backed off, for up to 10 s. Only after that does priority decide their
# order again, so frequent ones would keep lower pods ahead. Two in a row are enough where few pods wait.
_PAST_BACK_OFF = 11.0
_SHORTEST_GAP = 1.0


class Waker:
    def __init__(self, context: Context) -> None:
        self._context, self._asked = context, asyncio.Event()
        self._error_log = ErrorLog("Cannot wake the scheduler")

    async def perform(self, action: WakeScheduler) -> Result:
        self._asked.set()
        return Result(action, time.time())

    async def run(self) -> None:
        earlier = last = -inf
        while await self._asked.wait():
            gap = _PAST_BACK_OFF if last - earlier < 2 * _PAST_BACK_OFF else _SHORTEST_GAP
            await asyncio.sleep(max(0, last + gap - time.monotonic()))
            self._asked.clear()
            earlier, last = last, time.monotonic()
            try:
                await wake_scheduler(self._context.api, self._context.admission)
            except ApiError as error:
                self._error_log.report(error)
