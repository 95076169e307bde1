"""Lets only one class at a time become the global default, across replicas.

Listing the classes is not enough: a rival may be admitted but not yet stored. So admission first takes a
claim, by compare-and-swap on a Lease. It is given up when the class shows on the watch, or lapses if the
write never happens. Claims that lead to no write can delay a class, but never refuse it.
"""

import asyncio
import re
import time
from datetime import datetime
from typing import Any

from priority_operator.client.api import Api, ApiError
from priority_operator.client.lease import micro_time, read_lease
from priority_operator.model.objects import PriorityClass
from priority_operator.model.view import CLASSES, LEASES, reader
from priority_operator.policy.classes import defaults
from priority_operator.policy.cluster import NAME

CLAIM_LASTS = 5  # seconds; an admitted class is stored long before that, or never
_LONGEST_WAIT = CLAIM_LASTS + 1  # outlasts any one claim, within the webhook's timeout
_POLL = 0.02  # seconds; most claims end that soon. Each further try waits this much longer
_SLOWEST_POLL = 0.25  # seconds


class DefaultTaken(Exception):
    pass


class DefaultClaim:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._path = api, LEASES.path(namespace, f"{NAME}-default")

    async def take(self, name: str, uid: str, version: str, dry_run: bool) -> None:
        """`version` is the class's resourceVersion before this write; empty for a create."""
        started, attempt = time.monotonic(), 0
        while True:
            # In this order: a claim that ended before we read it has left its class in the list.
            lease = await read_lease(self._api, self._path)
            classes = [reader(PriorityClass)(each) for each in await self._api.items(CLASSES.path())]
            if not version and any(each.name == name for each in classes):
                return  # the create is about to fail as a duplicate
            for holder in defaults(each for each in classes if each.name != name):
                raise DefaultTaken(
                    f"PriorityClass {holder.name} is already the global default; "
                    "set its globalDefault to false first"
                )
            free = _claimant(lease) in ("", name)
            if dry_run or (free and await self._write(lease, f"{name} {uid} {version or 0}")):
                return
            if time.monotonic() - started > _LONGEST_WAIT:
                return  # should this make a second default after all, the leader demotes one
            attempt += 1
            await asyncio.sleep(min(_SLOWEST_POLL, _POLL * attempt))

    async def settle(self, uid: str, version: str) -> None:
        """Gives up the claim once its write has been seen."""
        lease = await read_lease(self._api, self._path)
        claim = re.fullmatch(r"\S+ (\S+) ([0-9]{1,20})", lease["spec"].get("holderIdentity") or "")
        if claim and claim[1] == uid and int(version) > int(claim[2]):
            await self._write(lease, None)

    async def _write(self, lease: dict[str, Any], holder: str | None) -> bool:
        spec = {"holderIdentity": holder, "renewTime": micro_time(), "leaseDurationSeconds": CLAIM_LASTS}
        try:
            await self._api.send("PUT", self._path, lease | {"spec": spec})
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True


def _claimant(lease: dict[str, Any]) -> str:
    spec = lease["spec"]
    if not spec.get("holderIdentity"):
        return ""
    age = time.time() - datetime.fromisoformat(spec["renewTime"]).timestamp()
    return str(spec["holderIdentity"]).partition(" ")[0] if abs(age) < CLAIM_LASTS else ""
