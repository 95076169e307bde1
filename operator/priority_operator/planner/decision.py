"""The way from a Pending pod to a plan or a refusal. Start reading the planner at `decide_for`."""

from math import inf

from msgspec.structs import replace

from priority_operator.model.nodes import NodeTable
from priority_operator.model.pods import Pod
from priority_operator.planner.devices.pod_claims import selectors_pending
from priority_operator.planner.draft import Draft
from priority_operator.planner.eligibility import (
    autoscalers_turn,
    demand_of,
    override_after,
    refused_together,
)
from priority_operator.planner.moves.instead import moves_if_gentler, moves_when_blocked
from priority_operator.planner.patient_rivals import room_after_patient_rivals
from priority_operator.planner.plan import Demand, Plan, Refusal, refuse
from priority_operator.planner.reasons import PDB_REASONS, Reason
from priority_operator.planner.room import find_room
from priority_operator.planner.search.scope import Scope

# Seconds within which pods count as having arrived together, as those of one rollout or burst do.
_SAME_ARRIVAL = 10


def decide_for(draft: Draft, pod: Pod, *, as_if_adopted: bool = False) -> Plan | Refusal:
    """What the operator does for a Pending pod, and with it for its gang.

    A plan is added to the draft, so that the next decision builds on it.
    """
    # 1. May anything be evicted for this pod, and which other pods must get room with it?
    demand = demand_of(draft, pod, as_if_adopted=as_if_adopted)
    if isinstance(demand, Refusal):
        return demand
    # Device selectors are evaluated in the background. Without their answers, a pod may fit where it seems
    # not to. Every member is asked about, so that all the answers are worked on at once.
    if [each for each in demand.pods if selectors_pending(draft, each.template)]:
        return replace(refuse(Reason.SelectorsPending), pods=demand.pods)

    # 2. Give up any room that these pods hold from an earlier plan, or they would be in their own way.
    for each in demand.pods:
        draft.release(each)

    # 3. Find the room that costs least, within every PDB and budget. While a policy gives an autoscaler
    #    time to add a node, only placeholders may go, and nothing else is tried.
    if waiting := autoscalers_turn(draft, demand.pods):
        decision = find_room(draft, demand, Scope(only_placeholders=True))
        if isinstance(decision, Refusal) or not decision.victims:
            decision = waiting
    else:
        decision = find_room(draft, demand, Scope())

        # 4. See whether moving pods would spare the victims. If there is no room, try each fallback in
        #    turn. It gives a plan, or a refusal that may say more.
        if isinstance(decision, Plan):
            decision = moves_if_gentler(draft, demand, decision)
        for fallback in _FALLBACKS:
            if isinstance(decision, Refusal):
                decision = fallback(draft, demand, decision)

    # 5. Hold the room, or refuse all the pods together.
    if isinstance(decision, Plan):
        draft.add(decision)
        return decision
    return decision if demand.lone else replace(decision, pods=refused_together(demand))


def _serve_patient_rivals_first(draft: Draft, demand: Demand, refusal: Refusal) -> Plan | Refusal:
    """Higher pods that never preempt would take the room. Let them, if there is enough for us as well."""
    return (room_after_patient_rivals(draft, demand) if refusal.names(Reason.Rival) else None) or refusal


def _override_pdbs(draft: Draft, demand: Demand, refusal: Refusal) -> Plan | Refusal:
    """A policy may let the pods break PDBs, once those alone have blocked them for long enough."""
    if not refusal.names(*PDB_REASONS) or (delay := override_after(draft, demand.pods)) is None:
        return refusal
    plan = find_room(draft, demand, Scope(breaks_pdbs=True))
    if isinstance(plan, Refusal):
        return refusal
    allowed_at = min(draft.unseen.pdb_blocked_since(pod) or draft.now for pod in demand.pods) + delay
    if draft.now >= allowed_at:
        return plan
    obstacles = (
        replace(each, detail="unless it relents, it is overridden", until=allowed_at)
        if each.reason in PDB_REASONS
        else each
        for each in refusal.obstacles
    )
    return Refusal(tuple(obstacles), pdbs_alone=True)


def _tell_if_budget_is_too_small(draft: Draft, demand: Demand, refusal: Refusal) -> Refusal:
    """If even an unused budget would not do, the pods must not be told to wait until it refills."""
    if refusal.pdbs_alone or not refusal.names(Reason.Budget):
        return refusal
    unused = find_room(draft, demand, Scope(fresh_budgets=True))
    if isinstance(unused, Plan) or not unused.names(Reason.Budget):
        return refusal
    return Refusal(
        tuple(
            replace(each, reason=Reason.BudgetTooSmall, until=0) if each.reason is Reason.Budget else each
            for each in unused.obstacles
        )
    )


# A PDB is broken only if moves cannot get round it; the last only improves the refusal.
_FALLBACKS = (_serve_patient_rivals_first, moves_when_blocked, _override_pdbs, _tell_if_budget_is_too_small)


def queue_order(nodes: NodeTable, pod: Pod) -> tuple[int, float, float, float, str]:
    """By priority and age, as in the scheduler's queue.

    Of pods that arrived together, leaders go first, as their followers wait for them. Then come the larger
    pods, which have the fewest choices.
    """
    group = pod.template.lifecycle.group
    size = inf if group and group.role == "leader" else nodes.share(pod.template.requests)
    return -pod.priority, pod.started // _SAME_ARRIVAL, -size, pod.started, pod.key
