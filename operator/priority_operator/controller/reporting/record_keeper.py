"""The owner of the ledger and of the stored records.

The ledger mirrors the stored records through the watch. All that it knows beyond them comes from here,
and stays ahead only until it is stored too.
"""

import asyncio
import time
from collections.abc import Container
from functools import partial

from priority_operator.client.api import ApiError
from priority_operator.client.records import create_record, delete_record, save_status
from priority_operator.controller.context import Context
from priority_operator.controller.reporting.write_lanes import Write
from priority_operator.execution.records import closed
from priority_operator.planner.reasons import Reason
from priority_operator.policy.record import Preemption

# Seconds before the evictions of an open plan are stored. Most pods are bound sooner, which saves that write.
_PROGRESS_AFTER = 2.0
_REJECTED = (400, 403, 413, 422)  # statuses with which the server refuses this very object


class RecordKeeper:
    def __init__(self, context: Context) -> None:
        self._context, self._cluster, self._ledger = context, context.cluster, context.cluster.ledger

    def note(self, record: Preemption) -> None:
        """For the record of a plan in flight. The plan itself creates it, before its first eviction."""
        self._ledger.note(record)
        if not record.evicting:
            asyncio.get_running_loop().call_later(_PROGRESS_AFTER, self._save_if_open, record.name)

    def save(self, record: Preemption) -> None:
        """The ledger has it at once, and the API server as soon as it can."""
        self._ledger.note(record)
        write = Write(partial(self._store, record.name), on_give_up=partial(self._revert, record.name))
        self._context.write_queue.records.add(record.spec.preemptor.namespace, write)

    async def delete(self, name: str) -> None:
        if name in self._cluster.preemptions:
            await delete_record(self._context.api, name)
        self._ledger.forget(name)

    def abandoned(self, in_flight: Container[str]) -> list[Preemption]:
        """The stored, open records of plans that nobody carries out. It closes or drops any others."""
        found = []
        for record in list(self._ledger.records.values()):
            if record.finished or record.spec.by != "Operator" or record.name in in_flight:
                continue
            if record.observed:
                self.save(closed(record, Reason.OnlyObserved, time.time()))
            elif record.name in self._cluster.preemptions:
                found.append(record)
            else:
                self._ledger.forget(record.name)  # our own last term ended before it was stored
        return found

    def _save_if_open(self, name: str) -> None:
        record = self._ledger.records.get(name)
        if record and not record.finished and self._context.leadership.held:
            self.save(record)

    async def _store(self, name: str) -> None:
        """Writes what the ledger has by now, so that a write that waited stores nothing outdated."""
        api, record = self._context.api, self._ledger.records.get(name)
        stored = self._cluster.preemptions.get(name)
        if not record or (stored and stored.progress >= record.progress):
            return
        if not stored:  # it was never written, or the watch has yet to show it
            try:
                await create_record(api, record)
            except ApiError as error:
                if error.status in _REJECTED and not record.casualties:
                    self._revert(name)  # it would only say that nothing was evicted
                raise
        # Another leader may have taken the plan further since.
        await save_status(api, record, only_if_open=not self._context.leadership.held)

    def _revert(self, name: str) -> None:
        """Goes back to what is stored. If that is an open record, its plan is taken up again."""
        self._ledger.forget(name)
        if stored := self._cluster.preemptions.get(name):
            self._ledger.note(stored)
