"""Turns each change of a plan into records, Events and metrics."""

import logging
import time

from msgspec.structs import replace

from priority_operator.controller.context import Context
from priority_operator.controller.reporting.pod_events import PodEvents
from priority_operator.controller.reporting.record_keeper import RecordKeeper
from priority_operator.execution.records import closed, records_of, with_records
from priority_operator.execution.replacements import Replacements
from priority_operator.execution.run import Run, VictimState
from priority_operator.planner.plan import Plan
from priority_operator.planner.reasons import Reason
from priority_operator.policy.record import Preemption, VictimRecord

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, context: Context) -> None:
        self._cluster, self._metrics = context.cluster, context.metrics
        self.records = RecordKeeper(context)
        self.events = PodEvents(context.write_queue)

    def follow(self, before: Run, run: Run, now: float, replacements: Replacements) -> None:
        ended = run.ended
        if run.moves is not before.moves:
            self._tell_of_new_moves(before, run)
        if run.victims != before.victims:
            self._count_evictions(before, run, replacements)
        done_evicting = before.evicting and not run.evicting
        if ended or done_evicting or run.records is not before.records:
            for record in records_of(run, now):
                if done_evicting and record.casualties:
                    self.events.room_made(record)
                if ended:
                    self.close(record)
                else:
                    self.records.note(record)
        if run.awaits_binding and not before.awaits_binding and not run.plan.fits_now:
            for each in run.plan.assignments:
                if not any(run.victims[victim.pod.uid] is VictimState.Evicted for victim in each.victims):
                    self.events.room_held(each.pod, each.node, run.plan)
        if ended and run.ending is Reason.LacksPermission:
            self._metrics.denied.inc()
            self.events.lacks_permission(run.plan.pod)
        if ended and run.ending is Reason.NotRecorded:
            self.events.not_recorded(run.plan.pod)
        if ended and run.ending and run.ending is not Reason.Bound:
            log.debug("A plan was given up", extra={"pod": run.plan.pod.key, "cause": run.ending.value})

    def _tell_of_new_moves(self, before: Run, run: Run) -> None:
        for record in run.records:
            started = [each for each in record.spec.victims if each.starts_first and each.uid in run.moves]
            for victim in started:
                if victim.uid not in before.moves:
                    self.events.detached(record, victim)
            if started and not any(each.uid in before.moves for each in started):
                self.events.moving(record)

    def _count_evictions(self, before: Run, run: Run, replacements: Replacements) -> None:
        places = {each.pod.uid: each.move.node for each in run.plan.moves if each.move}
        for record in run.records:
            for victim in record.spec.victims:
                if run.victims[victim.uid] is VictimState.Evicted is not before.victims[victim.uid]:
                    if victim.move:
                        place = places.get(victim.uid, victim.move.to_node)
                        self.events.moved(record, victim, place, replacements.pods.get(victim.uid))
                    else:
                        self.events.evicted(record, victim)
                    if victim.uid in run.sent:  # an earlier leader has counted the others
                        self._count("Operator", victim)
                        names = {
                            "victim": victim.key,
                            "preemptor": record.spec.preemptor.key,
                            "record": record.name,
                        }
                        log.info("Moved" if victim.move else "Evicted", extra=names)

    def _count(self, by: str, victim: VictimRecord) -> None:
        (
            self._metrics.moves.labels(victim.move.order)
            if victim.move
            else self._metrics.evictions.labels(by)
        ).inc()
        self._metrics.lost_work.labels(by).inc(victim.lost_work)

    def preempted_by_scheduler(self, record: Preemption) -> None:
        self.records.save(record)
        for victim in record.spec.victims:
            self._count("Scheduler", victim)

    def observed(self, plan: Plan) -> Plan:
        plan, records = with_records(self._cluster, plan, time.time(), "observed", "")
        for record in records:
            self.only_observed(replace(record, spec=replace(record.spec, mode="Observe")))
        return plan

    def only_observed(self, record: Preemption) -> None:
        if record.name not in self._cluster.ledger.records:
            self.close(closed(record, Reason.OnlyObserved, time.time()))
            if record.spec.victims and not record.spec.for_replacement:
                self.events.would_preempt(record)

    def close(self, record: Preemption) -> None:
        self.records.save(record)
        if record.spec.by == "Scheduler":
            return
        self._metrics.plans.labels(record.status.outcome).inc()
        if record.bound:
            self._metrics.time_to_bind.observe(record.ended_at - record.spec.planned_at.timestamp())
        elif record.status.evicted or record.status.outcome == "Failed":
            self.events.failed(record)
