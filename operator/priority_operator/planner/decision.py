"""The planner's entry point: decides for one demand after another, each on top of the last."""

from math import inf

from msgspec.structs import replace

from priority_operator.model.nodes import NodeTable
from priority_operator.model.pods import Pod
from priority_operator.planner.draft import Draft
from priority_operator.planner.eligibility import autoscalers_turn, demand_of
from priority_operator.planner.gangs.placement import place_gang
from priority_operator.planner.plan import SOON, Demand, Plan, Refusal
from priority_operator.planner.reasons import PDB_REASONS, Obstacle, Reason, counted, timestamp
from priority_operator.planner.search.choice import choose
from priority_operator.planner.search.rivals import Rivals
from priority_operator.planner.search.scope import Scope
from priority_operator.policy.terms import terms_of

_RIVALS_FOLLOWED = 20


def queue_order(nodes: NodeTable, pod: Pod) -> tuple[int, float, float, float, str]:
    """As the scheduler's queue. Within ten seconds, larger pods go first: they have the fewest choices."""
    return -pod.priority, pod.started // 10, -nodes.share(pod.template.requests), pod.started, pod.key


def decide_for(draft: Draft, pod: Pod, *, as_if_adopted: bool = False) -> Plan | Refusal:
    """What the operator does for a Pending pod, and with it for its gang."""
    demand = demand_of(draft, pod, as_if_adopted=as_if_adopted)
    return demand if isinstance(demand, Refusal) else decide(draft, demand)


def decide(draft: Draft, demand: Demand) -> Plan | Refusal:
    """A plan is added to the draft. Any room that the pods held before is given up."""
    for pod in demand.pods:
        draft.release(pod)
    if waiting := autoscalers_turn(draft, demand.pods):
        decision = _soonest(draft, demand, Scope(only_placeholders=True))
        if isinstance(decision, Refusal) or not decision.victims:
            return waiting
    else:
        decision = _soonest(draft, demand, Scope())
        if isinstance(decision, Refusal):
            decision = _despite(draft, demand, decision)
    if isinstance(decision, Plan):
        draft.add(decision)
    return decision


def _soonest(draft: Draft, demand: Demand, scope: Scope) -> Plan | Refusal:
    """Counts on a pod that is slow to terminate only if victims would be no faster, or there are none."""

    def compute() -> Plan | Refusal:
        with draft.trial():
            _spare_victims_of_lower_plans(draft, min(pod.priority for pod in demand.pods))
            first = decision = _place(draft, demand, scope)
            while draft.wait(_longest_wait(draft, decision)):
                decision = _place(draft, demand, scope)
            if isinstance(decision, Refusal):
                return decision
            if decision is first:
                return replace(decision, patience=draft.patience)
            return _after_a_wait(draft, decision, first)

    if len(demand.pods) > 1:
        return compute()
    # Replicas get the same refusal until the draft changes.
    (pod,) = demand.pods
    decision = draft.memo(("decision", pod.template, pod.nominated, *scope[:4], draft.version), compute)
    return decision if isinstance(decision, Refusal) or decision.pod is pod else compute()


def _spare_victims_of_lower_plans(draft: Draft, priority: int) -> None:
    """Their room is not on its way yet: a plan whose room is taken ends without evicting them."""
    lower = [victim for plan in draft.plans if plan.priority < priority for victim in plan.victims]
    if rows := set(draft.still_running(lower)):
        others = (victim for plan in draft.plans if plan.priority >= priority for victim in plan.victims)
        for row in rows.difference(draft.still_running(others)):
            draft.spare(row)


def _longest_wait(draft: Draft, decision: Plan | Refusal) -> float:
    if isinstance(decision, Refusal):
        return max(draft.late.values(), default=-inf) - draft.now + 1
    return max((decision.patience, *(victim.pod.template.lifecycle.grace for victim in decision.victims)))


def _after_a_wait(draft: Draft, plan: Plan, otherwise: Plan | Refusal) -> Plan | Refusal:
    slots = {draft.nodes.slots[each.node] for each in plan.assignments}
    slow = {row: due for row, due in draft.leaving.items() if due > draft.now + SOON}
    here = {row: due for row, due in slow.items() if draft.running.node[row] in slots}
    awaited = here or ({} if plan.victims else slow)
    shields = [each for each in otherwise.obstacles if each.shield] if isinstance(otherwise, Refusal) else []
    why = plan.why
    if awaited:
        due = max(awaited.values())
        # Stock preemption holds room only behind a lower pod, and lets others run there meanwhile.
        if isinstance(otherwise, Refusal) and all(
            draft.running.pod(row).priority >= plan.priority for row in awaited
        ):
            return Refusal((*shields, Obstacle(Reason.Terminating, counted(len(awaited), "pod"), until=due)))
        waits = f"It waits for {counted(len(awaited), 'terminating pod')}, due by {timestamp(due)}."
        why = f"{plan.why} {waits}" if plan.victims else waits
    instead_of = shields[0].reason if shields else None
    why += f" No faster way is open: {instead_of.value}." if instead_of else ""
    return replace(plan, why=why, fits_now=False, patience=draft.patience, instead_of=instead_of)


def _place(draft: Draft, demand: Demand, scope: Scope) -> Plan | Refusal:
    if len(demand.pods) > 1:
        decision = place_gang(draft, demand, scope)
        # The pods that are being placed may be its own members.
        return _ours_first(decision, Reason.NeededByPlan) if isinstance(decision, Refusal) else decision
    choice = choose(draft, demand.pods[0], scope)
    if isinstance(choice, Refusal):
        return _ours_first(choice)
    return Plan((choice.assignment,), choice.why, choice.fits_now)


def _ours_first(refusal: Refusal, *minor: Reason) -> Refusal:
    """The first obstacle decides whether the wait is alerted, so one that stock preemption ignores leads."""
    later = {each for each in Reason if not each.alerted}.union(minor)
    return replace(refusal, obstacles=tuple(sorted(refusal.obstacles, key=lambda each: each.reason in later)))


def _despite(draft: Draft, demand: Demand, refusal: Refusal) -> Plan | Refusal:
    """The ways past a refusal, or what more there is to say about it."""
    if refusal.names(Reason.Rival) and (plan := _after_patient_rivals(draft, demand)):
        return plan
    if refusal.names(*PDB_REASONS) and (after := override_after(draft, demand.pods)) is not None:
        past = _soonest(draft, demand, Scope(breaks_pdbs=True))
        if isinstance(past, Plan):
            since = min(draft.unseen.pdb_blocked_since(pod) or draft.now for pod in demand.pods)
            if draft.now >= since + after:
                return past
            obstacles = (
                replace(each, detail="unless it relents, it is overridden", until=since + after)
                if each.reason in PDB_REASONS
                else each
                for each in refusal.obstacles
            )
            return Refusal(tuple(obstacles), pdbs_alone=True)
    if refusal.names(Reason.Budget):
        fresh = _soonest(draft, demand, Scope(fresh_budgets=True))
        if isinstance(fresh, Refusal) and fresh.names(Reason.Budget):
            return Refusal(
                tuple(
                    replace(each, reason=Reason.BudgetTooSmall, until=0)
                    if each.reason is Reason.Budget
                    else each
                    for each in fresh.obstacles
                )
            )
    return refusal


def override_after(draft: Draft, pods: tuple[Pod, ...]) -> float | None:
    """How long PDBs may block these pods; None for ever."""
    waits = [terms_of(draft.cluster, pod.template).override_pdbs_after for pod in pods]
    return max(each or 0 for each in waits) if draft.cluster.may_delete_pods and None not in waits else None


def _after_patient_rivals(draft: Draft, demand: Demand) -> Plan | None:
    """Stock preemption makes room again whenever it is taken. So do we, if that ends with room for us."""
    first = None
    with draft.trial():
        for _ in range(_RIVALS_FOLLOWED):
            plan = _soonest(draft, demand, Scope(serves_rivals=True))
            if isinstance(plan, Refusal):
                return None
            first, taken = first or replace(plan, serves_rivals=True), False
            for each in plan.assignments:
                rows = [draft.running.rows[victim.pod.uid] for victim in each.victims]
                if rival := Rivals(draft, each.pod.template).taker(draft.nodes.slots[each.node], rows):
                    draft.assign(replace(each, pod=rival))
                    taken = True
            if not taken:
                break
    return first
