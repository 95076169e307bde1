"""Places a gang's members one by one. That is greedy, so it is tried in several ways, and the best kept."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from math import inf
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from priority_operator.model.arrays import Ints, Mask
from priority_operator.model.groups import SIZE_LIMIT
from priority_operator.model.pods import Pod
from priority_operator.planner.cost.damage import wait_cost_per_second
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.cost.plans import harm_of, longest_priced_wait
from priority_operator.planner.devices.usage import size_of
from priority_operator.planner.draft import Draft
from priority_operator.planner.gangs.jobs_to_end import JobsToEnd
from priority_operator.planner.gangs.totals import shape_of
from priority_operator.planner.plan import Demand, Refusal
from priority_operator.planner.reasons import Obstacle, Reason
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.search.choice import Choice, choose
from priority_operator.planner.search.scope import Scope

# Topology domains that are tried for members that must stay together, the likely cheapest first. The
# estimate is good, so once all have room only the first few are compared.
_DOMAINS_TRIED = 8
_DOMAINS_COMPARED = 3
# Up to this many members an attempt takes milliseconds, so those that seldom win are made too.
_SMALL_GANG = 32
# No attempt starts after searches for this many members. The largest gang gets two; a rack's worth gets all.
_MOST_SEARCHES = 2 * SIZE_LIMIT


class Attempt(NamedTuple):
    choices: list[Choice]  # for the members that found room
    refusal: Refusal | None = None  # if those are too few: what stopped the next one


def best_attempt(draft: Draft, demand: Demand, scope: Scope, domains: Ints | None = None) -> Attempt:
    """The one that places the most members, at the least cost; else the one that came furthest.

    Members are placed in the demand's order. With `domains`, which has each node's, all go to one of those.
    The draft is left as it was.
    """
    best: tuple[tuple[float, ...], Attempt] | None = None
    shields: dict[Reason, Obstacle] = {}
    searches, all_placed = 0, False
    for steered, may_be_cheaper in _scopes(draft, demand, scope, domains):
        if all_placed and not may_be_cheaper:
            continue
        attempt = _one_by_one(draft, demand, steered)
        cost = () if attempt.refusal else _cost(draft, attempt.choices, scope.gang_size)
        score = (attempt.refusal is not None, -len(attempt.choices), *cost)
        if best is None or score < best[0]:
            best = score, attempt
        if attempt.refusal:
            shields |= {each.reason: each for each in attempt.refusal.obstacles if each.shield}
        all_placed |= not attempt.refusal and len(attempt.choices) == len(demand.pods)
        searches += len(demand.pods)
        if searches >= _MOST_SEARCHES:
            break
    choices, refusal = best[1] if best else ([], Refusal(()))
    if not refusal:
        return Attempt(choices)
    # Each attempt names only its own shields, and the fallbacks must hear of any that they could lift.
    others = (each for each in shields.values() if not refusal.names(each.reason))
    return Attempt(choices, Refusal((*refusal.obstacles, *others)))


def _scopes(draft: Draft, demand: Demand, scope: Scope, domains: Ints | None) -> Iterator[tuple[Scope, bool]]:
    """Each way to steer an attempt, and whether it is worth a try when all members have room already."""
    # The shape that takes the most room in all decides which jobs are worth ending.
    shapes = defaultdict[tuple[float, object], list[Pod]](list)
    for pod in demand.pods:
        shapes[size_of(draft, pod.template), tuple(pod.template.requests.items())].append(pod)
    alike = shapes[max(shapes, key=lambda each: len(shapes[each]) * each[0])]
    typical, count, small = alike[0], len(alike), len(demand.pods) <= _SMALL_GANG
    advisers = [JobsToEnd(draft, typical, scope)]
    if small and losses(draft).any_units:
        advisers.append(JobsToEnd(draft, typical, scope, wide_jobs_first=True))

    confined = domains is not None
    if not confined:
        keys = sorted({term.topology_key for term in typical.template.placement.affinity})
        domains = max(map(draft.nodes.domains, keys), key=np.max, default=None)  # the narrowest
    places: list[Mask | None] = []
    if domains is not None:
        or_most = confined or demand.may_leave_out > 0
        places += advisers[0].best_domains(domains, count, _DOMAINS_TRIED, or_most=or_most)
    anywhere_first = not places and not confined
    for index, within in enumerate([None] if anywhere_first else places):
        answers = (each.units_to_end(count, within) for each in advisers)
        paid = {each.tobytes(): each for each in answers if each is not None}
        compared = index < _DOMAINS_COMPARED
        for units in paid.values():
            yield scope._replace(within=within, paid=units), compared
        yield scope._replace(within=within), compared and (small or not paid)
    if places and not confined:
        yield scope, False


def _one_by_one(draft: Draft, demand: Demand, scope: Scope) -> Attempt:
    pods = demand.pods
    choices: list[Choice] = []
    queue, top = list(reversed(pods)), max(pod.priority for pod in pods)
    deferred: set[str] = set()
    refused: dict[Hashable, Refusal] = {}  # by shape: once a member is left out, so are all like it
    left_out = 0
    with draft.trial():
        while queue:
            pod = queue.pop()
            known = refused.get(shape_of(pod.template)) if refused and pod.uid in demand.optional else None
            choice = known or choose(draft, pod, scope)
            if not isinstance(choice, Refusal):
                choices.append(choice)
                scope = scope._replace(longest_grace=max(scope.longest_grace, assume(draft, choice, top)))
            elif queue and pod.uid not in deferred and _follows_others(pod, choice):
                deferred.add(pod.uid)  # the member that it follows may come later
                queue.insert(0, pod)
            elif pod.uid in demand.optional and left_out < demand.may_leave_out:
                refused[shape_of(pod.template)] = choice
                left_out += 1
            else:
                return Attempt(choices, choice)
        alike = len({pod.template.placement for pod in pods}) == 1
        return Attempt(choices, None if alike else _broken_spread(draft, choices))


def assume(draft: Draft, choice: Choice, top_priority: int) -> float:
    """Puts a member's choice into the draft. Returns the longest grace period among its victims."""
    assignment, pod = choice.assignment, choice.assignment.pod
    draft.assign(assignment)
    # The room is held at the gang's top priority, or a higher member would take it for free.
    if pod.priority < top_priority:
        pod = replace(pod, template=replace(pod.template, priority=top_priority))
    if pod is not assignment.pod or not draft.is_planned(pod):  # an unborn follower is not in the view
        draft.hold(pod, assignment.node)
    grace = max((victim.grace for victim in assignment.victims), default=0)
    draft.wait(assignment.free_after)
    return grace


def _follows_others(pod: Pod, refusal: Refusal) -> bool:
    return bool(pod.template.placement.affinity) and refusal.names(Reason.PodAffinity)


def _broken_spread(draft: Draft, choices: list[Choice]) -> Refusal | None:
    """A later member without a spread rule of its own can break an earlier one's."""
    for pod, node in ((each.assignment.pod, each.assignment.node) for each in choices):
        if pod.template.placement.spread:
            with draft.trial():
                draft.release(pod)
                if check := Fit(draft, pod.template).failure(draft.nodes.slots[node], []):
                    return Refusal((Obstacle(check.reason, check.detail, (node,)),))
    return None


def _cost(draft: Draft, choices: list[Choice], gang_size: float) -> tuple[float, float, float]:
    """PDBs broken, then the highest rank among the victims, then their damage with nothing paid for."""
    victims = [victim for each in choices for victim in each.assignment.victims]
    if not victims:
        return 0, -inf, 0
    rank, loss, moves = harm_of(draft, victims)
    longest = longest_priced_wait(draft, (each.assignment.pod for each in choices))
    wait = wait_cost_per_second(gang_size) * min(longest, max(each.assignment.free_after for each in choices))
    return sum(each.broke_pdb for each in victims), rank, loss + moves + wait
