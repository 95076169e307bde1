"""Planning and reviewing share the event loop with the webhooks, the watches and the Lease."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

_SLICE = 0.008
_PASSES_BETWEEN = 3  # of the event loop; a webhook needs this many from reading a request to answering


class TimeSlices:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def take(self) -> AsyncIterator[Callable[[], bool]]:
        """Yields a function that says whether the slice still lasts."""
        async with self._lock:
            end = time.monotonic() + _SLICE
            yield lambda: time.monotonic() < end
            for _ in range(_PASSES_BETWEEN):
                await asyncio.sleep(0)
