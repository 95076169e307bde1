"""Turns what happens into Preemption records, Events, metrics and log lines."""

import logging
from collections.abc import Collection
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import replace

from priority_operator.client.events import Subject, derived_name
from priority_operator.client.records import create_record, save_outcome
from priority_operator.controller.context import Context
from priority_operator.model.pods import Pod
from priority_operator.model.view import PODS
from priority_operator.model.wire import Meta
from priority_operator.planner.plan import Plan, Refusal, Victim
from priority_operator.planner.reasons import Reason, abridged, counted
from priority_operator.policy.fields import Condition
from priority_operator.policy.record import (
    Outcome,
    PodRecord,
    Preemption,
    PreemptionSpec,
    PreemptionStatus,
    VictimRecord,
)
from priority_operator.policy.terms import terms_of

log = logging.getLogger(__name__)

_EXPECTED = (Reason.WaitFor, Reason.AlreadyFits)


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class Journal:
    def __init__(self, context: Context) -> None:
        self._api, self._cluster = context.api, context.cluster
        self._write_queue, self._metrics = context.write_queue, context.metrics

    def draw_up(self, plan: Plan, *identity: object) -> Preemption:
        """A plan's record. Its name follows from the pod and `identity`, so writing it twice is harmless."""
        policies = {*terms_of(self._cluster, plan.pod.template).policies}
        spec = PreemptionSpec(
            preemptor=PodRecord(*_particulars(plan.pod)),
            planned_at=datetime.now(UTC),
            node=plan.node,
            victims=tuple(map(_victim_record, plan.victims)),
            victim_count=len(plan.victims),
            lost_work=round(plan.lost_work, 6),
            policies=tuple(sorted(policies.union(*(victim.policies for victim in plan.victims)))),
            reason=plan.why,
        )
        return Preemption(metadata=Meta(derived_name(plan.pod.name, plan.pod.uid, *identity)), spec=spec)

    async def open(self, record: Preemption) -> None:
        self._cluster.ledger.note(record)
        await create_record(self._api, record)

    def witnessed(self, record: Preemption) -> None:
        self._cluster.ledger.note(record)
        self._write_queue.do(partial(create_record, self._api, record))
        for victim in record.spec.victims:
            self._count("Scheduler", victim)

    def evicted(self, record: Preemption, uids: Collection[str]) -> None:
        """For this replica's own evictions only, or a failover would count them twice."""
        for victim in record.spec.victims:
            if victim.uid in uids:
                self._count("Operator", victim)
                names = {"victim": victim.key, "preemptor": record.spec.preemptor.key, "record": record.name}
                log.info("Evicted", extra=names)

    def room_made(self, record: Preemption, evicted: Collection[str]) -> None:
        """Tells the preemptor and the victims. Telling them again has no effect."""
        spec = record.spec
        victims = [each for each in spec.victims if each.uid in evicted]
        for victim in victims:
            self._tell_victim(record, victim)
        if victims:
            message = (
                f"Made room on node {spec.node} by evicting {_listed(spec.preemptor.namespace, victims)}."
            )
            self._write_queue.event(
                _subject(spec.preemptor), "Preempting", f"{message} {spec.reason}", news=record.name
            )

    def _tell_victim(self, record: Preemption, victim: VictimRecord) -> None:
        spec = record.spec
        preemptor = _as_seen_from(victim.namespace, spec.preemptor)
        message = (
            f"Evicted from node {spec.node} for {preemptor} of priority {spec.preemptor.priority}. "
            f"This pod has priority {victim.priority}. {spec.reason}"
        )
        self._write_queue.event(_subject(victim), "Preempted", message, news=record.name, warning=True)

    def _count(self, by: str, victim: VictimRecord) -> None:
        self._metrics.evictions.labels(by).inc()
        self._metrics.lost_work.labels(by).inc(victim.lost_work)

    def close_bound(self, record: Preemption, node: str, evicted: Collection[str], evicted_at: float) -> None:
        outcome: Outcome = "Bound" if node == record.spec.node else "BoundElsewhere"
        self.close(record, outcome, f"The pod was bound to node {node}.", evicted, evicted_at)

    def close_observed(self, record: Preemption) -> None:
        self.close(record, "Observed", "Recorded only: an Observe policy applies.")

    def room_held(self, plan: Plan) -> None:
        message = f"Holding room on node {plan.node}. {plan.why}"
        self._write_queue.event(_subject(plan.pod), "RoomHeld", message)

    def close(
        self,
        record: Preemption,
        outcome: Outcome,
        message: str,
        evicted: Collection[str] = (),
        evicted_at: float = 0,
    ) -> None:
        now, spec = datetime.now(UTC), record.spec
        status = PreemptionStatus(
            observed_generation=1,
            conditions=(Condition("Ready", "True", outcome, message, now.replace(microsecond=0), 1),),
            outcome=outcome,
            message=message,
            evicted=tuple(victim.uid for victim in spec.victims if victim.uid in evicted),
            evicted_at=moment(evicted_at) if evicted else None,
            finished_at=now,
        )
        closed = replace(record, status=status)
        self._cluster.ledger.note(closed)
        self._write_queue.do(partial(self._save, closed))
        if spec.by == "Scheduler":
            return
        self._metrics.plans.labels(outcome).inc()
        if outcome in ("Bound", "BoundElsewhere"):
            self._metrics.time_to_bind.observe((now - spec.planned_at).total_seconds())
        elif evicted:
            self._metrics.in_vain.inc(len(evicted))
            log.warning("Evicted in vain", extra={"record": record.name, "cause": message})
            self.setback(
                spec.preemptor, "PreemptionFailed", f"The plan for node {spec.node} failed: {message}"
            )

    def save_what_is_missing(self) -> None:
        """Tries again for outcomes that the server rejected, for want of a permission for instance."""
        for name, record in self._cluster.ledger.records.items() if self._write_queue.idle else ():
            stored = self._cluster.preemptions.get(name)
            if record.finished and not (stored and stored.finished):
                self._write_queue.do(partial(self._save, record))

    async def _save(self, record: Preemption) -> None:
        if record.name not in self._cluster.preemptions:  # it was never written, or the reply was lost
            await create_record(self._api, record)
        await save_outcome(self._api, record)

    def setback(self, pod: Pod | PodRecord, reason: str, message: str) -> None:
        self._write_queue.event(_subject(pod), reason, message, warning=True)

    def observed(self, plan: Plan, shadow_of: str = "") -> Preemption:
        record = self.draw_up(plan, "observed", shadow_of)
        if record.name not in self._cluster.ledger.records:
            record = replace(record, spec=replace(record.spec, mode="Observe", shadow_of=shadow_of))
            self.close_observed(record)
            if plan.victims:
                victims = _listed(plan.pod.namespace, list(record.spec.victims))
                message = f"Under Enforce, room would be made on node {plan.node} by evicting {victims}."
                self._write_queue.event(_subject(plan.pod), "WouldPreempt", message, news=record.name)
        return record

    def refused(self, pod: Pod, refusal: Refusal, news: object) -> None:
        warning = refusal.reason not in _EXPECTED
        self._write_queue.paced_event(
            _subject(pod), "NotPreempting", refusal.describe(), news=news, warning=warning
        )


def _particulars(pod: Pod) -> tuple[str, str, str, str, int, str]:
    return pod.namespace, pod.name, pod.uid, pod.workload, pod.priority, pod.template.class_name


def _victim_record(victim: Victim) -> VictimRecord:
    pdb = victim.pdb.rpartition("/")[2]
    return VictimRecord(
        *_particulars(victim.pod), round(victim.lost_work, 6), victim.policies, pdb, victim.broke_pdb
    )


def _subject(pod: Pod | PodRecord) -> Subject:
    return Subject(PODS, pod.namespace, pod.name, pod.uid)


def _as_seen_from(namespace: str, pod: PodRecord) -> str:
    """Tenants read Events, so a pod in another namespace is known only by its UID."""
    return f"pod {pod.name}" if pod.namespace == namespace else f"pod with UID {pod.uid}"


def _listed(namespace: str, victims: list[VictimRecord]) -> str:
    names = tuple(_as_seen_from(namespace, victim) for victim in victims)
    return f"{counted(len(victims), 'pod')} ({abridged(names, 8)})"
