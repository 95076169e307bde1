"""Planning and reviewing share the event loop with the claim webhook, the watches and the Lease."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

LONG_SLICE = 0.025  # seconds; each slice needs a new draft, so short ones cost a burst a fifth more CPU
_SHORT_SLICE = 0.008  # seconds; while claims are being admitted, since each waits for a slice to end
_SHORT_FOR = 60.0  # seconds after the last claim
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
