"""Why a pod is Pending, what protects it while it runs, and what happened if it was evicted."""

from collections import Counter

import msgspec

from priority_operator.analysis.explain.movability import movability, move_under_way, order_for
from priority_operator.analysis.explain.remedies import Remedy, find_remedy, scattered_room
from priority_operator.analysis.move_terms import REPLACEMENT_FIRST, order_of
from priority_operator.model.deployments import deployment_key
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.decision import decide_for, queue_order
from priority_operator.planner.draft import Draft
from priority_operator.planner.eligibility import demand_of, why_not_ours
from priority_operator.planner.moves.instead import MOST_ADDED_WAIT
from priority_operator.planner.plan import Demand, Plan, Refusal, Victim
from priority_operator.planner.reasons import Obstacle, Reason, counted, timestamp
from priority_operator.planner.shields.shield import shields_over
from priority_operator.planner.shields.victim_info import victim_infos
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.record import Preemption, VictimRecord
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
    moves_to: str  # if it is only evicted: a node on which its replacement fits, if there is one
    job: str = ""
    fails_job: bool = False
    node: str = ""
    move: str = ""  # ReplacementFirst or EvictionFirst, if it is moved


class Alternative(msgspec.Struct, rename="camel"):
    """A plan with moves, and the changes to policies under which the operator would make it."""

    summary: str
    policy_changes: list[str]
    node: str
    victims: list[PlannedVictim]


class Blocker(msgspec.Struct, omit_defaults=True):
    reason: str
    text: str
    nodes: tuple[str, ...] = ()
    names: tuple[str, ...] = ()


class Displacer(msgspec.Struct, rename="camel", omit_defaults=True):
    priority_class: str
    value: int
    by: str
    only_by_move: bool = False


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
    scattered: bool = False  # enough is free in total on the nodes that suit it
    alternative: Alternative | None = None
    movable: str = ""  # the order in which a running pod may be moved
    moving: bool = False  # it is being moved, or pods are for it


def explain(cluster: Cluster, key: str, now: float, operator_runs: bool = True) -> Explanation | None:
    pod = cluster.pods.get(key)
    records = [
        record
        for record in cluster.preemptions.values()
        if any(each.key == key for each in (record.spec.preemptor, *record.casualties))
        or any(each.key == key and each.move for each in record.spec.victims)
    ]
    if pod and pod in cluster.place_holders.values():
        explanation = Explanation(
            key,
            "Pending",
            [f"It never runs. It holds a place on node {pod.nominated} for a pod that is moved."],
        )
    elif pod and pod.waiting and not pod.finished:
        explanation = (operator_runs and _awaiting_moves(cluster, pod)) or _pending(cluster, pod, now)
    elif pod and not pod.finished:
        explanation = _running(cluster, pod, now, operator_runs)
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


def _planned(victim: Victim) -> PlannedVictim:
    pod, place = victim.pod, victim.move.node if victim.move else victim.fits_on
    loss = round(victim.lost_work, 6)
    return PlannedVictim(
        pod.key,
        pod.workload,
        pod.priority,
        loss,
        place,
        victim.job,
        victim.fails_job,
        pod.node,
        order_of(victim),
    )


def _recorded(victim: VictimRecord, node: str) -> PlannedVictim:
    planned = PlannedVictim(
        victim.key, victim.owner, victim.priority, victim.lost_work, "", victim.job, victim.fails_job, node
    )
    if move := victim.move:
        planned.node, planned.moves_to, planned.move = move.from_node, move.to_node, move.order
    return planned


def _price(victims: list[PlannedVictim]) -> str:
    moves, work = sum(bool(each.move) for each in victims), sum(each.lost_work for each in victims)
    if not moves:
        return f"{counted(len(victims), 'pod')} and {work:.2f} node-hours of work"
    evictions = counted(len(victims) - moves, "eviction") if len(victims) > moves else "no other eviction"
    if all(each.move == REPLACEMENT_FIRST for each in victims):
        return f"{counted(moves, 'move')}, and no work"
    return f"{counted(moves, 'move')}, {evictions} and {work:.2f} node-hours of work"


def _awaiting_moves(cluster: Cluster, pod: Pod) -> Explanation | None:
    """A pod that is being moved cannot be moved again, so a new plan would miss the one in flight."""
    records = cluster.open_records.values()
    if not (own := next((each for each in records if each.spec.preemptor.uid == pod.uid), None)):
        return None
    plan = [
        each.spec for each in records if each is own or (own.spec.plan and each.spec.plan == own.spec.plan)
    ]
    victims = [_recorded(victim, each.node) for each in plan for victim in each.victims]
    if not any(each.move for each in victims):
        return None
    news = f"Pods are being moved to make room on node {own.spec.node}. That costs {_price(victims)}."
    return Explanation(pod.key, "Pending", [introduction(pod), news], own.spec.node, victims, moving=True)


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
    with draft.trial():
        decision = decide_for(draft, pod, as_if_adopted=True)
    if isinstance(decision, Plan):
        _tell_plan(answer, pod, decision)
    else:
        answer.summary.append(f"{decision.verdict}.")
        answer.obstacles = list(map(_blocker, decision.obstacles))
    evicts = isinstance(decision, Plan) and any(
        not (each.move or each.placeholder) for each in decision.victims
    )
    demand = demand_of(draft, pod, as_if_adopted=True)
    blocked = isinstance(decision, Refusal) and not decision.names(Reason.WaitFor, Reason.SelectorsPending)
    if isinstance(demand, Demand) and (evicts or blocked):
        _tell_of_moves(answer, draft, demand, decision)
    return answer


def _tell_of_moves(answer: Explanation, draft: Draft, demand: Demand, decision: Plan | Refusal) -> None:
    cluster = draft.cluster
    for each in demand.pods:
        draft.release(each)
    if scattered := scattered_room(draft, demand):
        answer.scattered = True
        answer.summary.append(scattered)
    afresh = Draft(cluster, draft.now, observing=draft.observing)
    if remedy := find_remedy(afresh, draft.plans, demand, decision):
        answer.alternative = _alternative(remedy)
    elif scattered and not (isinstance(decision, Plan) and decision.moves):
        answer.summary.append("No moves were found that would do better, under any policy on moves.")
    workloads = (each.lifecycle.workload for each in draft.templates.slots)
    if scattered and not cluster.deployments and any(map(deployment_key, workloads)):
        answer.summary.append("No Deployment was read, so moves of their pods were not considered.")


def _alternative(remedy: Remedy) -> Alternative:
    plan, victims = remedy.plan, list(map(_planned, remedy.plan.victims))
    summary = f"With moves, room {_where(plan, plan.node)} would cost {_price(victims)}."
    if not remedy.changes:
        seconds = max(each.move.seconds for each in plan.moves if each.move)
        summary += (
            f" They would take about {seconds:.0f} s. Under asPreemptor.moves: First, only moves of up to "
            f"{MOST_ADDED_WAIT:.0f} s come before evictions."
        )
    return Alternative(summary, remedy.changes, plan.node, victims)


def _where(plan: Plan, node: str) -> str:
    return "for its group" if plan.assignments[1:] else f"on node {node}"


def _tell_plan(answer: Explanation, pod: Pod, decision: Plan) -> None:
    answer.node = next(each.node for each in decision.assignments if each.pod.uid == pod.uid)
    answer.victims = list(map(_planned, decision.victims))
    if decision.victims:
        answer.summary.append(
            f"Room {_where(decision, answer.node)} costs {_price(answer.victims)}. {decision.why}"
        )
        answer.summary += [
            _fate_of_job(each)
            for each in {each.job: each for each in reversed(decision.victims) if each.job}.values()
        ]
    else:
        answer.summary.append(f"Node {answer.node} needs no eviction. {decision.why}")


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


def _running(cluster: Cluster, pod: Pod, now: float, operator_runs: bool) -> Explanation:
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

    under_way = move_under_way(cluster, pod, operator_runs)
    movable = ""
    if under_way:
        summary.append(under_way)
    elif not pod.deadline:
        movable, in_words = movability(Draft(cluster, now), pod, shields)
        summary.append(in_words)

    displacers = []
    for each in sorted(cluster.classes.values(), key=lambda each: -each.value):
        if each.preemption_policy != "Never" and each.value > pod.priority:
            displacers.append(Displacer(each.name, each.value, "Scheduler"))
        elif each.annotated and each.value > info.rank and not shields:
            displacers.append(Displacer(each.name, each.value, "Operator"))
        elif each.annotated and movable and order_for(draft, pod, each.value, shields):
            displacers.append(Displacer(each.name, each.value, "Operator", only_by_move=True))
    return Explanation(
        pod.key,
        "Running",
        summary,
        pod.node,
        protections=list(map(_blocker, shields)),
        displacers=displacers,
        movable=movable,
        moving=bool(under_way),
    )
