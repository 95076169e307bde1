"""Waiting for a change in the view."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from priority_operator.model.store import Store


async def woken(event: asyncio.Event, timeout: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
    event.clear()


@contextmanager
def observing(observer: Callable[[Any, Any], None], *stores: Store[Any]) -> Iterator[None]:
    for store in stores:
        store.observers.append(observer)
    try:
        yield
    finally:
        for store in stores:
            store.observers.remove(observer)
