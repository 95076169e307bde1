"""Finds room behind patient rivals: Pending pods of higher priority for which nobody ever preempts.

Such a pod takes any room that suits it, whatever we have nominated. Stock preemption then evicts again and
again, until the rivals all run or no victim is left. We play that through on the draft, and evict only if
it ends with room for us.
"""

from math import ceil

import numpy as np
from msgspec.structs import replace

from priority_operator.model.arrays import Mask
from priority_operator.model.groups import SIZE_LIMIT
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.gangs.totals import by_shape
from priority_operator.planner.plan import Demand, Plan, Refusal
from priority_operator.planner.room import find_room
from priority_operator.planner.rules.fit import Fit, minds_other_pods
from priority_operator.planner.rules.node import suitable
from priority_operator.planner.search.rivals import Rivals
from priority_operator.planner.search.scope import Scope, candidates
from priority_operator.planner.shields.victim_info import victim_infos

# Rounds of "we evict, and rivals take the room" that are played through. Each costs a search for victims,
# so past these the outcome is settled by counting nodes.
_ROUNDS = 20
# A gang's round costs a search for each member, so a large one gets fewer. Two are needed to see any
# rivals served and then room left for us.
_FEWEST_ROUNDS = 2


def room_after_patient_rivals(draft: Draft, demand: Demand) -> Plan | None:
    """The plan of the first round; None unless a later round leaves us room. The draft is left as it was."""
    # Replicas get the same refusal until the draft changes.
    hopeless = draft.memo("hopeless behind rivals", set[tuple[object, ...]])
    key = (draft.version, *(pod.template for pod in demand.pods))
    plan = None if key in hopeless else _play_through(draft, demand)
    if not plan:
        hopeless.add(key)
    return plan and replace(plan, serves_rivals=True)


def _play_through(draft: Draft, demand: Demand) -> Plan | None:
    first = None
    with draft.trial():
        for _ in range(max(_FEWEST_ROUNDS, min(_ROUNDS, SIZE_LIMIT // len(demand.pods)))):
            plan = find_room(draft, demand, Scope(serves_rivals=True))
            if isinstance(plan, Refusal):
                return None
            first = first or plan
            if not _rivals_take(draft, plan):
                return first
        return first if _nodes_outlast_rivals(draft, demand) else None


def _rivals_take(draft: Draft, plan: Plan) -> bool:
    """Gives the plan's room to the rivals that would take it. Returns whether any would."""
    draft.wait(plan.max_wait)
    taken = False
    for each in plan.assignments:
        rivals = Rivals(draft, each.pod.template)
        rows = [draft.running.rows[victim.pod.uid] for victim in each.victims]
        if taker := rivals.taker(draft.nodes.slots[each.node], rows):
            draft.assign(replace(each, pod=taker))
            # Small rivals fill the rest. With a gap left, they would seem to need no room in the next round.
            for rival in sorted(rivals.waiting, key=lambda rival: -rival.priority):
                _fill(draft, each.node, rival)
            taken = True
    return taken


def _fill(draft: Draft, node: str, rival: Template) -> None:
    """Holds room on a node for as many pods of a rival as fit there."""
    slot = draft.nodes.slots[node]
    if not all(map(draft.offers, rival.requests)):
        return
    most = min(draft.free(name, rival.priority)[slot] // amount for name, amount in rival.requests.items())
    for index, pod in enumerate(_without_room(draft, rival)[:most] if most > 0 else ()):
        if (index == 0 or minds_other_pods(rival)) and Fit(draft, rival).failure(slot, []):
            return
        draft.hold(pod, node)


def _without_room(draft: Draft, rival: Template) -> list[Pod]:
    held = draft.holds.get(rival, ())
    return [pod for uid, pod in draft.cluster.pending[rival].items() if uid not in held]


def _nodes_outlast_rivals(draft: Draft, demand: Demand) -> bool:
    """Whether more nodes can be freed for us than the remaining rivals can take. In doubt, no."""
    for template in (alike[0].template for alike in by_shape(demand.pods)):
        if not demand.lone and template.placement.affinity:
            return False  # its members need nodes that lie together, which no count shows
        fit = Fit(draft, template)
        rows = candidates(draft, template, fit, Scope(serves_rivals=True)).rows
        # A PDB may run out on the way, so its pods are not counted on.
        nodes = fit.fits_without(rows[victim_infos(draft).pdb[draft.running.template[rows]] == 0])
        lost = sum(_nodes_taken(draft, rival, template, nodes) for rival in Rivals(draft, template).waiting)
        if np.count_nonzero(nodes) - lost < len(demand.pods) - demand.may_leave_out:
            return False
    return True


def _nodes_taken(draft: Draft, rival: Template, ours: Template, nodes: Mask) -> int:
    """The most of these nodes that a rival's pods can take from us, were each freed for one of our pods."""
    # Room for one of ours may hold several of theirs. Pod slots are left out, as they seldom run short.
    shares = [
        ours.requests.get(name, 0) // amount for name, amount in rival.requests.items() if name != "pods"
    ]
    per_node = 1 if minds_other_pods(rival) else max(1, min(shares, default=1))
    within_reach = np.count_nonzero(nodes & suitable(draft.nodes, rival.placement))
    return min(ceil(len(_without_room(draft, rival)) / per_node), int(within_reach))
