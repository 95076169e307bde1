"""One search for room, which weighs waiting for pods that already terminate against evicting others."""

from math import inf
from typing import Any

from msgspec.structs import replace

from priority_operator.planner.cost.damage import SLOW_AFTER, wait_cost_per_second
from priority_operator.planner.cost.plans import harm_of, longest_priced_wait, waited
from priority_operator.planner.devices.usage import size_of
from priority_operator.planner.draft import Draft
from priority_operator.planner.gangs.placement import place_gang
from priority_operator.planner.plan import SOON, Demand, Plan, Refusal
from priority_operator.planner.reasons import Obstacle, Reason, counted, timestamp
from priority_operator.planner.search.choice import choose
from priority_operator.planner.search.scope import Scope
from priority_operator.planner.shared_victims import spare_victims_of_lower_plans
from priority_operator.planner.shields.victim_info import victim_infos


def find_room(draft: Draft, demand: Demand, scope: Scope) -> Plan | Refusal:
    """The draft is left as it was."""
    if not demand.lone:
        return _search(draft, demand, scope)
    # Replicas get the same refusal until the draft changes. A plan names its pod, so it is not shared.
    (pod,) = demand.pods
    key: tuple[Any, ...] = ("room", pod.template, pod.nominated, scope, draft.version)
    decision = draft.memo(key, lambda: _search(draft, demand, scope))
    return decision if isinstance(decision, Refusal) or decision.pod is pod else _search(draft, demand, scope)


def _search(draft: Draft, demand: Demand, scope: Scope) -> Plan | Refusal:
    """Counts on slow terminating pods if victims would be no faster, do more harm, or are lacking."""
    with draft.trial():
        spare_victims_of_lower_plans(draft, min(pod.priority for pod in demand.pods))
        # At first only the pods that leave soon count as gone. If the answer makes us wait longer anyway,
        # the pods that leave by then are free room too, and may save victims: so search again with those.
        first = decision = _place(draft, demand, scope)
        while draft.wait(_wait_needed(draft, decision)):
            decision = _place(draft, demand, scope)
        if isinstance(decision, Refusal):
            return decision
        if decision is first:
            decision = replace(decision, max_wait=draft.max_wait)
        else:
            decision = _counting_on_slow_pods(draft, decision, first)
        if isinstance(decision, Plan) and decision.victims and draft.leaving_later:
            return _patient_plan(draft, demand, scope, decision) or decision
        return decision


def _patient_plan(draft: Draft, demand: Demand, scope: Scope, hasty: Plan) -> Plan | None:
    """A plan that waits for lower pods that are slow to terminate, if that beats evicting these victims.

    At first such a pod counts as a victim of its rank, so no higher pod goes in its place. Once the
    preemptor has waited SLOW_AFTER, only the prices decide.
    """
    running, infos = draft.running, victim_infos(draft)
    slow = {
        row: due for row, due in draft.leaving_later.items() if running.pod(row).priority < hasty.priority
    }
    if not slow:
        return None
    per_second = wait_cost_per_second(sum(size_of(draft, pod.template) for pod in demand.pods))
    longest, ranks_count = longest_priced_wait(draft, demand.pods), waited(draft, demand.pods) < SLOW_AFTER

    def price(plan: Plan) -> tuple[float, float]:
        awaited = _slow_pods_on_its_nodes(draft, plan)
        seconds = max(
            *(each.free_after for each in plan.assignments), max(awaited.values(), default=0) - draft.now
        )
        rank, loss, moves = harm_of(draft, plan.victims)
        return max((rank, *map(infos.rank_at, awaited))), loss + moves + per_second * min(longest, seconds)

    def beats_hasty(rank: float, cost: float) -> bool:
        return cost <= hasty_cost or (ranks_count and rank < hasty_rank)

    hasty_rank, hasty_cost = price(hasty)
    worth_it = [
        due
        for row, due in slow.items()
        if beats_hasty(infos.rank_at(row), per_second * min(longest, due - draft.now))
    ]
    if not worth_it:
        return None
    draft.wait(draft.seconds_until(max(worth_it)))
    plan = _place(draft, demand, scope)
    if isinstance(plan, Refusal) or slow.keys().isdisjoint(_slow_pods_on_its_nodes(draft, plan)):
        return None
    patient = _counting_on_slow_pods(draft, plan, hasty) if beats_hasty(*price(plan)) else None
    return patient if isinstance(patient, Plan) else None


def _slow_pods_on_its_nodes(draft: Draft, plan: Plan) -> dict[int, float]:
    """By row, when each is due."""
    slots = {draft.nodes.slots[each.node] for each in plan.assignments}
    slow = ((row, due) for row, due in draft.leaving.items() if due > draft.now + SOON)
    return {row: due for row, due in slow if draft.running.node[row] in slots}


def _place(draft: Draft, demand: Demand, scope: Scope) -> Plan | Refusal:
    if not demand.lone:
        decision = place_gang(draft, demand, scope)
        # "Needed by a pod that is being placed" says little here: that pod may be one of its own.
        return _alerted_first(decision, Reason.NeededByPlan) if isinstance(decision, Refusal) else decision
    choice = choose(draft, demand.pods[0], scope)
    if isinstance(choice, Refusal):
        return _alerted_first(choice)
    return Plan((choice.assignment,), choice.why, choice.fits_now)


def _wait_needed(draft: Draft, decision: Plan | Refusal) -> float:
    """Seconds until a plan's room is free. Without a plan, any terminating pod is worth waiting for."""
    if isinstance(decision, Plan):
        return decision.max_wait
    return draft.seconds_until(max(draft.leaving_later.values(), default=-inf))


def _counting_on_slow_pods(draft: Draft, plan: Plan, without_them: Plan | Refusal) -> Plan | Refusal:
    """Adds to a plan which slow pods it waits for, and what ruled out a faster way."""
    slow = {row: due for row, due in draft.leaving.items() if due > draft.now + SOON}
    awaited = _slow_pods_on_its_nodes(draft, plan) or ({} if plan.victims else slow)
    refusal = without_them if isinstance(without_them, Refusal) else None
    shields = [each for each in refusal.obstacles if each.shield] if refusal else []
    why = plan.why
    if awaited:
        due = max(awaited.values())
        # Stock preemption holds room only behind a lower pod, and otherwise lets others run there meanwhile.
        if refusal and all(draft.running.pod(row).priority >= plan.priority for row in awaited):
            return Refusal((*shields, Obstacle(Reason.Terminating, counted(len(awaited), "pod"), until=due)))
        waits = f"It waits for {counted(len(awaited), 'terminating pod')}, due by {timestamp(due)}."
        why = f"{plan.why} {waits}" if plan.victims else waits
    instead_of = shields[0].reason if shields else None
    why += f" No faster way is open: {instead_of.value}." if instead_of else ""
    return replace(plan, why=why, fits_now=False, max_wait=draft.max_wait, instead_of=instead_of)


def _alerted_first(refusal: Refusal, *minor: Reason) -> Refusal:
    """A wait is alerted by its first obstacle, so those that stock preemption would get past come first."""
    obstacles = sorted(refusal.obstacles, key=lambda each: not each.reason.alerted or each.reason in minor)
    return replace(refusal, obstacles=tuple(obstacles))
