"""Follows the room of each plan that evicted and ended without its pod, to learn if that was in vain."""

import asyncio
import logging
import time
from functools import partial

from priority_operator.client.records import amend_status
from priority_operator.controller.context import Context
from priority_operator.controller.waking import observing
from priority_operator.policy.record import Preemption
from priority_operator.policy.tries import room_served_a_peer

log = logging.getLogger(__name__)

_CHECK_EVERY = 1.0
_TAKEN_WITHIN = 60.0  # of when the last victim is due


class FreedRoom:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._unsettled: dict[str, tuple[Preemption, float]] = {}  # by name, and until when

    async def run(self) -> None:
        with observing(self._record_changed, self._context.cluster.preemptions):
            while True:
                await asyncio.sleep(_CHECK_EVERY)
                await self._context.cache.fresh.wait()
                for record, until in list(self._unsettled.values()):
                    self._settle(record, until)

    def _record_changed(self, old: Preemption | None, new: Preemption | None) -> None:
        """Only a stored outcome counts, since writing that would erase the note."""
        ended = new and new.finished and not (old and old.finished)
        if new and ended and new.spec.by == "Operator" and new.status.evicted and new.room_unused:
            victims = filter(None, map(self._context.cluster.current, new.casualties))
            due = max((new.ended_at, *(each.deadline for each in victims)))
            self._unsettled[new.name] = new, due + _TAKEN_WITHIN

    def _settle(self, record: Preemption, until: float) -> None:
        context = self._context
        served = room_served_a_peer(context.cluster, record)
        if served is None and time.time() < until:
            return
        del self._unsettled[record.name]
        if served:
            context.write_queue.do(partial(amend_status, context.api, record.name, {"roomUsed": True}))
        else:
            context.metrics.in_vain.inc(len(record.status.evicted))
            log.warning("Evicted in vain", extra={"record": record.name, "cause": record.status.message})
