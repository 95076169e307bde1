"""Planning and reviewing share the event loop with the webhooks, the watches and the Lease."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

_TURN = 0.008
_PASSES_BETWEEN = 3  # of the event loop; a webhook needs this many from reading a request to answering


class Turns:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def take(self) -> AsyncIterator[Callable[[], bool]]:
        """Yields a function that says whether the turn still lasts."""
        async with self._lock:
            end = time.monotonic() + _TURN
            yield lambda: time.monotonic() < end
            for _ in range(_PASSES_BETWEEN):
                await asyncio.sleep(0)
