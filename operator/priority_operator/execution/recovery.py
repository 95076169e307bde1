"""From Preemption records back to the runs and observed plans that an earlier leader left."""

from collections import defaultdict
from collections.abc import Container, Iterable

import msgspec
from msgspec.structs import replace

from priority_operator.execution.run import Run, VictimState
from priority_operator.model.pods import Pod, read_pod
from priority_operator.planner.plan import Assignment, Move, Plan, Victim
from priority_operator.planner.reasons import Reason
from priority_operator.planner.shared_victims import victims_of_other_plans
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.record import PodRecord, Preemption, VictimRecord
from priority_operator.policy.terms import terms_of


def resumed_runs(
    cluster: Cluster, records: Iterable[Preemption], planned: Container[str], now: float
) -> list[Run]:
    """Takes open records, and the UIDs of the pods that have a run. The oldest plan comes first."""
    runs: list[Run] = []
    taken: set[str] = set()
    for parts in reversed(_by_plan(records)):  # newest first, since that one keeps a pod that two plans name
        plan = _plan(cluster, parts)
        run = Run(plan, _victim_states(cluster, parts), now, records=tuple(parts))
        run.doubted = frozenset(uid for uid, state in run.victims.items() if state is VictimState.Sent)
        run.evicted_at = max((each.time for each in parts if not each.evicting), default=None)
        pods = {each.pod.uid for each in plan.assignments}
        # Which pod replaces which was known only to the last leader, so its moves are undone and made anew.
        mid_move = any(each.evicting for each in parts) and bool(plan.moves)
        if (
            mid_move
            or len(parts) < parts[0].spec.members
            or any(uid in taken or uid in planned for uid in pods)
        ):
            run.ending = Reason.Superseded
        taken |= pods
        runs.append(run)
    return runs[::-1]


def _victim_states(cluster: Cluster, parts: list[Preemption]) -> dict[str, VictimState]:
    """A record that is still evicting does not tell which victims went. As `Sent`, each is looked up."""
    others = victims_of_other_plans(parts[0], cluster.ledger.records.values())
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


def observed_plans(cluster: Cluster) -> list[Plan]:
    """The plans recorded under Observe whose pods still wait."""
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
        victims = tuple(recorded_victim(cluster, each, spec.node) for each in spec.victims)
        assignments.append(Assignment(_pod(cluster, spec.preemptor, ""), spec.node, victims))
    return Plan(tuple(assignments), parts[0].spec.reason, record=parts[0].name)


def recorded_victim(cluster: Cluster, known: VictimRecord, node: str) -> Victim:
    pod = _pod(cluster, known, known.move.from_node if known.move else node)
    pdbs = cluster.pdb_index.keys_over(pod.template)
    return Victim(
        pod,
        known.lost_work,
        pdb=f"{known.namespace}/{known.pdb}" if known.pdb else "",
        policies=known.policies,
        broke_pdb=known.broke_pdb,
        placeholder=known.placeholder,
        max_grace=terms_of(cluster, pod.template).max_grace,
        shared_by_pdbs=pdbs if pdbs[1:] and pod.phase != "Pending" else (),
        move=Move(known.move.to_node, known.starts_first) if known.move else None,
    )


def _pod(cluster: Cluster, known: PodRecord, node: str) -> Pod:
    """The pod as the view has it. If it is gone, a stand-in with only its identity and its workload."""
    if pod := cluster.current(known):
        return pod
    metadata = {"namespace": known.namespace, "name": known.name, "uid": known.uid}
    manifest = {"metadata": metadata, "spec": {"nodeName": node, "priority": known.priority}}
    pod = read_pod(msgspec.json.encode(manifest))
    lifecycle = replace(pod.template.lifecycle, workload=f"{known.namespace}/{known.owner}")
    return replace(
        pod, template=replace(pod.template, owner_kind=known.owner.partition("/")[0], lifecycle=lifecycle)
    )
