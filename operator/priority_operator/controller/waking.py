"""Waiting for a change in the view."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

Observer = Callable[[Any, Any], None]


class Observable(Protocol):
    observers: list[Any]


async def within(timeout: float, awaited: Awaitable[object]) -> bool:
    """Returns whether it finished in time. If not, it is cancelled."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await awaited
        return True
    return False


async def woken(event: asyncio.Event, timeout: float) -> None:
    await within(timeout, event.wait())
    event.clear()


@contextmanager
def observing(observer: Observer, *stores: Observable) -> Iterator[None]:
    for store in stores:
        store.observers.append(observer)
    try:
        yield
    finally:
        for store in stores:
            store.observers.remove(observer)
