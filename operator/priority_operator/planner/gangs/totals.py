"""Counts how many pods of one shape the nodes could hold, without choosing any victims.

A count ignores that PDBs and budgets run out, so it can prove that pods do not fit, but not that they do.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from priority_operator.model.arrays import Ints, Mask
from priority_operator.model.groups import SIZE_LIMIT
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.eligibility import is_ours
from priority_operator.planner.gangs.members import unborn_followers
from priority_operator.planner.moves.movers import movable_templates
from priority_operator.planner.plan import Assignment, Demand
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.rules.node import suitable
from priority_operator.planner.search.scope import Scope, candidates
from priority_operator.planner.shields.shield import lower_priority

# Shapes of one group that are counted, the most frequent first. Real jobs have two or three, and each costs
# a pass over all running pods.
_MOST_SHAPES = 16


def shape_of(template: Template) -> Hashable:
    """The same for members that need the same room, though each may have labels of its own."""
    return template.priority, template.never_preempts, template.placement, *template.requests.items()


def by_shape(pods: Iterable[Pod]) -> list[list[Pod]]:
    shapes = defaultdict[Hashable, list[Pod]](list)
    for pod in pods:
        shapes[shape_of(pod.template)].append(pod)
    return sorted(shapes.values(), key=len, reverse=True)


def too_many_for_cluster(draft: Draft, demand: Demand, scope: Scope) -> tuple[Pod, int] | None:
    """If they would not fit even with every lower pod gone: a pod left over, and at most how many fit."""
    top = max(demand.pods, key=lambda pod: pod.priority)
    may_go = lower_priority(draft, top.template)
    if scope.moves:
        may_go |= draft.staying & movable_templates(draft, top.priority).either[draft.running.template]
    rows = np.flatnonzero(may_go)
    for alike in by_shape(demand.pods)[:_MOST_SHAPES]:
        template = alike[0].template
        dispensable = min(demand.may_leave_out, sum(pod.uid in demand.optional for pod in alike))
        room = _capacity(draft, template, top.priority, suitable(draft.nodes, template.placement), rows).sum()
        if room < len(alike) - dispensable:
            return alike[0], len(demand.pods) - len(alike) + int(room)
    # Members of different shapes still draw on the same resources.
    needed = [pod for pod in demand.pods if pod.uid not in demand.optional]
    for resource in filter(draft.offers, top.template.requests):
        room = np.maximum(0, _free_without(draft, resource, top.priority, rows)).sum(dtype=float)
        sums = np.cumsum(sorted(pod.template.requests.get(resource, 0) for pod in needed), dtype=float)
        if needed and sums[-1] > room:
            return top, len(demand.optional) + int(np.count_nonzero(sums <= room))
    return None


def companion_without_room(draft: Draft, companions: Sequence[Pod], priority: int) -> Pod | None:
    """The draft has a plan of this priority. Could the members that it does not cover run as well?"""
    with draft.trial():
        for pod in companions:
            draft.release(pod)
        for alike in by_shape(companions)[:_MOST_SHAPES]:
            pod = alike[0]
            # Judged at no more than the plan's priority, so that the plan's room does not look free.
            template = replace(pod.template, priority=min(pod.priority, priority))
            fit = Fit(draft, template)
            if is_ours(draft.cluster, pod) or (template.never_preempts and pod.priority > priority):
                # We evict for it later: by its own plan, or by ours once it has taken the first room.
                rows = candidates(draft, template, fit, Scope()).rows
            elif template.never_preempts:
                rows = np.zeros(0, np.int64)
            else:
                rows = np.flatnonzero(lower_priority(draft, pod.template))  # the scheduler preempts for it
            if _capacity(draft, template, template.priority, fit.fits_without(rows), rows).sum() < len(alike):
                return pod
    return None


def follower_like(leader: Pod) -> Template:
    """All that is known of a follower before it is made: it is like its leader, with claims of its own."""
    template = leader.template
    devices = tuple(each._replace(claim="") if each.template else each for each in template.device_claims)
    return replace(template, claims=(), disks=(), device_claims=devices)


def large_enough(draft: Draft, template: Template, count: int, domains: Ints) -> Ints:
    """Each node's domain, or 0 where that could not hold so many such pods even with every lower pod gone."""
    rows = np.flatnonzero(lower_priority(draft, template))
    room = _capacity(draft, template, template.priority, suitable(draft.nodes, template.placement), rows)
    return np.where(np.bincount(domains, room)[domains] >= count, domains, 0)


def domain_of(draft: Draft, leader: Assignment) -> Mask:
    """The nodes that share a leader's exclusive topology domain."""
    gang = leader.pod.template.lifecycle.gang
    assert gang
    domains = draft.nodes.domains(gang.exclusive_topology)
    same: Mask = domains == domains[draft.nodes.slots[leader.node]]
    return same


def domain_holds_followers(draft: Draft, leader: Assignment, scope: Scope) -> bool:
    """The draft has this assignment. True also for a pod that has no unborn followers."""
    count = unborn_followers(draft, leader.pod)
    if not count:
        return True
    template = follower_like(leader.pod)
    fit = Fit(draft, template, domain_of(draft, leader))
    rows = candidates(draft, template, fit, scope).rows
    return int(_capacity(draft, template, template.priority, fit.fits_without(rows), rows).sum()) >= count


def _capacity(draft: Draft, template: Template, priority: int, nodes: Mask, gone: Ints) -> Ints:
    """How many such pods the resources of each of these nodes hold, without the running pods in `gone`."""
    if not all(map(draft.offers, template.requests)):
        return draft.nodes.zeros()
    most = np.where(nodes, SIZE_LIMIT, 0)
    for resource, amount in template.requests.items():
        most = np.minimum(most, _free_without(draft, resource, priority, gone) // amount)
    return np.maximum(0, most)


def _free_without(draft: Draft, resource: str, priority: int, gone: Ints) -> Ints:
    freed = draft.per_node(gone, draft.templates.requests(resource)[draft.running.template[gone]])
    return draft.free(resource, priority) + freed
