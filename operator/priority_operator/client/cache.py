"""The whole view, kept current, and the means to prove that it is."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable
from contextlib import AbstractAsyncContextManager, suppress
from math import inf
from typing import Any, NamedTuple

import msgspec

from priority_operator.client.api import Api, ApiError
from priority_operator.client.error_log import ErrorLog
from priority_operator.client.reflector import Reflector, paced
from priority_operator.client.replies import LARGEST_PAGE, Page
from priority_operator.model.store import Store
from priority_operator.model.view import View

# Seconds.
_SHARED_FOR = 1.0  # after a check was sent, the other plans of a burst take its answer for their own
_BROKEN_AFTER = 10.0  # without a fresh view, after which another replica would do better


class Check(NamedTuple):
    """Reads something from the API server, and says whether the view has the same."""

    compare: Callable[[], Awaitable[bool]]
    shared_as: Hashable | None = None


class Cache:
    def __init__(self, api: Api, view: View, *more: Store[Any]) -> None:
        self._api, self._view = api, view
        self._error_log = ErrorLog("The view is stale")
        stores = (*view.stores.values(), *more)
        self.reflectors = {
            store.kind.name: Reflector(api, store, self._reflector_changed, self._error_log)
            for store in stores
        }
        self.fresh = asyncio.Event()
        self.listed = asyncio.Event()  # fresh at least once
        self._fresh_until = -inf
        self._shared_checks: dict[Hashable, asyncio.Future[bool]] = {}

    async def run(self) -> None:
        await asyncio.gather(*(reflector.run() for reflector in self.reflectors.values()))

    def _reflector_changed(self) -> None:
        if all(reflector.live for reflector in self.reflectors.values()):
            self.fresh.set()
            self.listed.set()
            self._error_log.clear()
        elif self.fresh.is_set():
            self.fresh.clear()
            self._fresh_until = time.monotonic()

    @property
    def age(self) -> float:
        """Seconds since the quietest watch last showed life."""
        return time.monotonic() - min(reflector.heard_at for reflector in self.reflectors.values())

    @property
    def broken(self) -> bool:
        """Whether a watch has failed for some time, or opens again and again to bring nothing."""
        failing = not self.fresh.is_set() and time.monotonic() - self._fresh_until > _BROKEN_AFTER
        return failing or any(reflector.silences > 1 for reflector in self.reflectors.values())

    def is_served(self, store: Store[Any]) -> bool:
        """Whether this cluster has an optional kind, as far as a fresh view knows."""
        return bool(self.reflectors[store.kind.name].version)

    # A watch can stall without any sign. These read the server itself and compare.

    async def has_object(self, store: Store[Any], key: str) -> bool:
        namespace, _, name = key.rpartition("/")
        try:
            actual = store.read(await self._api.send("GET", store.kind.path(namespace, name)))
        except ApiError as error:
            if error.status != 404:
                raise
            actual = None
        return bool(store.get(key) == actual)

    async def has_all(self, store: Store[Any]) -> bool:
        actual = {}
        async for page in self._api.pages(store.kind.path()):
            async for item in paced(page):
                with suppress(ValueError):  # the reflector leaves these out too
                    each = store.read(item)
                    actual[each.key] = each
        return actual == store

    async def has_pods_of(self, node: str) -> bool:
        read = self._view.pods.read
        actual = [read(item) async for page in self._pods_on(node) async for item in paced(page)]
        return {pod.uid: (pod.template, pod.deadline) for pod in actual if not pod.finished} == {
            pod.uid: (pod.template, pod.deadline) for pod in self._view.running.pods_on(node)
        }

    async def _pods_on(self, node: str) -> AsyncIterator[Page]:
        path, on_node = self._view.pods.kind.path(), f"spec.nodeName={node}"
        # With version 0 the server answers from its cache's index by node, but in one piece. A list in pages
        # may read every pod in the cluster, so it is only for a node whose pods are huge.
        params = {"fieldSelector": on_node, "resourceVersion": "0"}
        try:
            reply = await self._api.send("GET", path, params=params, most_bytes=LARGEST_PAGE)
        except ApiError as error:
            if not error.reply_too_large:
                raise
        else:
            yield msgspec.json.decode(reply, type=Page)
            return
        async for page in self._api.pages(path, on_node):
            yield page

    async def passes(
        self, checks: Iterable[Check], slot: Callable[[], AbstractAsyncContextManager[None]]
    ) -> bool:
        """Makes the checks at the same time, each inside a slot, so that they take about one round trip."""

        async def make(check: Check) -> bool:
            async with slot():
                return await (check.compare() if check.shared_as is None else self._shared(check))

        return all(await asyncio.gather(*(make(each) for each in checks if not self._just_passed(each))))

    def _just_passed(self, check: Check) -> bool:
        known = self._shared_checks.get(check.shared_as)
        return known is not None and known.done() and not known.exception() and known.result()

    def _shared(self, check: Check) -> Awaitable[bool]:
        key, checks = check.shared_as, self._shared_checks
        if key not in checks or (checks[key].done() and not self._just_passed(check)):
            checks[key] = asyncio.ensure_future(check.compare())
            asyncio.get_running_loop().call_later(_SHARED_FOR, checks.pop, key, None)
        return asyncio.shield(checks[key])
