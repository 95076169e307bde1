"""Leadership: a Lease taken by compare-and-swap, and trusted only until a deadline on our own clocks."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from priority_operator.client.api import Api, ApiError
from priority_operator.client.error_log import ErrorLog
from priority_operator.model.view import LEASES

DURATION = 15
TRUSTED_FOR = 10  # the rest of the duration is for requests still in flight
RENEW_EVERY = 2.0
POLL_EVERY = 1.0
_TIMEOUT = 4


def micro_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


async def read_lease(api: Api, path: str, last_spec: dict[str, Any] | None = None) -> dict[str, Any]:
    """Creates a missing one, as Argo CD syncs no Leases. One that was deleted keeps its holder."""
    try:
        reply = await api.send_once("GET", path, timeout=_TIMEOUT)
    except ApiError as error:
        if error.status != 404:
            raise
        lease = {"metadata": {"name": path.rpartition("/")[2]}, "spec": last_spec or {}}
        try:
            # Unlike POST, PUT names the object, and so RBAC can allow the creation of this one alone.
            reply = await api.send_once("PUT", path, lease, timeout=_TIMEOUT)
        except ApiError as refusal:
            if refusal.status not in (409, 422):  # another replica was first
                raise
            reply = await api.send_once("GET", path, timeout=_TIMEOUT)
    return msgspec.json.decode(reply, type=dict[str, Any])


class Leadership:
    def __init__(self, api: Api, namespace: str, name: str, identity: str) -> None:
        self._api, self._path, self.identity = api, LEASES.path(namespace, name), identity
        self._lease: dict[str, Any] = {}
        self.annotations: dict[str, str] = {}  # what the leader publishes on the Lease
        self._unchanged_since = 0.0
        self._renewed_at = (-float(DURATION), 0.0)
        self._error_log = ErrorLog("Cannot take or renew the Lease")

    @property
    def held(self) -> bool:
        # The monotonic clock stands still while a machine is suspended; the wall clock can be set back.
        monotonic, wall = self._renewed_at
        return max(time.monotonic() - monotonic, time.time() - wall) < TRUSTED_FOR

    @property
    def has_read_lease(self) -> bool:
        return bool(self._lease)

    async def acquire(self, while_fit: Callable[[], bool]) -> None:
        while not (while_fit() and await self._try()):
            await asyncio.sleep(POLL_EVERY)

    async def keep(self, while_fit: Callable[[], bool]) -> None:
        """Returns when leadership is lost. A lapse ends the term, even if nobody else took over."""
        while self.held and while_fit():
            await asyncio.sleep(RENEW_EVERY)
            if self.held:
                await self._try()

    async def release(self) -> None:
        self._resign()
        with suppress(ApiError):
            await self._read()
            if self._holder == self.identity:
                await self._write({"holderIdentity": None})

    @property
    def _holder(self) -> str:
        return str(self._lease.get("spec", {}).get("holderIdentity") or "")

    def _resign(self) -> None:
        self._renewed_at = (-float(DURATION), 0.0)

    async def _try(self) -> bool:
        try:
            if not self.held:
                await self._read()
            ours = self._holder == self.identity
            if self._holder and not ours and time.monotonic() - self._unchanged_since < DURATION:
                return False
            started = time.monotonic(), time.time()
            spec = {
                "holderIdentity": self.identity,
                "leaseDurationSeconds": DURATION,
                "renewTime": micro_time(),
            }
            await self._write(spec if ours else spec | {"acquireTime": spec["renewTime"]})
            self._renewed_at = started
            self._error_log.clear()
        except ApiError as error:
            if error.status == 409:
                await self._after_conflict()
            else:
                self._error_log.report(error)
            return False
        return True

    async def _after_conflict(self) -> None:
        """Someone else wrote: a rival, or only `kubectl apply`."""
        with suppress(ApiError):
            await self._read()
            if self._holder == self.identity:
                return
        self._resign()

    async def _read(self) -> None:
        lease = await read_lease(self._api, self._path, self._lease.get("spec"))
        if lease.get("spec") != self._lease.get("spec"):
            self._unchanged_since = time.monotonic()
        self._lease = lease

    async def _write(self, spec: dict[str, Any]) -> None:
        changed = self._lease | {"spec": self._lease.get("spec", {}) | spec}
        metadata = changed["metadata"]
        changed["metadata"] = metadata | {"annotations": metadata.get("annotations", {}) | self.annotations}
        self._lease = msgspec.json.decode(
            await self._api.send_once("PUT", self._path, changed, timeout=_TIMEOUT)
        )
