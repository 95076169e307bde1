"""Holds a plan's room by nominating its pod for the node."""

import asyncio
import time

from priority_operator.client.api import ApiError
from priority_operator.client.pods import nominate
from priority_operator.controller.context import Context
from priority_operator.controller.preemption.flight import STALE, Abandoned, Flight
from priority_operator.planner.reasons import Reason

WATCH_LAG_LIMIT = 3.0
_TRIES = 5


async def hold_room(context: Context, flight: Flight) -> bool:
    """Returns once the view shows our nomination: True if it had to be written."""
    for attempt in range(_TRIES):
        pod = flight.pending_pod(context.cluster)
        if pod.waiting and pod.nominated and not pod.waiting.nominated_by_us:
            raise Abandoned(Reason.NominatedElsewhere.value)
        if pod.nominated == flight.plan.node:
            return attempt > 0
        changes, started, written = flight.nomination_changes, time.monotonic(), False
        try:
            await nominate(context.api, pod, flight.plan.node)
            written = True
        except ApiError as error:
            if error.status not in (404, 422):  # the pod has changed, and the watch will say how
                raise
        try:
            async with asyncio.timeout(WATCH_LAG_LIMIT):
                while flight.nomination_changes == changes:
                    flight.changed.clear()
                    flight.pending_pod(context.cluster)
                    await flight.changed.wait()
        except TimeoutError:
            raise Abandoned(STALE, back_off=True) from None
        if written and flight.pending_pod(context.cluster).nominated == flight.plan.node:
            context.cache.pods_current_at = max(context.cache.pods_current_at, started)
    raise Abandoned("its nomination is cleared as fast as it is set", back_off=True)
