"""Finds room for the Pending members of a gang: for all, or for an elastic gang's minimum, or for none."""

from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from priority_operator.model.pods import Pod
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.devices.usage import size_of
from priority_operator.planner.draft import Draft
from priority_operator.planner.gangs.attempts import Attempt, assume, best_attempt
from priority_operator.planner.gangs.members import unborn_followers
from priority_operator.planner.gangs.totals import (
    companion_without_room,
    domain_of,
    follower_like,
    large_enough,
    too_many_for_cluster,
)
from priority_operator.planner.plan import Assignment, Demand, Plan, Refusal
from priority_operator.planner.reasons import Obstacle, Reason, counted
from priority_operator.planner.rules.fit import Fit, looks_beyond_node
from priority_operator.planner.search.choice import Choice, choose
from priority_operator.planner.search.scope import Scope
from priority_operator.planner.shields.victim_info import victim_infos


def place_gang(draft: Draft, demand: Demand, scope: Scope) -> Plan | Refusal:
    """The draft is left as it was."""
    # 1. Refuse at once what the cluster could not hold even with every lower pod gone.
    if too_many := too_many_for_cluster(draft, demand, scope):
        pod, most = too_many
        alone = choose(draft, pod, scope)  # if even one has no room, this says why
        return _too_few(most, demand, alone if isinstance(alone, Refusal) else Refusal(()))

    # 2. Place the members. A leader whose followers are yet to be made needs a domain that holds them too.
    unborn = {pod.uid: count for pod in demand.pods if (count := unborn_followers(draft, pod))}
    members = tuple(pod for pod in demand.pods if pod.uid not in unborn)
    leaders = sorted((pod for pod in demand.pods if pod.uid in unborn), key=lambda pod: -unborn[pod.uid])
    scope = scope._replace(gang_size=sum(size_of(draft, pod.template) for pod in demand.pods))
    choices, refusal = _place_members(draft, replace(demand, pods=members), scope)
    if refusal:
        return _too_few(len(choices), demand, refusal)
    if leaders:
        choices, refusal = _place_leaders(draft, choices, leaders, scope)
        if refusal:
            return _no_room("no topology domain holds a leader with the pods that will follow it", refusal)
    plan = _plan(draft, choices, demand)

    # 3. Evict nothing unless the members that this plan cannot cover, such as a classless launcher, fit too.
    if demand.companions:
        with draft.trial():
            draft.add(plan)
            draft.wait(plan.max_wait)
            if stranded := companion_without_room(draft, demand.companions, plan.priority):
                return _no_room(f"not for its pod {stranded.name}", Refusal(()))
    return plan


def _in_placing_order(draft: Draft, demand: Demand, lowest_first: bool = False) -> Demand:
    """Last come the pods that may be left out, and before them those whose rules count other members.

    Otherwise higher pods go first, and then larger ones, since small ones fit in more places.
    """
    sizes = {template: size_of(draft, template) for template in {pod.template for pod in demand.pods}}

    def order(pod: Pod) -> tuple[bool, bool, int, float, str]:
        counts_others = bool(pod.template.placement.affinity or pod.template.placement.spread)
        priority = pod.priority if lowest_first else -pod.priority
        return pod.uid in demand.optional, counts_others, priority, -sizes[pod.template], pod.key

    return replace(demand, pods=tuple(sorted(demand.pods, key=order)))


def _place_members(draft: Draft, demand: Demand, scope: Scope) -> Attempt:
    if not demand.pods:
        return Attempt([])
    attempt = best_attempt(draft, _in_placing_order(draft, demand), scope)
    if attempt.refusal and len({pod.priority for pod in demand.pods}) > 1:
        # The higher members took the lowest victims, which may be the only ones that the others can have.
        other = best_attempt(draft, _in_placing_order(draft, demand, lowest_first=True), scope)
        attempt = attempt if other.refusal else other
    if attempt.refusal or len(attempt.choices) == len(demand.pods):
        return attempt
    # The jobs to end were chosen for all members. Now that fewer get room, choose them again for those.
    again = best_attempt(draft, Demand(tuple(each.assignment.pod for each in attempt.choices)), scope)
    return attempt if again.refusal else again


def _place_leaders(draft: Draft, placed: list[Choice], leaders: list[Pod], scope: Scope) -> Attempt:
    """Tries each leader together with stand-ins for its followers, in a domain that no other has taken.

    Only the leader's own victims enter the plan. Its followers get theirs when they exist.
    """
    choices, unused = list(placed), draft.nodes.present.copy()
    top = max(pod.priority for pod in (*leaders, *(each.assignment.pod for each in placed)))
    with draft.trial():
        for each in placed:
            assume(draft, each, top)
        for leader in leaders:
            gang, template = leader.template.lifecycle.gang, follower_like(leader)
            assert gang
            count = unborn_followers(draft, leader)
            stand_ins = (replace(leader, uid=f"{leader.uid}/{n}", template=template) for n in range(count))
            domains = large_enough(
                draft, template, 1 + count, draft.nodes.domains(gang.exclusive_topology) * unused
            )
            # The scheduler binds a leader wherever it fits, so then room in any other domain is of no use.
            if (fits := Fit(draft, leader.template).as_is & unused).any():
                domains = domains * np.isin(domains, domains[fits])
            together, refusal = best_attempt(draft, Demand((leader, *stand_ins)), scope, domains)
            if refusal or together[0].assignment.pod is not leader:
                return Attempt(choices, refusal or Refusal(()))
            for each in together:
                assume(draft, each, top)
            choices.append(together[0])
            unused &= ~domain_of(draft, together[0].assignment)
    return Attempt(choices)


def _too_few(count: int, demand: Demand, last_member: Refusal) -> Refusal:
    """The refusal when there is room for only so many members."""
    fewest = len(demand.pods) - demand.may_leave_out
    if fewest == 1 and last_member.obstacles:
        return last_member  # such as an elastic gang that has its minimum: its pods wait as lone ones do
    detail = f"only for {min(count, fewest - 1):,} of {counted(len(demand.pods), 'Pending pod')}"
    return _no_room(detail + (f", and it needs {fewest:,}" if demand.may_leave_out else ""), last_member)


def _no_room(detail: str, last_member: Refusal) -> Refusal:
    """Shields come first: without them there might be room for all."""
    shields = (each for each in last_member.obstacles if each.shield)
    rules = (each for each in last_member.obstacles if not each.shield)
    return Refusal((*shields, Obstacle(Reason.GroupDoesNotFit, detail), *rules))


def _plan(draft: Draft, choices: list[Choice], demand: Demand) -> Plan:
    assignments = _without_needless_victims(draft, [each.assignment for each in choices])
    # Which victim bears a job's loss may have changed with those that were spared.
    rows = [
        draft.running.rows[victim.pod.uid]
        for each in assignments
        for victim in each.victims
        if not victim.starts_first
    ]
    lost = {each.pod.uid: each for each in losses(draft).victims(rows)}
    assignments = [
        replace(
            each,
            victims=tuple(
                replace(victim, lost_work=loss.lost_work, job=loss.job, fails_job=loss.fails_job)
                for victim in each.victims
                for loss in (lost.get(victim.pod.uid, victim),)
            ),
        )
        for each in assignments
    ]
    nodes = len({each.node for each in assignments})
    who = "All" if len(assignments) == len(demand.pods) else f"{len(assignments):,} of the"
    together = f"Pending pods of its group get room together, on {counted(nodes, 'node')}."
    why = f"{who} {len(demand.pods):,} {together}" if len(demand.pods) > 1 else choices[0].why
    # A victim that was spared still set how long later members were ready to wait.
    waits = (each.assignment.free_after for each in choices)
    return Plan(
        tuple(assignments), why, all(each.fits_now for each in choices), max((draft.max_wait, *waits))
    )


def _without_needless_victims(draft: Draft, assignments: list[Assignment]) -> list[Assignment]:
    """A later member's victims can leave enough for an earlier member on the same node."""
    on_node: defaultdict[str, list[Assignment]] = defaultdict(list)
    spared: set[str] = set()
    with draft.trial():
        for each in assignments:
            draft.assign(each)
            draft.wait(each.free_after)
            on_node[each.node].append(each)
        for node, here in on_node.items():
            rows = [
                draft.running.rows[victim.pod.uid]
                for each in here
                for victim in each.victims
                if not victim.serves
            ]
            pods, slot = [each.pod for each in here], draft.nodes.slots[node]
            while len(here) > 1 and (row := needless_victim(draft, pods, slot, rows)) is not None:
                spared.add(draft.running.pod(row).uid)
                draft.spare(row)
                rows.remove(row)
    return [each.without(spared) for each in assignments] if spared else assignments


def needless_victim(draft: Draft, pods: list[Pod], slot: int, rows: list[int]) -> int | None:
    """Of the planned victims on a node, the highest that the pods held there could all do without."""
    if any(looks_beyond_node(draft, pod.template) for pod in pods):
        return None  # a member on another node may need it gone
    needless = sorted(
        rows, key=lambda row: (-victim_infos(draft).rank_at(row), -draft.victims[row].lost_work)
    )
    for pod in pods:
        if not needless:
            break
        with draft.trial():
            draft.release(pod)
            for row in rows:
                draft.spare(row)
            fit = Fit(draft, pod.template)
            needless = [
                each for each in needless if not fit.failure(slot, [row for row in rows if row != each])
            ]
    return next(iter(needless), None)
