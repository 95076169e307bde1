"""Follows the room of each plan that evicted and ended without its pod, and records whether it was used."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable

from priority_operator.controller.context import Context
from priority_operator.controller.reporting.record_keeper import RecordKeeper
from priority_operator.model.pods import Pod
from priority_operator.policy.freed_room import Room, room_of
from priority_operator.policy.record import Preemption

log = logging.getLogger(__name__)

_CHECK_EVERY = 1.0  # seconds; pods' start times are no finer
_TAKEN_WITHIN = 60.0  # seconds after the last victim is due; a pod that comes later did not need the eviction


class FreedRoom:
    """The only writer of `status.roomUsed` and of the count of evictions in vain."""

    def __init__(
        self, context: Context, records: RecordKeeper, planned_on: Callable[[str], Iterable[Pod]]
    ) -> None:
        self._context, self._cluster = context, context.cluster
        self._records, self._planned_on = records, planned_on
        self._followed: dict[str, float] = {}  # until when, by record

    def plan_ended(self, record_names: Iterable[str]) -> None:
        for record in filter(None, map(self._cluster.ledger.records.get, record_names)):
            if not (record.finished and record.status.evicted and record.room_unused):
                continue
            if room_of(self._cluster, record, self._planned_on(record.spec.node)).serves_a_peer:
                self._records.save(record.with_status(room_used=True))
            else:
                victims = filter(None, map(self._cluster.current, record.casualties))
                due = max((record.ended_at, *(each.deadline for each in victims)))
                self._followed[record.name] = due + _TAKEN_WITHIN

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_EVERY)
            await self._context.cache.fresh.wait()
            for name, until in list(self._followed.items()):
                record = self._cluster.ledger.records.get(name)
                if not record or self._settle(record, until):
                    del self._followed[name]

    def _settle(self, record: Preemption, until: float) -> bool:
        """Returns whether the room's fate is known now."""
        room = room_of(self._cluster, record)
        if room is Room.Used:
            self._records.save(record.with_status(room_used=True))
        elif room is Room.Lost or time.time() >= until:
            self._context.metrics.in_vain.inc(len(record.status.evicted))
            log.warning("Evicted in vain", extra={"record": record.name, "cause": record.status.message})
        else:
            return False
        return True
