"""Answers the runs' requests to wake the scheduler. One wake-up serves all that have asked."""

import asyncio
import time
from math import inf

from priority_operator.client.api import ApiError
from priority_operator.client.error_log import ErrorLog
from priority_operator.client.scheduler import wake_scheduler
from priority_operator.controller.context import Context
from priority_operator.execution.actions import Done, Result

# Seconds between wake-ups. Each makes the scheduler try every waiting pod, and then back off from it for up
# to 10 s. Only after the back-off does it order them by priority again, so frequent wake-ups would keep lower
# pods ahead. Two may follow each other quickly, which is enough where few pods wait; a third has to wait.
_SHORT_GAP = 1.0
_LONG_GAP = 11.0


class Waker:
    def __init__(self, context: Context) -> None:
        self._context, self._asked = context, asyncio.Event()
        self._error_log = ErrorLog("Cannot wake the scheduler")

    async def perform(self) -> Result:
        self._asked.set()
        return Result(Done(), time.time())

    async def run(self) -> None:
        before_last = last = -inf
        while await self._asked.wait():
            gap = _LONG_GAP if last - before_last < 2 * _LONG_GAP else _SHORT_GAP
            await asyncio.sleep(max(0, last + gap - time.monotonic()))
            self._asked.clear()
            before_last, last = last, time.monotonic()
            try:
                await wake_scheduler(self._context.api, self._context.admission)
            except ApiError as error:
                self._error_log.report(error)
