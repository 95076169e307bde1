"""Limits on work in flight that no one namespace can use up, however slow its requests are."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

_SHARES = 3  # the whole is this many times one namespace's limit, so two slow namespaces delay nobody


class Slots:
    """For work that may wait its turn."""

    def __init__(self, per_namespace: int) -> None:
        self._per_namespace = per_namespace
        self._of_all = asyncio.Semaphore(_SHARES * per_namespace)
        self._of_namespace = WeakValueDictionary[str, asyncio.Semaphore]()  # each lasts while it is in use

    @asynccontextmanager
    async def take(self, namespace: str) -> AsyncIterator[None]:
        own = self._of_namespace.get(namespace)
        if own is None:
            own = self._of_namespace[namespace] = asyncio.Semaphore(self._per_namespace)
        async with own, self._of_all:
            yield


class Allowance:
    """For work that must not wait: its owner asks what is free, and starts no more than that."""

    def __init__(self, per_namespace: int) -> None:
        self._per_namespace = per_namespace
        self._used = Counter[str]()

    def free(self, namespace: str) -> int:
        return min(
            self._per_namespace - self._used[namespace], _SHARES * self._per_namespace - self._used.total()
        )

    def take(self, namespace: str, count: int) -> None:
        self._used[namespace] += count

    def give_back(self, namespace: str, count: int) -> None:
        self._used[namespace] -= count
        if not self._used[namespace]:
            del self._used[namespace]
