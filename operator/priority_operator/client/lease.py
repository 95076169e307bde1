"""Leadership: a Lease taken by compare-and-swap, and trusted only until a deadline on our own clocks.

On a slow API server no renewal would arrive in time. So the leader stretches the duration by as much as
round trips exceed `RENEW_EVERY`, and writes it into the Lease, where the standbys read it.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from math import ceil
from typing import Any, NamedTuple

import msgspec

from priority_operator.client.api import REQUEST_TIMEOUT, Api, ApiError
from priority_operator.client.error_log import ErrorLog
from priority_operator.model.view import LEASES

# Seconds, on an API server that answers promptly. The first three are kube-scheduler's.
DURATION = 15  # a standby takes the Lease when it has not changed for this long
TRUSTED_FOR = 10  # the leader stops acting sooner; the rest of the duration is for requests still in flight
RENEW_EVERY = 2.0
POLL_EVERY = 1.0  # a standby's, so that it soon notices a Lease that was released
_TIMEOUT = (TRUSTED_FOR - RENEW_EVERY) / 2  # so that a renewal that hangs leaves time for a second

_MOST_STRETCH = REQUEST_TIMEOUT / RENEW_EVERY
_LONGEST_DURATION = DURATION * _MOST_STRETCH


def micro_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


async def read_lease(
    api: Api, path: str, last_spec: dict[str, Any] | None = None, timeout: float = REQUEST_TIMEOUT
) -> dict[str, Any]:
    """Creates a missing one, as Argo CD syncs no Leases. One that was deleted keeps its holder."""
    try:
        reply = await api.send_once("GET", path, timeout=timeout)
    except ApiError as error:
        if error.status != 404:
            raise
        lease = {"metadata": {"name": path.rpartition("/")[2]}, "spec": last_spec or {}}
        try:
            # Unlike POST, PUT names the object, and so RBAC can allow the creation of this one alone.
            reply = await api.send_once("PUT", path, lease, timeout=timeout)
        except ApiError as refusal:
            if refusal.status not in (409, 422):  # another replica was first
                raise
            reply = await api.send_once("GET", path, timeout=timeout)
    return msgspec.json.decode(reply, type=dict[str, Any])


class _Deadline(NamedTuple):
    """On two clocks: the monotonic one stops while a machine is suspended, and the other can be set back."""

    monotonic: float
    wall: float

    @classmethod
    def after(cls, seconds: float) -> _Deadline:
        return cls(time.monotonic() + seconds, time.time() + seconds)

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self.monotonic or time.time() >= self.wall


class Leadership:
    def __init__(self, api: Api, namespace: str, name: str, identity: str) -> None:
        self._api, self._path, self.identity = api, LEASES.path(namespace, name), identity
        self._lease: dict[str, Any] = {}
        self.annotations: dict[str, str] = {}  # what the leader publishes on the Lease
        self._unchanged_since = 0.0
        self._trusted_until: _Deadline | None = None
        self._round_trip = 0.0  # seconds that the last request took
        self._error_log = ErrorLog("Cannot take or renew the Lease")

    @property
    def held(self) -> bool:
        return self._trusted_until is not None and not self._trusted_until.passed

    @property
    def has_read_lease(self) -> bool:
        return bool(self._lease)

    async def acquire(self, while_fit: Callable[[], bool]) -> None:
        while not (while_fit() and await self._try()):
            await asyncio.sleep(POLL_EVERY)

    async def keep(self, while_fit: Callable[[], bool]) -> None:
        """Renews the Lease, and returns when it is lost or has lapsed, even if nobody else took it."""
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

    @property
    def _expired(self) -> bool:
        duration = self._lease.get("spec", {}).get("leaseDurationSeconds") or DURATION
        return time.monotonic() - self._unchanged_since >= min(
            max(DURATION, int(duration)), _LONGEST_DURATION
        )

    @property
    def _stretch(self) -> float:
        return min(max(1, self._round_trip / RENEW_EVERY), _MOST_STRETCH)

    @contextmanager
    def _timed(self) -> Iterator[float]:
        """Yields the timeout for a request, and measures its round trip."""
        started = time.monotonic()
        try:
            yield min(_TIMEOUT * self._stretch, REQUEST_TIMEOUT)
        finally:
            self._round_trip = time.monotonic() - started

    def _resign(self) -> None:
        self._trusted_until = None

    async def _try(self) -> bool:
        try:
            if not self.held:
                await self._read()
            ours = self._holder == self.identity
            if self._holder and not ours and not self._expired:
                return False
            deadline = _Deadline.after(TRUSTED_FOR * self._stretch)
            if self._trusted_until:  # a shorter duration may be stored even if no reply comes
                self._trusted_until = min(self._trusted_until, deadline)
            spec = {
                "holderIdentity": self.identity,
                "leaseDurationSeconds": ceil(DURATION * self._stretch),
                "renewTime": micro_time(),
            }
            await self._write(spec if ours else spec | {"acquireTime": spec["renewTime"]})
            self._trusted_until = deadline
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
        with self._timed() as timeout:
            lease = await read_lease(self._api, self._path, self._lease.get("spec"), timeout)
        if lease.get("spec") != self._lease.get("spec"):
            self._unchanged_since = time.monotonic()
        self._lease = lease

    async def _write(self, spec: dict[str, Any]) -> None:
        changed = self._lease | {"spec": self._lease.get("spec", {}) | spec}
        metadata = changed["metadata"]
        changed["metadata"] = metadata | {"annotations": metadata.get("annotations", {}) | self.annotations}
        with self._timed() as timeout:
            reply = await self._api.send_once("PUT", self._path, changed, timeout=timeout)
        self._lease = msgspec.json.decode(reply)
