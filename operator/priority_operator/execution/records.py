"""From plans and runs to Preemption records."""

from collections.abc import Collection
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from priority_operator.execution.run import Run, VictimState
from priority_operator.model.names import shortened
from priority_operator.model.pods import Pod
from priority_operator.model.wire import derived_name
from priority_operator.planner.plan import Plan, Victim
from priority_operator.planner.reasons import Is, Reason
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.fields import Condition
from priority_operator.policy.record import (
    MoveRecord,
    Outcome,
    PodRecord,
    Preemption,
    PreemptionSpec,
    PreemptionStatus,
    RecordMeta,
    VictimRecord,
    group_name,
)
from priority_operator.policy.terms import terms_of

_REASON_LIMIT = 1024  # characters; the planner's few sentences may quote names that tenants chose
# Bytes of JSON for a record's victims, past which their details are left out. etcd stores 1.5 MiB.
_VICTIMS_LIMIT = 512 * 1024


def with_records(
    cluster: Cluster, plan: Plan, now: float, *identity: object
) -> tuple[Plan, tuple[Preemption, ...]]:
    """One for each preemptor, named after it and `identity`, so that writing it twice is harmless."""
    names = [derived_name(each.pod.name, each.pod.uid, *(identity or (now,))) for each in plan.assignments]
    records = []
    for name, each in zip(names, plan.assignments, strict=True):
        terms = terms_of(cluster, each.pod.template)
        policies = {*terms.policies}
        spec = PreemptionSpec(
            preemptor=PodRecord(*_particulars(each.pod)),
            planned_at=_moment(now),
            node=each.node,
            victims=_victim_records(each.victims),
            victim_count=len(each.victims),
            move_count=sum(victim.move is not None for victim in each.victims),
            lost_work=round(sum(victim.lost_work for victim in each.victims), 6),
            policies=tuple(sorted(policies.union(*(victim.policies for victim in each.victims)))),
            preemptor_budgets=terms.budgets_for_it,
            reason=shortened(plan.why, _REASON_LIMIT),
            group=group_name(each.pod),
            plan=names[0] if len(names) > 1 else "",
            members=len(names),
        )
        records.append(Preemption(metadata=RecordMeta(name), spec=spec))
    return replace(plan, record=names[0]), tuple(records)


def records_of(run: Run, now: float) -> list[Preemption]:
    """A run's records as they should read now."""
    if run.evicting:
        return list(run.records)
    records = []
    for record in run.records:
        evicted, unconfirmed = (
            [each.uid for each in record.spec.victims if run.victims[each.uid] is state]
            for state in (VictimState.Evicted, VictimState.Unconfirmed)
        )
        record = with_evictions(record, evicted, run.evicted_at or now, unconfirmed)
        if run.ended:
            assert run.ending
            node = run.bound.get(record.spec.preemptor.uid, "")
            record = closed(record, Reason.Bound if node else run.ending, now, node)
        records.append(record)
    return records


def with_evictions(
    record: Preemption, evicted: Collection[str], at: float, unconfirmed: Collection[str] = ()
) -> Preemption:
    status = PreemptionStatus(evicted=tuple(evicted), unconfirmed=tuple(unconfirmed), evicted_at=_moment(at))
    return replace(record, status=status)


def closed(record: Preemption, reason: Reason, now: float, bound_to: str = "") -> Preemption:
    status = record.status
    has_acted = status.evicted or reason is Reason.MoveFailed
    outcome: Outcome = "Failed" if has_acted and Is.FAILURE in reason.traits else "Withdrawn"
    message = f"{reason.value[0].upper()}{reason.value[1:]}."
    if record.observed:
        outcome, message = "Observed", "Recorded only: an Observe policy applies."
    elif bound_to:
        outcome = "Bound" if bound_to == record.spec.node else "BoundElsewhere"
        message = f"The pod was bound to node {bound_to}."
    status = replace(
        status,
        observed_generation=1,
        conditions=(Condition("Ready", "True", outcome, message, _moment(now // 1), 1),),
        outcome=outcome,
        reason=reason.name,
        message=message,
        evicted_at=status.evicted_at if status.evicted or status.unconfirmed else None,
        finished_at=_moment(now),
    )
    return replace(record, status=status)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _particulars(pod: Pod) -> tuple[str, str, str, str, int, str]:
    return pod.namespace, pod.name, pod.uid, pod.workload, pod.priority, pod.template.class_name


def _victim_records(victims: tuple[Victim, ...]) -> tuple[VictimRecord, ...]:
    """Of very many victims, a record keeps what budgets, a new leader and the sum of lost work need."""
    records = tuple(map(_victim_record, victims))
    if len(msgspec.json.encode(records)) <= _VICTIMS_LIMIT:
        return records
    return tuple(replace(each, owner="", priority_class_name="", pdb="", job="") for each in records)


def _victim_record(victim: Victim) -> VictimRecord:
    return VictimRecord(
        *_particulars(victim.pod),
        lost_work=round(victim.lost_work, 6),
        policies=victim.policies,
        pdb=victim.pdb.rpartition("/")[2],
        broke_pdb=victim.broke_pdb,
        job=victim.job,
        fails_job=victim.fails_job,
        placeholder=victim.placeholder,
        move=_move_record(victim),
    )


def _move_record(victim: Victim) -> MoveRecord | None:
    if not victim.move:
        return None
    return MoveRecord(
        "ReplacementFirst" if victim.starts_first else "EvictionFirst", victim.pod.node, victim.move.node
    )
