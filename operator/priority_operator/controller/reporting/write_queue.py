"""Writes that can wait a moment: Events and outcomes. They are deferred while pods are being placed."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial

from priority_operator.client.api import Api, ApiError
from priority_operator.client.error_log import ErrorLog
from priority_operator.client.events import Subject, post_event

Job = Callable[[], Awaitable[object]]

_LULL = 0.1
_LONGEST_DELAY = 10.0
_PACED_PER_SECOND = 20
_PACED_LIMIT = 20_000


class WriteQueue:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._jobs: asyncio.Queue[tuple[float, Job]] = asyncio.Queue()
        self._paced: deque[Job] = deque(maxlen=_PACED_LIMIT)
        self._has_paced = asyncio.Event()
        self._busy_until = 0.0
        self._rejections = ErrorLog("A write was rejected")

    @property
    def idle(self) -> bool:
        return self._jobs.empty()

    def defer(self) -> None:
        self._busy_until = time.monotonic() + _LULL

    def do(self, job: Job) -> None:
        self._jobs.put_nowait((time.monotonic(), job))

    def event(
        self, about: Subject, reason: str, message: str, *, news: object = None, warning: bool = False
    ) -> None:
        self.do(partial(post_event, self._api, about, reason, message, warning, news or message))

    def paced_event(self, about: Subject, reason: str, message: str, *, news: object, warning: bool) -> None:
        """For Events that thousands of pods may get at once: paced, and never ahead of other writes."""
        self._paced.append(partial(post_event, self._api, about, reason, message, warning, news))
        self._has_paced.set()

    async def drain(self) -> None:
        await self._jobs.join()

    async def run(self) -> None:
        await asyncio.gather(self._work(), self._work(), self._work_paced())

    async def _work(self) -> None:
        while True:
            filed_at, job = await self._jobs.get()
            while (wait := min(self._busy_until, filed_at + _LONGEST_DELAY) - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            await _persist(job, self._rejections)
            self._jobs.task_done()

    async def _work_paced(self) -> None:
        while await self._has_paced.wait():
            await self.drain()
            await _persist(self._paced.popleft(), self._rejections)
            if not self._paced:
                self._has_paced.clear()
            await asyncio.sleep(1 / _PACED_PER_SECOND)


async def _persist(job: Job, rejections: ErrorLog) -> None:
    """Sees a job through an outage. A request that the server rejects would only be rejected again."""
    delay = 0.2
    while True:
        try:
            await job()
            return
        except ApiError as error:
            if error.status not in (0, 401, 429) and error.status < 500:
                if error.status != 404:
                    rejections.report(error)
                return
        await asyncio.sleep(delay)
        delay = min(5.0, delay * 2)
