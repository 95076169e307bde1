"""Finds room for all the Pending members of a gang, or for none."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf

import numpy as np
from msgspec.structs import replace

from priority_operator.model.arrays import Mask
from priority_operator.model.pods import Pod
from priority_operator.planner.cost.damage import damage, wait_cost_per_second
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.devices.usage import size_of
from priority_operator.planner.draft import Draft
from priority_operator.planner.gangs.jobs_to_end import JobsToEnd
from priority_operator.planner.plan import Assignment, Demand, Plan, Refusal
from priority_operator.planner.reasons import Obstacle, Reason, counted
from priority_operator.planner.rules.fit import Fit, looks_beyond_node
from priority_operator.planner.search.choice import Choice, choose
from priority_operator.planner.search.scope import Scope
from priority_operator.planner.shields.victim_info import victim_infos

_DOMAIN_LIMIT = 8  # topology domains tried for members that must stay together
_SMALL = 32  # for a gang up to this size, the pod-by-pod choice is tried as well


def place_gang(draft: Draft, demand: Demand, scope: Scope) -> Plan | Refusal:
    """The draft is left as it was."""
    sizes = {template: size_of(draft, template) for template in {pod.template for pod in demand.pods}}
    # Pods that count others come last, and before them the small ones, which fit in more places.
    pods = sorted(
        demand.pods,
        key=lambda pod: (
            bool(pod.template.placement.affinity or pod.template.placement.spread),
            -pod.priority,
            -sizes[pod.template],
            pod.key,
        ),
    )
    scope = scope._replace(gang_size=sum(sizes[pod.template] for pod in pods))
    best: tuple[tuple[float, float], list[Choice]] | None = None
    furthest: tuple[int, Refusal] | None = None
    for attempt, needed in _attempts(draft, pods, scope):
        if best and not needed:
            continue
        choices, refusal = _one_by_one(draft, pods, attempt)
        if refusal is None:
            score = _score(draft, choices, scope.gang_size)
            best = (score, choices) if best is None or score < best[0] else best
        elif furthest is None or len(choices) > furthest[0]:
            furthest = len(choices), refusal
    if best:
        return _plan(draft, best[1])
    assert furthest
    placed, refusal = furthest
    whole = Obstacle(
        Reason.GroupDoesNotFit,
        f"only for {min(placed, len(pods) - 1):,} of {counted(len(pods), 'Pending pod')}",
    )
    shielded = [each for each in refusal.obstacles if each.shield]
    return Refusal((*shielded, whole, *(each for each in refusal.obstacles if not each.shield)))


def _attempts(draft: Draft, pods: list[Pod], scope: Scope) -> Iterator[tuple[Scope, bool]]:
    """Scopes to try, and whether each is worth it when a plan is known already."""
    # The shape that takes the most room in all decides which jobs are worth ending.
    shapes = defaultdict[tuple[float, object], list[Pod]](list)
    for pod in pods:
        shapes[size_of(draft, pod.template), tuple(pod.template.requests.items())].append(pod)
    alike = shapes[max(shapes, key=lambda each: len(shapes[each]) * each[0])]
    typical, count = alike[0], len(alike)
    openings = JobsToEnd(draft, typical, scope)
    hopeful = (
        [JobsToEnd(draft, typical, scope, wide_jobs_first=True)]
        if len(pods) <= _SMALL and losses(draft).any_units
        else []
    )
    keys = {term.topology_key for term in typical.template.placement.affinity}
    narrowest = max((draft.nodes.domains(key) for key in sorted(keys)), key=np.max, default=None)
    places: list[Mask | None] = [None]
    if narrowest is not None:
        places = [*openings.best_domains(narrowest, count, _DOMAIN_LIMIT)] or places
    for place, within in enumerate(places):
        answers = (each.units_to_end(count, within) for each in (openings, *hopeful))
        paid = {each.tobytes(): each for each in answers if each is not None}
        for units in paid.values():
            yield scope._replace(within=within, paid=units), place < 3
        yield scope._replace(within=within), place < 3 and (not paid or len(pods) <= _SMALL)
    if places[0] is not None:
        yield scope, False


def _one_by_one(draft: Draft, pods: list[Pod], scope: Scope) -> tuple[list[Choice], Refusal | None]:
    choices: list[Choice] = []
    with draft.trial():
        queue, deferred, top = list(reversed(pods)), set(), max(pod.priority for pod in pods)
        while queue:
            pod = queue.pop()
            choice = choose(draft, pod, scope)
            if isinstance(choice, Refusal):
                if not choice.names(Reason.PodAffinity) or pod.uid in deferred:
                    return choices, choice
                deferred.add(pod.uid)  # the member that it follows may come later
                queue.insert(0, pod)
                continue
            draft.assign(choice.assignment)
            if pod.priority < top:  # or a higher member would overlook it
                draft.hold(replace(pod, template=replace(pod.template, priority=top)), choice.assignment.node)
            choices.append(choice)
            graces = (victim.pod.template.lifecycle.grace for victim in choice.assignment.victims)
            scope = scope._replace(longest_grace=max((scope.longest_grace, *graces)))
            draft.wait(scope.longest_grace)
        return choices, _displaced(draft, choices) if len(
            {pod.template.placement for pod in pods}
        ) > 1 else None


def _displaced(draft: Draft, choices: list[Choice]) -> Refusal | None:
    """A later member without a spread rule of its own can break an earlier one's."""
    for pod, node in ((each.assignment.pod, each.assignment.node) for each in choices):
        if pod.template.placement.spread:
            with draft.trial():
                draft.release(pod)
                if check := Fit(draft, pod.template).failure(draft.nodes.slots[node], []):
                    return Refusal((Obstacle(check.reason, check.detail, (node,)),))
    return None


def _score(draft: Draft, choices: list[Choice], size: float) -> tuple[float, float]:
    """The highest rank among the victims, then their damage with nothing taken as paid for."""
    victims = [victim for each in choices for victim in each.assignment.victims]
    if not victims:
        return -inf, 0
    rows = np.array([draft.running.rows[each.pod.uid] for each in victims])
    cost = damage(draft).of_victims(rows.tolist())
    wait = wait_cost_per_second(size) * max(each.pod.template.lifecycle.grace for each in victims)
    broken = sum(each.broke_pdb for each in victims)
    return broken * 2.0**32 + victim_infos(draft).rank[draft.running.template[rows]].max(), cost + wait


def _plan(draft: Draft, choices: list[Choice]) -> Plan:
    assignments = _without_needless_victims(draft, [each.assignment for each in choices])
    # Which victim bears a job's loss may have changed with those that were spared.
    rows = [draft.running.rows[victim.pod.uid] for each in assignments for victim in each.victims]
    lost = {each.pod.uid: each for each in losses(draft).victims(rows)}
    assignments = [
        replace(
            each,
            victims=tuple(
                replace(victim, lost_work=loss.lost_work, job=loss.job, fails_job=loss.fails_job)
                for victim in each.victims
                for loss in (lost[victim.pod.uid],)
            ),
        )
        for each in assignments
    ]
    nodes = len({each.node for each in assignments})
    why = (
        f"All {len(assignments):,} Pending pods of its group get room together, on {counted(nodes, 'node')}."
    )
    # A victim that was spared still set how long later members were ready to wait.
    graces = (victim.pod.template.lifecycle.grace for each in choices for victim in each.assignment.victims)
    return Plan(
        tuple(assignments), why, all(each.fits_now for each in choices), max((draft.max_wait, *graces))
    )


def _without_needless_victims(draft: Draft, assignments: list[Assignment]) -> list[Assignment]:
    """A later member's victims can leave enough for an earlier member on the same node."""
    on_node: defaultdict[str, list[Assignment]] = defaultdict(list)
    spared: set[str] = set()
    with draft.trial():
        for each in assignments:
            draft.assign(each)
            draft.wait(max((victim.pod.template.lifecycle.grace for victim in each.victims), default=0))
            on_node[each.node].append(each)
        for node, here in on_node.items():
            rows = [draft.running.rows[victim.pod.uid] for each in here for victim in each.victims]
            pods, slot = [each.pod for each in here], draft.nodes.slots[node]
            while len(here) > 1 and (row := needless_victim(draft, pods, slot, rows)) is not None:
                spared.add(draft.running.pod(row).uid)
                draft.spare(row)
                rows.remove(row)
    return [
        replace(each, victims=tuple(victim for victim in each.victims if victim.pod.uid not in spared))
        for each in assignments
    ]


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
