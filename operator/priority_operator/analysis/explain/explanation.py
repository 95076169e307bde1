"""Why a pod is Pending, what protects it while it runs, and what happened if it was evicted."""

from collections import Counter

import msgspec

from priority_operator.model.pods import Pod, Template
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.decision import decide_for, queue_order
from priority_operator.planner.draft import Draft
from priority_operator.planner.eligibility import why_not_ours
from priority_operator.planner.plan import Plan, Victim
from priority_operator.planner.reasons import Obstacle, counted, timestamp
from priority_operator.planner.shields.shield import shields_over
from priority_operator.planner.shields.victim_info import victim_infos
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.record import Preemption
from priority_operator.policy.terms import terms_of

# Pods ahead in the queue take room first, so they are planned first. This many take a few seconds.
_PLANNED_AHEAD = 500
# A refused pod takes no room, so one namespace's hopeless pods are not worth more time than this.
_REFUSALS_PER_NAMESPACE = _PLANNED_AHEAD // 10


class PlannedVictim(msgspec.Struct, rename="camel"):
    pod: str
    workload: str
    priority: int
    lost_work: float
    moves_to: str
    job: str = ""
    fails_job: bool = False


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


def introduction(pod: Pod) -> str:
    return f"Priority {pod.priority}, {f'class {name}' if (name := pod.template.class_name) else 'no class'}."


def _blocker(obstacle: Obstacle) -> Blocker:
    return Blocker(obstacle.reason.name, obstacle.describe(with_names=True), obstacle.nodes, obstacle.names)


def _pending(cluster: Cluster, pod: Pod, now: float) -> Explanation:
    answer = Explanation(pod.key, "Pending", [introduction(pod)])
    if reason := why_not_ours(cluster, pod):
        answer.summary.append(f"The operator leaves it alone: {reason.value}. Were it to act:")
    elif observers := terms_of(cluster, pod.template).observed:
        answer.summary.append(
            f"The operator only records a plan, under EvictionPolicy {', '.join(observers)}."
        )
    if pod.nominated:
        answer.summary.insert(1, f"Room is held for it on node {pod.nominated}.")

    draft = Draft(cluster, now, observing=bool(terms_of(cluster, pod.template).observed))
    _plan_those_ahead(draft, pod)
    decision = decide_for(draft, pod, as_if_adopted=True)
    if not isinstance(decision, Plan):
        answer.summary.append(f"{decision.verdict}.")
        answer.obstacles = list(map(_blocker, decision.obstacles))
        return answer
    answer.node = next(each.node for each in decision.assignments if each.pod.uid == pod.uid)
    answer.victims = [
        PlannedVictim(
            each.pod.key,
            each.pod.workload,
            each.pod.priority,
            round(each.lost_work, 6),
            each.move.node if each.move else each.fits_on,
            each.job,
            each.fails_job,
        )
        for each in decision.victims
    ]
    if decision.victims:
        cost = f"{counted(len(decision.victims), 'pod')} and {decision.lost_work:.2f} node-hours of work"
        where = "for its group" if decision.assignments[1:] else f"on node {answer.node}"
        answer.summary.append(f"Room {where} costs {cost}. {decision.why}")
        answer.summary += [
            _fate_of_job(each)
            for each in {each.job: each for each in reversed(decision.victims) if each.job}.values()
        ]
    else:
        answer.summary.append(f"Node {answer.node} needs no eviction. {decision.why}")
    return answer


def _plan_those_ahead(draft: Draft, pod: Pod) -> None:
    cluster, nodes = draft.cluster, draft.cluster.node_table
    place = queue_order(nodes, pod)
    queue = (each for pods in cluster.pending.values() for each in pods.values() if not each.nominated)
    ahead = [each for each in queue if queue_order(nodes, each) < place and not why_not_ours(cluster, each)]
    ahead.sort(key=lambda each: queue_order(nodes, each))
    refused, refusals, plans = set[Template](), Counter[str](), 0
    for other in ahead:
        if other.template in refused or refusals[other.namespace] >= _REFUSALS_PER_NAMESPACE:
            continue
        if draft.is_planned(other) or pod.template.lifecycle.same_gang(other.template.lifecycle):
            continue
        if not isinstance(decision := decide_for(draft, other), Plan):
            refused |= {each.template for each in (other, *decision.pods)}
            refusals[other.namespace] += 1
        elif (plans := plans + 1) == _PLANNED_AHEAD:
            return


def _fate_of_job(victim: Victim) -> str:
    return f"{victim.pod.namespace}/{victim.job} would {'fail' if victim.fails_job else 'stop whole'}."


def _running(cluster: Cluster, pod: Pod, now: float) -> Explanation:
    draft, row = Draft(cluster, now), cluster.running.rows[pod.uid]
    info, (victim,) = victim_infos(draft).at(row), losses(draft).victims([row])
    summary = [introduction(pod), f"Evicting it would lose {victim.lost_work:.2f} node-hours of work."]
    if victim.job:
        summary.append(_fate_of_job(victim))
    if info.rank != pod.priority:
        summary.append(f"The operator ranks it at {info.rank}, which its replacement would get.")
    if (rank := victim_infos(draft).rank_at(row)) > info.rank:
        summary.append(f"The operator ranks it at {rank}, with the highest member of its group.")
    if pod.deadline:
        summary.append(f"It is being deleted; its grace period ends at {timestamp(pod.deadline)}.")

    shields = shields_over(draft, row)
    if len(info.pdbs) == 1 and not any(each.names == info.pdbs for each in shields):
        allowed = counted(draft.pdbs.left(info.pdbs[0]), "disruption")
        summary.append(f"PodDisruptionBudget {cluster.pdbs[info.pdbs[0]].name} allows {allowed} now.")

    displacers = []
    for each in sorted(cluster.classes.values(), key=lambda each: -each.value):
        if each.preemption_policy != "Never" and each.value > pod.priority:
            displacers.append(Displacer(each.name, each.value, "Scheduler"))
        elif each.annotated and each.value > info.rank and not shields:
            displacers.append(Displacer(each.name, each.value, "Operator"))
    return Explanation(
        pod.key, "Running", summary, pod.node, protections=list(map(_blocker, shields)), displacers=displacers
    )
