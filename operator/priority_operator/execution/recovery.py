"""From Preemption records back to the runs and observed plans that an earlier leader left."""

from collections import defaultdict
from collections.abc import Container, Iterable

import msgspec

from priority_operator.execution.run import Run, VictimState
from priority_operator.model.pods import Pod, read_pod
from priority_operator.planner.plan import SOON, Assignment, Plan, Victim
from priority_operator.planner.reasons import Reason
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.record import PodRecord, Preemption


def resumed_runs(
    cluster: Cluster, records: Iterable[Preemption], planned: Container[str], now: float
) -> list[Run]:
    """Takes open records, and the UIDs of the pods that have a run. The oldest plan comes first."""
    runs: list[Run] = []
    taken: set[str] = set()
    for parts in reversed(_by_plan(records)):
        plan = _plan(cluster, parts)
        run = Run(plan, _victim_states(cluster, parts), now, records=tuple(parts))
        run.doubted = frozenset(uid for uid, state in run.victims.items() if state is VictimState.Sent)
        run.evicted_at = max((each.time for each in parts if not each.evicting), default=None)
        pods = {each.pod.uid for each in plan.assignments}
        if len(parts) < parts[0].spec.members or any(uid in taken or uid in planned for uid in pods):
            run.ending = Reason.Superseded
        taken |= pods
        runs.append(run)
    return runs[::-1]


def _victim_states(cluster: Cluster, parts: list[Preemption]) -> dict[str, VictimState]:
    """Whatever a record does not tell yet is asked of the cluster."""
    others = {uid for each in cluster.ledger.records.values() for uid in _not_ours(parts[0], each)}
    states = {}
    for record in parts:
        for uid in (victim.uid for victim in record.spec.victims):
            if record.evicting:
                states[uid] = VictimState.Planned if uid in others else VictimState.Sent
            elif uid in record.status.unconfirmed:
                states[uid] = VictimState.Unconfirmed
            else:
                states[uid] = VictimState.Evicted if uid in record.status.evicted else VictimState.Gone
    return states


def _not_ours(ours: Preemption, other: Preemption) -> Iterable[str]:
    """The victims that another record answers for, or shows to have outlived our plan's evictions."""
    if other.observed or other.spec.planned_at <= ours.spec.planned_at:
        return other.status.evicted
    # A later plan takes only running pods, but a higher one also those that ours was about to evict.
    if other.spec.preemptor.priority > ours.spec.preemptor.priority and not other.evicting:
        return other.status.evicted
    return (victim.uid for victim in other.spec.victims)


def observed_plans(cluster: Cluster) -> list[Plan]:
    """Those whose pods still wait."""
    records = (each for each in cluster.ledger.records.values() if each.observed and not each.spec.shadow_of)
    waiting = (each for each in records if (pod := cluster.current(each.spec.preemptor)) and pod.waiting)
    return [_plan(cluster, parts) for parts in _by_plan(waiting)]


def _by_plan(records: Iterable[Preemption]) -> list[list[Preemption]]:
    plans: defaultdict[str, list[Preemption]] = defaultdict(list)
    for record in sorted(records, key=lambda each: (each.spec.planned_at, each.name != each.spec.plan)):
        plans[record.spec.plan or record.name].append(record)
    return list(plans.values())


def _plan(cluster: Cluster, parts: list[Preemption]) -> Plan:
    assignments = []
    for spec in (each.spec for each in parts):
        victims = tuple(
            Victim(
                _pod(cluster, each, spec.node),
                each.lost_work,
                pdb=f"{each.namespace}/{each.pdb}" if each.pdb else "",
                policies=each.policies,
                broke_pdb=each.broke_pdb,
                placeholder=each.placeholder,
            )
            for each in spec.victims
        )
        assignments.append(Assignment(_pod(cluster, spec.preemptor, ""), spec.node, victims))
    graces = (victim.pod.template.lifecycle.grace for each in assignments for victim in each.victims)
    return Plan(tuple(assignments), parts[0].spec.reason, patience=max((SOON, *graces)), record=parts[0].name)


def _pod(cluster: Cluster, known: PodRecord, node: str) -> Pod:
    """For a pod that is gone, one with no more than its identity."""
    metadata = {"namespace": known.namespace, "name": known.name, "uid": known.uid}
    manifest = {"metadata": metadata, "spec": {"nodeName": node, "priority": known.priority}}
    return cluster.current(known) or read_pod(msgspec.json.encode(manifest))
