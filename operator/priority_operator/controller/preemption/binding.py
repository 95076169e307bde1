"""Stays with a plan after its evictions, until the pod is bound or the plan no longer stands."""

import time
from contextlib import suppress
from typing import NoReturn

from priority_operator.client.api import ApiError
from priority_operator.controller.context import Context
from priority_operator.controller.preemption.board import Board
from priority_operator.controller.preemption.flight import Abandoned, Flight
from priority_operator.controller.preemption.nomination import hold_room
from priority_operator.controller.waking import within, woken
from priority_operator.planner.draft import stuck
from priority_operator.planner.reasons import Reason

BIND_TIMEOUT = 120.0  # once the room is free; the scheduler's queue may be long
PATIENCE_WHEN_IT_FITS = 10.0
NOT_BOUND = "the scheduler did not bind the pod although its room was free"
_RECHECK_EVERY = 2.0
_SETTLE = 0.25


async def await_binding(context: Context, board: Board, flight: Flight, nominated: bool) -> NoReturn:
    """Always ends in `Abandoned`; `flight.bound_to` tells a binding from a failure."""
    cluster, node = context.cluster, flight.plan.node
    patience = PATIENCE_WHEN_IT_FITS if flight.plan.fits_now else BIND_TIMEOUT
    free_since = time.monotonic()
    while True:
        flight.pending_pod(cluster)
        await woken(flight.changed, _RECHECK_EVERY)
        if nominated:
            with suppress(ApiError, Abandoned):  # the review below decides what a failure means
                await hold_room(context, flight)
        # The change that woke us is mostly a victim leaving, and the binding follows at once.
        await within(_SETTLE, flight.ended.wait())
        flight.pending_pod(cluster)
        why = await board.flaw_of(flight)
        # A victim's volume stays attached for a while after the pod has gone.
        if why and not (flight.evicted and why == Reason.AttachLimit.value):
            raise Abandoned(why)
        if any(pod.deadline and not stuck(pod, time.time()) for pod in cluster.running.pods_on(node)):
            free_since = time.monotonic()
        if time.monotonic() - free_since > patience:
            raise Abandoned(NOT_BOUND)
