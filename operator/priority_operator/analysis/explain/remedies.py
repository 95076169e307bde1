"""For a pod that is refused, or whose plan evicts: is the room only scattered, and what would gather it?"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import inf
from typing import NamedTuple

import numpy as np

from priority_operator.analysis.amounts import in_words
from priority_operator.analysis.explain.suppositions import (
    suppose_all_movable,
    suppose_moves,
    suppose_none_pinned,
)
from priority_operator.model.pods import Pod
from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft
from priority_operator.planner.moves.instead import MOST_ADDED_WAIT
from priority_operator.planner.moves.movers import movable_templates
from priority_operator.planner.plan import Demand, Plan, Refusal
from priority_operator.planner.reasons import abridged, counted
from priority_operator.planner.room import find_room
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.search.scope import MoveTime, Scope
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.policies import EvictionPolicy
from priority_operator.policy.resources import Moves
from priority_operator.policy.terms import moves_for, terms_of

_NAMED = 10  # workloads or policies in one sentence


class Remedy(NamedTuple):
    plan: Plan
    changes: list[str]  # to the policies; none if the moves are allowed, and only too slow


def scattered_room(draft: Draft, demand: Demand) -> str:
    """In words, if the nodes that suit the pods have enough free in total, but not where it is needed."""
    suitable, needs = np.zeros(len(draft.nodes), bool), Counter[str]()
    templates = Counter(each.template for each in demand.pods)
    lacking: dict[str, None] = {}
    for template, count in templates.items():
        nodes = Fit(draft, template).possible
        requests = {name: amount for name, amount in template.requests.items() if amount}
        allocatable = (
            draft.cluster.nodes[draft.nodes.name(slot)].allocatable for slot in np.flatnonzero(nodes).tolist()
        )
        if not any(all(each.get(name, 0) >= requests[name] for name in requests) for each in allocatable):
            return ""  # it is too large for any node
        seats = {
            name: np.maximum(0, draft.free(name, template.priority)[nodes]) // amount
            for name, amount in requests.items()
        }
        if np.minimum.reduce(list(seats.values())).sum() < count:
            short = [name for name, each in seats.items() if each.sum() < count]
            lacking |= dict.fromkeys(short or sorted(requests.keys() - {"pods"}))
        suitable |= nodes
        needs.update({name: amount * count for name, amount in requests.items()})
    priority = min(each.priority for each in templates)
    free = {name: np.maximum(0, draft.free(name, priority)[suitable]) for name in needs}
    if not lacking or any(free[name].sum() < amount for name, amount in needs.items()):
        return ""
    figures = "; ".join(
        f"{in_words(name, needs[name])} {name}, and {in_words(name, int(free[name].sum()))} is free, "
        f"at most {in_words(name, int(free[name].max()))} on one node"
        for name in lacking
    )
    who = "Its group" if demand.pods[1:] else "It"
    nodes_named = counted(int(suitable.sum()), "node")
    return f"The room on the {nodes_named} that suit it is only scattered. {who} needs {figures}."


def find_remedy(draft: Draft, ahead: Sequence[Plan], demand: Demand, today: Plan | Refusal) -> Remedy | None:
    """The smallest change of policy that gives the fewest evictions. The draft must have no plans yet."""
    cluster, best, least = draft.cluster, None, _harm(today)
    draft.detach()
    setting = moves_for(cluster, demand.pods)
    bolder: list[Moves] = ["WhenBlocked"] * (setting == "Never")
    bolder += ["First"] * (setting != "First")
    loosenings: list[Callable[[Draft], None] | None] = [None, suppose_all_movable]
    if any(each.spec.as_victim.movable is False for each in cluster.eviction_policies.values()):
        loosenings.insert(1, suppose_none_pinned)
    for loosen, moves in list(product(loosenings, (None, *bolder)))[1:]:
        with draft.trial():
            if loosen:
                loosen(draft)
            if moves:
                suppose_moves(draft, moves)
            for each in ahead:
                draft.add(each)
            plan = decide_for(draft, demand.pods[0], as_if_adopted=True)
        if not (isinstance(plan, Plan) and plan.moves and _harm(plan) < least):
            continue
        if changes := [*_for_preemptors(cluster, demand.pods, moves), *_for_victims(draft, plan)]:
            best, least = Remedy(plan, changes), _harm(plan)
            if least == (0, 0):
                break
    return best or _slow_moves(draft, ahead, demand, today)


def _harm(decision: Plan | Refusal) -> tuple[float, float]:
    """How many pods are evicted for good, and how many are stopped at all."""
    if isinstance(decision, Refusal):
        return inf, inf
    victims = [each for each in decision.victims if not each.placeholder]
    return sum(not each.move for each in victims), sum(not each.starts_first for each in victims)


def _slow_moves(draft: Draft, ahead: Sequence[Plan], demand: Demand, today: Plan | Refusal) -> Remedy | None:
    """No policy prefers moves that take long to an eviction."""
    if isinstance(today, Refusal):
        return None
    with draft.trial():
        for each in ahead:
            draft.add(each)
        for pod in demand.pods:
            draft.release(pod)
        plan = find_room(draft, demand, Scope(moves=MoveTime()))
    if isinstance(plan, Refusal) or _harm(plan) != (0, 0):
        return None
    return (
        Remedy(plan, [])
        if any(each.move and each.move.seconds > MOST_ADDED_WAIT for each in plan.moves)
        else None
    )


def _for_preemptors(cluster: Cluster, pods: Sequence[Pod], setting: Moves | None) -> Iterator[str]:
    if not setting:
        return
    policies = policies_over(cluster, pods)
    for cautious in ("Never", "WhenBlocked")[: 2 if setting == "First" else 1]:
        if names := [each.name for each in policies if each.spec.as_preemptor.moves == cautious]:
            yield f"remove asPreemptor.moves: {cautious} from EvictionPolicy {_listed(names)}"
    if setting == "First" and any(
        all(each.spec.as_preemptor.moves != "First" for each in policies_over(cluster, [pod])) for pod in pods
    ):
        yield f"set asPreemptor.moves: First for {_workloads(pods)}"


def _for_victims(draft: Draft, plan: Plan) -> Iterator[str]:
    moved = [each.pod for each in plan.moves]
    if names := pinning_policies(draft.cluster, moved):
        yield f"remove asVictim.movable: false from EvictionPolicy {_listed(names)}"
    with draft.trial():
        suppose_none_pinned(draft)
        allowed = movable_templates(draft, plan.priority).either
        unmarked = [each for each in moved if not allowed[draft.templates.slots[each.template]]]
    if unmarked:
        yield f"set asVictim.movable: true for {_workloads(unmarked)}"


def policies_over(cluster: Cluster, pods: Sequence[Pod]) -> list[EvictionPolicy]:
    names = {name for each in {pod.template for pod in pods} for name in terms_of(cluster, each).policies}
    return [cluster.eviction_policies[name] for name in sorted(names)]


def pinning_policies(cluster: Cluster, pods: Sequence[Pod]) -> list[str]:
    return [each.name for each in policies_over(cluster, pods) if each.spec.as_victim.movable is False]


def _workloads(pods: Sequence[Pod]) -> str:
    return _listed(sorted({f"{each.namespace}/{each.workload}" for each in pods}))


def _listed(names: list[str]) -> str:
    return abridged(tuple(names), _NAMED)
