"""Rebuilds, from their records, the plans that an earlier leader left in flight or merely observed."""

from msgspec.structs import replace

from priority_operator.controller.preemption.board import Board
from priority_operator.controller.preemption.flight import Flight
from priority_operator.controller.preemption.journal import Journal
from priority_operator.model.pods import Pod
from priority_operator.planner.plan import Plan, Victim
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.record import Preemption


def resume_flights(cluster: Cluster, journal: Journal, board: Board, now: float) -> list[Flight]:
    """Takes up open records that no plan of ours looks after. A victim that is gone counts as evicted."""
    flights: dict[str, Flight] = {}
    unfinished = [
        each for each in cluster.ledger.records.values() if not each.finished and each.spec.by == "Operator"
    ]
    for record in sorted(unfinished, key=lambda each: -each.time):
        if record.name in board.open_records:
            continue
        if record.name not in cluster.preemptions and not record.observed:
            cluster.ledger.forget(record.name)  # our own last term ended before it was stored
            continue
        spec = record.spec
        gone = {each.uid for each in spec.victims if not (pod := cluster.current(each)) or pod.deadline}
        preemptor = cluster.current(spec.preemptor)
        if record.observed:
            journal.close_observed(record)
            continue
        journal.room_made(record, gone)
        if preemptor and preemptor.node:
            journal.close_bound(record, preemptor.node, gone, now)
        elif not preemptor or preemptor.uid in flights or preemptor.uid in board.flights:
            journal.close(record, "Withdrawn", "The pod is gone, or has a newer plan.", gone, now)
        else:
            plan = _plan(cluster, record, preemptor)
            victims = tuple(replace(each, evicted=each.pod.uid in gone) for each in plan.victims)
            flights[preemptor.uid] = Flight(replace(plan, victims=victims), record, gone, now)
    return list(reversed(flights.values()))


def resume_shadows(cluster: Cluster) -> dict[str, Plan]:
    return {
        pod.key: _plan(cluster, record, pod)
        for record in cluster.ledger.records.values()
        if record.observed and not record.spec.shadow_of
        if (pod := cluster.current(record.spec.preemptor)) and pod.waiting
    }


def _plan(cluster: Cluster, record: Preemption, pod: Pod) -> Plan:
    victims = tuple(
        Victim(
            running,
            each.lost_work,
            pdb=f"{each.namespace}/{each.pdb}" if each.pdb else "",
            policies=each.policies,
        )
        for each in record.spec.victims
        if (running := cluster.current(each))
    )
    return Plan(pod, record.spec.node, victims, why=record.spec.reason, record=record.name)
