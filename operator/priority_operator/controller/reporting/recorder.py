"""Keeps the Preemption records current, and the Events and metrics that follow from them."""

import logging
import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from priority_operator.client.records import create_record, save_status
from priority_operator.controller.context import Context
from priority_operator.controller.reporting.pod_events import PodEvents
from priority_operator.execution.records import closed, current_records, with_records
from priority_operator.execution.run import Run, VictimState
from priority_operator.planner.plan import Plan
from priority_operator.planner.reasons import Reason
from priority_operator.policy.record import Preemption, VictimRecord

log = logging.getLogger(__name__)

_PROGRESS_AFTER = 2.0  # most pods are bound by then, and their records need only one more write


class Recorder:
    def __init__(self, context: Context) -> None:
        self._context, self._cluster, self._metrics = context, context.cluster, context.metrics
        self.events = PodEvents(context.write_queue)

    def follow(self, before: Run, run: Run, now: float, plans: Callable[[], list[Plan]] = list) -> None:
        ended = run.ended
        if run.victims != before.victims:
            self._count_evictions(before, run)
        done_evicting = before.evicting and not run.evicting
        if ended or done_evicting or run.records is not before.records:
            for record in current_records(run, self._cluster, now, plans):
                self._cluster.ledger.note(record)
                if done_evicting and record.casualties:
                    self.events.room_made(record)
                if ended:
                    self.close(record)
        if run.awaits_binding and not before.awaits_binding and not run.plan.fits_now:
            for each in run.plan.assignments:
                if not any(run.victims[victim.pod.uid] is VictimState.Evicted for victim in each.victims):
                    self.events.room_held(each.pod, each.node, run.plan)
        if ended and run.ending is Reason.LacksPermission:
            self._metrics.denied.inc()
            self.events.lacks_permission(run.plan.pod)
        if ended and run.ending and run.ending is not Reason.Bound:
            log.debug("A plan was given up", extra={"pod": run.plan.pod.key, "cause": run.ending.value})

    def _count_evictions(self, before: Run, run: Run) -> None:
        for record in run.records:
            for victim in record.spec.victims:
                if run.victims[victim.uid] is VictimState.Evicted is not before.victims[victim.uid]:
                    self.events.evicted(record, victim)
                    if victim.uid in run.sent:  # or a failover would count it twice
                        self._count("Operator", victim)
                        names = {
                            "victim": victim.key,
                            "preemptor": record.spec.preemptor.key,
                            "record": record.name,
                        }
                        log.info("Evicted", extra=names)

    def _count(self, by: str, victim: VictimRecord) -> None:
        self._metrics.evictions.labels(by).inc()
        self._metrics.lost_work.labels(by).inc(victim.lost_work)

    def preempted_by_scheduler(self, record: Preemption) -> None:
        self._cluster.ledger.note(record)
        self._context.write_queue.do(partial(create_record, self._context.api, record))
        for victim in record.spec.victims:
            self._count("Scheduler", victim)

    def observed(self, plan: Plan, shadow_of: str = "") -> Plan:
        now = time.time()
        plan, records = with_records(self._cluster, plan, now, "observed", shadow_of)
        for record in records:
            if record.name not in self._cluster.ledger.records:
                record = replace(record, spec=replace(record.spec, mode="Observe", shadow_of=shadow_of))
                self.close(closed(record, Reason.OnlyObserved, now))
                if record.spec.victims:
                    self.events.would_preempt(record)
        return plan

    def close(self, record: Preemption) -> None:
        self._cluster.ledger.note(record)
        self._context.write_queue.do(partial(self._save, record))
        if record.spec.by == "Scheduler":
            return
        self._metrics.plans.labels(record.status.outcome).inc()
        if record.bound:
            self._metrics.time_to_bind.observe(record.ended_at - record.spec.planned_at.timestamp())
        elif record.status.evicted:
            self.events.failed(record)

    def save_what_is_missing(self) -> None:
        """The evictions of plans that wait for slow victims, and outcomes that the server rejected."""
        writes, recently = self._context.write_queue, time.time() - _PROGRESS_AFTER
        for name, record in self._cluster.ledger.records.items() if writes.idle else ():
            stored = self._cluster.preemptions.get(name)
            if stored and (stored.finished, stored.evicting) == (record.finished, record.evicting):
                continue
            if record.finished or (not record.evicting and record.time < recently):
                writes.do(partial(self._save, record))

    async def _save(self, record: Preemption) -> None:
        api = self._context.api
        if record.name not in self._cluster.preemptions:  # it was never written, or the reply was lost
            await create_record(api, record)
        # Another leader may have taken the plan further since.
        await save_status(api, record, only_if_open=not self._context.leadership.held)
