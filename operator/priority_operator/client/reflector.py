"""Keeps one store of the view current: list, then watch, and list again when the watch cannot resume."""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from typing import Any

import msgspec

from priority_operator.client.api import Api, ApiError, Failure
from priority_operator.client.error_log import ErrorLog
from priority_operator.client.replies import Page
from priority_operator.model.store import Json, Store
from priority_operator.model.view import PODS, UNFINISHED_PODS
from priority_operator.model.wire import Wire, object_key

log = logging.getLogger(__name__)

# Seconds.
WATCH_SECONDS = 20  # the server ends each watch after this long
_SILENCE = WATCH_SECONDS + 5  # so a connection that is silent for longer is dead
_SHORTEST_WATCH = 0.2  # or a proxy that ends each watch at once would have us spin
_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 0.2, 5.0  # after failures in a row; the first is retried at once
_DECODING_SLICE = 0.005  # between turns for the Lease, the probes and the plans, which share this thread


class _Identity(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _Identified(Wire, frozen=True):
    metadata: _Identity = _Identity()


class WatchEvent(Wire, frozen=True):
    type: str
    object: msgspec.Raw


_identify = msgspec.json.Decoder(_Identified).decode
_events = msgspec.json.Decoder(WatchEvent).decode_lines


def watch_events(lines: bytes) -> Iterator[WatchEvent]:
    for event in _events(lines):
        if event.type == "ERROR":
            failure = msgspec.json.decode(event.object, type=Failure)
            raise ApiError(failure.code, failure.message)
        yield event


def version_of(json: Json) -> str:
    return _identify(json).metadata.resource_version


async def paced(page: Page) -> AsyncIterator[msgspec.Raw]:
    """A page's objects, with a turn for other tasks whenever the caller has used up a slice of time."""
    slice_ends = time.monotonic() + _DECODING_SLICE
    for item in page.items or ():
        yield item
        if time.monotonic() > slice_ends:
            await asyncio.sleep(0)
            slice_ends = time.monotonic() + _DECODING_SLICE


class Reflector:
    def __init__(
        self,
        api: Api,
        store: Store[Any],
        on_state: Callable[[], None] = lambda: None,
        error_log: ErrorLog | None = None,
    ) -> None:
        self.store = store
        self.live = False  # listed, and the watch is open
        self.heard_at = time.monotonic()
        self.silences = 0  # watches in a row that opened, and then neither brought news nor ended
        self.version = ""
        self._api, self._on_state = api, on_state
        self._error_log = ErrorLog("A watch failed") if error_log is None else error_log
        self._fields = UNFINISHED_PODS if store.kind is PODS else ""
        self._api_versions = deque(store.kind.versions())  # the one in use comes first
        self._not_found = 0  # API versions in a row that the server does not have

    async def run(self) -> None:
        delay = 0.0
        while True:
            try:
                if not self.version:
                    await self.list()
                opened = time.monotonic()
                await self._watch()
                self.silences = 0
                await asyncio.sleep(opened + _SHORTEST_WATCH - time.monotonic())
                delay = 0
            except (ApiError, msgspec.DecodeError) as error:
                status = error.status if isinstance(error, ApiError) else 0
                if status == 404 and self.store.kind.optional:
                    await self._try_next_api_version()
                    continue
                self.silences += self.live and time.monotonic() - self.heard_at > WATCH_SECONDS
                self._set_live(False)
                # 504 is how a restored or lagging server says that it has not reached our version.
                if status in (410, 504):
                    self.version = ""
                if status != 410:
                    self._error_log.report(error)
                wait = error.retry_after if isinstance(error, ApiError) else 0
                await asyncio.sleep(wait or delay * random.uniform(0.5, 1))
                delay = min(_LONGEST_BACK_OFF, delay * 2 + _FIRST_BACK_OFF)

    async def _try_next_api_version(self) -> None:
        """Goes round and round, since an upgrade of the cluster can bring a kind or move it."""
        if self.version:
            self._set_live(False)
        self._api_versions.rotate(-1)
        self.store.kind, self.version = self._api_versions[0], ""
        self._not_found += 1
        if self._not_found % len(self._api_versions) == 0:
            await self._do_without()

    async def _do_without(self) -> None:
        for key in list(self.store):
            self.store.drop(key)
        self.heard_at = time.monotonic()
        self._set_live(True)
        await asyncio.sleep(WATCH_SECONDS)

    async def list(self, progress: Callable[[int], None] = lambda count: None) -> None:
        unseen = set(self.store)
        async for page in self._api.pages(self.store.kind.path(), self._fields):
            async for item in paced(page):
                unseen.discard(self._put(item))
            progress(len(self.store))
        for key in unseen:
            self.store.drop(key)
        self.version = page.metadata.resource_version

    async def _watch(self) -> None:
        params = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self.version,
            "fieldSelector": self._fields,
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        async with aclosing(self._api.lines(self.store.kind.path(), params, _SILENCE)) as stream:
            async for lines in stream:
                self.absorb(lines)
                self.heard_at, self._not_found = time.monotonic(), 0
                self._set_live(True)
                await asyncio.sleep(0)

    def absorb(self, lines: bytes) -> None:
        event = None
        for event in watch_events(lines):
            if event.type == "DELETED":
                self.store.drop(_key(event.object))
            elif event.type != "BOOKMARK":
                self._put(event.object)
        if event:
            self.version = version_of(event.object)
            self.silences = 0

    def _put(self, json: Json) -> str:
        try:
            value = self.store.read(json)
        except ValueError as error:
            key = _key(json)
            log.warning(
                "Cannot read an object", extra={"kind": self.store.kind.name, "key": key, "cause": str(error)}
            )
            self.store.drop(key)
            return key
        self.store.replace(key := str(value.key), value)
        return key

    def _set_live(self, live: bool) -> None:
        if live != self.live:
            self.live = live
            self._on_state()


def _key(json: Json) -> str:
    identity = _identify(json).metadata
    return object_key(identity.namespace, identity.name)
