"""Planning and reviewing share the event loop with the claim webhook, the watches and the Lease."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from math import inf

from priority_operator.execution.planning import Interrupted

LONG_SLICE = 0.025  # seconds; each slice needs a new draft, so short ones cost a burst a fifth more CPU
_SHORT_SLICE = 0.008  # seconds; while claims are being admitted, since each waits for a slice to end
_SHORT_FOR = 60.0  # seconds after the last claim
# Seconds of CPU for which one decision may hold the event loop. A lone pod or a small gang needs far less.
QUICK_DECISION = 0.1
_PASSES_BETWEEN = 3  # of the event loop; an admission request needs this many from its arrival to its answer


class TimeSlices:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._short_until = 0.0

    def shorten(self) -> None:
        """Makes slices short for a while: a webhook that has been called is likely to be called again."""
        self._short_until = time.monotonic() + _SHORT_FOR

    @asynccontextmanager
    async def take(self) -> AsyncIterator[Callable[[], bool]]:
        """Yields a function that says whether the slice still lasts."""
        async with self._lock:
            now = time.monotonic()
            end = now + (_SHORT_SLICE if now < self._short_until else LONG_SLICE)
            yield lambda: time.monotonic() < end
            for _ in range(_PASSES_BETWEEN):
                await asyncio.sleep(0)


class TimeLimit:
    """Interrupts a decision. It counts CPU time, so that throttling makes no pod seem slow."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._cpu_end = self._read_cpu_at = -inf  # the CPU clock costs a system call, so it is read seldom

    def check(self) -> None:
        if (now := time.monotonic()) >= self._read_cpu_at:
            cpu = time.thread_time()
            if self._cpu_end == -inf:
                self._cpu_end = cpu + self._seconds
            if cpu >= self._cpu_end:
                raise Interrupted
            self._read_cpu_at = now + self._cpu_end - cpu
