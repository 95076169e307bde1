"""Why a pod is Pending, what protects it while it runs, and what happened if it was evicted."""

import msgspec

from priority_operator.model.pods import Pod
from priority_operator.planner.damage import lost_work
from priority_operator.planner.decision import decide, queue_order
from priority_operator.planner.disruptions import spends_disruption
from priority_operator.planner.draft import Draft
from priority_operator.planner.eligibility import left_alone
from priority_operator.planner.plan import Plan
from priority_operator.planner.reasons import Obstacle, Reason, counted, timestamp
from priority_operator.planner.victim_info import victim_info
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.record import Preemption
from priority_operator.policy.terms import terms_of

_PLANNED_AHEAD = 500


class PlannedVictim(msgspec.Struct, rename="camel"):
    pod: str
    workload: str
    priority: int
    lost_work: float
    moves_to: str


class Blocker(msgspec.Struct, omit_defaults=True):
    reason: str
    text: str
    nodes: tuple[str, ...] = ()
    names: tuple[str, ...] = ()


class Displacer(msgspec.Struct, rename="camel"):
    priority_class: str
    value: int
    by: str


class Explanation(msgspec.Struct, rename="camel", omit_defaults=True):
    pod: str
    state: str  # Pending, Running or Gone
    summary: list[str]
    node: str = ""
    victims: list[PlannedVictim] = []
    obstacles: list[Blocker] = []
    protections: list[Blocker] = []
    displacers: list[Displacer] = []
    records: list[Preemption] = []


def explain(cluster: Cluster, key: str, now: float) -> Explanation | None:
    pod = cluster.pods.get(key)
    records = [
        record
        for record in cluster.preemptions.values()
        if any(each.key == key for each in (record.spec.preemptor, *record.casualties))
    ]
    if pod and not pod.finished:
        explanation = _pending(cluster, pod, now) if pod.waiting else _running(cluster, pod, now)
    elif pod or records:
        explanation = Explanation(key, "Gone", ["The pod has finished or is gone."])
    else:
        return None
    explanation.records = sorted(records, key=lambda each: each.spec.planned_at)
    return explanation


def _introduction(pod: Pod) -> str:
    return f"Priority {pod.priority}, {f'class {name}' if (name := pod.template.class_name) else 'no class'}."


def _blocker(obstacle: Obstacle) -> Blocker:
    return Blocker(obstacle.reason.name, obstacle.describe(with_names=True), obstacle.nodes, obstacle.names)


def _pending(cluster: Cluster, pod: Pod, now: float) -> Explanation:
    answer = Explanation(pod.key, "Pending", [_introduction(pod)])
    if reason := left_alone(cluster, pod):
        answer.summary.append(f"The operator leaves it alone: {reason.value}. Were it to act:")
    elif observers := terms_of(cluster, pod.template).observed:
        answer.summary.append(
            f"The operator only records a plan, under EvictionPolicy {', '.join(observers)}."
        )
    if pod.nominated:
        answer.summary.insert(1, f"Room is held for it on node {pod.nominated}.")

    draft = Draft(cluster, now, observing=bool(terms_of(cluster, pod.template).observed))
    place = queue_order(cluster.node_table, pod)
    queue = (each for pods in cluster.pending.values() for each in pods.values() if not each.nominated)
    ahead = sorted(
        (queue_order(cluster.node_table, each), each) for each in queue if not left_alone(cluster, each)
    )
    for order, other in ahead[:_PLANNED_AHEAD]:
        if order < place:
            decide(draft, other)
    decision = decide(draft, pod)
    if not isinstance(decision, Plan):
        answer.summary.append(f"{decision.verdict}.")
        answer.obstacles = list(map(_blocker, decision.obstacles))
        return answer
    answer.node = decision.node
    answer.victims = [
        PlannedVictim(
            each.pod.key, each.pod.workload, each.pod.priority, round(each.lost_work, 6), each.moves_to
        )
        for each in decision.victims
    ]
    if decision.victims:
        cost = f"{counted(len(decision.victims), 'pod')} and {decision.lost_work:.2f} node-hours of work"
        answer.summary.append(f"Room on node {decision.node} costs {cost}. {decision.why}")
    else:
        answer.summary.append(f"Node {decision.node} needs no eviction. {decision.why}")
    return answer


def _running(cluster: Cluster, pod: Pod, now: float) -> Explanation:
    info = victim_info(cluster, pod.template)
    work = lost_work(cluster.node_table, pod, now)
    summary = [_introduction(pod), f"Evicting it would lose {work:.2f} node-hours of work."]
    if info.rank != pod.priority:
        summary.append(f"The operator ranks it at {info.rank}, which its replacement would get.")
    if pod.deadline:
        summary.append(f"It is being deleted; its grace period ends at {timestamp(pod.deadline)}.")

    shields = [Obstacle(info.shield, names=info.shielded_by)] if info.shield else []
    if (matures := pod.started + info.terms.min_run_time) > now and info.terms.min_run_time:
        shields.append(Obstacle(Reason.MinRunTime, names=info.terms.policies, until=matures))
    pdbs = [cluster.pdbs[key] for key in info.pdbs]
    if len(pdbs) > 1:
        shields.append(Obstacle(Reason.OverlappingPDBs, names=info.pdbs))
    elif pdbs and spends_disruption(pod, pdbs[0]) and not pdbs[0].allowed:
        shields.append(Obstacle(Reason.PDB, names=info.pdbs))
    elif pdbs:
        summary.append(
            f"PodDisruptionBudget {pdbs[0].name} allows {counted(pdbs[0].allowed, 'disruption')} now."
        )

    displacers = []
    for each in sorted(cluster.classes.values(), key=lambda each: -each.value):
        if each.preemption_policy != "Never" and each.value > pod.priority:
            displacers.append(Displacer(each.name, each.value, "Scheduler"))
        elif each.annotated and each.value > info.rank and not shields:
            displacers.append(Displacer(each.name, each.value, "Operator"))
    return Explanation(
        pod.key, "Running", summary, pod.node, protections=list(map(_blocker, shields)), displacers=displacers
    )
