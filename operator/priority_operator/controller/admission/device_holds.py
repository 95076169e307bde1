"""The claim webhook, which refuses the scheduler a device that is held for another pod.

Every replica answers from its own view, and allows whatever it cannot judge.
"""

import time
from typing import Any

import msgspec

from priority_operator.controller.admission.reviews import answer, read_request
from priority_operator.controller.context import Context
from priority_operator.model.devices.claims import read_claim
from priority_operator.model.pods import DEVICE_IS_HELD
from priority_operator.model.wire import Wire
from priority_operator.planner.devices.holds import takes_held_devices


class _Consumer(Wire, frozen=True):
    name: str
    uid: str


class _Status(Wire, frozen=True):
    reserved_for: frozenset[_Consumer] = frozenset()


class _Reserved(Wire, frozen=True):
    status: _Status = _Status()


async def review_claim(context: Context, body: bytes) -> dict[str, Any]:
    context.time_slices.shorten()
    request, cluster = read_request(body), context.cluster
    if (cluster.nominated or cluster.open_records) and context.cache.fresh.is_set():
        claim = read_claim(request.object)
        new, old = (
            msgspec.json.decode(each, type=_Reserved).status.reserved_for
            for each in (request.object, request.old_object)
        )
        for each in new - old:
            pod = cluster.pods.get(f"{request.namespace}/{each.name}")
            if pod and pod.uid == each.uid and takes_held_devices(cluster, time.time(), claim, pod):
                return answer(request, allowed=False, status={"code": 403, "message": DEVICE_IS_HELD})
    return answer(request)
